"""Fitted Q by ridge regression, backwards from the last step. Each half of the episodes predicts for the other.

An action's value is a linear function of the features that all actions share, plus one of its own. Each has the penalty
that predicts the other half best. Doubly robust estimates are unbiased however poor this model is.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.labels import Coded
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads, serial_blas
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.featured import kernels
from optdeceive.evaluation.featured.features import Features
from optdeceive.evaluation.featured.policies import Policy
from optdeceive.evaluation.weights import Baseline

PENALTIES = 1e-1, 1e1, 1e2, 1e3, 1e6
SHARED_CONSTANT_PENALTY = 1e-9
OWN_CONSTANT_PENALTY = 1e1  # at most: actions may differ in their means even where the features tell nothing
BLOCK_PRODUCTS = 2**20  # a block's predictions stay in the cache
FEWEST_BLOCK_ROWS = 256
TASKS = 4  # fixed, so that the number of threads cannot change the rounding
TASK_ROWS = 10_000  # fewer do not repay a thread


class Part(NamedTuple):
    """Some rows of one step."""

    rows: Ints
    halves: Ints
    targets: Floats  # a row for each policy, or one for them all


def ridge(gram: Floats, moments: Floats, constant_penalty: float) -> Floats:
    """The coefficients for each half, with the penalty under which each best predicts the other.

    The arguments are X'X and X'Y, by half and by action.
    """

    def fitted(penalty: float) -> Any:
        penalties = np.full(gram.shape[-1], penalty)
        penalties[0] = min(penalty, constant_penalty)
        return np.linalg.solve(gram + np.diag(penalties), moments)

    def held_out_error(coefficients: Floats) -> float:
        return float(np.sum(coefficients * (gram[::-1] @ coefficients - 2 * moments[::-1])))

    return min(map(fitted, PENALTIES), key=held_out_error)


class CrossFit:
    def __init__(self, episodes: Episodes, features: Features, actions: Coded, policies: Sequence[Policy]) -> None:
        self.episodes = episodes
        self.features = features
        self.actions = actions
        self.policies = policies
        self.halves = np.random.default_rng(0).integers(2, size=len(episodes), dtype=np.int8)
        self.state_values = np.empty((len(policies), len(actions)))
        # With one step, an action's value does not depend on the policy.
        self.action_values = np.empty((1 if episodes.horizon == 1 else len(policies), len(actions)))

    def baselines(self, settings: Settings) -> list[Baseline]:
        """One for each policy."""
        with serial_blas():
            for step in reversed(range(self.episodes.lengths.max())):
                settings.tick()
                self._back_up(step)
        action_values = np.broadcast_to(self.action_values, self.state_values.shape)
        return list(map(Baseline, action_values, self.state_values))

    def _back_up(self, step: int) -> None:
        parts = self._parts(step)
        grams, moments = zip(*in_threads(self._sums, parts), strict=True)
        coefficients = self._fit(np.sum(grams, axis=0), np.sum(moments, axis=0))
        ends = np.array([min(part.targets.min() for part in parts), max(part.targets.max() for part in parts)])
        in_threads(partial(self._predict, coefficients, ends), parts)

    def _kernel(self, kernel: compiled.Kernel, rows: Ints) -> Any:
        return compiled.fitting(kernel, len(rows) * self.features.width**2)

    def _parts(self, step: int) -> list[Part]:
        """A target is the reward, plus the next state's value under the policy."""
        episodes = self.episodes
        if episodes.horizon == 1:
            rows = episodes.bounds[:-1]
            halves = self.halves
            targets = episodes.rewards[None]
        else:
            present = episodes.lengths > step
            rows = episodes.bounds[:-1][present] + step
            halves = self.halves[present]
            going_on = episodes.lengths[present] > step + 1
            targets = np.tile(episodes.rewards[rows], (len(self.policies), 1))
            targets[:, going_on] += episodes.discount * self.state_values[:, rows[going_on] + 1]
        tasks = TASKS if len(rows) > TASK_ROWS else 1
        return list(map(Part, *(np.array_split(part, tasks, axis=-1) for part in (rows, halves, targets))))

    def _sums(self, part: Part) -> tuple[Floats, Floats]:
        """X'X and X'Y, by half and action."""
        groups = 2, len(self.actions.names)
        width = self.features.width
        gram = np.zeros((*groups, width, width))
        moments = np.zeros((*groups, len(part.targets), width))
        accumulate = self._kernel(kernels.accumulate, part.rows)
        targets = np.ascontiguousarray(part.targets)
        accumulate(*self.features.arrays, part.rows, part.halves, self.actions.codes, targets, gram, moments)
        return gram + np.tril(gram, -1).mT, moments.mT

    def _fit(self, gram: Floats, moments: Floats) -> Floats:
        """By target and regressor, for each half's actions in turn. A last action stands for any never logged."""
        shared = ridge(gram.sum(axis=1, keepdims=True), moments.sum(axis=1, keepdims=True), SHARED_CONSTANT_PENALTY)
        own = ridge(gram, moments - gram @ shared, OWN_CONSTANT_PENALTY)
        every = np.concatenate([shared + own, shared], axis=1)
        return every.reshape(-1, *every.shape[2:]).T.copy()

    def _predict(self, coefficients: Floats, ends: Floats, part: Part) -> None:
        choose = self._kernel(kernels.choose, part.rows)
        average = self._kernel(kernels.average, part.rows)
        block_rows = max(BLOCK_PRODUCTS // coefficients[0].size, FEWEST_BLOCK_ROWS)
        for begin in range(0, len(part.rows), block_rows):
            rows = part.rows[begin : begin + block_rows]
            halves = part.halves[begin : begin + block_rows]
            design = self.features.design(rows)
            for at, policy in enumerate(self.policies):
                if at < len(coefficients):
                    predictions = (design @ coefficients[at]).reshape(len(rows), 2, -1)
                    choose(predictions, halves, rows, self.actions.codes, ends, self.action_values[at])
                if policy.probabilities is None:
                    choose(predictions, halves, rows, policy.entries, ends, self.state_values[at])
                else:
                    average(
                        predictions, halves, rows, policy.entries, policy.probabilities, ends, self.state_values[at]
                    )
