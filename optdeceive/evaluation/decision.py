"""From the estimates to a ranking, and the policy to deploy. Keeping the present one is the default."""

from collections.abc import Mapping
from typing import Any

from optdeceive.core.problem import Status, Verdict
from optdeceive.core.threads import in_threads
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate
from optdeceive.evaluation.support import NARROWER, Assessment, Finding, Rules, Support

DISAGREEING = "the estimators disagree"
NEAR = 0.5  # the share of the episodes that are effective for a policy near the logging one


def decide(rules: Rules, assessments: Mapping[str, Assessment], episodes: Episodes) -> Verdict:
    findings = dict(zip(assessments, in_threads(rules.findings, list(assessments.values())), strict=True))
    speaking = {name: own.speaking for name, own in findings.items()}
    every = {name: own.every for name, own in findings.items()}
    disagreement = _disagreement(every)
    if disagreement:
        speaking |= {name: own.doubted(DISAGREEING) for name, own in speaking.items() if own.support is Support.SOUND}

    ranking = _ranking(speaking)
    sound = {name: speaking[name].estimate for name in ranking if speaking[name].support is Support.SOUND}
    contenders = _contenders(sound)
    logged = episodes.logged

    def beats_logs(name: str) -> bool | None:
        surest = sound[name] if rules.deciding else _surest_beside(logged, sound[name], every[name])
        return _beats_logs(surest, logged, len(sound))

    beside_logs = dict(zip(sound, in_threads(beats_logs, list(sound)), strict=True))
    deploy = contenders[0] if len(contenders) == 1 and beside_logs[contenders[0]] else None
    cut_short = (own for own in assessments.values() if rules.cuts_short(own))
    if deploy and not all(_surely_worse(own, sound[deploy], episodes) for own in cut_short):
        deploy = None
    ranking.sort(key=lambda name: name != deploy)  # a higher estimate that decides nothing does not outrank it

    ranks = {name: rank for rank, name in enumerate(ranking, 1)}
    policies = [
        {
            "policy": name,
            "rank": ranks.get(name),
            **_figures(speaking[name]),
            "uncovered": speaking[name].estimate.gap.share,
            "unfinished": assessments[name].unfinished,
            "may_be_best": name in contenders if name in sound else None,
            **_reasons(speaking[name]),
            "estimator": speaking[name].estimator,
            "beats_logged": beside_logs.get(name),
        }
        for name in [*ranking, *(name for name in speaking if name not in ranks)]
    ]
    estimates = [
        {"policy": name, "estimator": own.estimator, **_figures(own), **_reasons(own)}
        for name in every
        for own in every[name]
    ]

    best = speaking[ranking[0]].estimate if ranking else None
    metrics = {
        "deploy": deploy,
        "best": ranking[0] if ranking else None,
        "best_value": best and best.value,
        "contenders": len(contenders),
        "refused": len(assessments) - len(ranking),
        "estimators_agree": not disagreement,
        "logged_return": logged.value,
        "beats_logged": policies[0]["beats_logged"],
    }
    intervals = {"logged_return": logged.interval, "best_value": best and best.interval_among(len(ranking))}
    message = disagreement
    if not ranking:
        message = f"Every policy is refused. For {policies[0]['policy']!r}, {policies[0]['refusal']}."
    return Verdict(
        Status.ESTIMATE if ranking else Status.FAILED,
        message,
        metrics=metrics,
        solution={"policies": policies, "estimates": estimates},
        intervals={name: list(interval) for name, interval in intervals.items() if interval},
    )


def _ranking(speaking: Mapping[str, Finding]) -> list[str]:
    """The policies that have a number, from the highest. Thin estimates are mostly noise, and come last."""
    answered = [name for name, own in speaking.items() if own.support is not Support.REFUSED]
    return sorted(answered, key=lambda name: (speaking[name].support is Support.THIN, -speaking[name].estimate.value))


def _figures(finding: Finding) -> dict[str, Any]:
    estimate = finding.estimate
    refused = finding.support is Support.REFUSED
    low, high = (None, None) if refused or estimate.interval is None else estimate.interval
    return {
        "value": None if refused else estimate.value,
        "low": low,
        "high": high,
        "effective_samples": estimate.effective_samples,
    }


def _reasons(finding: Finding) -> dict[str, str | None]:
    """Why it has no number, or why its number decides nothing."""
    refused = finding.support is Support.REFUSED
    return {"refusal": finding.reason if refused else None, "doubt": None if refused else finding.reason}


def _contenders(sound: Mapping[str, Estimate]) -> list[str]:
    """Those that the first does not beat."""
    if not sound:
        return []
    leader, *rivals = sound.values()
    beaten = [False, *in_threads(lambda rival: leader.beats(rival, len(rivals)), rivals)]
    return [name for name, lost in zip(sound, beaten, strict=True) if not lost]


def _surely_worse(cut_short: Assessment, leader: Estimate, episodes: Episodes) -> bool:
    """Where no reward is positive, further steps can only lower a return."""
    so_far = cut_short.estimates.get("fitted_q")
    return so_far is not None and episodes.rewards.max() <= 0 and leader.beats(so_far, 1)


def _surest_beside(logged: Estimate, estimate: Estimate, findings: list[Finding]) -> Estimate:
    """For a policy that is nearly the logging one, `weighted` shares nearly all of its error with the logs' mean."""
    for own in findings:
        if own.estimator == "weighted" and own.support is Support.SOUND:
            near = own.estimate.effective_samples > NEAR * logged.effective_samples
            if near and own.estimate.lead_needed(logged, 1) < NARROWER * estimate.lead_needed(logged, 1):
                return own.estimate
    return estimate


def _beats_logs(estimate: Estimate, logged: Estimate, comparisons: int) -> bool | None:
    """None if the logs cannot tell."""
    if estimate.beats(logged, comparisons):
        return True
    return False if logged.beats(estimate, comparisons) else None


def _disagreement(every: Mapping[str, list[Finding]]) -> str | None:
    """A model of the logs needs states that tell the future, and weights need true probabilities."""
    for name, findings in every.items():
        sound = [own for own in findings if own.support is Support.SOUND and own.estimator != "dice"]
        if not sound:
            continue
        upper = max(sound, key=lambda own: own.interval.low)
        lower = min(sound, key=lambda own: own.interval.high)
        if not upper.interval.meets(lower.interval):
            cause = f"For {name!r}, the intervals of {upper.estimator} and {lower.estimator} do not meet."
            return f"{cause} The states may hide something that matters, or the logged probabilities may be wrong."
    return None
