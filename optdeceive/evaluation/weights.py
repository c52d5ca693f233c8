"""The estimators that weigh episodes by how much likelier a policy makes them: importance sampling and its kin."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, dot
from optdeceive.evaluation import kernels
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate, Gap, Moments, Range, Sides, Uncertainty, effective

BY_WEIGHTS = "doubly_robust", "per_decision", "weighted", "ordinary"
ON_WHOLE_RETURNS = "weighted", "ordinary"
REFUSING = 1e-5  # the chance of refusing a policy because its weights stray from 1 by luck
WIDENING = 0.01  # and that of widening its interval to the worst case
MOSTLY_MISSING = 0.5  # weights that average less cannot be excused by rare actions
ROUNDED = 1.01  # weights may average this much, since logs round their probabilities
SHORTFALL = "its weights average {:.2g}, so it takes actions that the logs never do, or the probabilities are too high"
EXCESS = "its weights average {:.3g}, so the logged probabilities are too low, or rows were filtered out"


class Baseline(NamedTuple):
    """A model's predictions for each logged row, from a fit that has not seen the row's episode."""

    action_values: Floats  # of the logged action
    state_values: Floats  # their mean under the policy


NO_BASELINE = Baseline(np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class Weights:
    """Importance weights. They average 1, unless the logs lack some of what the policy does."""

    values: Floats

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @cached_property
    def samples(self) -> float:
        return effective(self.values)

    @cached_property
    def leverage(self) -> float:
        """The factor that makes them add up to 1."""
        return 1 / (self.mean * len(self.values) or 1)

    @cached_property
    def moments(self) -> Moments:
        return Moments.of_mean(self.values)

    def fall_short(self, false_alarm: float, heaviest: float = 0.0) -> bool:
        """Whether they would average below 1 even with one more: a typical one, or else the heaviest."""
        if not 0 < self.mean < 1:
            return not self.mean
        unseen = max(self.mean / self.samples, heaviest / len(self.values))
        return self.mean + self.moments.margin(unseen, self.samples, false_alarm) < 1

    def exceed(self, false_alarm: float) -> bool:
        if self.mean <= ROUNDED:
            return False
        return self.mean - (-self.moments).margin(0.0, self.samples, false_alarm) > ROUNDED


class Sums(NamedTuple):
    """For each episode."""

    whole: Weights  # the product of all its ratios
    stepwise: Weights  # the mean over its discounted steps of the products so far
    per_decision: Floats
    doubly_robust: Floats


def _sums(episodes: Episodes, ratios: Floats, baseline: Baseline) -> Sums:
    found = np.empty((4, len(episodes)))
    episodes.run(kernels.weigh, ratios, episodes.discount, *baseline, found)
    whole = Weights(found[0])
    return Sums(whole, whole if episodes.discount == 1 else Weights(found[1]), found[2], found[3])


def _bandit_sums(episodes: Episodes, weights: Weights, baseline: Baseline) -> Sums:
    """With one step there are no products to form."""
    doubly_robust = np.empty(0)
    if baseline is not NO_BASELINE:
        doubly_robust = episodes.rewards - baseline.action_values
        doubly_robust *= weights.values
        doubly_robust += baseline.state_values
    return Sums(weights, weights, weights.values * episodes.rewards, doubly_robust)


def weighed(episodes: Episodes, chances: Floats, baseline: Baseline, known_gap: Gap) -> dict[str, Estimate]:
    """The estimates of one policy.

    Parameters
    ----------
    episodes
        Logs with probabilities.
    chances
        The policy's probability of each row's action. The array is used up.
    baseline
        For `doubly_robust`, which is left out if this is `NO_BASELINE`.
    known_gap
        What the logs are known to lack, whatever the weights say.
    """
    assert episodes.probabilities is not None
    ratios = np.divide(chances, episodes.probabilities, out=chances)
    one_step = Weights(ratios.clip(max=kernels.LARGEST_WEIGHT, out=ratios))
    sums = _bandit_sums(episodes, one_step, baseline) if episodes.horizon == 1 else _sums(episodes, ratios, baseline)

    # Long products fall short even where every action is covered, so coverage is judged on single steps.
    gap = known_gap
    heaviest = 0.0 if one_step.mean < MOSTLY_MISSING else 1 / episodes.rarest_probability
    if one_step.fall_short(REFUSING, heaviest):
        share = 1 - min(one_step.mean, sums.stepwise.mean)
        gap = Gap(max(share, gap.share), gap.place if 2 * gap.share > share else SHORTFALL.format(1 - share))

    per_decision = _unnormalised(episodes, sums.stepwise, sums.per_decision, gap)
    estimates = {"per_decision": per_decision, "ordinary": per_decision}
    if episodes.horizon > 1:
        estimates["ordinary"] = _unnormalised(episodes, sums.whole, sums.whole.values * episodes.returns, gap)
    estimates["weighted"] = _self_normalised(episodes, sums.whole, gap)
    if baseline is not NO_BASELINE:
        value = float(sums.doubly_robust.mean())
        estimates["doubly_robust"] = _centred(episodes, sums.stepwise, value, sums.doubly_robust, gap)
    if one_step.exceed(REFUSING):
        return {name: replace(estimate, fault=EXCESS.format(one_step.mean)) for name, estimate in estimates.items()}
    return estimates


def _missing_shares(weights: Weights, gap: Gap) -> tuple[float, float]:
    """The share of the policy's episodes that the logs surely lack, and any further share that the weights hint at.

    A hint is a shortfall beyond one standard error.
    """
    shortfall = max(1 - weights.mean, 0.0)
    sure = max(gap.share, shortfall if weights.fall_short(WIDENING) else 0.0)
    return sure, max(shortfall - sure - weights.moments.deviation, 0.0)


def _centred(episodes: Episodes, weights: Weights, value: float, terms: Floats, gap: Gap) -> Estimate:
    """For an estimator that gives the missing episodes about the usual return."""
    sure, hinted = _missing_shares(weights, gap)
    worst_case = Sides.within(episodes.limits, value, sure)
    usual_case = hinted * episodes.mean_deviation
    bias = Sides(worst_case.below + usual_case, worst_case.above + usual_case)
    uncertainty = Uncertainty(
        terms, weights.values, weights.leverage, Sides.within(episodes.extremes, value), episodes.limits, bias
    )
    return Estimate(episodes.limits.clip(value), weights.samples, uncertainty, gap=gap)


def _self_normalised(episodes: Episodes, weights: Weights, gap: Gap) -> Estimate:
    value = dot(weights.values, episodes.returns) * weights.leverage
    terms = episodes.returns - value
    terms *= weights.values
    terms /= weights.mean or 1
    estimate = _centred(episodes, weights, value, terms, gap)
    return estimate if weights.mean else replace(estimate, fault="no logged episode is one that it would make")


def _unnormalised(episodes: Episodes, weights: Weights, terms: Floats, gap: Gap) -> Estimate:
    """For an estimator that gives the missing episodes the return 0."""
    value = float(terms.mean())
    sure, hinted = _missing_shares(weights, gap)
    worst_case = Sides.within(episodes.limits, 0.0, sure)
    usual = Range(value - episodes.mean_deviation, value + episodes.mean_deviation)
    usual_case = Sides.within(usual, 0.0, hinted)
    bias = Sides(worst_case.below + usual_case.below, worst_case.above + usual_case.above)
    uncertainty = Uncertainty(
        terms, weights.values, weights.leverage, Sides.within(episodes.extremes, 0.0), episodes.limits, bias
    )
    return Estimate(episodes.limits.clip(value), weights.samples, uncertainty, gap=gap)
