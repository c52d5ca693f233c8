"""Small trial runs that decide how to resample. Deciding that on other rollouts keeps the estimates unbiased."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optdeceive.core.settings import Settings
from optdeceive.deception.sampled import lookahead
from optdeceive.deception.sampled.estimates import divergence
from optdeceive.deception.sampled.lookahead import Guess, Step
from optdeceive.deception.sampled.population import Plan, Population
from optdeceive.dynamics.rollouts import Rollouts, Stream

SCOUTS = 2048
GOOD = 100  # what so many scouts are worth
ROUNDS = 4


class Pilot(NamedTuple):
    """How some scouts fared. Merit counts Z too, since scouts that miss cheap paths have even weights."""

    scouts: Population
    effective_count: float
    merit: float


@dataclass(frozen=True)
class Scouting:
    rollouts: Rollouts
    guide: float
    settings: Settings
    attempt: int = 0

    def run(self, size: int, guesses: Sequence[Guess] | None = None, record: list[Step] | None = None) -> Population:
        """One island, whose plan has the stops that it needed."""
        stream, steps = Stream(self.settings.seed or 0, 3 + self.attempt), self.rollouts.simulator.steps
        plan = Plan(self.rollouts, stream, 1, size, self.guide, range(1, steps + 1), guesses)
        flight = plan.fly(range(size), self.settings, adapting=True, record=record)
        return Population(replace(plan, stops=flight.stops), [range(size)], [flight])

    def looking_ahead(self, size: int) -> Population:
        """Scouts that follow a guess at the cost to go, and fit a new one to where it led, if that helps."""
        components, steps = self.rollouts.size, self.rollouts.simulator.steps
        if components > lookahead.MOST_COMPONENTS or components * steps > lookahead.MOST_RECORDED:
            return self.run(size)
        self.settings.report("learning to look ahead")
        record: list[Step] = []
        pilots = [self._pilot(None, record)]
        for _ in range(ROUNDS):
            guesses = lookahead.guesses(record, self.guide)
            record = []
            pilots.append(self._pilot(guesses, record))
            if pilots[-1].effective_count >= GOOD:
                break
        best = max(pilots, key=lambda pilot: pilot.merit).scouts
        return best if size == SCOUTS else self.run(size, best.plan.lookahead)

    @np.errstate(all="ignore")
    def _pilot(self, guesses: Sequence[Guess] | None, record: list[Step]) -> Pilot:
        scouts = self.run(SCOUTS, guesses, record)
        if scouts.least == math.inf:
            return Pilot(scouts, 1, -math.inf)
        flight = scouts.flights[0]
        log_mean = divergence(scouts, self.guide)[1]
        weights = scouts.weights(flight, self.guide)[0]
        own = flight.families(weights * np.where(record[-1].focus > 0.01, 1, 1e-100))  # without the defensive scouts
        log_z = log_mean - scouts.least / self.guide + math.log(own.sum() / weights.sum())
        effective_count = float(own.sum() ** 2 / np.square(own).sum())
        return Pilot(scouts, effective_count, log_z + math.log(effective_count))
