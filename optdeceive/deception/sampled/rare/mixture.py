"""Rollouts from a defensive mixture of routes (Hesterberg, 1995).

Each rollout follows one route, and is weighted by the density of the whole mixture. The first route is the reference,
so no weight exceeds what a plain batch of that route's size would give it, whatever the others do.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError
from optdeceive.deception.sampled.rare.routes import Steering
from optdeceive.dynamics.driven import Driven
from optdeceive.dynamics.rollouts import Move, Rollouts, Stream, standard_noise

LARGEST_SEEN = 1e100


class Weighted(NamedTuple):
    """Total costs, and the logarithm of each rollout's likelihood under the reference over that under the mixture."""

    costs: Floats
    log_shares: Floats


def seen_by(route: Steering, batch: Driven, t: int) -> Floats:
    """A forbidden rollout's state may be anything, so it is seen as the start."""
    simulator = batch.rollouts.simulator
    live = batch.totals < np.inf
    states = batch.states if live.all() else np.where(live, batch.states, simulator.start[:, None])
    seen = route.see(simulator, t, states)
    return seen.clip(-LARGEST_SEEN, LARGEST_SEEN, out=seen)


@contextmanager
def _explaining_faults() -> Iterator[None]:
    """The reference may never have met this fault, so the user is told why it turns up now."""
    try:
        yield
    except InputError as error:
        remedy = f"{error.remedy.strip()} Cheap paths lead near there, so the model must be defined there too."
        raise InputError(error.cause, remedy, key=("simulator",)) from error


@dataclass(frozen=True)
class Mixture:
    """In each group of `size` consecutive ids, the routes have fixed numbers of rollouts, in about these shares."""

    routes: Sequence[Steering]
    shares: Floats
    origins: Floats  # the noise of the paths that the routes were fitted from, by step, draw and path

    def counts(self, size: int) -> Ints:
        ends = np.ceil(np.cumsum(self.shares) * size - 1e-9).astype(int)
        return np.diff(np.minimum(ends, size), prepend=0)

    def _members(self, ids: Ints, size: int) -> list[Ints]:
        labels = np.searchsorted(np.cumsum(self.counts(size)), ids % size, "right")
        return [np.flatnonzero(labels == label) for label in range(len(self.routes))]

    def _step(self, batch: Driven, t: int, ids: Ints, members: list[Ints], stream: Stream) -> tuple[Floats, Floats]:
        """Move the batch on, and return what was seen and chosen."""
        simulator = batch.rollouts.simulator
        seen = seen_by(self.routes[0], batch, t)
        normal = standard_noise(simulator.signature.draws, True, np.dtype(float), ids, t, stream)
        chosen = [
            route.choose(t, seen.take(own, axis=1), normal.take(own, axis=1))
            for route, own in zip(self.routes, members, strict=True)
        ]
        choices = np.empty((len(chosen[0]), len(ids)))
        for own, part in zip(members, chosen, strict=True):
            choices[:, own] = part
        batch.step(t, self.routes[0].noise(simulator, seen, choices))
        return seen, choices

    @_explaining_faults()
    def roll_out(
        self, rollouts: Rollouts, first: int, states: Floats, ids: Ints, size: int, stream: Stream
    ) -> Weighted:
        """A rollout from each state, from step `first` to the end."""
        batch = Driven(rollouts, states.T, strict=True)
        members = self._members(ids, size)
        with np.errstate(divide="ignore"):
            log_ratios = np.tile(np.log(self.counts(size) / size)[:, None], len(ids))
        for t in range(first, rollouts.simulator.steps):
            seen, choices = self._step(batch, t, ids, members, stream)
            for route, total in zip(self.routes[1:], log_ratios[1:], strict=True):
                total += route.log_ratios(t, seen, choices)
        return Weighted(batch.finish().astype(rollouts.dtype), -np.logaddexp.reduce(log_ratios, axis=0))

    def step(
        self, rollouts: Rollouts, t: int, states: Floats, totals: Floats, ids: Ints, size: int, stream: Stream
    ) -> Move:
        """One step from each state, as the rollout of its id takes it."""
        batch = Driven(rollouts, states.T, strict=True)
        batch.totals[:] = totals
        self._step(batch, t, ids, self._members(ids, size), stream)
        return Move(batch.states.T, batch.totals, batch.actions.T)
