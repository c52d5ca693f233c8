"""Weighted rollouts, in independent islands. A batch is a population that is never resampled.

Rollouts of one island may share ancestors, but islands share nothing, so their spread gives honest intervals.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from optdeceive.core.arrays import Floats, Ints, sums
from optdeceive.core.compiled import Array
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads
from optdeceive.deception.sampled.lookahead import Guess, Step
from optdeceive.deception.sampled.rare.mixture import Mixture
from optdeceive.deception.sampled.weights import chances_of, draw_parents, relative, targets_of, tilted
from optdeceive.dynamics.paths import Paths
from optdeceive.dynamics.rollouts import Rollouts, Stream, standard_noise

Outcome = TypeVar("Outcome")
ISLANDS = 50
KEPT_ANCESTORS = 2**25  # beyond this, running an island again is better than holding its family tree


class Flight(NamedTuple):
    """Some islands, by row. A rollout's chance under the reference is exp(log_share) over the island's size."""

    costs: Floats
    log_shares: Floats | None
    parents: list[Ints]
    stops: list[int]
    founders: Ints | None  # each rollout's first ancestor

    def families(self, weights: Floats) -> Floats:
        """The total weight of each first ancestor's descendants. These are nearly independent."""
        if self.founders is None:
            return weights
        return sums(weights.ravel(), self.founders, weights.size).reshape(weights.shape)


