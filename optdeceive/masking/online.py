"""Masking one probe at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.core.settings import UNLIMITED
from optdeceive.core.spec import LabelList
from optdeceive.masking.agent import Agent, Point, Rule
from optdeceive.masking.drawing import draw
from optdeceive.masking.goal import Goal, hides_nothing
from optdeceive.masking.probed import Tastes
from optdeceive.masking.problem import Cost, Fraction
from optdeceive.masking.reading import named_rows, read_probes, require_names
from optdeceive.masking.search import least_mask, over_goods

PLANNED = 0.95  # of the target: the plan leaves room for probes between the expected ones
ROOM = 1e-7  # for rounding, in units of what the new probe's budget is worth
AT_ONCE = 4  # earlier responses that join the working set


class Keys(Tastes):
    one_of = ("margin", "margin_fraction")

    margin: Fraction | None = None
    margin_fraction: Fraction | None = None
    cost: Cost = "distance"
    expected: Any = None
    goods: LabelList = ()

    @property
    def rule(self) -> Rule:
        """A later probe must not change what the earlier slacks mean, so each decides for itself."""
        return "each" if self.multipliers == "auto" else self.multipliers


@dataclass(frozen=True, eq=False)
class Reply:
    """`margin` is the largest slack that this response forms with an earlier one.

    `met` is whether that is within the target, and not merely through a move that is only rounding.
    """

    response: Floats
    naive_response: Floats
    margin: float
    met: bool


class Record:
    """Probes and responses, with what a slack needs of them. The first `planned` were never sent."""

    def __init__(self, goods: int) -> None:
        self.table, self.count, self.planned, self.goods = np.empty((64, 2 * goods + 3)), 0, 0, goods

    def add(self, point: Point) -> None:
        rows = np.c_[point.agent.probes, point.responses, point.levels, point.multipliers, point.spent]
        if self.count + len(rows) > len(self.table):
            self.table = np.resize(self.table, (2 * (self.count + len(rows)), rows.shape[1]))
        self.table[self.count : self.count + len(rows)] = rows
        self.count += len(rows)

    def since(self, first: int) -> list[Floats]:
        return np.split(self.table[first : self.count], [self.goods, 2 * self.goods], axis=1)

    def slacks(self, first: int, new: Point) -> Floats:
        """The larger of the two that each earlier response forms with a new one, or with each of several."""
        (probes, responses, numbers), budget = self.since(first), new.agent.budget
        if not len(probes):
            return np.empty((*new.levels.shape[:-1], 0))
        levels, multipliers, spent = numbers.T
        inwards = levels - new.levels + multipliers * (budget.cost(probes, new.responses) - spent)
        outwards = new.levels - levels + new.multipliers * (budget.cost(new.agent.probes, responses) - new.spent)
        return np.maximum(inwards, outwards)

    def margin(self, first: int, new: Point) -> Any:
        return self.slacks(first, new).max(axis=-1, initial=-np.inf)


def _room(agent: Agent) -> float:
    return float(ROOM * agent.naive.multipliers[0] * agent.limit)


def _share_of_naive_margin(expected: Agent, fraction: float) -> float:
    if not Goal(expected, 0.0).needs_masking:
        cause = "no mask is possible: the naive responses to these probes have no margin above 0 to cut"
        raise InputError(cause, "Give probes that lead to different choices, or `margin`.", key=("expected",))
    return fraction * expected.naive.margins["largest"]


class OnlineMask:
    """Answers each probe as it comes, and never revises a response.

    Each response is the cheapest found that keeps its slacks with all earlier ones within the margin. An early
    response can leave a later probe no such answer. `expected`, a sample of the probes to come, guards against that:
    they are masked in advance, and each response is also held against that plan.

    Args:
        utility: A family, or an `od.Utility`.
        margin: The target for the largest slack. Or give `margin_fraction`, with `expected`.
        **keys: `margin_fraction` and `expected`, and `budget`, `multipliers`, `cost` and `goods` as for `od.Mask`.
    """

    def __init__(self, utility: Any, margin: float | None = None, **keys: Any) -> None:
        self.keys = Keys(utility=utility, margin=margin, **keys)
        self.target, self.margin = self.keys.margin or 0.0, -np.inf
        self._agent: Agent | None = None
        self._record = Record(len(self.keys.goods))
        if self.keys.expected is not None:
            agent = self._begin(*read_probes(self.keys.expected, self.keys.goods))
            if self.keys.margin_fraction is not None:
                self.target = _share_of_naive_margin(agent, self.keys.margin_fraction)
            self._record.add(
                least_mask(
                    Goal(agent, PLANNED * self.target, by_distance=self.keys.cost == "distance"), UNLIMITED
                ).point
            )
            self._record.planned = len(agent)
        elif margin is None:
            raise InputError(
                "a fraction needs a naive margin", "Give `expected` probes, or `margin`.", key=("margin_fraction",)
            )

    def _begin(self, probes: Floats, goods: list[str]) -> Agent:
        require_names(goods, probes.shape[1])
        self._agent, self._record = self.keys.agent_for(probes, goods), Record(len(goods))
        return self._agent

    def __len__(self) -> int:
        return self._record.count - self._record.planned

    @property
    def probes(self) -> Floats:
        return self._record.since(self._record.planned)[0].copy()

    @property
    def responses(self) -> Floats:
        return self._record.since(self._record.planned)[1].copy()

    def respond(self, probe: Any) -> Reply:
        """If no response meets the margin, the nearest is sent, and `met` is false. After an error, nothing is.

        Args:
            probe: A number for each good, in order or by name. The reply is in the order of the goods.
        """
        limits.require_within(len(self) + 1, limits.OBSERVATIONS, "probes", "Begin another mask.")
        probes, names = named_rows([probe], self._agent.goods if self._agent else self.keys.goods, len(self))
        goods = self._record.goods
        if probes.shape[1] != (goods or probes.shape[1]):
            raise InputError(
                f"probe {len(self)} has {probes.shape[1]} numbers, for {goods} goods", "Give one for each."
            )
        known = self._agent or self._begin(probes, names)
        agent, record = known.facing(probes, first=len(self)), self._record
        found = (self._within(self.target, first, agent) for first in sorted({0, record.planned}))
        point = (fitting := next(filter(None, found), None)) or self._nearest(agent)
        margin = float(record.margin(record.planned, point))
        naive_margin = float(record.margin(record.planned, agent.naive))
        hollow = hides_nothing(point, naive_margin, self.target + _room(agent))
        record.add(point)
        self.margin = max(self.margin, margin)
        met = fitting is not None and not hollow
        return Reply(point.responses[0].copy(), agent.naive.responses[0].copy(), margin, met)

    def _within(self, target: float, first: int, agent: Agent, start: Point | None = None) -> Point | None:
        """A response that meets a target. Only the few earlier ones that stand in the way enter the programs."""
        point, working = agent.naive, np.empty(0, dtype=int)
        probes, responses, _ = self._record.since(first)
        level = target + _room(agent)
        while len(broken := np.flatnonzero((slacks := self._record.slacks(first, point)) > level)):
            if not len(broken := np.setdiff1d(broken, working)):
                return None if start else self._within(target, first, agent, self._safest(first, agent))
            working = np.r_[working, broken[np.argsort(-slacks[broken])[:AT_ONCE]]]
            few = agent.facing(np.r_[probes[working], agent.probes], first=agent.first - len(working))
            goal = Goal(few, target, by_distance=self.keys.cost == "distance", first_free=len(working))
            best = over_goods(goal, np.r_[responses[working], (start or point).responses], UNLIMITED)
            point = agent.at(best.point.responses[-1:])
        return point

    def _safest(self, first: int, agent: Agent) -> Point:
        """The response with the least margin that random trials, each near the last best, can find."""
        best, random = agent.naive, np.random.default_rng(0)
        for _ in range(8):
            trials = np.concatenate([best.responses[None], draw(best, np.inf, 60, random)])
            best = agent.at(trials[self._record.margin(first, agent.at(trials)).argmin()])
        return best

    def _nearest(self, agent: Agent) -> Point:
        """Where the target is out of reach: bisect for the least margin that is not."""
        first, low = self._record.planned, self.target
        best = self._safest(first, agent)
        for _ in range(3):
            middle = (low + self._record.margin(first, best)) / 2
            found = self._within(middle, first, agent, best)
            best, low = (found, low) if found else (best, middle)
        return best
