"""The agent: its probes, its utility and its budget, and what follows from any responses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Coded, Labels
from optdeceive.masking.budgets import BuiltIn, Linear, Riccati
from optdeceive.masking.families import Formula
from optdeceive.masking.functions import Own, differences

TRACE = 1e-6
CELLS = 2**20  # pairs at a time
NUDGE = 0.005  # of the most of a good that a budget buys
STEADY = 0.15  # the most by which a nudge may change a steady multiplier, as a share of it

# Which multipliers are fitted at the responses sent, and not kept from the naive ones: all, none, all if all are
# steady, or each that is steady. The last is for probes that are not known in advance.
Rule = Literal["fitted", "naive", "auto", "each"]


@dataclass(frozen=True, eq=False)
class Agent:
    """In every array of bundles, the last axis holds the goods and the one before it the probes."""

    probes: Floats
    goods: Sequence[str]
    utility: Formula | Own
    budget: BuiltIn | Own
    limit: float
    essential: Mask  # the goods that are always in use, because the gradients exist only then
    rule: Rule = "auto"
    noun: str = "probe"  # in messages,
    first: int = 0  # with the number of the first

    def __len__(self) -> int:
        return len(self.probes)

    @property
    def linear(self) -> bool:
        return isinstance(self.budget, Linear)

    @property
    def built_in(self) -> bool:
        return not isinstance(self.utility, Own) and not isinstance(self.budget, Own)

    @property
    def naive_proved(self) -> bool:
        """For a built-in agent, whether no affordable bundle can beat a naive response."""
        return not isinstance(self.budget, Riccati)

    @cached_property
    def numbers(self) -> Coded:
        return Coded.distinct(list(map(str, range(len(self)))))

    @cached_property
    def labels(self) -> Labels:
        probes, goods = np.indices(self.probes.shape).reshape(2, -1)
        return Labels({"probe": self.numbers[probes], "good": Coded(self.goods, goods)})

    def facing(self, probes: Floats, **changes: Any) -> "Agent":
        """The same agent with other probes. Its margins keep their meaning, so `auto` is not decided again."""
        rule = self.rule
        if rule == "auto":
            rule = "fitted" if self.fitted else "naive"
        return replace(self, probes=probes, rule=rule, **changes)

    @cached_property
    def steady(self) -> Mask:
        """For each probe, whether only a real move of the naive response can change its fitted multiplier much.

        At a corner, λ jumps when a trace of another good enters, and near one it turns on a tiny amount. A margin
        that is measured with such a λ can be cut to nearly any target by a move that no observer would notice.
        """
        naive = self.naive
        nudges = NUDGE * self.most
        steady: Mask = np.all(naive.responses > 2 * nudges, axis=1)
        if not steady.any():
            return steady
        before = self.fit(naive.responses, naive.used)
        for alone in np.eye(len(self.goods)):
            after = self.fit(naive.responses - nudges * alone * steady[:, None], naive.used)
            steady &= np.abs(after / before - 1) <= STEADY
        return steady

    @cached_property
    def fitted_probes(self) -> Mask:
        if self.rule == "each":
            return self.steady
        fits_all = self.steady.all() if self.rule == "auto" else self.rule == "fitted"
        return np.full(len(self), fits_all)

    @cached_property
    def fitted(self) -> bool:
        """Whether any multiplier is fitted. Except by the rule `each`, all of them then are."""
        return bool(self.fitted_probes.any())

    def require(self, holds: Any, x: Floats, key: str, fault: str, remedy: str) -> None:
        """For each bundle, or else name the probe."""
        if not holds.all():
            at = np.unravel_index(np.argmin(holds), holds.shape)
            probe, bundle = (", ".join(f"{n:.6g}" for n in row[:8]) for row in (self.probes[at[-1]], x[at]))
            cause = f"{fault} at the response ({bundle}) to {self.noun} {self.first + at[-1]}, ({probe})"
            raise InputError(cause, remedy, key=(key,))

    def levels(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            levels = self.utility.value(x)
        remedy = "Make it finite on every budget, or use other units."
        self.require(np.abs(levels) < 1e150, x, "utility", "it is NaN or too large", remedy)
        return levels

    def spent(self, x: Floats) -> Floats:
        spent = self.budget.cost(self.probes, x)
        self.require(np.isfinite(spent), x, "budget", "the cost is NaN or infinite", "Make it finite.")
        return spent

    def slopes(self, x: Floats, used: Mask) -> tuple[Floats, Floats]:
        """The gradients of the utility and of the cost."""
        with np.errstate(all="ignore"):
            found = {"utility": self.utility.gradient(x), "budget": self.budget.prices(self.probes, x)}
        for key, slopes in found.items():
            if not (slopes.min() > 0 and slopes.max() < np.inf):
                slopes = np.broadcast_to(slopes, x.shape)
                self.require(np.isfinite(slopes).all(-1), x, key, "its gradient is not finite", "Use other units.")
                rises = (slopes >= -1e-7 * slopes.max(-1, keepdims=True)).all(-1) & ((slopes * used).sum(-1) > 0)
                self.require(rises, x, key, "it is not increasing", "Make it rise with every good.")
        return found["utility"], found["budget"]

    def fit(self, x: Floats, used: Mask) -> Floats:
        return least_squares(*self.slopes(x, used), used)

    def costs(self, sources: Ints, x: Floats) -> Floats:
        """What each bundle costs on each of these probes' budgets."""
        if self.linear:
            return np.einsum("ki,ij->kj", self.probes[sources], x.T.copy())
        return self.budget.cost(self.probes[sources, None], x)

    def pieces(self, positions: Ints) -> list[Ints]:
        """So few at a time that their pairs with all probes fit in the cache."""
        pairs = len(positions) * len(self) * (1 if self.linear else len(self.goods))
        return np.array_split(positions, min(1 + pairs // CELLS, len(positions))) if pairs > CELLS else [positions]

    def spending_all(self, x: Floats) -> Floats:
        """The multiples of these bundles that cost exactly the limit, by secants on logarithms."""
        if self.linear:
            return x * (self.limit / self.spent(x))[..., None]
        scale, elasticity = np.zeros(x.shape[:-1]), np.ones(x.shape[:-1])
        miss = self._overspend(x)
        for _ in range(100):
            if not (open_ := np.abs(miss) > 1e-15).any():
                break
            step = np.clip(-miss / elasticity, -3, 3) * open_
            scale, earlier = scale + step, miss
            miss = self._overspend(x * np.exp(scale)[..., None])
            if not (moved := np.abs(step) > 1e-13).any():
                break
            elasticity = np.where(moved, np.maximum((miss - earlier) / (step + ~moved), 0.02), elasticity)
        self.require(np.abs(miss) < 1e-10, x, "budget", "no multiple costs the limit", "Make the cost rise past it.")
        return x * np.exp(scale)[..., None]

    def _overspend(self, x: Floats) -> Floats:
        return np.log(np.maximum((self.spent(x) - self.overhead) / (self.limit - self.overhead), 1e-300))

    @cached_property
    def overhead(self) -> Floats:
        """The cost of nothing."""
        cost = self.spent(nothing := np.zeros_like(self.probes))
        self.require(cost < self.limit, nothing, "budget", "the cost is not below the limit", "Raise the limit.")
        return cost

    def affordable(self, x: Floats) -> Floats:
        """The same bundles, each scaled down if it costs too much."""
        over = self.spent(x) > self.limit
        return np.where(over[..., None], self.spending_all(x), x) if over.any() else x

    @cached_property
    def most(self) -> Floats:
        """The most of each good that each budget buys."""
        if self.linear:
            return self.limit / self.probes
        alone = np.maximum(np.eye(len(self.goods)), 1e-30)[:, None] / self.probes
        return np.einsum("iki->ki", self.spending_all(alone))

    @cached_property
    def naive(self) -> "Point":
        from optdeceive.masking.naive import naive_responses

        return self.at(naive_responses(self))

    @cached_property
    def floors(self) -> Floats:
        """The least amount of a good that is in use. Without one, a least perturbation need not exist."""
        return TRACE * np.minimum(self.most.min(axis=0), np.where(self.naive.used, self.naive.responses, np.inf))

    @cached_property
    def soft(self) -> Floats:
        """Added to an amount, the scale on which the gradients change."""
        return 0.2 * self.most * ~self.essential

    def tidied(self, values: Floats) -> Floats:
        """From the values of a program, which begins with the responses. What is far below a trace is a solver's 0."""
        x = values[: self.probes.size].reshape(self.probes.shape)
        return np.where(np.abs(x) < self.floors, self.floors * (self.essential | (x > self.floors / 2)), x)

    def at(self, responses: Floats) -> "Point":
        return Point(self, responses, responses > 0)


def least_squares(gradients: Floats, prices: Floats, used: Mask) -> Floats:
    """The λ that best fits gradient = λ · prices, over the goods in use."""
    prices = prices * used
    return np.einsum("...i,...i", gradients, prices) / np.einsum("...i,...i", prices, prices)


@dataclass(frozen=True, eq=False)
class Point:
    """A response to each probe."""

    agent: Agent
    responses: Floats
    used: Mask

    @cached_property
    def levels(self) -> Floats:
        return self.agent.levels(self.responses)

    @cached_property
    def spent(self) -> Floats:
        return self.agent.spent(self.responses)

    @cached_property
    def slopes(self) -> tuple[Floats, Floats]:
        return self.agent.slopes(self.responses, self.used)

    @cached_property
    def multipliers(self) -> Floats:
        agent = self.agent
        if agent.fitted_probes.all() or self is agent.naive:
            return least_squares(*self.slopes, self.used)
        if not agent.fitted:
            return agent.naive.multipliers
        return np.where(agent.fitted_probes, least_squares(*self.slopes, self.used), agent.naive.multipliers)

    @cached_property
    def multiplier_slopes(self) -> Floats:
        """The gradient of each λ, while the same goods are in use."""
        if not self.agent.fitted:
            return np.zeros_like(self.responses)
        sizes = self.responses + 0.05 * self.agent.soft
        slopes = differences(lambda moved: self.agent.fit(moved, self.used), self.responses, sizes)
        return slopes * self.agent.fitted_probes[:, None]

    @property
    def largest_move(self) -> float:
        """From a naive response, in shares of what its budget buys of each good."""
        shares = np.abs(self.responses - self.agent.naive.responses) / self.agent.most
        return float(shares.sum(axis=-1).max())

    def gaps(self, sources: Ints, sinks: "Point", columns: Any = slice(None)) -> Floats:
        """What the sinks' responses cost beyond the sources' own, on the sources' budgets."""
        gaps = self.agent.costs(sources, sinks.responses[columns])
        gaps -= self.spent[sources, None]
        return gaps

    def slacks(self, sources: Ints) -> Floats:
        """Rows of the matrix of slacks, with NaN on its diagonal."""
        slacks = self.multipliers[sources, None] * self.gaps(sources, self) + (self.levels[sources, None] - self.levels)
        slacks[np.arange(len(sources)), sources] = np.nan
        return slacks

    @cached_property
    def margins(self) -> dict[str, float]:
        """The largest, the smallest and the average slack."""
        count = len(self.agent)
        blocks = map(self.slacks, self.agent.pieces(np.arange(count)))
        highs, lows, totals = zip(*((np.nanmax(b), np.nanmin(b), np.nansum(b)) for b in blocks), strict=True)
        average = sum(totals) / (count * (count - 1))
        return {"largest": float(max(highs)), "smallest": float(min(lows)), "average": float(average)}
