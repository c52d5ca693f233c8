"""What a mask minimises, and what it must meet."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import ROUNDING, Floats, Ints, Sparse, largest
from optdeceive.masking.agent import Agent, Point
from optdeceive.masking.rows import Average, Order, Rows, Scan, Slacks

ACCURACY = 1e-9  # of a margin, in units of the naive slacks
LEAST_MOVE = 1e-4  # of a budget, for a cut of the whole margin: a hundred traces, and still nothing to an observer


def hides_nothing(point: Point, naive_margin: float, target: float) -> bool:
    """Whether the responses' move is mere rounding, beside the share of the margin that it is to cut."""
    cut = naive_margin - target
    return cut > 0 and point.largest_move < LEAST_MOVE * cut / max(abs(naive_margin), cut)


@dataclass(frozen=True, eq=False)
class Goal:
    """Rows of the target have keys below K², and rows of the order those above."""

    agent: Agent
    target: float
    slack: str = "largest"
    by_distance: bool = True
    cushion: Floats | None = None
    pair: int | None = None  # whose slack is to be the smallest
    ranks: Ints | None = None
    first_free: int = 0  # the responses before it have been sent

    @cached_property
    def scale(self) -> float:
        """The size of a slack. Even equal probes leave one, for rounding to be measured against."""
        naive = self.agent.naive
        worth = largest(naive.multipliers) * self.agent.limit
        return max(map(abs, naive.margins.values())) + 1e-3 * worth + 10 * ROUNDING / ACCURACY * largest(naive.levels)

    @property
    def rounding(self) -> float:
        """Of a slack."""
        return 1e-3 * ACCURACY * self.scale

    @property
    def needs_masking(self) -> bool:
        return self.agent.naive.margins[self.slack] > self.target + self.rounding

    @cached_property
    def families(self) -> list[Rows]:
        """They aim a little inside the target, so that the tolerance does not lead beyond it."""
        tolerance = ACCURACY * self.scale
        aim = self.target - (tolerance if self.target < 0 or self.slack != "largest" else min(tolerance, self.target))
        own: Rows = Slacks(aim, tolerance, self.cushion, self.pair)
        if self.slack == "average":
            own = Average(aim, tolerance, float(self.agent.naive.multipliers.mean()))
        return [own] if self.ranks is None else [own, Order(self.ranks)]

    def costs(self, point: Point) -> Floats:
        """Of each response."""
        return self.costs_of(slice(None), point.responses, point.levels)

    def costs_of(self, owners: Ints | slice, x: Floats, levels: Floats) -> Floats:
        naive = self.agent.naive
        return ((x - naive.responses[owners]) ** 2).sum(-1) if self.by_distance else naive.levels[owners] - levels

    def cost(self, point: Point) -> float:
        return max(float(self.costs(point)[self.first_free :].sum()), 0.0)

    def cost_slopes(self, point: Point) -> Floats:
        return 2 * (point.responses - self.agent.naive.responses) if self.by_distance else -point.slopes[0]

    def stiffness(self, point: Point) -> Floats:
        """The order of the cost's curvature in each amount, which makes steps comparable whatever the units."""
        if self.by_distance:
            return np.full(point.responses.shape, 2.0)
        agent = self.agent
        worth = np.maximum(point.slopes[0], 0.1 * agent.naive.multipliers[:, None] * agent.limit / agent.most)
        return 0.5 * worth / (point.responses + agent.soft)

    def scan(self, point: Point, sinks: Point | None = None) -> tuple[Scan, bool]:
        """And whether all rows hold."""
        scans = [family.scan(point, sinks or point, self.first_free) for family in self.families]
        keys = np.concatenate([scan.keys + at * len(self.agent) ** 2 for at, scan in enumerate(scans)])
        joined = Scan(keys, np.concatenate([scan.values for scan in scans]), np.max([s.worst for s in scans], axis=0))
        return joined, all(family.hold(point, scan.worst) for family, scan in zip(self.families, scans, strict=True))

    def _split(self, keys: Ints) -> Iterator[tuple[Rows, slice, Ints]]:
        """The keys must be sorted."""
        size = len(self.agent) ** 2
        for at, family in enumerate(self.families):
            span = slice(*np.searchsorted(keys, [at * size, (at + 1) * size]))
            yield family, span, keys[span] - at * size

    def linearised(self, point: Point, keys: Ints) -> tuple[Floats, Sparse]:
        values, blocks = zip(*(family.linearised(point, own) for family, _, own in self._split(keys)), strict=True)
        return np.concatenate(values), sparse.vstack(blocks, format="csr") if blocks[1:] else blocks[0]

    def worth(self, point: Point) -> Floats:
        """Of a unit of each budget, to the cost alone."""
        return np.zeros(len(self.agent)) if self.by_distance else self.agent.fit(point.responses, point.used)

    def attempt(self, point: Point, met: bool | None = None) -> "Attempt":
        """With no multipliers for the rows yet."""
        return Attempt(self, point, self.scan(point)[1] if met is None else met, self.worth(point))

    @cached_property
    def common(self) -> Floats:
        """One bundle as every response: all slacks are 0, and GARP holds."""
        mean = np.broadcast_to(self.agent.naive.responses.mean(axis=0), self.agent.probes.shape)
        return np.broadcast_to(self.agent.spending_all(mean).min(axis=0), mean.shape).copy()


@dataclass(frozen=True, eq=False)
class Attempt:
    """Responses, with the multipliers of the budgets and of some rows."""

    goal: Goal
    point: Point
    met: bool
    prices: Floats
    keys: Ints = field(default_factory=lambda: np.empty(0, dtype=int))
    weights: Floats = field(default_factory=lambda: np.empty(0))

    @cached_property
    def cost(self) -> float:
        return self.goal.cost(self.point)

    @property
    def rank(self) -> tuple[bool, float]:
        """The better attempt has the lower one."""
        return not self.met, self.cost

    def pull(self, own: Point) -> Floats:
        """The gradient of the Lagrangian by each response, taken at `own` while the others stay."""
        total = self.goal.cost_slopes(own) + self.prices[:, None] * own.slopes[1]
        for family, span, keys in self.goal._split(self.keys):
            if len(keys):
                total += family.pull(own, self.point, keys, self.weights[span])
        return total

    def curvature(self) -> Floats:
        """The Hessian of the Lagrangian within each response."""
        point = self.point
        steps, here = 1e-4 * (point.responses + point.agent.soft), self.pull(point)
        moved = (replace(point, responses=point.responses + steps * unit) for unit in np.eye(steps.shape[1]))
        return np.stack([self.pull(own) - here for own in moved], axis=1) / steps[..., None]

    @cached_property
    def possible_gain(self) -> float:
        """What a step could still save, by the multipliers' account. At a stationary point it is 0."""
        goal, point = self.goal, self.point
        pull, stiffness = self.pull(point), goal.stiffness(point)
        ends = np.minimum(goal.agent.floors - point.responses, 0), point.responses + goal.agent.soft
        steps = np.clip(-pull / stiffness, *ends) * point.used
        unused = self.prices @ (goal.agent.limit - point.spent) - self.weights @ goal.linearised(point, self.keys)[0]
        return float(abs(unused) - (steps * (pull + stiffness * steps / 2)).sum())
