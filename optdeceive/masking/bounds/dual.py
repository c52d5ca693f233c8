"""A Lagrangian of the mask that falls apart into one function of each response.

With θ = 1/λ, the row of (k, j) is θ_k (u_k − u_j − target) + cost_k(β_j) − cost_k(β_k) ≤ 0. Only θ_k u_j joins two
responses, and subtracting the square (balance θ_k − u_j − shift)² / (2 balance) cancels it. So for any weights ≥ 0,
balances > 0 and shifts, the functions' least values add up to a lower bound. A row stays true if its sink's level
is raised, so a sink counts the level, at or above its own, that makes its function greatest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints, offsets, ranges, sums
from optdeceive.masking.goal import Goal


class Terms(NamedTuple):
    """Of each response: cost + θ (by_theta + out u − theta_squared θ) − out spent − level_squared (u − peak)₊² + what
    it costs on its sources' budgets, weighted."""

    out: Floats
    by_theta: Floats
    theta_squared: Floats
    level_squared: Floats
    peak: Floats

    def at(self, chosen: Any) -> "Terms":
        return Terms(*(part[chosen] for part in self))

    def own(self, thetas: Floats, levels: Floats) -> Floats:
        source = thetas * (self.by_theta + self.out * levels - self.theta_squared * thetas)
        return source + self.sink(levels)

    def sink(self, levels: Floats) -> Floats:
        return -self.level_squared * np.maximum(levels - self.peak, 0) ** 2


@dataclass(frozen=True, eq=False)
class Dual:
    goal: Goal
    keys: Ints
    weights: Floats
    balances: Floats
    shifts: Floats

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        return np.divmod(self.keys, len(self.goal.agent))

    @cached_property
    def terms(self) -> Terms:
        (k, j), weights, count = self.pairs, self.weights, len(self.goal.agent)
        parts = weights, weights * (self.shifts - self.goal.target), weights * self.balances / 2
        halves = weights / (2 * self.balances)
        squared = sums(halves, j, count)
        peak = -sums(halves * self.shifts, j, count) / np.maximum(squared, 1e-300)
        return Terms(*(sums(part, k, count) for part in parts), squared, peak)  # type: ignore[call-arg]

    @property
    def constant(self) -> float:
        return float(-(self.weights / (2 * self.balances)) @ (self.shifts + self.terms.peak[self.pairs[1]]) ** 2)

    @property
    def rounding(self) -> float:
        """Of the sums over rows, whose terms may cancel."""
        peaks = np.abs(self.terms.peak[self.pairs[1]])
        return ROUNDING * float(
            (self.weights / self.balances) @ (np.abs(self.shifts) + peaks) ** 2 + abs(self.constant)
        )

    @cached_property
    def involved(self) -> Ints:
        """The other responses' functions are only their cost, whose least value is 0."""
        unsure = not (self.goal.by_distance or self.goal.agent.naive_proved)
        return np.flatnonzero(self.terms.out + self.terms.level_squared + unsure)

    @cached_property
    def paid(self) -> Floats:
        """For linear budgets: what each response's function charges for each good."""
        (k, j), probes = self.pairs, self.goal.agent.probes
        paid = -self.terms.out[:, None] * probes
        np.add.at(paid, j, self.weights[:, None] * probes[k])
        return paid

    def charges(self, owners: Ints) -> tuple[Ints, Ints, Ints]:
        """For other budgets, the rows whose sink is one of these: which of them it is, the row, and its source."""
        k, j = self.pairs
        counts = np.bincount(j, minlength=len(self.goal.agent))
        rows = np.argsort(j, kind="stable")[ranges(offsets(counts)[owners], counts[owners])]
        return np.arange(len(owners)).repeat(counts[owners]), rows, k[rows]


class AverageDual(Dual):
    """With linear budgets and the naive multipliers, the average slack is linear: one weight is enough."""

    @cached_property
    def terms(self) -> Terms:
        return Terms(*np.zeros((5, len(self.goal.agent))))

    @property
    def constant(self) -> float:
        return float(-self.weights.sum() * self.goal.target / self.goal.agent.naive.multipliers.mean())

    @cached_property
    def involved(self) -> Ints:
        return np.arange(len(self.goal.agent))

    @cached_property
    def paid(self) -> Floats:
        anywhere = self.goal.agent.naive
        return self.goal.families[0].pull(anywhere, anywhere, self.keys, self.weights)
