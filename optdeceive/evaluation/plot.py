"""Each policy's return by each estimator, beside that of the logs."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.result import Result
from optdeceive.core.text import short
from optdeceive.evaluation.report import SHOWN, advice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE_WIDTH = 110  # characters
BAND = 0.75  # of a policy's height, for its estimators


def draw(result: Result, figure: "Figure") -> None:
    policies = result.solution["policies"][:SHOWN]
    places = {policy["policy"]: at for at, policy in enumerate(policies)}
    speaking = {policy["policy"]: policy.get("estimator") for policy in policies}
    shown = [row for row in result.solution["estimates"] if row["policy"] in places and not row["refusal"]]
    estimators = list(dict.fromkeys(row["estimator"] for row in shown))
    figure.set_size_inches(9, 1.8 + (0.25 + 0.1 * len(estimators)) * len(policies))
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.axvspan(*result.intervals["logged_return"], color="0.88", label="the logs")
    for at, estimator in enumerate(estimators):
        colour = f"C{at}"
        axes.plot([], [], "o", color=colour, label=estimator)
        for row in (row for row in shown if row["estimator"] == estimator):
            height = places[row["policy"]] + BAND * ((at + 0.5) / len(estimators) - 0.5)
            _draw_estimate(axes, row, height, colour, bold=speaking[row["policy"]] == estimator)
    _frame(axes, policies, result.intervals["logged_return"])
    for policy in policies:
        if policy["refusal"]:
            axes.text(0.02, places[policy["policy"]], "refused", va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(policies)), map(short, places))
    axes.set_ylim(len(policies) - 0.5, -0.5)
    axes.set_xlabel("return, with its 95% interval (bold: the estimate that counts; hollow: no interval)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.suptitle(textwrap.fill(advice(result), TITLE_WIDTH), fontsize=10)


def _draw_estimate(axes: Any, row: dict[str, Any], height: float, colour: str, bold: bool) -> None:
    has_interval = row["low"] is not None
    if has_interval:
        axes.hlines(height, row["low"], row["high"], colour, linewidth=2.5 if bold else 1)
    face = colour if has_interval else "white"
    axes.plot(row["value"], height, "o", color=colour, markerfacecolor=face, markersize=6 if bold else 3.5)


def _frame(axes: Any, policies: list[dict[str, Any]], logged: list[float]) -> None:
    """A wild interval must not squeeze those that count."""
    figures = [policy[key] for policy in policies for key in ("value", "low", "high") if policy[key] is not None]
    low = min(figures + logged)
    high = max(figures + logged)
    room = (high - low) / 2
    if room:
        axes.set_xlim(*np.clip(axes.get_xlim(), low - room, high + room))
