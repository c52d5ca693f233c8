"""Before and after masking: the responses, with the true and the recovered indifference curves."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from optdeceive.core.result import Result
from optdeceive.core.text import number, short
from optdeceive.masking.agent import Point
from optdeceive.masking.audit import Observer
from optdeceive.preference.plot import BLUE, GREY, RED

CURVES = (0.1, 0.5, 0.9)  # through the naive responses at these quantiles of utility
FINE = 90


def draw(point: Point, result: Result, figure: Figure) -> None:
    """The plane is that of the two goods that moved most. Any others are held at their means."""
    agent, naive = point.agent, point.agent.naive
    moved = (((point.responses - naive.responses) / agent.most.mean(axis=0)) ** 2).sum(axis=0)
    shown = np.sort(np.argsort(-moved, kind="stable")[:2])
    extent = 1.1 * np.maximum(np.maximum(point.responses, naive.responses).max(axis=0), 0.1 * agent.most.min(axis=0))
    grid = np.tile(naive.responses.mean(axis=0), (FINE, FINE, 1))
    plane = np.meshgrid(*(np.linspace(0.02, 1, FINE) ** 2 * end for end in extent[shown]))
    grid[..., shown] = np.stack(plane, axis=-1)
    through = np.tile(grid[0, 0], (len(CURVES), 1))
    through[:, shown] = naive.responses[np.argsort(naive.levels)[(np.array(CURVES) * len(agent)).astype(int)]][:, shown]
    figure.set_size_inches(11, 5.8)
    figure.set_layout_engine("constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    size = 18 if len(agent) <= 200 else 4
    for axes, seen, prefix in zip(panels, (naive, point), ("naive_", ""), strict=True):
        _curves(axes, plane, agent.utility.value, grid, through, "black", "dashed", "true indifference curves")
        if recovered := Observer(seen).utility:
            _curves(axes, plane, recovered, grid, through, BLUE, "solid", "recovered indifference curves")
        axes.scatter(*naive.responses[:, shown].T, s=size, color=GREY, zorder=3, clip_on=False, label="naive responses")
        verdict = "passes GARP" if result.metrics[f"{prefix}garp"] else f"fails GARP, CCEI {result.metrics['ccei']:.4g}"
        error = number(result.metrics[f"{prefix}prediction_error"], 2)
        axes.set_title(f"{'Naive' if prefix else 'Masked'}: {verdict}; error of shares {error}", fontsize="medium")
        axes.set(xlim=(0, extent[shown[0]]), ylim=(0, extent[shown[1]]), xlabel=short(agent.goods[shown[0]]))
    moves = np.stack([naive.responses[:, shown], point.responses[:, shown]], axis=1)
    panels[1].add_collection(LineCollection(list(moves), colors=RED, linewidths=0.5, alpha=min(0.5, 60 / len(agent))))
    panels[1].scatter(*moves[:, 1].T, s=size, color=RED, zorder=4, clip_on=False, label="masked responses")
    panels[0].set_ylabel(short(agent.goods[shown[1]]))
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    if len(agent.goods) > 2:
        figure.suptitle(f"Two of {len(agent.goods)} goods. For the curves, the others are at their naive means.")


def _curves(axes: Any, plane: Any, utility: Any, grid: Any, through: Any, colour: str, style: str, name: str) -> None:
    with np.errstate(all="ignore"):
        levels, heights = np.unique(utility(through)), np.ma.masked_invalid(utility(grid))
    axes.contour(*plane, heights, levels[np.isfinite(levels)], colors=colour, linewidths=1.2, linestyles=style)
    axes.plot([], [], color=colour, linestyle=style, label=name)