@dataclass(frozen=True)
class Plan:
    """Resample after these numbers of steps, as if the weight were `guide`. The lookahead guesses the cost to go.

    With a mixture, the rollouts follow its routes instead, and are never resampled.
    """

    rollouts: Rollouts
    stream: Stream
    islands: int
    size: int
    guide: float
    stops: Sequence[int]
    lookahead: Sequence[Guess] | None = None
    mixture: Mixture | None = None

    def fly(self, ids: range, settings: Settings, adapting: bool = False, record: list[Step] | None = None) -> Flight:
        """The islands of these ids. If `adapting`, a stop is used only where the weights have grown uneven."""
        if self.mixture:
            settings.tick()
            starts = np.tile(self.rollouts.simulator.start, (len(ids), 1))
            drawn = self.mixture.roll_out(
                self.rollouts, 0, starts, np.arange(ids.start, ids.stop), self.size, self.stream
            )
            return Flight(drawn.costs.reshape(-1, self.size), drawn.log_shares.reshape(-1, self.size), [], [], None)
        rollouts, steps, focus = self.rollouts, self.rollouts.simulator.steps, np.ones(len(ids))
        rows, lineage, used = rollouts.at(rollouts.simulator.start), list[Ints](), list[int]()
        parents = log_shares = founders = None
        for first, stop in pairwise([0, *self.stops, steps + 1]):
            settings.tick()
            source, (rows, totals) = rows, rollouts.advance(rows, parents, ids, first, stop, self.stream)
            if record is not None:
                record.append(_step(rollouts, source, parents, rows, focus))
            costs, parents = totals.reshape(-1, self.size), None
            if stop > steps:
                break
            ahead = self.lookahead[stop].at(rollouts.host(rows[: rollouts.size])) if self.lookahead else None
            targets = targets_of(costs, log_shares, self.guide, ahead)
            chances, focus = chances_of(targets), targets[-1][0]
            if not adapting or (stop < steps and np.mean(chances**2) > 2):
                offsets = self._offsets[first, ids.start // self.size : ids.stop // self.size]
                parents, used = draw_parents(chances, offsets), [*used, stop]
                lineage.append(parents.astype(np.int32))
                founders = lineage[-1] if founders is None else founders.take(parents)
                before = 0 if log_shares is None else log_shares.take(parents)
                log_shares = (before - np.log(chances := chances.take(parents))).reshape(costs.shape)
                focus = focus if record is None else focus[parents] / chances
        return Flight(costs.copy(), log_shares, lineage, used, founders)

    @cached_property
    def _offsets(self) -> Floats:
        return np.random.default_rng(self.stream).random((self.rollouts.simulator.steps, self.islands))

    def run(self, settings: Settings) -> "Population":
        count = self.islands * self.size
        pieces, keep = self.rollouts.pieces(count, self.size), count * len(self.stops) <= KEPT_ANCESTORS

        def fly(ids: range) -> Flight:
            flight = self.fly(ids, settings)
            settings.report(f"{count:,} rollouts: {ids.stop / count:.0%}")
            return flight if keep else flight._replace(parents=[])

        return Population(self, pieces, self.rollouts.each(fly, pieces))


@np.errstate(invalid="ignore")
def _step(rollouts: Rollouts, source: Array, parents: Ints | None, rows: Array, focus: Floats) -> Step:
    before, after = (rollouts.host(part[: rollouts.size + 1]).astype(float) for part in (source, rows))
    before = np.broadcast_to(before, after.shape) if parents is None else before[:, parents]
    return Step(before[:-1], after[:-1], after[-1] - before[-1], focus)


@dataclass(frozen=True)
class Population:
    plan: Plan
    pieces: list[range]
    flights: list[Flight]

    def __len__(self) -> int:
        return self.pieces[-1].stop

    @cached_property
    def least(self) -> float:
        return min(float(flight.costs.min()) for flight in self.flights)

    @property
    def rounding(self) -> float:
        """The relative error of a path's cost."""
        return self.plan.rollouts.simulator.rounding(self.flights[0].costs.dtype)

    def by_flight(self, task: Callable[[Flight], Outcome]) -> list[Outcome]:
        return in_threads(task, self.flights) if len(self) > 20_000 else list(map(task, self.flights))

    def weights(self, flight: Flight, weight: float) -> tuple[Floats, Floats, Floats]:
        """Weights under the deceptive policy; the logarithm of each island's unit for them; and −(cost − least) / λ."""
        tilt = tilted(flight.costs, weight, self.least)
        found, units = relative(tilt if flight.log_shares is None else tilt + flight.log_shares)
        return found, units[:, 0], np.maximum(tilt, -1e100, out=tilt)

    def draw(self, weight: float, masses: Floats, count: int) -> Ints:
        """The ids of rollouts drawn by weight. `masses` are the islands' totals."""
        random, size = np.random.default_rng([*self.plan.stream, 1]), self.plan.size
        islands, spots, ids = random.choice(len(masses), count, p=masses / masses.sum()), random.random(count), {}

        def pick(piece: range, flight: Flight) -> None:
            below = np.cumsum(self.weights(flight, weight)[0], axis=1)
            for island, row in enumerate(below, piece.start // size):
                ids[island] = island * size + np.searchsorted(row, spots[islands == island] * row[-1], "right")

        in_threads(lambda pair: pick(*pair), list(zip(self.pieces, self.flights, strict=True)))
        drawn = np.empty(count, dtype=np.int64)
        drawn[np.argsort(islands, kind="stable")] = np.concatenate([ids[island] for island in sorted(ids)])
        return drawn

    def costs_of(self, ids: Ints) -> Floats:
        costs = np.empty(len(ids))
        for piece, flight in zip(self.pieces, self.flights, strict=True):
            own = (piece.start <= ids) & (ids < piece.stop)
            costs[own] = flight.costs.take(ids[own] - piece.start)
        return costs

    def paths(self, ids: Ints, settings: Settings) -> Paths:
        """Replayed from the ids of their ancestors, so that no path was ever stored."""
        plan = self.plan
        if plan.mixture:
            move = partial(plan.mixture.step, plan.rollouts, ids=ids, size=plan.size, stream=plan.stream)
            return plan.rollouts.follow(len(ids), move)
        return plan.rollouts.paths(self._ancestors(ids, settings), plan.stream)

    def cheapest_noise(self, settings: Settings) -> Floats:
        """The standard normal noise of the cheapest path, by step, draw and path. The rollouts must not be steered."""
        from scipy.special import ndtri

        rollouts = self.plan.rollouts
        piece, flight = min(zip(self.pieces, self.flights, strict=True), key=lambda pair: pair[1].costs.min())
        ancestors = self._ancestors(np.array([piece.start + flight.costs.argmin()]), settings)
        law, draws = rollouts.simulator.signature[:2]
        noise = [
            standard_noise(draws, law.normal, rollouts.dtype, ids, t, self.plan.stream)
            for t, ids in enumerate(ancestors)
        ]
        return np.array(noise if law.normal else ndtri(noise), dtype=float)

    def _ancestors(self, ids: Ints, settings: Settings) -> list[Ints]:
        """For each step, the ids whose noise these rollouts took."""
        plan = self.plan
        ancestors = np.tile(ids, (len(plan.stops) + 1, 1))

        def climb(piece: range, flight: Flight) -> None:
            if (own := (piece.start <= ids) & (ids < piece.stop)).any() and plan.stops:
                for level, parents in reversed(list(enumerate(flight.parents or plan.fly(piece, settings).parents))):
                    ancestors[level, own] = piece.start + parents[ancestors[level + 1, own] - piece.start]

        plan.rollouts.each(lambda pair: climb(*pair), list(zip(self.pieces, self.flights, strict=True)))
        levels = np.searchsorted(plan.stops, np.arange(plan.rollouts.simulator.steps), "right")
        return [ancestors[level] for level in levels]
