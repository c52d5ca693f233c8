"""The rates in words, and beside the range-Doppler maps."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.result import Result
from optdeceive.core.text import aligned
from optdeceive.radar.risk.radar import Radar
from optdeceive.radar.risk.trials import SCENES, Trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = "phantom", "hidden", "displaced", "false_object", "flagged", "detection"
NO_INTERFERER = "(no interferer)"


def _cell(rate: float, low: float, high: float) -> str:
    """The ends are rounded outwards, so that no hit in many trials does not read as [0, 0]."""
    return f"{100 * rate:3.0f} [{math.floor(round(100 * low, 9))}, {math.ceil(round(100 * high, 9))}]"


def _baseline(result: Result) -> dict[str, str]:
    """What the undefended radar shows in the same frames without the interferer. The other rates are then 0."""
    metrics = {"phantom": "chance_phantom", "false_object": "false_alarm", "detection": "detection"}
    known = {rate: name for rate, name in metrics.items() if name in result.metrics}
    return {rate: _cell(result.metrics[name], *result.intervals[name]) for rate, name in known.items()}


def describe(radar: Radar, result: Result) -> list[str]:
    rates = *SHOWN, "detection_cost", "false_alarm"
    rows = [["defence", *rates]]
    for record in result.solution["defences"]:
        cells = [_cell(record[rate], record[f"{rate}_low"], record[f"{rate}_high"]) for rate in rates]
        rows.append([record["defence"], *cells])
    baseline = _baseline(result)
    rows.append([NO_INTERFERER, *(baseline.get(rate, "  -") for rate in rates)])
    return [
        *aligned(rows),
        "",
        f"  A cell is {radar.range_bin:.3g} m by {radar.speed_bin:.3g} m/s.",
        "  Percentages, with 95% intervals. A flagged frame is discarded.",
        "  The last three columns are without the interferer. So is the last row, which has no defence either.",
    ]


def draw(trials: Trials, result: Result, figure: "Figure") -> None:
    radar, records, places = trials.radar, result.solution["defences"], (trials.target, trials.interferer)
    figure.set_size_inches(12, 7)
    figure.set_layout_engine("constrained")
    panels: Any = figure.subplot_mosaic([list(SCENES), ["rates"] * len(SCENES)], height_ratios=[3, 2])
    speeds = (np.array([0, radar.chirps]) - radar.chirps // 2 - 0.5) * radar.speed_bin
    extent, margin = (*(np.array([-0.5, radar.samples - 0.5]) * radar.range_bin), *speeds), trials.interferer.smear
    for scene, power in zip(SCENES, trials.maps((), [result.seed or 0, 0]), strict=True):
        axes, levels = panels[scene], {"vmin": 0, "vmax": max(trials.interferer.power_db, trials.target.snr_db, 10)}
        image = axes.imshow(10 * np.log10(power + 1e-3), origin="lower", extent=extent, aspect="auto", **levels)
        axes.plot(trials.target.range, trials.target.speed, "s", color="white", fillstyle="none", ms=14, label="target")
        axes.plot(*radar.objects(power).T[:2], "x", color="#ff3b30", label="object")
        for limit, key, cell, ends in (
            (axes.set_xlim, "range", radar.range_bin, extent[:2]),
            (axes.set_ylim, "speed", radar.speed_bin, speeds),
        ):
            spots = [getattr(own, key) for own in places]
            limit(*np.clip([min(spots) - margin * cell, max(spots) + margin * cell], *ends))
        axes.set(title=scene, xlabel="range, in m", ylabel="speed, in m/s" * (scene == "clean"))
    panels["clean"].legend(loc="upper right", fontsize="small", facecolor="0.6")
    figure.colorbar(image, ax=panels[SCENES[-1]], label="dB over the noise")
    for at, rate in enumerate(SHOWN):
        middle, *both = (np.array([record[rate + end] for record in records]) for end in ("", "_low", "_high"))
        slots = np.arange(len(records)) + 0.14 * (at - 2.5)
        panels["rates"].bar(slots, middle, 0.14, yerr=np.abs(both - middle), label=rate, error_kw={"linewidth": 0.7})
    baseline = {"color": "black", "linestyle": ":", "label": "false objects, with\nno interferer"}
    panels["rates"].axhline(result.metrics["false_alarm"], **baseline)
    panels["rates"].set_xticks(range(len(records)), [record["defence"] for record in records])
    panels["rates"].set(ylabel="share of frames", ylim=(0, 1.02))
    panels["rates"].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.suptitle("One simulated frame of each scene without defences, and the rates under each defence")
