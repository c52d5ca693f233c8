"""Masking one probe at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.core.settings import UNLIMITED
from optdeceive.core.spec import LabelList
from optdeceive.masking.agent import Agent, Point
from optdeceive.masking.goal import ACCURACY, Goal
from optdeceive.masking.probed import Tastes
from optdeceive.masking.problem import Cost, Fraction
from optdeceive.masking.reading import read_probes, rows_of_numbers
from optdeceive.masking.search import RANK, least_mask, over_goods

PLANNED = 0.95  # of the target: the plan leaves room for probes between the expected ones
AT_ONCE = 4  # earlier responses that join the working set


class Keys(Tastes):
    one_of = ("margin", "margin_fraction")

    margin: Fraction | None = None
    margin_fraction: Fraction | None = None
    cost: Cost = "distance"
    expected: Any = None
    goods: LabelList = ()


@dataclass(frozen=True, eq=False)
class Reply:
    """`margin` is the largest slack that this response forms with an earlier one, and `met` whether it is in bounds."""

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
        """The larger of the two that each earlier response forms with a new one."""
        (probes, responses, numbers), budget = self.since(first), new.agent.budget
        if not len(probes):
            return np.empty(0)
        levels, multipliers, spent = numbers.T
        inwards = levels - new.levels + multipliers * (budget.cost(probes, new.responses) - spent)
        return np.maximum(
            inwards, new.levels - levels + new.multipliers * (budget.cost(new.agent.probes, responses) - new.spent)
        )


class OnlineMask:
    """Answers each probe as it comes, and never revises a response.

    Each response is the cheapest that keeps the largest slack, against all earlier ones, within the margin. An early
    response can leave a later probe no such answer. `expected`, a sample of the probes to come, guards against that:
    they are masked in advance, and each response is also held against that plan.
    """

    def __init__(self, utility: Any, margin: float | None = None, **keys: Any) -> None:
        self.keys = Keys(utility=utility, margin=margin, **keys)
        self.target, self.margin = self.keys.margin or 0.0, -np.inf
        self._agent: Agent | None = None
        self._record = Record(len(self.keys.goods))
        if self.keys.expected is not None:
            agent = self._begin(*read_probes(self.keys.expected, self.keys.goods))
            if self.keys.margin_fraction is not None:
                self.target = self.keys.margin_fraction * agent.naive.margins["largest"]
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
        """If no response meets the margin, the nearest is sent, and `met` is false. After an error, nothing is."""
        limits.require_within(len(self) + 1, limits.OBSERVATIONS, "probes", "Begin another mask.")
        probes, record = rows_of_numbers([probe], len(self)), self._record
        if probes.shape[1] != (record.goods or probes.shape[1]):
            cause = f"probe {len(self)} has {probes.shape[1]} numbers, for {record.goods} goods"
            raise InputError(cause, "Give one for each.")
        agent = (self._agent or self._begin(probes, list(map(str, range(probes.shape[1]))))).facing(
            probes, first=len(self)
        )
        record = self._record
        for first in sorted({0, record.planned}):
            point, met = self._against(first, agent)
            if met:
                break
        margin = float(record.slacks(record.planned, point).max(initial=-np.inf))
        record.add(point)
        self.margin = max(self.margin, margin)
        return Reply(point.responses[0].copy(), agent.naive.responses[0].copy(), margin, met)

    def _against(self, first: int, agent: Agent) -> tuple[Point, bool]:
        """Only the few earlier responses that stand in the way enter the programs."""
        point, working, level = agent.at(agent.naive.responses), np.empty(0, dtype=int), self.target
        probes, responses, _ = self._record.since(first)
        while len(broken := np.flatnonzero((slacks := self._record.slacks(first, point)) > level)):
            if not len(broken := np.setdiff1d(broken, working)):
                break
            working = np.r_[working, broken[np.argsort(-slacks[broken])[:AT_ONCE]]]
            few = agent.facing(np.r_[probes[working], agent.probes], first=agent.first - len(working))
            goal = Goal(few, self.target, by_distance=self.keys.cost == "distance", first_free=len(working))
            best = over_goods(goal, np.r_[responses[working], point.responses], UNLIMITED)
            if not best.met:
                alike = responses[[np.argmin(np.abs(np.log(probes / agent.probes)).sum(axis=1))]]
                best = min(
                    best, over_goods(goal, np.r_[responses[working], agent.affordable(alike)], UNLIMITED), key=RANK
                )
            point, level = agent.at(best.point.responses[-1:]), self.target + 2 * ACCURACY * goal.scale
        return point, bool(slacks.max(initial=-np.inf) <= level)
