"""The summaries of masks."""

from typing import TYPE_CHECKING, Any

from optdeceive.core.errors import listed
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, counted, number
from optdeceive.masking.agent import Agent

if TYPE_CHECKING:
    from optdeceive.masking.problem import Mask

CUT_SHORT = "The time limit cut the search short, so this is the best mask found by then."


def estimate(result: Result, name: str) -> str:
    low, high = result.intervals[name]
    return f"{number(result.metrics[name], 3)} (95% from {number(low, 3)} to {number(high, 3)})"


def audit_lines(agent: Agent, result: Result, *rows: list[str]) -> list[str]:
    """A table of before and after, which begins with these rows, and what it means."""
    metrics, kind = result.metrics, result.problem.kind

    def both(name: str, show: Any) -> list[str]:
        return [show(metrics[f"naive_{name}"]), show(metrics[name])]

    table = [["", "naive", "masked"], *rows]
    table.append(["GARP", *both("garp", lambda passes: "passes" if passes else "fails")])
    table.append(["CCEI", *both("ccei", lambda ccei: number(ccei, 4))])
    table.append(["error of predicted shares", *both("prediction_error", lambda error: number(error, 2))])
    table.append(["unspent budget", "0%", f"{metrics['unspent']:.1%}"])
    lines = [f"  {len(agent):,} probes of {listed(agent.goods)}", *aligned(table)]
    if not metrics["garp"]:
        lines.append("  Failing GARP gives the masking away." + " `keep_garp` prevents it." * (kind == "mask"))
    before, after = (result.intervals.get(f"{prefix}prediction_error") for prefix in ("naive_", ""))
    if not (before and after):
        lines.append("  No demand is predicted where the Afriat numbers are too large to work with.")
    elif kind != "mask-decoy" and metrics["distance"] and metrics["prediction_error"] <= before[1]:
        how = "better than" if metrics["prediction_error"] < before[0] else "about as well as"
        lines.append(f"  The observer predicts demand {how} before. The kind `mask-decoy` hides more.")
    if metrics["traces"]:
        traces = counted(metrics["traces"], "response")
        lines.append(f"  A mere trace of a good moves λ in {traces}. `multipliers: naive` rules that out.")
    return lines


def describe_mask(mask: "Mask", result: Result) -> list[str]:
    metrics, cost = result.metrics, result.objective
    if not metrics["distance"]:
        unchanged = "  The naive responses meet the target. Nothing is changed, and nothing is hidden."
        return [unchanged, *audit_lines(mask.agent, result, _margins(mask, result))]
    rows = [["distance", number(metrics["distance"])], ["utility loss", number(metrics["utility_loss"])]]
    proved = "no bound is known for a function of your own"
    if result.bound is not None and cost:
        proved = f"at least {number(result.bound)} is needed, which is {result.bound / cost:.1%} of this"
    rows[mask.cost == "utility"][1] += f"  ({proved})"
    if mask.failure:
        chance = estimate(result, "failure_chance") if "failure_chance" in result.intervals else "-"
        rows.append(["failure chance", chance])
        rows.append(["its proved bound", f"{number(metrics['failure_bound'], 3)}, if the responses and λ are kept"])
    return [*aligned(rows), "", *audit_lines(mask.agent, result, _margins(mask, result))]


def _loss(result: Result) -> list[str]:
    loss, whole = result.metrics["utility_loss"], result.metrics["naive_utility"]
    return ["utility loss", number(loss, 4) + (f" of {number(whole, 4)}" if whole > 0 else "")]


def describe_noisy(agent: Agent, result: Result) -> list[str]:
    rows = [_loss(result), ["confusion", f"{estimate(result, 'confusion')}: tests of the true utility that reject it"]]
    rows.append(["naive confusion", estimate(result, "naive_confusion")])
    if result.metrics["rejection_rate"] is not None:
        rows.append(["rejection rate", f"{estimate(result, 'rejection_rate')}: tests that reject every utility"])
    return [*aligned(rows), "", *audit_lines(agent, result)]


def describe_decoy(agent: Agent, result: Result) -> list[str]:
    rows = [_loss(result), ["share shift", number(result.metrics["share_shift"], 3)]]
    return [*aligned(rows), "", *audit_lines(agent, result)]


def _margins(mask: "Mask", result: Result) -> list[str]:
    """Without what is only rounding."""
    margins = (round(result.metrics[name] / mask.goal.scale, 8) for name in ("naive_margin", "margin"))
    return [f"margin ({mask.slack} slack)", *(number(margin * mask.goal.scale, 5) for margin in margins)]
