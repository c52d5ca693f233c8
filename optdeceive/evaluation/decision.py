"""From the estimates to a ranking, refusals, and the policy to deploy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from optdeceive.core.problem import Status, Verdict
from optdeceive.evaluation.estimates import Estimate


@dataclass(frozen=True, eq=False)
class Assessment:
    """Of one policy."""

    estimates: Mapping[str, Estimate]
    uncovered: float  # its chance of a decision that the logs do not show
    gap: str | None  # where most of that is
    unfinished: float | None = None  # its discounted chance of outlasting the horizon


@dataclass(frozen=True)
class Rules:
    estimators: tuple[str, ...]  # the first decides
    max_uncovered: float
    min_effective: float
    limited: bool  # the horizon is a limit, and not just the length of the longest episode

    def cuts_short(self, found: Assessment) -> bool:
        """Whether the policy is covered, but outlasts logs that show no time limit. It may well be the best."""
        return not self.limited and found.uncovered <= self.max_uncovered < (found.unfinished or 0)

    def refusal(self, found: Assessment, estimate: Estimate) -> str | None:
        if found.uncovered > self.max_uncovered:
            return f"{found.uncovered:.1%} of what it does is not in the logs: {found.gap}"
        if self.cuts_short(found):
            return f"{found.unfinished:.1%} of its episodes outlast the longest logged one; give a `horizon`"
        if not estimate.effective_samples >= self.min_effective:
            return f"the logs are worth only {estimate.effective_samples:.2g} of its episodes"
        return estimate.fault

    def with_inferred_rewards(self, found: Assessment, logged: Estimate) -> Assessment:
        """Only whole returns are known. So an estimate may be off by its distance from one that needs nothing else."""
        whole, estimates = found.estimates.get("weighted"), dict(found.estimates)
        for name in estimates.keys() - {"weighted", "ordinary"}:
            own = estimates[name]
            doubt = abs(own.value - (whole if whole and not self.refusal(found, whole) else logged).value)
            estimates[name] = replace(own, below=own.below + doubt, above=own.above + doubt)
        return replace(found, estimates=estimates)

    def decide(self, assessments: Mapping[str, Assessment], logged: Estimate) -> Verdict:
        rows, deciding = list[dict[str, Any]](), dict[str, Estimate]()
        for name, found in assessments.items():
            for position, estimator in enumerate(self.estimators):
                refusal = self.refusal(found, estimate := found.estimates[estimator])
                value, low, high = [None] * 3 if refusal else [estimate.value, *estimate.interval]
                figures = {"value": value, "low": low, "high": high, "effective_samples": estimate.effective_samples}
                rows.append({"policy": name, "estimator": estimator, **figures, "refusal": refusal})
                if not (position or refusal):
                    deciding[name] = estimate
        ranking = sorted(deciding, key=lambda name: -deciding[name].value)
        rivals = max(len(ranking) - 1, 1)
        contenders = [name for name in ranking if not deciding[ranking[0]].beats(deciding[name], rivals)]
        ranks, first = {name: rank for rank, name in enumerate(ranking, 1)}, rows[0]["estimator"]
        policies = [
            {"policy": (name := row["policy"]), "rank": ranks.get(name)}
            | {key: row[key] for key in ("value", "low", "high", "effective_samples")}
            | {"uncovered": assessments[name].uncovered, "unfinished": assessments[name].unfinished}
            | {"may_be_best": name in contenders if name in ranks else None, "refusal": row["refusal"]}
            for row in rows
            if row["estimator"] == first
        ]
        policies.sort(key=lambda policy: policy["rank"] or len(rows) + 1)
        best = deciding[ranking[0]] if ranking else None
        disagreement, beats_logged = _disagreement(rows), None
        clear = not (disagreement or any(map(self.cuts_short, assessments.values())))
        if best and clear:
            beats_logged = True if best.beats(logged, len(ranking)) else False if logged.beats(best, 1) else None
        metrics = {
            "deploy": ranking[0] if len(contenders) == 1 and clear and beats_logged is not False else None,
            "best": ranking[0] if best else None,
            "best_value": best and best.value,
            "contenders": len(contenders),
            "refused": len(assessments) - len(ranking),
            "estimators_agree": not disagreement,
            "logged_return": logged.value,
            "beats_logged": beats_logged,
        }
        return Verdict(
            Status.ESTIMATE if best else Status.FAILED,
            message=disagreement
            if best
            else f"Every policy is refused. For {rows[0]['policy']!r}, {rows[0]['refusal']}.",
            metrics=metrics,
            solution={"policies": policies, "estimates": rows},
            intervals={"logged_return": logged.interval} | ({"best_value": best.interval} if best else {}),
        )


def _disagreement(rows: list[dict[str, Any]]) -> str | None:
    """A model of the logs needs states that tell the future, and weights need true probabilities."""
    answered: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row["value"] is not None and row["estimator"] != "dice":
            answered.setdefault(row["policy"], []).append(row)
    for name, own in answered.items():
        upper, lower = max(own, key=lambda row: row["low"]), min(own, key=lambda row: row["high"])
        if upper["low"] - lower["high"] > 1e-9 * abs(upper["low"]):
            cause = f"For {name!r}, the intervals of {upper['estimator']} and {lower['estimator']} do not meet."
            return f"{cause} The states may hide something that matters, or the logged probabilities may be wrong."
    return None
