"""The estimators that weigh episodes by how much likelier a policy makes them: importance sampling and its kin."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, dot
from optdeceive.evaluation import kernels
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate, Gap, Moments, Range, Sides, Uncertainty, effective, influences_of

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
    def shares(self) -> Floats:
        return self.values / (self.mean * len(self.values) or 1)

    @cached_property
    def _moments(self) -> Moments:
        return Moments.of(influences_of(self.values)[1])

    def fall_short(self, false_alarm: float, heaviest: float = 0.0) -> bool:
        """Whether they would average below 1 even with one more: a typical one, or else the heaviest."""
        if not 0 < self.mean < 1:
            return not self.mean
        unseen = max(self.mean / self.samples, heaviest / len(self.values))
        return self.mean + self._moments.margin(unseen, self.samples, false_alarm) < 1

    def exceed(self, false_alarm: float) -> bool:
        if self.mean <= ROUNDED:
            return False
        return self.mean - (-self._moments).margin(0.0, self.samples, false_alarm) > ROUNDED


def weighed(episodes: Episodes, chances: Floats, baseline: Baseline, known_gap: Gap) -> dict[str, Estimate]:
    """The estimates of one policy.

    Parameters
    ----------
    episodes
        Logs with probabilities.
    chances
        The policy's probability of each row's action.
    baseline
        For `doubly_robust`, which is left out if this is `NO_BASELINE`.
    known_gap
        What the logs are known to lack, whatever the weights say.
    """
    ratios = np.minimum(chances / episodes.probabilities, kernels.LARGEST_WEIGHT)
    sums = np.empty((4, len(episodes)))
    episodes.run(kernels.weigh, ratios, episodes.discount, *baseline, sums)
    final_weights, mean_weights, per_decision, doubly_robust = sums
    one_step = Weights(ratios)
    whole = one_step if episodes.horizon == 1 else Weights(final_weights)
    stepwise = whole if episodes.horizon == 1 or episodes.discount == 1 else Weights(mean_weights)

    # Long products fall short even where every action is covered, so coverage is judged on single steps.
    gap = known_gap
    heaviest = 0.0 if one_step.mean < MOSTLY_MISSING else 1 / episodes.rarest_probability
    if one_step.fall_short(REFUSING, heaviest):
        share = 1 - min(one_step.mean, stepwise.mean)
        gap = Gap(max(share, gap.share), gap.place if 2 * gap.share > share else SHORTFALL.format(1 - share))

    estimates = {
        "ordinary": _unnormalised(episodes, whole, whole.values * episodes.returns, gap),
        "weighted": _self_normalised(episodes, whole, gap),
    }
    if episodes.horizon == 1:
        estimates["per_decision"] = estimates["ordinary"]
    else:
        estimates["per_decision"] = _unnormalised(episodes, stepwise, per_decision, gap)
    if baseline is not NO_BASELINE:
        estimates["doubly_robust"] = _centred(episodes, stepwise, *influences_of(doubly_robust), gap)
    if one_step.exceed(REFUSING):
        return {name: replace(estimate, fault=EXCESS.format(one_step.mean)) for name, estimate in estimates.items()}
    return estimates


def _missing_shares(weights: Weights, gap: Gap) -> tuple[float, float]:
    """The share of the policy's episodes that the logs surely lack, and any further share that the weights hint at."""
    shortfall = max(1 - weights.mean, 0.0)
    sure = max(gap.share, shortfall if weights.fall_short(WIDENING) else 0.0)
    return sure, max(shortfall - sure, 0.0)


def _centred(episodes: Episodes, weights: Weights, value: float, influences: Floats, gap: Gap) -> Estimate:
    """For an estimator that gives the missing episodes about the usual return."""
    sure, hinted = _missing_shares(weights, gap)
    worst_case = Sides.within(episodes.limits, value, sure)
    usual_case = hinted * episodes.mean_deviation
    bias = Sides(worst_case.below + usual_case, worst_case.above + usual_case)
    uncertainty = Uncertainty(influences, weights.shares, Sides.within(episodes.extremes, value), episodes.limits, bias)
    return Estimate(episodes.limits.clip(value), weights.samples, uncertainty, gap=gap)


def _self_normalised(episodes: Episodes, weights: Weights, gap: Gap) -> Estimate:
    value = dot(weights.shares, episodes.returns)
    influences = episodes.returns - value
    influences *= weights.shares
    estimate = _centred(episodes, weights, value, influences, gap)
    return estimate if weights.mean else replace(estimate, fault="no logged episode is one that it would make")


def _unnormalised(episodes: Episodes, weights: Weights, terms: Floats, gap: Gap) -> Estimate:
    """For an estimator that gives the missing episodes the return 0."""
    value, influences = influences_of(terms)
    sure, hinted = _missing_shares(weights, gap)
    worst_case = Sides.within(episodes.limits, 0.0, sure)
    usual = Range(value - episodes.mean_deviation, value + episodes.mean_deviation)
    usual_case = Sides.within(usual, 0.0, hinted)
    bias = Sides(worst_case.below + usual_case.below, worst_case.above + usual_case.above)
    uncertainty = Uncertainty(influences, weights.shares, Sides.within(episodes.extremes, 0.0), episodes.limits, bias)
    return Estimate(episodes.limits.clip(value), weights.samples, uncertainty, gap=gap)
