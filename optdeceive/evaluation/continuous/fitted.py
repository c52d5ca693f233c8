"""Fitted Q iteration by ridge regression on fixed features."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.settings import Settings
from optdeceive.evaluation.continuous.logs import Steps
from optdeceive.evaluation.continuous.policies import Policy
from optdeceive.evaluation.estimates import Estimate

RIDGE = 1e-4  # for each row


class FittedQ:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.episodes = steps, steps.episodes

    @cached_property
    def _features(self) -> Floats:
        return self.steps.features(self.steps.own)

    def estimate(self, policy: Policy, settings: Settings) -> tuple[Estimate, tuple[Floats, Floats], float]:
        """Also each row's worth and value, as fitted on either half, and the chance of outlasting the horizon."""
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
        starts = np.array([ahead[episodes.bounds[:-1]] @ weights[-1] for weights in fits])
        (lowest, highest), estimate = episodes.extremes, Estimate.mean(starts[2], len(episodes), 0.0)
        estimate = replace(estimate, influences=np.append(estimate.influences, (starts[0] - starts[1]).mean() / 2))
        if not abs(estimate.value - (lowest + highest) / 2) <= 2 * (highest - lowest) + 0.1 * abs(highest):
            estimate = replace(estimate, fault="the iteration diverged")
        remaining = np.minimum(episodes.horizon - episodes.steps, len(fits[0])) - 1
        worths, values = (
            np.array([np.einsum("rf,rf->r", part, fit[remaining]) for fit in fits[:2]]) for part in (own, ahead)
        )
        unfinished = np.clip(np.mean(ahead[episodes.bounds[:-1]] @ lasting[2]), 0, 1)
        return estimate, (worths[:, None], values[:, None]), float(unfinished)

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
