"""The estimators that weigh episodes by how much likelier a policy makes them: importance sampling and its kin."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, dot
from optdeceive.evaluation import kernels
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate, Gap, Moments, Range, Sides, Uncertainty, effective
from optdeceive.evaluation.probabilities import UNSEEN, blind_rows

BY_WEIGHTS = "doubly_robust", "per_decision", "weighted", "ordinary"
ON_WHOLE_RETURNS = "weighted", "ordinary"
REFUSING = 1e-5  # the chance of refusing a policy because its weights stray from 1 by luck
WIDENING = 0.01  # and that of widening its interval to the worst case
MOSTLY_MISSING = 0.5  # weights that average less cannot be excused by rare actions
MOST_UNSEEN = 0.05  # of a policy's episodes, where nothing bounds their rewards
ROUNDED = 1.01  # weights may average this much, since logs round their probabilities
SHORTFALL = "its weights average {:.2g}, so it takes actions that the logs never do, or the probabilities are too high"
CERTAIN = "it departs from actions that the logging policy took with probability 1"
UNBOUNDED = "{:.0%} of what it does is almost never logged, and may earn less than any reward that was"
EXCESS = "its weights average {:.3g}, so the logged probabilities are too low, or rows were filtered out"


class Baseline(NamedTuple):
    """A model's predictions for each logged row, from a fit that has not seen the row's episode."""

    action_values: Floats  # of the logged action
    state_values: Floats  # their mean under the policy


NO_BASELINE = Baseline(np.empty(0), np.empty(0))


class Weights:
    """Importance weights. They average 1, unless the logs lack some of what the policy does."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.mean = float(values.mean())
        self.samples = effective(values)
        self.leverage = 1 / (self.mean * len(values) or 1)  # the factor that makes them add up to 1
        self.moments = Moments.of_mean(values)

    @property
    def heaviest_over_typical(self) -> float:
        return float(self.values.max()) * self.leverage * self.samples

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


def weighed(
    episodes: Episodes, chances: Floats, baseline: Baseline, known_gap: Gap, unseen: float = 0.0
) -> dict[str, Estimate]:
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
        What the logging policy is known never to do, whatever the weights say.
    unseen
        The share of the policy's episodes that the logs are known to hold no likeness of, if only by chance.
    """
    assert episodes.probabilities is not None
    ratios = np.divide(chances, episodes.probabilities, out=chances)
    one_step = Weights(ratios.clip(max=kernels.LARGEST_WEIGHT, out=ratios))
    sums = _bandit_sums(episodes, one_step, baseline) if episodes.horizon == 1 else _sums(episodes, ratios, baseline)

    # Long products fall short even where every action is covered, so coverage is judged on single steps.
    gap = known_gap
    heaviest = 0.0 if one_step.mean < MOSTLY_MISSING else 1 / episodes.rarest_probability
    if 1 - one_step.mean > 2 * unseen and one_step.fall_short(REFUSING, heaviest):
        share = 1 - min(one_step.mean, sums.stepwise.mean)
        gap = Gap(max(share, gap.share), gap.place if 2 * gap.share > share else SHORTFALL.format(1 - share))

    estimator = _Estimators(episodes, gap, unseen)
    per_decision = estimator.unnormalised(sums.stepwise, sums.per_decision)
    estimates = {"per_decision": per_decision, "ordinary": per_decision}
    if episodes.horizon > 1:
        estimates["ordinary"] = estimator.unnormalised(sums.whole, sums.whole.values * episodes.returns)
    estimates["weighted"] = estimator.self_normalised(sums.whole)
    if episodes.horizon > 1:
        # Long episodes have both the wildest products and the wildest returns, so the added one is the heaviest.
        estimates |= {name: estimates[name].reaching(sums.whole.heaviest_over_typical) for name in ON_WHOLE_RETURNS}
    if baseline is not NO_BASELINE:
        estimates["doubly_robust"] = estimator.centred(
            sums.stepwise, float(sums.doubly_robust.mean()), sums.doubly_robust
        )
    fault = episodes.probability_fault or (EXCESS.format(one_step.mean) if one_step.exceed(REFUSING) else None)
    return {name: replace(own, fault=fault) for name, own in estimates.items()} if fault else estimates


def weighed_labels(
    episodes: Episodes, chances: Floats, baseline: Baseline, known_gap: Gap, unseen: float = 0.0
) -> dict[str, Estimate]:
    """The same for discrete actions, where the logged one's probability also limits those of the others."""
    assert episodes.probabilities is not None
    impossible, rare = (min(rows / len(episodes), 1.0) for rows in blind_rows(episodes.probabilities, chances))
    gap = known_gap if known_gap.share >= impossible / 2 else Gap(impossible, CERTAIN)
    unseen = max(unseen, impossible + rare)
    estimates = weighed(episodes, chances, baseline, gap, unseen)
    beyond_luck = unseen - UNSEEN / max(estimates["per_decision"].effective_samples, 1)
    if beyond_luck > MOST_UNSEEN and not episodes.has_reward_scale:
        return {name: own.doubted(UNBOUNDED.format(unseen)) for name, own in estimates.items()}
    return estimates


