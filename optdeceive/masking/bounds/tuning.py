"""The search for a Dual with a high bound. Samples of each budget stand in for it, and proofs add what they missed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.masking.agent import Point
from optdeceive.masking.bounds.dual import Dual
from optdeceive.masking.drawing import draw
from optdeceive.masking.goal import Goal
from optdeceive.masking.rows import highest

SOFTNESS = 0.03  # of the minimum over the samples, in units of a response's mean cost


@dataclass(frozen=True, eq=False)
class Samples:
    """The first is the mask itself."""

    goal: Goal
    point: Point

    @classmethod
    def around(cls, goal: Goal, point: Point, radius: float, random: np.random.Generator) -> "Samples":
        shares = np.linspace(0, 1, 6)[:, None, None]
        way = (1 - shares) * point.responses + shares * goal.agent.naive.responses
        return cls(goal, goal.agent.at(np.concatenate([goal.agent.affordable(way), draw(point, radius, 60, random)])))

    def lowest(self, dual: Dual) -> tuple[Floats, Floats]:
        """The least value of each response's function, and the sample that has it."""
        values = self.values(dual, self.charged(dual))
        return values.min(axis=0), self.point.responses[values.argmin(axis=0), np.arange(values.shape[1])]

    def explored(self, dual: Dual, radius: float, random: np.random.Generator) -> "Samples":
        """With the lowest of some more draws, which then move nearer to it."""
        agent, found = self.goal.agent, [self.lowest(dual)[1]]
        for _ in range(len(agent.goods[:3])):
            found.append(Samples(self.goal, agent.at(draw(agent.at(found[-1]), radius, 60, random))).lowest(dual)[1])
        return self.with_more(np.array(found[1:]))

    @cached_property
    def thetas(self) -> Floats:
        return np.broadcast_to(1 / self.point.multipliers, self.point.levels.shape)

    @cached_property
    def costs(self) -> Floats:
        return self.goal.costs(self.point)

    def with_more(self, responses: Floats) -> "Samples":
        return Samples(self.goal, self.goal.agent.at(np.concatenate([self.point.responses, responses])))

    def charged(self, dual: Dual) -> Floats | None:
        """For budgets that are not linear: what each sample of a row's sink costs its source."""
        agent, (k, j) = self.goal.agent, dual.pairs
        return None if agent.linear else agent.budget.cost(agent.probes[k], self.point.responses[:, j])

    def values(self, dual: Dual, charged: Floats | None) -> Floats:
        values = self.costs + dual.terms.own(self.thetas, self.point.levels)
        if charged is None:
            return values + np.einsum("nki,ki->nk", self.point.responses, dual.paid)
        np.add.at(values.T, dual.pairs[1], (charged * dual.weights).T)
        return values - dual.terms.out * self.point.spent

    def estimate(self, dual: Dual) -> float:
        """At least the dual's bound."""
        return float(self.lowest(dual)[0].sum()) + dual.constant

    def anchored(self, keys: Ints, weights: Floats, factor: float) -> Dual:
        """The dual whose squares vanish at the mask. With its own multipliers, the mask is stationary in it."""
        k, j = np.divmod(keys, len(self.goal.agent))
        thetas, levels = self.thetas[0], self.point.levels[0]
        worth = self.goal.agent.limit / thetas[j]
        balances = factor * worth / thetas[k] * (1 if self.goal.agent.fitted else 1e4)
        return Dual(self.goal, keys, weights, balances, balances * thetas[k] - levels[j])

    def moments(self, dual: Dual, charged: Floats | None, softness: float) -> "Moments":
        values = self.values(dual, charged)
        least = values.min(axis=0)
        shares = np.exp(np.maximum((least - values) / softness, -40))
        totals = shares.sum(axis=0)
        return Moments(self, dual, shares / totals, float((least - softness * np.log(totals)).sum()) + dual.constant)

    def improved(self, dual: Dual, cost: float, steps: int) -> "Moments":
        """Climb a smoothed estimate. Its variables are scaled so that a unit means about as much in each."""
        from scipy.optimize import Bounds, minimize

        agent, charged, (k, j) = self.goal.agent, self.charged(dual), dual.pairs
        softness, thetas, levels = SOFTNESS * cost / len(dual.involved), self.thetas[0, k], self.point.levels[0, j]
        heavy = max(0.5 * np.sqrt(np.mean(dual.weights[dual.weights > 0] ** 2)), 0.2 * cost / len(agent) / agent.limit)
        worth = 0.3 * agent.limit / self.thetas[0, j]

        def moments(variables: Floats) -> Moments:
            weights, logarithms, offsets = variables.reshape(3, -1)
            balances = dual.balances * np.exp(logarithms)
            shifts = balances * thetas - levels + worth * offsets
            return self.moments(Dual(self.goal, dual.keys, heavy * weights, balances, shifts), charged, softness)

        def loss(variables: Floats) -> tuple[float, Floats]:
            at = moments(variables)
            by_weight, by_balance, by_shift = at.gradients(charged)
            slopes = heavy * by_weight, at.dual.balances * (by_balance + by_shift * thetas), worth * by_shift
            return -at.value * len(k) / cost, np.concatenate(slopes) * (-len(k) / cost)

        start = np.r_[dual.weights / heavy, np.zeros(len(k)), (dual.shifts - dual.balances * thetas + levels) / worth]
        bounds = Bounds(np.repeat([0, -3, -np.inf], len(k)), np.repeat([np.inf, 3, np.inf], len(k)))
        return moments(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": steps}).x)


@dataclass(frozen=True, eq=False)
class Moments:
    """The smoothed minimum spreads each response over its samples."""

    samples: Samples
    dual: Dual
    shares: Floats
    value: float

    def mean(self, values: Floats) -> Floats:
        return np.einsum("nk,nk...->k...", self.shares, values)

    def spread(self, values: Floats) -> tuple[Floats, Floats]:
        """The means and the variances."""
        means = self.mean(values)
        return means, self.mean((values - means) ** 2)

    @cached_property
    def parts(self) -> tuple[Floats, ...]:
        """Of θ; of the level as a sink; the part of a row that is the source's alone; and the mean responses."""
        point, thetas = self.samples.point, self.samples.thetas
        own = self.mean(thetas * (point.levels - self.dual.goal.target) - point.spent)
        counted = np.maximum(point.levels, np.where(self.dual.terms.level_squared > 0, self.dual.terms.peak, -np.inf))
        return *self.spread(thetas), *self.spread(counted), own, self.mean(point.responses)

    def gradients(self, charged: Floats | None) -> tuple[Floats, Floats, Floats]:
        """Of the value, by the weights, the balances and the shifts."""
        dual, (k, j) = self.dual, self.dual.pairs
        thetas, theta_variances, levels, level_variances, own, responses = self.parts
        if charged is None:
            paid = np.einsum("ri,ri->r", dual.goal.agent.probes[k], responses[j])
        else:
            paid = np.einsum("nr,nr->r", self.shares[:, j], charged)
        miss, ratio = thetas[k] - (levels[j] + dual.shifts) / dual.balances, level_variances[j] / dual.balances**2
        squares = dual.balances / 2 * (miss**2 + theta_variances[k] + ratio)
        by_balance = (miss * (miss - 2 * thetas[k]) - theta_variances[k] + ratio) / 2
        return own[k] + paid - thetas[k] * levels[j] - squares, dual.weights * by_balance, dual.weights * miss

    def widened(self) -> Dual:
        """The dual without its idle rows, and with those that the spread responses break."""
        dual, agent = self.dual, self.dual.goal.agent
        thetas, theta_variances, levels, level_variances, own, responses = self.parts
        theta_spreads, level_spreads = np.sqrt(theta_variances), np.sqrt(level_variances)

        def block(k: Ints, j: Ints) -> Floats:
            joint = thetas[k, None] * levels + theta_spreads[k, None] * level_spreads
            return own[k, None] + agent.costs(k, responses) - joint

        scan, kept = highest(agent, block), dual.weights > 0
        keys = np.setdiff1d(scan.keys[scan.values > 0], dual.keys[kept])
        k, j = np.divmod(keys, len(agent))
        usual = self.samples.anchored(keys, np.zeros(len(keys)), 1.0).balances
        balances = np.clip(level_spreads[j] / np.maximum(theta_spreads[k], 1e-9 * thetas[k]), usual / 10, usual * 10)
        added = keys, np.zeros(len(keys)), balances, balances * thetas[k] - levels[j]
        old = dual.keys, dual.weights, dual.balances, dual.shifts
        return Dual(dual.goal, *(np.r_[part[kept], new] for part, new in zip(old, added, strict=True)))
