"""The clouds' scores in words and tables, and some frames beside their truth and their prediction."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.labels import Columns
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optdeceive.radar.cloud.problem import RadarCloud

SCORES = "chamfer", "median_distance", "cfar_chamfer", "cfar_median_distance"


def tables(problem: "RadarCloud", result: Result) -> dict[str, Columns]:
    scores = result.solution["scores"]
    found: dict[str, Columns] = {
        "scores": {"frame": np.arange(len(scores)), **dict(zip(SCORES, scores.T, strict=True))}
    }
    for name in problem.table_names[1:]:
        frames, ranges, azimuths = np.nonzero(problem.clouds(result.solution, name))
        across, ahead = problem.grid.points[ranges, azimuths].T
        found[name] = {"frame": frames, "range_bin": ranges, "azimuth_bin": azimuths, "x": across, "y": ahead}
    return found


def describe(problem: "RadarCloud", result: Result) -> list[str]:
    cells = [estimate(result.metrics[name], result.intervals[name]) for name in SCORES]
    rows = [["in metres", "Chamfer distance", "larger median"], ["U-Net", *cells[:2]], ["tuned CFAR", *cells[2:]]]
    source = "simulated frames of other rooms. Real rooms will differ" if problem.rooms else "held-out frames"
    return [
        *aligned(rows if result.method == "unet" else rows[::2]),
        "",
        f"  On {result.metrics['frames']:,} {source}.",
    ]


def draw(problem: "RadarCloud", result: Result, figure: "Figure") -> None:
    """The frames whose scores are at the quartiles, so that none is picked for its looks."""
    grid, (maps, truths, _), scores = problem.grid, problem.part("testing"), result.solution["scores"]
    clouds = {"the truth": truths, "tuned CFAR": problem.clouds(result.certificate, "cfar_points")}
    clouds |= {"U-Net": problem.clouds(result.solution, "points")} if result.method == "unet" else {}
    figure.set_size_inches(3 * len(clouds) + 3, 7)
    figure.set_layout_engine("constrained")
    panels: Any = figure.subplots(3, len(clouds) + 1, sharex=True, sharey=True, subplot_kw={"aspect": "equal"})
    turns, radii = (
        np.linspace(-1, 1, grid.azimuths + 1) * grid.half_angle,
        (np.arange(grid.ranges + 1) - 0.5) * grid.range_bin,
    )
    for row, at in zip(panels, np.argsort(scores[:, 0])[np.arange(1, 4) * len(scores) // 4], strict=True):
        row[0].pcolormesh(
            np.outer(radii, np.sin(turns)), np.outer(radii, np.cos(turns)), maps[at].mean(axis=0, dtype=float)
        )
        row[0].set(title=f"frame {at}, mean of the chirps", ylabel="metres ahead")
        for axes, (name, cloud), score in zip(row[1:], clouds.items(), [None, *scores[at, [2, 0]]], strict=False):
            axes.plot(*grid.points[truths[at]].T, ".", color="black" if score is None else "0.8", markersize=4)
            if score is not None:
                axes.plot(*grid.points[cloud[at]].T, ".", color="#1f6fb2", markersize=3)
            axes.set_title(name if score is None else f"{name}: {score:.2f} m")
    figure.supxlabel("metres across", fontsize="medium")