@dataclass(frozen=True, eq=False)
class _Estimators:
    """The estimates from one policy's sums, each with room for the episodes that the logs lack."""

    episodes: Episodes
    gap: Gap
    unseen: float

    def _missing_shares(self, weights: Weights) -> tuple[float, float]:
        """The share of the policy's episodes that the logs surely lack, and any more that the weights hint at.

        A hint is a shortfall beyond one standard error.
        """
        shortfall = max(1 - weights.mean, 0.0)
        # The interval's added episode already allows for some that were not seen.
        unseen = self.unseen - UNSEEN / max(weights.samples, 1)
        sure = max(self.gap.share, unseen, shortfall if weights.fall_short(WIDENING) else 0.0)
        return min(sure, 1.0), max(shortfall - sure - weights.moments.deviation, 0.0)

    def _estimate(self, weights: Weights, value: float, terms: Floats, centre: float, bias: Sides) -> Estimate:
        episodes = self.episodes
        reach = Sides.within(episodes.extremes, centre)
        uncertainty = Uncertainty(
            terms,
            Moments.of_mean(terms, episodes.clusters),
            weights.values,
            weights.leverage,
            reach,
            episodes.limits,
            episodes.clusters,
            bias,
        )
        return Estimate(episodes.limits.clip(value), weights.samples, uncertainty, gap=self.gap)

    def centred(self, weights: Weights, value: float, terms: Floats) -> Estimate:
        """For an estimator that gives the missing episodes about the usual return."""
        sure, hinted = self._missing_shares(weights)
        worst_case = Sides.within(self.episodes.limits, value, sure)
        usual_case = hinted * self.episodes.mean_deviation
        bias = Sides(worst_case.below + usual_case, worst_case.above + usual_case)
        return self._estimate(weights, value, terms, value, bias)

    def self_normalised(self, weights: Weights) -> Estimate:
        returns = self.episodes.returns
        value = dot(weights.values, returns) * weights.leverage
        terms = returns - value
        terms *= weights.values
        terms /= weights.mean or 1
        estimate = self.centred(weights, value, terms)
        return estimate if weights.mean else replace(estimate, fault="no logged episode is one that it would make")

    def unnormalised(self, weights: Weights, terms: Floats) -> Estimate:
        """For an estimator that gives the missing episodes the return 0."""
        value = float(terms.mean())
        sure, hinted = self._missing_shares(weights)
        worst_case = Sides.within(self.episodes.limits, 0.0, sure)
        deviation = self.episodes.mean_deviation
        usual_case = Sides.within(Range(value - deviation, value + deviation), 0.0, hinted)
        bias = Sides(worst_case.below + usual_case.below, worst_case.above + usual_case.above)
        return self._estimate(weights, value, terms, 0.0, bias)
