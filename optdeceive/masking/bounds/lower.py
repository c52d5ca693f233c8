"""The lower bound on a mask's cost: finding its certificate, and checking it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, OutOfTime
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.masking.bounds.boxes import whole
from optdeceive.masking.bounds.dual import AverageDual, Dual
from optdeceive.masking.bounds.proof import Proof
from optdeceive.masking.bounds.reach import reach_bound
from optdeceive.masking.bounds.tuning import Samples
from optdeceive.masking.goal import Attempt, Goal

ENOUGH = 0.92  # of the cost
EXACT = 4e-7
PROOFS, ROUNDS = 6, 30
SETS = 200_000  # of goods in use, over all responses
PARTS = ("weights", "balances", "shifts")


def _radius(goal: Goal, cost: float) -> float:
    """No response of a mask that costs less lies further from its naive one."""
    return cost**0.5 if goal.by_distance else np.inf


def _effort(dual: Dual) -> int:
    """The most boxes that stay open."""
    agent = dual.goal.agent
    return (40_000 + 120 * len(dual.involved)) // (len(agent.goods) * (1 if agent.linear else 3))


def _value(dual: Dual, floors: Floats) -> float:
    return float(floors.sum() + dual.constant - ROUNDING * np.abs(floors).sum() - dual.rounding)


def _applies(goal: Goal) -> bool:
    agent = goal.agent
    suits = goal.slack == "largest" or (goal.slack == "average" and agent.linear and not agent.fitted)
    return agent.built_in and suits and len(agent) << int((~agent.essential).sum()) <= SETS


class Bounding:
    """The search for a bound from an attempt that has no constraint but the target.

    `suggestion` holds the responses at which the best dual's functions are least: another start, if a gap remains.
    """

    def __init__(self, attempt: Attempt, settings: Settings) -> None:
        self.attempt, self.goal, self.settings = attempt, attempt.goal, settings
        self.radius = _radius(self.goal, attempt.cost)
        self.value, self.certificate = 0.0, dict[str, Any]()
        self.suggestion: Floats | None = None
        if _applies(self.goal) and attempt.met and attempt.weights.any() and attempt.cost:
            with suppress(OutOfTime):
                settings.tick("bounding")
                self.random = np.random.default_rng(0)
                self.samples = Samples.around(self.goal, attempt.point, self.radius, self.random)
                self._search()

    def _search(self) -> None:
        """The mask's own multipliers often prove it optimal. Otherwise lighter ones are tuned."""
        attempt, cost, estimate = self.attempt, self.attempt.cost, self.samples.estimate
        if self.goal.slack == "average":
            self._prove(AverageDual(self.goal, attempt.keys, attempt.weights, np.ones(1), np.zeros(1)), EXACT)
            return
        anchored = (self.samples.anchored(attempt.keys, attempt.weights, factor) for factor in (1, 2, 0.5))
        dual = max(anchored, key=estimate)
        if estimate(dual) >= cost * (1 - EXACT):
            self.samples = self.samples.explored(dual, self.radius, self.random)  # cheaper than a proof that fails
            if (estimate := self.samples.estimate)(dual) >= cost * (1 - EXACT):
                self._prove(dual, EXACT)
        if self.value >= ENOUGH * cost:
            return
        dual = replace(dual, weights=0.7 * dual.weights)
        while estimate(lighter := replace(dual, weights=dual.weights / 2)) > estimate(dual) + EXACT * cost:
            dual = lighter
        for turn in range(PROOFS):
            earlier, dual = self.value, self._tuned(dual, ENOUGH + 0.03 + 0.01 * turn)
            if not dual.weights.any():
                return
            unproved = self._prove(dual, 0.01) > 0.2 * cost
            if unproved or self.value >= ENOUGH * cost or 0 < self.value < earlier + 0.005 * cost:
                break
        for _ in range(6 if unproved or self.value < 0.3 * cost else 0):
            earlier = self.value  # lighter weights prove less, but more easily
            self._prove(dual := replace(dual, weights=dual.weights / 4), 0.003)
            if self.value == earlier > 0:
                break

    def _tuned(self, dual: Dual, wanted: float) -> Dual:
        """Until fresh samples put its bound at the wanted share of the cost, or it stops rising."""
        cost, best, history = self.attempt.cost, dual, [-np.inf] * 3
        for_the_proof = 0.6 * self.settings.seconds_left
        while dual.weights.any() and len(history) < ROUNDS and self.settings.seconds_left >= for_the_proof:
            self.settings.tick(f"bounding: about {max(*history, 0) / cost:.0%} of the cost")
            moments = self.samples.improved(dual, cost, 25)
            self.samples = self.samples.explored(moments.dual, self.radius, self.random)
            history.append(self.samples.estimate(moments.dual))
            best = max(best, moments.dual, key=self.samples.estimate)
            if history[-1] >= wanted * cost or max(history[-3:]) < max(history[:-3]) + 0.004 * cost:
                break
            dual = moments.widened()
        return best

    def _prove(self, dual: Dual, share: float) -> float:
        """To within a share of the cost, if that is in reach. Return how much remains unproved."""
        self.settings.tick()
        (least, where), involved = self.samples.lowest(dual), dual.involved
        proof = Proof(dual, least, where, np.full(len(least), np.inf))
        tolerance = share * self.attempt.cost / len(involved)
        proof.run(whole(self.goal.agent, involved, self.radius, where), tolerance, _effort(dual), self.settings)
        floors, self.samples = proof.floors[involved], self.samples.with_more(proof.where[None])
        if (value := _value(dual, floors)) > self.value or self.suggestion is None:
            self.suggestion = proof.where
        if value > self.value:
            self.value = value
            self.certificate = {f"bound_{name}": getattr(dual, name) for name in ("keys", *PARTS)}
            self.certificate |= {"bound_floors": floors, "bound_ceiling": np.array([self.attempt.cost])}
        return _value(dual, proof.least[involved]) - value


def check_bound(goal: Goal, reader: Reader, cost: float) -> float:
    """Each floor counts only as far as it is proved again. A weak dual is backed by the bound from intervals."""
    bound = 0.0
    if "bound_keys" in reader and _applies(goal):
        keys = reader.indices("bound_keys", None, len(goal.agent) ** 2)
        parts = (reader.floats(f"bound_{name}", len(keys)) for name in PARTS)
        dual = (AverageDual if goal.slack == "average" else Dual)(goal, keys, *parts)
        looped = goal.slack == "largest" and np.equal(*dual.pairs).any()
        if looped or (dual.weights < 0).any() or (dual.balances <= 0).any():
            raise CheckFailed("the bound's weights or balances are negative, or a row joins a probe to itself")
        floors, naive = np.zeros(len(goal.agent)), goal.agent.naive.responses
        floors[dual.involved] = reader.floats("bound_floors", len(dual.involved))
        proof, ceiling = Proof(dual, floors, naive, floors), max(float(reader.floats("bound_ceiling", 1)[0]), 0.0)
        proof.run(whole(goal.agent, dual.involved, _radius(goal, ceiling), naive), None, 4 * _effort(dual), UNLIMITED)
        if (bound := float(np.nan_to_num(_value(dual, proof.floors), posinf=0))) > 1.01 * ceiling >= cost:
            raise CheckFailed(f"the bound {bound:.7g} is above the cost {cost:.7g}")
        bound = min(bound, ceiling)
    if bound < 0.3 * cost and goal.agent.built_in and (goal.by_distance or goal.agent.naive_proved):
        bound = max(bound, reach_bound(goal))
    return min(max(bound, 0.0), cost)
