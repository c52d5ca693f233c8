"""The trade-offs that the talks plot. `python talk_curves.py PLOT.png` also draws them."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import optdeceive as od

INSTANCES = Path(__file__).parents[1] / "instances"
TEAM = {"horizon": 3, "constraints": []}

curves = [
    od.frontier(INSTANCES / "two-uavs.yaml", 8, methods=["best-response", "brlp"], overrides=TEAM),
    od.frontier(INSTANCES / "cognitive-radar.yaml", 8),
    od.frontier(INSTANCES / "watched-radar.yaml", 8, overrides={"trials": 0}),
    od.frontier(INSTANCES / "unicycle.yaml", 8, overrides={"episodes": 2}),
]

if __name__ == "__main__":
    print(*curves, sep="\n\n")
    for path in sys.argv[1:]:
        figure = Figure(figsize=(9, 6.4))
        for curve, panel in zip(curves, figure.subfigures(2, 2).flat, strict=True):
            curve.plot(panel)
        figure.savefig(path, dpi=90)
