"""A search for cheap paths, by optimising their noise from many starts.

A path is a function of standard normal noise z, and weighs exp(−cost / λ − |z|² / 2) under the optimal policy. Starts
are spread far beyond the reference's paths. Each part of the state space that they end in has two chains of a (1 + λ)
evolution strategy. One lowers that exponent. The other begins at a lower temperature and on a softened cost, where a
narrow goal shows from afar, and ends on the true exponent too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled.rare.routes import FARTHEST_MEAN, reference_noise
from optdeceive.dynamics.driven import Driven
from optdeceive.dynamics.rollouts import Rollouts

STARTS = 8192
NICHES = 32
MUTANTS, EVENED = 16, 3  # of a chain in each round, with the parent
SOFT_ROUNDS, COLD_ROUNDS, TRUE_ROUNDS = 24, 8, 16
EASY_DRAWS, MOST_EFFORT = 3, 5  # more draws to a step take more soft rounds, up to so many times
MOST_KNOTS = 64  # a longer horizon has its noise held constant over several steps
MOST_NUMBERS = 2**22  # in the starts' noise and states
NOISY_STARTS = 0.25  # the share that have white noise beside their drift
COLD_TEMPERATURES = (1e-1, 1e-2, 1e-4, 1e-9)  # as shares of λ
LEAD_TEMPERATURE = 1e-2
SOFTNESS_DECADES = (-1.5, 1.0)  # at first; the units of the model's comparisons are not known
SOFTNESS_DECAY = 0.85  # in each round
STRIDE_SPREAD = 0.8  # of the logarithm of a mutant's step
STRIDE_DECAY = 0.6  # after a round without gain
LONGEST_STRIDE = 3.0
RUNAWAY_SCALES = (1, 2, 3, 4)


def energies_of(noise: Floats) -> Floats:
    """|z|² / 2, which is roughly the divergence that steering along a path takes."""
    return np.einsum("tdn,tdn->n", noise, noise, dtype=float) / 2


def runs_away(rollouts: Rollouts, weight: float, noise: Floats) -> bool:
    """Whether cost + λ |z|² / 2 falls ever faster as the noise of one of these paths is scaled up."""
    simulator = rollouts.simulator
    scaled = np.dstack([scale * noise for scale in RUNAWAY_SCALES])
    batch = Driven(rollouts, np.tile(simulator.start[:, None], scaled.shape[-1]))
    for t, normal in enumerate(scaled):
        batch.step(t, reference_noise(simulator, normal))
    exponents = (batch.finish() + weight * energies_of(scaled)).reshape(len(RUNAWAY_SCALES), -1)
    falls = -np.diff(exponents[:, np.isfinite(exponents).all(axis=0)], axis=0)
    return bool(((falls[0] > 0) & (np.diff(falls, axis=0) > 0).all(axis=0)).any())


@dataclass(frozen=True)
class Search:
    """It works on knots: the noise summed over blocks of steps, and scaled to be standard normal again."""

    rollouts: Rollouts
    weight: float
    random: np.random.Generator
    settings: Settings
    thoroughness: float = 1.0  # scales the numbers of starts and chains

    @property
    def _niche_count(self) -> int:
        return math.ceil(self.thoroughness * NICHES)

    def run(self, reach: float, leads: Sequence[Floats] = ()) -> Floats:
        """The noise of the chains' last paths, by step, draw and path. That of the starts is up to `reach` long.

        `leads` are the noise of paths that were met elsewhere. Each gets a chain that puts cost first.
        """
        self.settings.report("searching for cheap paths")
        knots, temperatures, softness = self._chains(reach)
        for noise in leads:
            knots = np.dstack([knots, self._knots_of(noise)])
            temperatures = np.r_[temperatures, np.full(noise.shape[-1], LEAD_TEMPERATURE)]
            softness = np.r_[softness, np.zeros(noise.shape[-1])]
        strides = np.ones(len(temperatures))
        effort = float(np.clip(self.rollouts.simulator.signature.draws / EASY_DRAWS, 1, MOST_EFFORT))
        for _ in range(int(effort * SOFT_ROUNDS)):
            knots, strides = self._improve(knots, strides, temperatures, softness)
            softness = softness * SOFTNESS_DECAY ** (1 / effort)
        for turn in range(COLD_ROUNDS + TRUE_ROUNDS):
            if turn == COLD_ROUNDS:
                temperatures = np.ones(len(temperatures))
                strides = np.maximum(strides, 0.1)
            knots, strides = self._improve(knots, strides, temperatures, 0 * softness)
        blocks, scales = self._blocks()
        return knots[blocks] * scales[:, None, None]

    def _blocks(self) -> tuple[Ints, Floats]:
        """Each step's knot, and its share of it."""
        steps = self.rollouts.simulator.steps
        blocks = np.arange(steps) * min(steps, MOST_KNOTS) // steps
        return blocks, np.power(np.bincount(blocks)[blocks], -0.5)

    def _knots_of(self, noise: Floats) -> Floats:
        blocks, scales = self._blocks()
        firsts = np.flatnonzero(np.diff(blocks, prepend=-1))
        return np.add.reduceat(noise * scales[:, None, None], firsts).astype(np.float32)

    def _roll_out(self, knots: Floats, softness: Floats | float) -> tuple[Floats, Floats]:
        """The total costs and the last states."""
        self.settings.tick()
        simulator = self.rollouts.simulator
        batch = Driven(self.rollouts, np.tile(simulator.start[:, None], knots.shape[-1]), softness)
        for t, (block, scale) in enumerate(zip(*self._blocks(), strict=True)):
            batch.step(t, reference_noise(simulator, knots[block] if scale == 1 else scale * knots[block]))
        return batch.finish(), batch.states

    def _spans(self, count: int) -> Floats:
        """Indicators of random spans of knots. Many begin at the first knot, or end at the last."""
        length = min(self.rollouts.simulator.steps, MOST_KNOTS)
        ends = self.random.integers(-(length // 2), length + length // 2, (2, count)).clip(0, length - 1)
        knots = np.arange(length)[:, None]
        return ((ends.min(axis=0) <= knots) & (knots <= ends.max(axis=0))).astype(np.float32)[:, None]

    def _drifts(self, lengths: Floats) -> Floats:
        """Noise of these lengths that pushes one way over a span, which moves the state far for its length."""
        count = len(lengths)
        spans = self._spans(count)
        directions = self.random.standard_normal((self.rollouts.simulator.signature.draws, count))
        directions *= lengths / np.sqrt(np.square(directions).sum(axis=0) * spans.sum(axis=0))
        return spans * directions.astype(np.float32)

    def _starts(self, reach: float) -> Floats:
        simulator = self.rollouts.simulator
        numbers = min(simulator.steps, MOST_KNOTS) * simulator.signature.draws + len(simulator.start)
        affordable = MOST_NUMBERS // numbers
        count = max(min(affordable, int(self.thoroughness * STARTS)), NICHES)
        knots = self._drifts(np.ones(count))
        for chance in (0.5, 0.25):
            knots += self._drifts((self.random.random(count) < chance).astype(float))
        knots *= reach * self.random.random(count) ** 0.7 / np.maximum(np.sqrt(2 * energies_of(knots)), 1e-9)
        noisy = knots[..., : int(NOISY_STARTS * count)]
        noisy += self.random.standard_normal(noisy.shape, np.float32)
        knots[..., -1] = 0
        return knots.clip(-FARTHEST_MEAN, FARTHEST_MEAN)

    def _chains(self, reach: float) -> tuple[Floats, Floats, Floats]:
        """Each chain's first knots, its temperature as a share of λ, and its softness."""
        starts = self._starts(reach)
        costs, ends = self._roll_out(starts, 0.0)
        niches = self._niches(ends)
        cold = self.random.choice(COLD_TEMPERATURES, self._niche_count)
        softness = 10 ** self.random.uniform(*SOFTNESS_DECADES, self._niche_count)
        soft_costs = costs if self.rollouts.traced is None else self._roll_out(starts, softness[niches])[0]
        energies = energies_of(starts)
        occupied = np.unique(niches)
        chosen = []
        for exponents in (costs + self.weight * energies, soft_costs + cold[niches] * self.weight * energies):
            order = np.lexsort([exponents, niches])
            chosen.append(order[np.searchsorted(niches[order], occupied)])
        warm = np.ones(len(occupied))
        return starts[..., np.concatenate(chosen)], np.r_[warm, cold[occupied]], np.r_[0 * warm, softness[occupied]]

    def _niches(self, ends: Floats) -> Ints:
        """Each start's nearest anchor, by the ranks of its last state. Ranks ignore the units, and any wild states."""
        ranks = np.argsort(np.argsort(ends, axis=1, kind="stable"), axis=1) / ends.shape[1]
        ranks[(ends == ends[:, :1]).all(axis=1)] = 0
        anchors = ranks[:, self.random.choice(ends.shape[1], self._niche_count, replace=False)]
        return np.argmin(np.square(anchors).sum(axis=0)[:, None] - 2 * anchors.T @ ranks, axis=0)

    def _improve(self, knots: Floats, strides: Floats, temperatures: Floats, softness: Floats) -> tuple[Floats, Floats]:
        """One round: each chain moves to the best of its mutants, and adopts the length of that step."""
        chains = len(strides)
        lengths = strides * np.exp(STRIDE_SPREAD * self.random.standard_normal((MUTANTS, chains)))
        lengths[0] = 0
        mutants = self._mutants(knots, lengths)
        costs = self._roll_out(mutants, np.tile(softness, MUTANTS))[0].reshape(MUTANTS, chains)
        energies = energies_of(mutants).reshape(MUTANTS, chains)
        best = np.argmin(costs + temperatures * self.weight * energies, axis=0)
        own = np.arange(chains)
        strides = np.where(best > 0, lengths[best, own], STRIDE_DECAY * strides)
        return mutants[..., best * chains + own], np.minimum(strides, LONGEST_STRIDE)

    def _mutants(self, knots: Floats, lengths: Floats) -> Floats:
        """Most get a push. To lower their energy, one is scaled down, and a few are evened out over a span."""
        chains = knots.shape[-1]
        mutants = np.tile(knots, MUTANTS)
        evened_count = chains * EVENED if len(knots) > 1 else 0
        pushed_count = chains * (MUTANTS - 1) - evened_count
        pushed, scaled, evened = np.split(mutants, [pushed_count, pushed_count + chains], axis=-1)
        pushed += self._drifts(lengths.ravel()[:pushed_count])
        scaled *= 1 - self.random.random(chains, np.float32) ** 2
        spans = self._spans(evened_count)
        means = (spans * evened).sum(axis=0) / spans.sum(axis=0)
        evened += self.random.random(evened_count, np.float32) ** 2 * spans * (means - evened)
        return mutants.clip(-FARTHEST_MEAN, FARTHEST_MEAN, out=mutants)
