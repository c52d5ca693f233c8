"""Noisy probes: the chance that the margin under the true probes exceeds the target.

The true probe is the one seen less Gaussian noise. With the responses and the multipliers kept, slack[k, j] is then
Gaussian, with the deviation λ_k ‖β_j − β_k‖_Σ, and different k are independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.settings import Settings
from optdeceive.masking.agent import CELLS, Point, least_squares
from optdeceive.masking.goal import ACCURACY, Attempt, Goal
from optdeceive.masking.rows import distances
from optdeceive.masking.search import descend, least_mask, meeting, shrunk

NEVER = 9  # deviations, at which a chance is below 1e-18


@dataclass(frozen=True, eq=False)
class Failure:
    goal: Goal
    root: Floats  # noise = root @ standard normals
    model: str
    samples: int
    keep_garp: bool
    most: float | None  # that the bound may be

    @property
    def level(self) -> float:
        return self.goal.target + 2 * ACCURACY * self.goal.scale

    def _scores(self, point: Point) -> Iterator[tuple[Ints, Floats]]:
        """By how many deviations each slack lies below the target."""
        white = point.responses @ self.root
        for piece in point.agent.pieces(np.arange(len(white))):
            spreads = point.multipliers[piece, None] * distances(white[piece], white)
            with np.errstate(divide="ignore", invalid="ignore"):
                yield piece, np.nan_to_num((self.level - point.slacks(piece)) / spreads, nan=np.inf)

    def bound(self, point: Point) -> float:
        """A probe's rows fail with at most the sum of their chances."""
        chances = np.concatenate([ndtr(-scores).sum(axis=1) for _, scores in self._scores(point)])
        return 1.0 if chances.max() >= 1 else float(0.0 - np.expm1(np.log1p(-chances).sum()))

    def count(self, point: Point, settings: Settings) -> int:
        """Of failures, in so many draws of the noise."""
        random, model, samples = np.random.default_rng([settings.seed or 0, 11]), self.model, self.samples
        if model == "recomputed":
            return sum(self._fails_anew(random, settings) for _ in range(samples))
        agent, x, failed = point.agent, point.responses, np.zeros(samples, dtype=bool)
        for piece, scores in self._scores(point):
            for k, row in zip(piece, scores, strict=True):
                j = np.flatnonzero((row < NEVER) if model == "kept" else np.arange(len(x)) != k)
                for begin in range(0, samples if len(j) else 0, step := max(CELLS // max(len(j), 1), 1)):
                    settings.tick(f"simulating noisy probes: {k / len(x):.0%}")
                    noise = random.standard_normal((min(step, samples - begin), x.shape[1])) @ self.root.T
                    true = agent.probes[k] - noise
                    multipliers = np.full(len(true), point.multipliers[k])
                    if model == "refitted" and agent.fitted:
                        multipliers = least_squares(point.slopes[0][k], true, point.used[k])
                    slacks = (multipliers[:, None] * true) @ (x[j] - x[k]).T + (point.levels[k] - point.levels[j])
                    failed[begin : begin + step] |= slacks.max(axis=1) > self.level
        return int(failed.sum())

    def _fails_anew(self, random: np.random.Generator, settings: Settings) -> bool:
        """The probes are the true ones, and the agent masks its responses to a noisy view of them."""
        agent = self.goal.agent
        seen = np.zeros_like(agent.probes)
        while (wrong := (seen <= 0).any(axis=1)).any():  # such a probe has no best response, and is drawn again
            seen[wrong] = agent.probes[wrong] + random.standard_normal(seen[wrong].shape) @ self.root.T
        settings.tick("masking again for noisy probes")
        anew, quiet = replace(self, goal=replace(self.goal, agent=agent.facing(seen))), replace(settings, progress=None)
        attempt = anew.held(meeting(least_mask(anew.goal, quiet), self.keep_garp, quiet), quiet)
        settings.tick()
        return agent.at(attempt.point.responses).margins["largest"] > self.level

    def held(self, attempt: Attempt, settings: Settings) -> Attempt:
        """Every slack stays some deviations below the target. That number is adjusted until the bound is just met."""
        if (most := self.most) is None or self.bound(attempt.point) <= most:
            return attempt
        best, score = None, -ndtri(most / (len(attempt.keys) + 1))
        for _ in range(12):
            goal = replace(attempt.goal, cushion=score * self.root, ranks=None)
            attempt = meeting(descend(goal, attempt, settings), self.keep_garp, settings)
            chance = self.bound(attempt.point)
            if attempt.met and chance <= most and (best is None or attempt.cost < best.cost):
                best = attempt
            if 0.98 * most <= chance <= most or not attempt.met or not chance or settings.seconds_left <= 0:
                break
            score = -ndtri(min(0.99 * most / chance * ndtr(-score), most))
        return best or shrunk(attempt, self.keep_garp, lambda point: self.bound(point) <= most)
