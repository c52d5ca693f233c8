"""Which estimates the logs support, and which of them speaks for a policy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from optdeceive.evaluation.estimates import Estimate, Range
from optdeceive.evaluation.weights import BY_WEIGHTS, ON_WHOLE_RETURNS

PREFERENCE = "vlbm", "dynamics", "fitted_q", "doubly_robust", "weighted", "per_decision", "ordinary"
NARROWER = 0.8  # a later estimator takes over only if its interval is at most this share as wide
AS_USEFUL = 2.0  # an interval that is at most so many times as wide
INFERRED = "it rests on inferred rewards, which the returns do not identify"


@dataclass(frozen=True, eq=False)
class Assessment:
    """Of one policy."""

    estimates: Mapping[str, Estimate]
    unfinished: float | None = None  # its discounted chance of outlasting the horizon

    def with_inferred_rewards(self) -> "Assessment":
        estimates = {
            name: estimate if name in ON_WHOLE_RETURNS else estimate.doubted(INFERRED)
            for name, estimate in self.estimates.items()
        }
        return replace(self, estimates=estimates)


class Support(IntEnum):
    """From the best to the worst. Only a sound estimate takes part in the decision."""

    SOUND = 0
    NO_INTERVAL = 1
    THIN = 2  # unbiased, but from too few effective episodes
    REFUSED = 3


@dataclass(frozen=True, eq=False)
class Finding:
    """An estimate, and how far the logs support it."""

    estimator: str
    estimate: Estimate
    support: Support
    reason: str | None = None  # why it is not sound

    def refused(self) -> "Finding":
        return replace(self, support=Support.REFUSED)

    def doubted(self, doubt: str) -> "Finding":
        return Finding(self.estimator, self.estimate.doubted(doubt), Support.NO_INTERVAL, doubt)

    @property
    def interval(self) -> Range:
        assert self.estimate.interval is not None, "only sound findings are compared"
        return self.estimate.interval

    @property
    def width(self) -> float:
        return self.interval.high - self.interval.low


class Findings(NamedTuple):
    """Of one policy."""

    speaking: Finding
    every: list[Finding]  # one for each estimator


@dataclass(frozen=True)
class Rules:
    estimators: tuple[str, ...]
    deciding: str | None  # the user's choice of estimator
    max_uncovered: float
    min_effective: float
    shows_thin: bool  # whether a thin estimate is given where there is no other
    limited: bool  # the horizon is a limit, and not just the length of the longest episode

    def cuts_short(self, assessment: Assessment) -> bool:
        """Whether the policy is covered, but outlasts logs that show no time limit. It may well be the best."""
        if self.limited or (assessment.unfinished or 0) <= self.max_uncovered:
            return False
        models = (estimate for name, estimate in assessment.estimates.items() if name not in BY_WEIGHTS)
        return any(estimate.gap.share <= self.max_uncovered for estimate in models)

    def finding(self, assessment: Assessment, estimator: str) -> Finding:
        estimate = assessment.estimates[estimator]
        if self.cuts_short(assessment):
            reason = f"{assessment.unfinished:.1%} of its episodes outlast the longest logged one; give a `horizon`"
            return Finding(estimator, estimate, Support.REFUSED, reason)
        if estimate.gap.share > self.max_uncovered:
            reason = f"{estimate.gap.share:.1%} of what it does is not in the logs: {estimate.gap.place}"
            return Finding(estimator, estimate, Support.REFUSED, reason)
        if estimate.fault:
            return Finding(estimator, estimate, Support.REFUSED, estimate.fault)
        if not estimate.effective_samples >= self.min_effective:
            shown = self.shows_thin and estimator in BY_WEIGHTS and not estimate.doubt
            reason = f"the logs are worth only {estimate.effective_samples:.2g} of its episodes"
            return Finding(estimator, estimate, Support.THIN if shown else Support.REFUSED, reason)
        return Finding(estimator, estimate, Support.NO_INTERVAL if estimate.doubt else Support.SOUND, estimate.doubt)

    def findings(self, assessment: Assessment) -> Findings:
        """A thin estimate shows only if it speaks for the policy."""
        every = {name: self.finding(assessment, name) for name in self.estimators}
        every |= _stretched(every)
        speaking = every[self.deciding] if self.deciding else _best_supported(every)
        shown = [
            own.refused() if own.support is Support.THIN and own is not speaking else own for own in every.values()
        ]
        return Findings(speaking, shown)


def _stretched(findings: Mapping[str, Finding]) -> dict[str, Finding]:
    """The model's findings, with room for a bias as large as their distance from a nearly as precise unbiased one.

    The tests of the model's assumptions miss a flaw that is about as large as its standard error. Intervals that
    do not meet are left so, since that is a disagreement.
    """
    sound = [own for own in findings.values() if own.support is Support.SOUND]
    modelled = [own for own in sound if own.estimator not in BY_WEIGHTS]
    unbiased = [own for own in sound if own.estimator in BY_WEIGHTS]
    if not (modelled and unbiased):
        return {}
    surest = min(unbiased, key=lambda own: own.width)
    return {
        own.estimator: replace(own, estimate=own.estimate.maybe_shifted(own.estimate.value - surest.estimate.value))
        for own in modelled
        if surest.width <= AS_USEFUL * own.width and own.interval.meets(surest.interval)
    }


def _best_supported(findings: Mapping[str, Finding]) -> Finding:
    in_order = [findings[name] for name in PREFERENCE if name in findings]
    best = min(in_order, key=lambda finding: finding.support)
    for finding in in_order:
        if finding.support is Support.SOUND and finding.width < NARROWER * best.width:
            best = finding
    return best
