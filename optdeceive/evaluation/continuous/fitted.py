"""Fitted Q iteration by ridge regression on fixed features."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.settings import Settings
from optdeceive.evaluation.continuous.logs import Steps
from optdeceive.evaluation.continuous.policies import Policy
from optdeceive.evaluation.weights import Baseline

RIDGE = 1e-4  # for each row


class Fit(NamedTuple):
    value: float
    diverged: bool
    baseline: Baseline
    unfinished: float  # the chance of outlasting the horizon


class FittedQ:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.episodes = steps, steps.episodes

    @cached_property
    def _features(self) -> Floats:
        return self.steps.features(self.steps.own)

    def fit(self, policy: Policy, settings: Settings) -> Fit:
        """The value is fitted on all the episodes, and each half's baseline on the other half."""
        steps, episodes, own, random = self.steps, self.episodes, self._features, np.random.default_rng(0)
        noise = random.standard_normal(steps.actions.shape)
        ahead: Any = (
            sum(
                steps.features(steps.standard(steps.states, policy.act(steps.states, sign * noise))) for sign in (1, -1)
            )
            / 2
        )
        following, known = np.roll(ahead, -1, axis=0), episodes.steps < episodes.horizon - 1
        following[episodes.lasts] = 0
        halves, parts = episodes.halves.repeat(episodes.lengths), []
        for half in (0, 1):
            rows, moving = own[halves == half], own[(halves == half) & known]
            parts.append(
                (
                    rows.T @ rows,
                    rows.T @ episodes.rewards[halves == half],
                    moving.T @ moving,
                    moving.T @ following[(halves == half) & known],
                )
            )
        fits, lasting = zip(*(self._iterate(given, settings) for given in (*parts, map(np.add, *parts))), strict=True)
        starts = ahead[episodes.bounds[:-1]]
        value = float(np.mean(starts @ fits[2][-1]))
        lowest, highest = episodes.extremes
        plausible = abs(value - (lowest + highest) / 2) <= 2 * (highest - lowest) + 0.1 * abs(highest)
        remaining = np.minimum(episodes.horizon - episodes.steps, len(fits[0])) - 1
        coefficients = np.array(fits[:2])[1 - halves, remaining]
        predictions = (np.einsum("rf,rf->r", part, coefficients) for part in (own, ahead))
        unfinished = float(np.clip(np.mean(starts @ lasting[2]), 0, 1))
        return Fit(value, not plausible, Baseline(*predictions), unfinished)

    def _iterate(self, moments: Iterable[Floats], settings: Settings) -> tuple[Floats, Floats]:
        """The features' weights for the worth with 1, 2, ... steps to go, and for the chance of outlasting them all."""
        gram, earned, moving, onwards = moments
        ridge, episodes = np.diag(np.append(1e-9, np.full(len(gram) - 1, RIDGE * gram[0, 0]))), self.episodes
        found, moves = (
            [np.linalg.solve(gram + ridge, earned)],
            np.linalg.solve(moving + ridge, episodes.discount * onwards),
        )
        lasting: Any = moves[:, 0]  # the first feature is the constant
        for _ in range(int(min(episodes.horizon, 30 / (1 - episodes.discount + 1e-12))) - 1):
            settings.tick()
            found.append((found[0] + moves @ found[-1]).clip(-1e120, 1e120))
            lasting = (moves @ lasting).clip(-1e120, 1e120)
        return np.array(found), lasting
