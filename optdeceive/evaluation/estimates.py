"""An estimate of a policy's return, its interval, and the comparison of two.

The interval is Gaffke's (2005): the Bayesian bootstrap of the episodes, with one more episode at the far end of the
returns. Its quantile is taken from the gamma law with the same three moments. For rare clicks that is the exact
interval of a Poisson count, and for many episodes the normal one. The added episode has a typical weight, or the
largest that was seen, but not the largest that is possible.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats, Ints, dot, largest, sums
from optdeceive.evaluation import kernels

TAIL = 0.025  # on each side of an interval, and for the decision
LEAST_SKEWNESS = 1e-4  # keeps the gamma law's shape finite
LEAST_FREEDOM = 3.0  # the added episode already spans the returns when there are fewer
SAFE_SQUARES = 1e100  # beyond this, or below its inverse, the cubes need another unit
TIE = 1e-12  # a relative difference that is only rounding


class Range(NamedTuple):
    low: float
    high: float

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def meets(self, other: "Range") -> bool:
        rounding = TIE * max(abs(self.low), abs(other.low))
        return max(self.low, other.low) <= min(self.high, other.high) + rounding


class Sides(NamedTuple):
    """Two distances from an estimate."""

    below: float = 0.0
    above: float = 0.0

    @classmethod
    def within(cls, ends: Range, value: float, share: float = 1.0) -> Self:
        """That share of the way from the value to each end."""
        return cls(share * max(value - ends.low, 0.0), share * max(ends.high - value, 0.0))


class Clusters(NamedTuple):
    """Groups of episodes that may depend on each other, such as those of one user."""

    heading: str
    codes: Ints  # of each episode
    size: int  # the number of groups


class Moments(NamedTuple):
    """Of a sum of independent terms with mean 0, each of which the bootstrap gives an exponential weight."""

    deviation: float
    skewness: float

    @classmethod
    def of_mean(cls, terms: Floats, clusters: Clusters | None = None) -> Self:
        """Of the error in the terms' mean. Within clusters they may be correlated."""
        if clusters:
            totals = sums(terms - terms.mean(), clusters.codes, clusters.size)
            return max(cls.of_mean(terms), cls.of_mean(totals * (clusters.size / len(terms))))
        about_mean = partial(compiled.fitting(kernels.moments, len(terms)), terms, float(terms.mean()))
        unit = 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            squares, cubes = about_mean(unit)
        if not 1 / SAFE_SQUARES < squares < SAFE_SQUARES:
            unit = max(largest(terms), kernels.SMALLEST_WEIGHT)
            squares, cubes = about_mean(unit)
        skewness = 2 * cubes / squares**1.5 if squares > 1 / SAFE_SQUARES else 0.0
        return cls(float(unit * squares**0.5 / len(terms)), float(skewness))

    def __neg__(self) -> "Moments":
        return Moments(self.deviation, -self.skewness)

    def with_noise(self, noise: Floats) -> "Moments":
        """With further terms, which are symmetric."""
        deviation = float(np.hypot(self.deviation, dot(noise, noise) ** 0.5))
        return Moments(deviation, self.skewness * (self.deviation / deviation) ** 3) if deviation else self

    def margin(self, unseen: float, samples: float, tail: float) -> float:
        """How far the truth may lie above the estimate, if one more episode could raise that by `unseen`."""
        from scipy.special import gammainccinv, ndtri, stdtrit

        deviation = float(np.hypot(self.deviation, unseen))
        if not deviation:
            return 0.0
        skewness = self.skewness * (self.deviation / deviation) ** 3 + 2 * (unseen / deviation) ** 3
        # A short tail in the sample is no proof of one in the population, so it never narrows the interval.
        shape = 4 / max(skewness, LEAST_SKEWNESS) ** 2
        quantile = (gammainccinv(shape, tail) - shape) / shape**0.5
        student = stdtrit(max(samples - 1, LEAST_FREEDOM), tail) / ndtri(tail)
        return float(unseen + student * quantile * deviation)


