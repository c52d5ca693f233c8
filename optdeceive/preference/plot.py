"""Budgets, choices and indifference curves for two goods; the preference matrix for more; and a panel's indices."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from optdeceive.core.text import short
from optdeceive.preference.choices import Choices
from optdeceive.preference.report import INDICES
from optdeceive.preference.result import PreferenceResult
from optdeceive.preference.utility import excess_costs

BLUE, RED, GREY = "#1f6fb2", "#c8372d", "#9aa0a6"
MOST_BUDGETS = 100
MOST_CELLS = 400  # observations along a side of the matrix
CURVES = 7


def draw(result: PreferenceResult, figure: Figure) -> None:
    """For a panel: its first subject who passes GARP, its first who fails, and a histogram of each index."""
    fields = result.solution["subjects"].fields
    if len(fields["garp"]) == 1:
        return draw_subject(result, None, figure)
    examples = [
        fields["subject"].at(rows[0])
        for passes in (True, False)
        if len(rows := np.flatnonzero(fields["garp"] == passes))
    ]
    indices = [name for name in INDICES if result.metrics.get(f"mean_{name}") is not None]
    figure.set_size_inches(11, 5.6 + 2.2 * bool(indices))
    figure.set_layout_engine("constrained")
    figure.suptitle(f"{result.metrics['garp_passes']:,} of {len(fields['garp']):,} subjects pass GARP")
    grid = figure.add_gridspec(2, height_ratios=[2.8, 1 if indices else 1e-6])
    above, below = grid[0].subgridspec(1, len(examples)), grid[1].subgridspec(1, max(len(indices), 1))
    for position, subject in enumerate(examples):
        _subject(result, subject, figure.add_subplot(above[position]))
    for position, name in enumerate(indices):
        axes, values = figure.add_subplot(below[position]), fields[name][~np.isnan(fields[name])]
        counted = values.dtype.kind == "i" and np.ptp(values) < 60
        bins: Any = np.arange(values.min() - 0.5, values.max() + 1) if counted else 25
        axes.hist(values.round(9), bins, color=BLUE)
        axes.set(xlabel=INDICES[name], ylabel="" if position else "subjects")
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=bool(counted)))
    return None


def draw_subject(result: PreferenceResult, subject: object, figure: Figure) -> None:
    figure.set_size_inches(7, 6.2)
    figure.set_layout_engine("constrained")
    _subject(result, subject, figure.subplots())


def _subject(result: PreferenceResult, subject: object, axes: Any) -> None:
    record, choices = result.subject(subject), result.choices_of(subject)
    ccei = f", CCEI {record['ccei']:.3f}" if "ccei" in record and not record["garp"] else ""
    name = "" if record["subject"] == "all" else f"{short(record['subject'])}: "
    axes.set_title(f"{name}{'passes' if record['garp'] else 'fails'} GARP{ccei}")
    meaning = "the cycle behind the CCEI" if record.get("ccei_cycle") else "a violating cycle"
    cycle = record.get("ccei_cycle") or record["garp_cycle"]  # the worst is the easiest to see
    if len(choices.goods) == 2:
        _plane(axes, choices, cycle, meaning, result.utility(subject) if record["garp"] else None)
    else:
        _matrix(axes, choices, cycle, meaning)


def _spread(count: int, most: int, wanted: list[int]) -> Any:
    """At most about so many observations, evenly spaced, and the wanted ones."""
    return np.union1d(np.linspace(0, count - 1, min(count, most)).astype(int), wanted).astype(int)


def _plane(axes: Any, choices: Choices, cycle: list[int], meaning: str, utility: Any) -> None:
    budgets, shown = choices.budgets, _spread(len(choices), MOST_BUDGETS, cycle)
    bundles, fine = budgets.quantities, 60 if budgets.tabulated else 200
    extent = 1.25 * np.where(bundles.max(axis=0) > 0, bundles.max(axis=0), 1)
    x, y = np.meshgrid(*(np.linspace(1e-6 * end, end, fine) for end in extent))
    grid = np.stack([x, y], axis=-1)
    excess = excess_costs(choices, grid.reshape(-1, 2)) if budgets.tabulated else None
    for t in shown.tolist():
        style: Any = (
            {"colors": RED, "linewidths": 1.6, "zorder": 3} if t in cycle else {"colors": GREY, "linewidths": 0.6}
        )
        if excess is not None:
            axes.contour(x, y, excess[:, t].reshape(x.shape), [0], **style)
        else:
            along = budgets.prices[t, ::-1] * [1, -1]
            along *= 2 / np.abs(along / extent).max()
            axes.add_collection(LineCollection([[bundles[t] - along, bundles[t] + along]], **style))
    axes.plot(
        [],
        [],
        color=GREY,
        linewidth=0.8,
        label="budgets" if len(shown) == len(choices) else f"{len(shown)} of the budgets",
    )
    axes.scatter(
        *bundles.T, s=16 if len(choices) <= MOST_BUDGETS else 3, color="black", zorder=4, label="choices", clip_on=False
    )
    if utility:
        levels = np.unique(np.quantile(utility.levels, np.linspace(0, 1, CURVES), method="nearest"))
        axes.contour(x, y, utility.at(grid), levels, colors=BLUE, linewidths=1.4, linestyles="solid", zorder=3)
        axes.plot([], [], color=BLUE, label="recovered indifference curves")
    else:
        axes.scatter(*bundles[cycle].T, s=45, color=RED, zorder=5, label=meaning, clip_on=False)
        for t in cycle:
            axes.annotate(str(t), bundles[t], xytext=(6, 6), textcoords="offset points", color=RED, zorder=6)
    axes.set(xlim=(0, extent[0]), ylim=(0, extent[1]), xlabel=choices.goods[0], ylabel=choices.goods[1])
    axes.legend(loc="upper right", fontsize="small", framealpha=0.9)


def _matrix(axes: Any, choices: Choices, cycle: list[int], meaning: str) -> None:
    """Sorted by how much each choice is preferred, so that consistent choices fill one triangle."""
    shown = _spread(len(choices), MOST_CELLS, cycle)
    ratios = np.array([choices.ratios(np.array([t]), shown) for t in shown])
    weak = ratios <= 1
    order = np.argsort(weak.sum(axis=0) - weak.sum(axis=1), kind="stable")
    shown, ratios = shown[order], ratios[np.ix_(order, order)]
    colours = TwoSlopeNorm(1, min(ratios.min(), 0.9), np.clip(ratios.max(), 1.1, 2))
    image = axes.imshow(ratios, cmap="PuOr_r", norm=colours, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, shrink=0.8, label="cost over expenditure; preferred at 1 or less")
    places = [int(np.argmax(shown == t)) for t in cycle]
    if places:
        axes.scatter(
            np.roll(places, -1),
            places,
            s=60,
            facecolors="none",
            edgecolors=RED,
            linewidths=2,
            label=meaning,
        )
        axes.legend(loc="lower left", fontsize="small", framealpha=0.95)
    ticks = _spread(len(shown), 40, [])
    axes.set(xticks=ticks, xticklabels=shown[ticks], yticks=ticks, yticklabels=shown[ticks])
    axes.set(xlabel="the bundle of observation", ylabel="on the budget of observation")
    axes.tick_params(labelsize="x-small")
    axes.tick_params(axis="x", rotation=90)
