"""The summary and the plot of a recovered reward."""

from typing import TYPE_CHECKING

import numpy as np

from optdeceive.core.arrays import Ints
from optdeceive.core.errors import quoted
from optdeceive.core.labels import LabelledArray
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, number, short
from optdeceive.irl.cone import Membership

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LISTED, DRAWN = 10, 40


def _extremes(part: LabelledArray, most: int) -> Ints:
    """The rows that are largest in size, from the highest value down."""
    rows = np.argsort(-np.abs(part.values), kind="stable")[:most]
    return rows[np.argsort(-part.values[rows], kind="stable")]


def describe(result: Result, own: Membership | None, penalty: float) -> list[str]:
    if not result.status.answered:
        return []
    metrics, rewards = result.metrics, result.solution["rewards"]
    least = f"; the least is {number(metrics['least_gap'])}" * (metrics["least_gap"] is not None)
    rows = [
        ["objective", f"{number(result.objective)}  (bound {number(result.bound)})"],
        ["action gap", f"{number(metrics['action_gap'])} over all states{least}"],
        ["rewards", f"{metrics['nonzero_rewards']:,} of {len(rewards):,} are not 0"],
    ]
    if own:
        where = f" in {quoted(own.state)}" if own.state else ""
        verdict = f"reward {'makes' if own.optimal else 'does not make'} the policy optimal"
        rows.append(["the MDP's own", f"{verdict}; margin {number(own.margin)}{where}"])
    negligible = 1e-7 * np.abs(rewards.values).max()
    if metrics["action_gap"] <= negligible:
        advice = f"Try {'a lower `penalty`, or ' * (penalty > 0)}another `rewards_for`." * (result.status == "optimal")
        return [*aligned(rows), f"  No reward was found under which the policy beats another. {advice}".rstrip()]
    shown = [row for row in _extremes(rewards, LISTED) if abs(rewards.values[row]) > negligible]
    table = [
        [*rewards.labels.parts, "reward"],
        *([*rewards.labels.at(row), number(rewards.values[row], 4)] for row in shown),
    ]
    more = metrics["nonzero_rewards"] - len(shown)
    return [*aligned(rows), "", *aligned(table), *[f"  and {more:,} more; --out writes them all"] * (more > 0)]


def draw(result: Result, figure: "Figure") -> None:
    parts = {"recovered reward": result.solution["rewards"], "gap to the next best action": result.solution["gaps"]}
    figure.set_size_inches(10, 1.6 + 0.22 * min(max(map(len, parts.values())), DRAWN))
    figure.set_layout_engine("constrained")
    figure.suptitle(
        f"The reward that best explains the policy ({result.status}): action gap {result.metrics['action_gap']:.4g}"
    )
    for axes, (title, part) in zip(figure.subplots(1, 2), parts.items(), strict=True):
        rows = _extremes(part, DRAWN)
        axes.barh(range(len(rows)), part.values[rows], color=np.where(part.values[rows] < 0, "#c8372d", "#1f6fb2"))
        axes.set_yticks(range(len(rows)), [short(" / ".join(part.labels.at(row))) for row in rows], fontsize=8)
        axes.set(
            ylim=(len(rows) - 0.4, -0.6),
            xlabel=title + f" (the {len(rows)} largest of {len(part):,})" * (len(rows) < len(part)),
        )
        axes.axvline(0, color="black", linewidth=0.6)
        axes.spines[["top", "right"]].set_visible(False)
