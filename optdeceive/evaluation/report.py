"""The ranking and the advice, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from optdeceive.core.errors import listed, quoted
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, counted, estimate, number
from optdeceive.evaluation.episodes import Episodes

SHOWN = 20  # policies
DIGITS = 4  # of a figure without an interval
NOTABLE = 0.01  # a chance of outlasting the horizon that is worth a line
KEEP = "Keep the policy that made the logs"


def advice(result: Result) -> str:
    metrics = result.metrics
    policies = result.solution["policies"]
    judged = [policy for policy in policies if policy["may_be_best"] is not None]
    among = ", of those that the logs can judge" if len(judged) < len(policies) else ""
    if metrics["deploy"] is not None:
        return f"Deploy {quoted(metrics['deploy'])}{among}. It beats the policy that made the logs."
    if not metrics["estimators_agree"]:
        return f"The logs cannot tell, since the estimators disagree. {KEEP}."
    if any("give a `horizon`" in (policy["refusal"] or "") for policy in policies):
        return f"The logs cannot tell without a `horizon`, since a policy outlasts them. {KEEP}."
    if not judged:
        return f"The logs cannot tell whether any candidate is better. {KEEP}."
    if all(policy.get("beats_logged") is False for policy in judged):
        return f"{KEEP}: it beats every candidate{among}."
    contenders = [policy["policy"] for policy in judged if policy["may_be_best"]]
    better = [policy["policy"] for policy in judged if policy["may_be_best"] and policy.get("beats_logged")]
    unsure = f"The logs cannot tell which is best of {listed(contenders, 4)}."
    if better:
        return f"{unsure} Shown to beat the policy that made them: {listed(better, 4)}."
    return f"{KEEP}: no candidate is shown to beat it." + (f" {unsure}" if len(contenders) > 1 else "")


def describe(result: Result, episodes: Episodes) -> list[str]:
    policies = result.solution["policies"]
    lines = aligned(_rows(result))
    if len(policies) > SHOWN:
        lines.append(f"  ... and {len(policies) - SHOWN:,} more; --out writes them all")
    remarks = [
        *_reasons(policies[:SHOWN]),
        *_set_aside(result),
        *_reading(result, episodes),
        *_remedies(result, episodes),
    ]
    if result.status.answered:
        remarks.append(advice(result))
    return [*lines, "", *(f"  {remark}" for remark in remarks)]


def _rows(result: Result) -> list[list[str]]:
    metrics = result.metrics
    rows = [["policy", "return, at 95%", "estimator", "effective episodes", "beats the logs"]]
    for policy in result.solution["policies"][:SHOWN]:
        if policy["refusal"]:
            rows.append([policy["policy"], "refused", "", "", ""])
            continue
        verdict = {True: "yes", False: "no, is worse", None: "not shown"}[policy.get("beats_logged")]
        effective = f"{policy['effective_samples']:,.0f}"
        rows.append([policy["policy"], _figure(policy), policy.get("estimator", ""), effective, verdict])
    logged = estimate(metrics["logged_return"], result.intervals["logged_return"])
    return [*rows, ["(the logs)", logged, "", f"{metrics['episodes']:,}", ""]]


def _figure(policy: Mapping[str, Any]) -> str:
    if policy["low"] is None:
        return f"{number(policy['value'], DIGITS)}  (no interval)"
    return estimate(policy["value"], [policy["low"], policy["high"]])


def _reasons(policies: list[Mapping[str, Any]]) -> Iterator[str]:
    doubted: dict[str, list[str]] = {}
    for policy in policies:
        if policy["refusal"]:
            yield f"{quoted(policy['policy'])} is refused: {policy['refusal']}."
        elif policy.get("doubt"):
            doubted.setdefault(policy["doubt"], []).append(policy["policy"])
    for doubt, names in doubted.items():
        yield f"Nothing is decided about {listed(names, 4)}: {doubt}."


def _set_aside(result: Result) -> Iterator[str]:
    """Why the model of labelled logs does not speak, unless a policy's own reason says so."""
    given = {policy.get("doubt") for policy in result.solution["policies"]}
    doubts = (row.get("doubt") for row in result.solution["estimates"] if row["estimator"] == "fitted_q")
    for doubt in dict.fromkeys(doubts):
        if doubt and doubt not in given:
            yield f"`fitted_q` is set aside: {doubt}."


def _reading(result: Result, episodes: Episodes) -> Iterator[str]:
    """How the logs were understood."""
    metrics = result.metrics
    if any((policy["unfinished"] or 0) > NOTABLE for policy in result.solution["policies"] if not policy["refusal"]):
        yield f"The returns are over the first {metrics['horizon']:,} steps, at the discount {episodes.discount:g}."
    if metrics["horizon"] == 1:
        yield "Each episode is one step."
    if clusters := episodes.clusters:
        yield f"The episodes count as {clusters.size:,} independent groups, by {quoted(clusters.heading)}."
    if "actions" in metrics:
        features = f" and {counted(metrics['features'], 'feature')}" if metrics["features"] else ""
        yield f"The logs have {counted(metrics['actions'], 'action')}{features}."
    elif not metrics["stationary"]:
        yield "What follows a state depends on the step, so each step has a model of its own."
    if "held_out_error" in metrics:
        yield f"The learned model's mean return on held-out episodes is off by up to {metrics['held_out_error']:.2g}."
    if episodes.hidden:
        yield "The rewards are inferred from the returns. Only `weighted` and `ordinary` do not rest on that."


def _remedies(result: Result, episodes: Episodes) -> Iterator[str]:
    metrics = result.metrics
    if episodes.probability_fault and result.status.answered:
        yield f"No weights are used, since {episodes.probability_fault}."
    if metrics.get("confounders"):
        yield "If such a column was known before the action, add it to `states`. If it came after, add it to `ignore`."
    elif episodes.probabilities is None and "best_value" in result.intervals:
        tested = metrics.get("tested_columns")
        outcome = f" The unused {listed(tested, 4)} showed no sign of that." if tested else ""
        yield f"With no column `probability`, this assumes that nothing outside the state drove the actions.{outcome}"
    elif episodes.probabilities is None and result.status.answered:
        yield "A column `probability`, with the logging policy's chance of each action taken, would allow intervals."
