"""The ranking in words, and as a picture."""

from typing import TYPE_CHECKING

import numpy as np

from optdeceive.core.errors import listed, quoted
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, estimate, number, short
from optdeceive.evaluation.episodes import Episodes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 20


def advice(result: Result) -> str:
    metrics, policies = result.metrics, result.solution["policies"]
    if not metrics["estimators_agree"]:
        return "The logs cannot tell, since the estimators disagree. List only those whose needs are met."
    if metrics["beats_logged"] is False:
        return f"Keep the policy that made the logs: it beats the best candidate, {quoted(metrics['best'])}."
    if metrics["deploy"] is None and metrics["contenders"] == 1:
        return "The logs cannot tell without a `horizon`, since a policy outlasts them."
    if metrics["deploy"] is None:
        names = [policy["policy"] for policy in policies if policy["may_be_best"]]
        return f"The logs cannot tell which is best of {listed(names, 4)}."
    among = " of those that the logs cover" * bool(metrics["refused"])
    beside = "beats" if metrics["beats_logged"] else "is not shown to beat"
    return f"Deploy {quoted(metrics['deploy'])}{among and ','}{among}. It {beside} the policy that made the logs."


def describe(result: Result, episodes: Episodes) -> list[str]:
    metrics, policies, estimates = result.metrics, result.solution["policies"], result.solution["estimates"]
    others = list(dict.fromkeys(row["estimator"] for row in estimates))
    values = {(row["policy"], row["estimator"]): row["value"] for row in estimates}
    rows = [
        ["policy", f"{others.pop(0)}, at 95%", "effective", *(others := [name for name in others if name != "dice"])]
    ]
    for policy in policies[:SHOWN]:
        own = "refused" if policy["refusal"] else estimate(policy["value"], [policy["low"], policy["high"]])
        seconds = [number(values[policy["policy"], name], 4) for name in others]
        rows.append(
            [policy["policy"], own, "-" if policy["refusal"] else f"{policy['effective_samples']:,.0f}", *seconds]
        )
    rows.append(["(the logs)", estimate(metrics["logged_return"], result.intervals["logged_return"])])
    rows[-1] += [f"{metrics['episodes']:,}", *[""] * len(others)]
    rest = len(policies) - SHOWN
    lines = [*aligned(rows), *[f"  ... and {rest:,} more; --out writes them all"] * (rest > 0), ""]
    lines += [f"  {quoted(own['policy'])} is refused: {own['refusal']}." for own in policies[:SHOWN] if own["refusal"]]
    if any(values[own["policy"], name] is None for own in policies[:SHOWN] if own["rank"] for name in others):
        lines.append("  A dash is a refused estimate. The table `estimates` has the reason.")
    if any((policy["unfinished"] or 0) > 0.01 for policy in policies if not policy["refusal"]):
        lines.append(
            f"  The returns are over the first {metrics['horizon']:,} steps, at the discount {episodes.discount:g}."
        )
    if metrics["horizon"] == 1:
        lines.append("  Each episode is one step.")
    if not metrics["stationary"]:
        lines.append("  What follows a state depends on the step, so each step has a model of its own.")
    if episodes.probabilities is None:
        lines.append("  The logs have no column `probability`, so no weights could check the model.")
    if episodes.hidden:
        lines.append("  The rewards are inferred from the returns. Only `weighted` and `ordinary` do not rest on that.")
    return lines + ([f"  {advice(result)}"] if result.status.answered else [])


def draw(result: Result, figure: "Figure") -> None:
    policies, estimates = result.solution["policies"][:SHOWN], result.solution["estimates"]
    places = {policy["policy"]: at for at, policy in enumerate(policies)}
    names = list(dict.fromkeys(row["estimator"] for row in estimates))
    figure.set_size_inches(9, 1.8 + (0.25 + 0.1 * len(names)) * len(policies))
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.axvspan(*result.intervals["logged_return"], color="0.88", label="the logs")
    for at, name in enumerate(names):
        own = [row for row in estimates if row["estimator"] == name and row["policy"] in places and not row["refusal"]]
        heights = np.array([places[row["policy"]] for row in own]) + 0.75 * ((at + 0.5) / len(names) - 0.5)
        axes.hlines(heights, [row["low"] for row in own], [row["high"] for row in own], f"C{at}", lw=1 if at else 2.5)
        axes.plot([row["value"] for row in own], heights, f"C{at}o", markersize=3.5 if at else 6, label=name)
    ends = [policy[end] for policy in policies for end in ("low", "high") if not policy["refusal"]]
    low, high = np.percentile(ends + result.intervals["logged_return"], [0, 100])
    if high > low:  # a wild interval must not squeeze those that decide
        axes.set_xlim(*np.clip(axes.get_xlim(), low - (high - low) / 2, high + (high - low) / 2))
    for policy in policies:
        if policy["refusal"]:
            axes.text(0.02, places[policy["policy"]], "refused", va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(policies)), map(short, places))
    axes.set(ylim=(len(policies) - 0.5, -0.5), xlabel="return, with its 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.set_title(advice(result), fontsize=10, wrap=True)
