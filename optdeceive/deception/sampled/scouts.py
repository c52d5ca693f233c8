"""Small trial runs that decide how to resample. Deciding that on other rollouts keeps the estimates unbiased."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optdeceive.core.settings import Settings
from optdeceive.deception.sampled import lookahead
from optdeceive.deception.sampled.lookahead import Guess, Step
from optdeceive.deception.sampled.population import Plan, Population
from optdeceive.dynamics.rollouts import Rollouts, Stream

SCOUTS = 2048
POOR, GOOD = 40, 100  # what so many scouts are worth
ROUNDS = 4


def scout(rollouts: Rollouts, size: int, guide: float, learn: bool, settings: Settings) -> Population:
    """One island, whose plan has the stops. If it fares poorly, it may learn to look ahead, and keeps the best."""
    steps = rollouts.simulator.steps

    def run(count: int, guesses: Sequence[Guess], record: list[Step] | None = None) -> Population:
        plan = Plan(rollouts, Stream(settings.seed or 0, 1), 1, count, guide, range(1, steps + 1), guesses)
        flight = plan.fly(range(count), settings, adapting=True, record=record)
        return Population(replace(plan, stops=flight.stops), [range(count)], [flight])

    if not learn or rollouts.size > lookahead.MOST_COMPONENTS or steps > lookahead.MOST_STEPS:
        return run(size, ())
    tried = [run(SCOUTS, (), record := list[Step]())]
    while len(tried) <= ROUNDS and _worth(tried[-1]) < (GOOD if len(tried) > 1 else POOR):
        settings.report("learning to look ahead")
        tried.append(run(SCOUTS, lookahead.guesses(record, guide), record := []))
    best = max(tried, key=_worth)
    return best if size == SCOUTS else run(size, best.plan.guesses)


def _worth(scouts: Population) -> float:
    """The effective count, where rollouts with one first ancestor count as one."""
    families = (flight := scouts.flights[0]).families(scouts.weights(flight, scouts.plan.guide)[0])
    return float(families.sum() ** 2 / max(np.square(families).sum(), 1))