def effective(weights: Floats) -> float:
    """Kish's effective sample size, (Σ w)² / Σ w²."""
    squares = dot(weights, weights)
    if squares < kernels.SMALLEST_WEIGHT and weights.any():  # the squares of long products underflow
        return effective(weights / weights.max())
    return float(weights.sum()) ** 2 / squares if squares else 0.0


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """What is known of an estimate's error."""

    terms: Floats  # one for each episode; the error is that of their mean
    moments: Moments  # of that error, and the noise
    weights: Floats  # times `leverage`, how far each episode's return moves the estimate
    leverage: float
    reach: Sides  # how far the return of an unseen episode may lie from the estimate
    limits: Range  # of any policy's return
    clusters: Clusters | None
    bias: Sides = field(default_factory=Sides)
    noise: Floats = field(default_factory=lambda: np.empty(0))  # a model's further errors, one for each pair


@dataclass(frozen=True)
class Gap:
    """The share of what a policy does that the logs cannot show, and where most of it lies."""

    share: float = 0.0
    place: str | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """One estimator's figure for one policy. It has either an `uncertainty`, or a `doubt` that says why not."""

    value: float
    effective_samples: float
    uncertainty: Uncertainty | None = None
    doubt: str | None = None
    gap: Gap = Gap()
    fault: str | None = None  # why it must be refused

    def reaching(self, factor: float) -> "Estimate":
        """With an added episode that counts so many times as much as a typical one."""
        if self.uncertainty is None:
            return self
        reach = Sides(*(factor * side for side in self.uncertainty.reach))
        return replace(self, uncertainty=replace(self.uncertainty, reach=reach))

    def maybe_shifted(self, shift: float) -> "Estimate":
        """With room in its interval for its being too high by this much, or too low if that is negative."""
        if self.uncertainty is None or not shift:
            return self
        below, above = self.uncertainty.bias
        bias = Sides(below + max(shift, 0.0), above + max(-shift, 0.0))
        return replace(self, uncertainty=replace(self.uncertainty, bias=bias))

    @property
    def _independent(self) -> float:
        """How many independent observations its variance rests on."""
        clusters = self.uncertainty and self.uncertainty.clusters
        return min(self.effective_samples, clusters.size) if clusters else self.effective_samples

    def doubted(self, doubt: str) -> "Estimate":
        return replace(self, uncertainty=None, doubt=doubt)

    @cached_property
    def interval(self) -> Range | None:
        return self.interval_among(1)

    def interval_among(self, rivals: int) -> Range | None:
        """The highest of so many estimates is likely to be too high, so its lower end has Bonferroni's correction."""
        if (known := self.uncertainty) is None:
            return None
        if not (samples := self.effective_samples):
            return known.limits
        below = (-known.moments).margin(known.reach.below / samples, self._independent, TAIL / rivals)
        above = known.moments.margin(known.reach.above / samples, self._independent, TAIL)
        below += known.bias.below
        above += known.bias.above
        value = known.limits.clip(self.value)
        return Range(known.limits.clip(value - below), known.limits.clip(value + above))

    def lead_needed(self, other: "Estimate", comparisons: int) -> float:
        """To beat the other. Both come from the same episodes, so their difference is often surer than either."""
        ours, theirs = self.uncertainty, other.uncertainty
        if ours is None or theirs is None:
            return np.inf
        both_modelled = len(ours.noise) == len(theirs.noise)
        noise = theirs.noise - ours.noise if both_modelled else np.append(ours.noise, theirs.noise)
        moments = Moments.of_mean(theirs.terms - ours.terms, ours.clusters).with_noise(noise)
        # An unseen episode cuts the lead if it is poor and counts more for us, or good and counts more for them.
        typical_excess = compiled.fitting(kernels.typical_excess, len(ours.weights))
        for_us, for_them = typical_excess(ours.weights, ours.leverage, theirs.weights, theirs.leverage)
        unseen = max(for_us * ours.reach.below, for_them * theirs.reach.above)
        samples = min(self._independent, other._independent)
        rounding = TIE * max(abs(self.value), abs(other.value))
        return moments.margin(unseen, samples, TAIL / comparisons) + ours.bias.below + theirs.bias.above + rounding

    def beats(self, other: "Estimate", comparisons: int) -> bool:
        lead = self.value - other.value
        return bool(lead > 0 and lead > self.lead_needed(other, comparisons))
