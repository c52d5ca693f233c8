"""The chance that an observer who sees noisy responses, and tests the true utility, rejects it.

Its statistic is the most, over t ≠ s, of (α_t · (w_t − w_s) − slack[t, s] / λ_t) / σ_t. As in the detector, σ_t is the
standard deviation of α_t · (w_t − w_s).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.masking.agent import CELLS, Agent, Point
from optdeceive.masking.drawing import draw
from optdeceive.masking.rows import Slacks
from optdeceive.preference.detection import saving_deviations

ROWS = Slacks(0.0, 0.0)  # slack[t, s] / λ_t


def moved(point: Point) -> Any:
    """The responses that are far from the naive ones."""
    return (np.abs(point.responses - point.agent.naive.responses) > 0.05 * point.agent.most).any(axis=1)


@dataclass(frozen=True, eq=False)
class Confusion:
    agent: Agent
    root: Floats  # noise = root @ standard normals
    threshold: float  # in standard deviations
    weight: float

    @cached_property
    def spreads(self) -> Floats:
        """The deviation of α_t · (w_t − w_s)."""
        return saving_deviations(self.agent.probes, self.agent.naive.responses, self.root)

    def draw(self, samples: int, random: np.random.Generator) -> Floats:
        """Standard normals (samples, probes, goods)."""
        return random.standard_normal((samples, *self.agent.probes.shape))

    def hurdles(self, sources: Point, sinks: Point) -> Iterator[tuple[Ints, Floats]]:
        """For some t at a time: what the noise must exceed, for each s."""
        every = np.arange(len(self.agent))
        for piece in self.agent.pieces(every):
            hurdles = self.threshold * self.spreads[piece, None] + ROWS.block(sources, sinks, piece, every)
            hurdles[np.arange(len(piece)), piece] = np.inf
            yield piece, hurdles

    def starts(self, base: Point, worth: float, count: int, random: np.random.Generator) -> list[Point]:
        """Near the naive responses the chance is nearly flat. So searches start with one more response that is far off,
        chosen among random ones by its loss, and by the `worth` of the chance of its likeliest row alone.

        The descent will raise a fair chance cheaply, so a greater one counts for no more.
        """
        from scipy.special import ndtr

        agent, naive, unmoved, every = self.agent, self.agent.naive, ~moved(base), np.arange(len(self.agent))
        tried, scores, losses, chosen = [], [], [], naive
        for _ in range(3):
            for trial in map(agent.at, agent.spending_all(draw(chosen, np.inf, 16, random))):
                lowest = np.concatenate([hurdles.min(axis=1) for _, hurdles in self.hurdles(trial, base)])
                tried.append(trial.responses)
                scores.append(np.where(unmoved, -lowest / self.spreads, -np.inf))
                losses.append(naive.levels - trial.levels)
            near = np.greater(scores, min(-1.3, np.max(scores) - 1))
            merits = np.where(near, worth * ndtr(np.minimum(scores, 0.5)) - losses, -np.inf)
            chosen = agent.at(np.array(tried)[np.where(near.any(0), merits.argmax(0), np.argmax(scores, 0)), every])
        best = np.argsort(-np.max(merits, axis=0))[: min(count, near.any(axis=0).sum())]
        return [agent.at(np.where(every[:, None] == t, chosen.responses, base.responses)) for t in best]

    def rejected(self, point: Point, normals: Floats) -> int:
        """In how many of these draws. By Cauchy-Schwarz, most rows of most draws need no look."""
        white, hit = self.agent.probes @ self.root, np.zeros(len(normals), dtype=bool)
        own, radii = np.einsum("nki,ki->kn", normals, white), np.sqrt(np.einsum("nki,nki->nk", normals, normals).max(1))
        for piece, hurdles in self.hurdles(point, point):
            leads = own[piece] + (self.spreads[piece, None] / np.sqrt(2)) * radii - hurdles.min(axis=1, keepdims=True)
            for at in np.argsort(-leads.max(axis=1))[: (leads > 0).any(axis=1).sum()]:
                draws, t = np.flatnonzero((leads[at] > 0) & ~hit), piece[at]
                hit[draws] = own[t, draws] > (normals[draws] @ white[t] + hurdles[at]).min(axis=1)
        return int(hit.sum())

    def count(self, point: Point, samples: int, random: np.random.Generator) -> int:
        step = max(4 * CELLS // self.agent.probes.size, 1)
        return sum(self.rejected(point, self.draw(min(step, samples - at), random)) for at in range(0, samples, step))

    def objective(self, point: Point, normals: Floats) -> float:
        loss = float((self.agent.naive.levels - point.levels).sum())
        return loss - self.weight * self.rejected(point, normals) / len(normals)
