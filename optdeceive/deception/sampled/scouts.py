"""Small trial runs that decide how to resample. Deciding that on other rollouts keeps the estimates unbiased."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled import lookahead
from optdeceive.deception.sampled.estimates import divergence
from optdeceive.deception.sampled.lookahead import Guess, Step
from optdeceive.deception.sampled.population import Plan, Population
from optdeceive.dynamics.rollouts import Rollouts, Stream

SCOUTS = 2048
POOR, GOOD = 40, 100  # what so many scouts are worth
FAR = 4  # nats; beyond it, scouts may overrate themselves
ROUNDS = 4
MOST_ROUTES = 5


class Route(NamedTuple):
    """Where some scouts went, and how they fared. Merit counts Z, since scouts that miss cheap paths look even."""

    scouts: Population
    kl: float
    log_z: float
    worth: float
    centres: Floats  # by step and component
    spreads: Floats

    @property
    def merit(self) -> float:
        return self.log_z + math.log(self.worth)

    @np.errstate(invalid="ignore", divide="ignore")
    def distances(self, other: "Route") -> Floats:
        """For each step, in standard deviations."""
        apart = np.abs(self.centres - other.centres)
        return np.nan_to_num(apart / (np.hypot(self.spreads, other.spreads) + 1e-6 * np.abs(self.centres))).max(axis=1)


@dataclass(frozen=True)
class Scouting:
    rollouts: Rollouts
    guide: float
    settings: Settings
    attempt: int = 0

    def run(
        self, size: int, lookaheads: Sequence[Sequence[Guess]] = (), record: list[Step] | None = None
    ) -> Population:
        """One island, whose plan has the stops that it needed."""
        stream, steps = Stream(self.settings.seed or 0, 3 + self.attempt), self.rollouts.simulator.steps
        plan = Plan(self.rollouts, stream, 1, size, self.guide, range(1, steps + 1), lookaheads)
        flight = plan.fly(range(size), self.settings, adapting=True, record=record)
        return Population(replace(plan, stops=flight.stops), [range(size)], [flight])

    def best(self, size: int, thorough: bool) -> Population:
        """If plain scouts fare poorly or miss much, or an earlier attempt did, they learn to look ahead."""
        components, steps = self.rollouts.size, self.rollouts.simulator.steps
        if components > lookahead.MOST_COMPONENTS or components * steps > lookahead.MOST_RECORDED:
            return self.run(size)
        plain, record = self._route(())
        routes = [plain]
        if self.attempt or plain.worth < POOR or plain.kl > FAR or (thorough and self._better_beyond(plain, record)):
            routes = [max(plain, self._learn(lookahead.guesses(record, self.guide)), key=lambda route: route.merit)]
            routes = self._explore(routes[0], plain, record) if thorough else routes
        if len(routes) == 1 and size == SCOUTS:
            return routes[0].scouts
        return self.run(size, [guesses for route in routes for guesses in route.scouts.plan.lookaheads])

    @np.errstate(all="ignore")
    def _route(self, lookaheads: Sequence[Sequence[Guess]]) -> tuple[Route, list[Step]]:
        scouts = self.run(SCOUTS, lookaheads, record := list[Step]())
        centres, spreads = np.zeros((2, len(record), self.rollouts.size))
        for t, step in enumerate(record):
            states, _, _, focus = step.in_focus()
            centres[t] = np.einsum("cn,n->c", states, focus)
            spreads[t] = np.einsum("cn,n->c", (states - centres[t, :, None]) ** 2, focus) ** 0.5
        if scouts.least == math.inf:
            return Route(scouts, 0, -math.inf, 1, centres, spreads), record
        (kl, log_mean, _), flight = divergence(scouts, self.guide), scouts.flights[0]
        weights = scouts.weights(flight, self.guide)[0]
        own = flight.families(weights * np.where(record[-1].focus > 0.01, 1, 1e-100))  # without the defensive scouts
        log_z = log_mean - scouts.least / self.guide + math.log(own.sum() / weights.sum())
        return Route(scouts, kl, log_z, float(own.sum() ** 2 / np.square(own).sum()), centres, spreads), record

    def _better_beyond(self, plain: Route, record: list[Step]) -> bool:
        """Whether scouts find much more when they are pushed past the end of the cheapest path, or the opposite way."""
        end = record[-1].before[:, np.argmin(plain.scouts.flights[0].costs)]
        pushes = (lookahead.pushing(record, len(record) - 1, away) for away in (2 * plain.centres[-1] - end, end))
        return any(self._route([guesses])[0].log_z > plain.log_z + 1 for guesses in pushes)

    def _learn(self, guesses: Sequence[Guess], fewest: int = 1) -> Route:
        """Follow the guesses, and fit new ones to where they led."""
        self.settings.report("learning to look ahead")
        tried: list[Route] = []
        while True:
            route, record = self._route([guesses])
            tried.append(route)
            if len(tried) == ROUNDS or (len(tried) >= fewest and route.worth >= GOOD):
                return max(tried, key=lambda route: route.merit)
            guesses = lookahead.guesses(record, self.guide)

    def _explore(self, first: Route, plain: Route, record: list[Step]) -> list[Route]:
        """A quadratic leads along one route, and would hide any other. So scouts are pushed out, to learn from there.

        With too many routes, some must be missing, and plain resampling is safer: it collapses instead.
        """
        routes, random = [first], np.random.default_rng([self.settings.seed or 0, 7, self.attempt])

        def pushes() -> list[tuple[int, Floats]]:
            """Opposite to the latest route, and to either side of the end, as one of the plain scouts lies."""
            at, ends = int(np.argmax(routes[-1].distances(plain))), record[-1].in_focus().before
            end = ends[:, random.integers(ends.shape[1])]
            return [
                (at, routes[-1].centres[at]),
                (len(record) - 1, end),
                (len(record) - 1, 2 * plain.centres[-1] - end),
            ]

        waiting = pushes() if record[-1].focus.any() else []
        while waiting:
            found = self._learn(lookahead.pushing(record, *waiting.pop(0)), 2)
            known = [position for position, route in enumerate(routes) if found.distances(route).max() < 2]
            if known:
                routes[known[0]] = max(routes[known[0]], found, key=lambda route: route.merit)
            elif found.log_z > max(route.log_z for route in routes) - 5:
                routes[:] = [route for route in routes if route.log_z > found.log_z - 5] + [found]
                waiting = pushes()
            if len(routes) > MOST_ROUTES:
                return [plain]
        return routes
