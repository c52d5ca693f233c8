"""Fitted Q by ridge regression, backwards from the last step. Each half of the episodes predicts for the other.

An action's value is a linear function of the features that all actions share, plus one of its own. Each has the penalty
that predicts the other half best. Doubly robust estimates are unbiased however poor this model is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from optdeceive.core.arrays import Floats, Ints, offsets
from optdeceive.core.labels import Coded
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.featured.features import Features
from optdeceive.evaluation.featured.policies import Policy
from optdeceive.evaluation.weights import Baseline

PENALTIES = 1e-1, 1e1, 1e2, 1e3, 1e6
SHARED_CONSTANT_PENALTY = 1e-9
OWN_CONSTANT_PENALTY = 1e1  # at most: actions may differ in their means even where the features tell nothing
BLOCK_ROWS = 16_384  # a block's regressors stay in the processor's cache
TASKS = 4  # fixed, so that the number of threads cannot change the rounding


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of one step, sorted by their half and then their action."""

    rows: Ints
    bounds: Ints  # of the groups with one half and one action


def ridge(gram: Floats, moments: Floats, constant_penalty: float) -> Floats:
    """The coefficients for each half, with the penalty under which each best predicts the other.

    The arguments are X'X and X'Y, by half and by action.
    """

    def fitted(penalty: float) -> Floats:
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
        self.action_values = np.empty((len(policies), len(actions)))
        self.state_values = np.empty((len(policies), len(actions)))

    def baselines(self, settings: Settings) -> list[Baseline]:
        """One for each policy."""
        episodes = self.episodes
        last_step = int(episodes.lengths.max()) - 1
        for step in range(last_step, -1, -1):
            settings.tick()
            present = np.flatnonzero(episodes.lengths > step)
            tasks = np.array_split(present, TASKS if len(present) > BLOCK_ROWS else 1)
            parts = in_threads(partial(self._sums, step, step == last_step), tasks)
            blocks, grams, moments, lows, highs = zip(*parts, strict=True)
            coefficients = self._fit(sum(grams), sum(moments))
            in_threads(partial(self._predict, coefficients, min(lows), max(highs)), blocks)
        return list(map(Baseline, self.action_values, self.state_values))

    def _blocks(self, step: int, present: Ints) -> Iterator[Block]:
        count = len(self.actions.names)
        for begin in range(0, len(present), BLOCK_ROWS):
            own = present[begin : begin + BLOCK_ROWS]
            rows = self.episodes.bounds[own] + step
            groups = self.episodes.halves[own] * count + self.actions.codes[rows]
            order = np.argsort(groups.astype(np.min_scalar_type(2 * count)), kind="stable")
            yield Block(rows[order], offsets(np.bincount(groups, minlength=2 * count)))

    def _targets(self, rows: Ints, last: bool) -> Floats:
        """A column for each policy: the reward, and the next state's value. At the last step one serves for all."""
        rewards = self.episodes.rewards[rows, None]
        if last:
            return rewards
        following = np.minimum(rows + 1, len(self.actions) - 1)
        goes_on = self.episodes.steps[following] > self.episodes.steps[rows]
        return rewards + self.episodes.discount * np.where(goes_on, self.state_values[:, following], 0).T

    def _sums(self, step: int, last: bool, present: Ints) -> tuple[list[Block], Floats, Floats, float, float]:
        """The blocks of these episodes, X'X and X'Y for each group, and the lowest and the highest target."""
        groups = 2 * len(self.actions.names)
        width = self.features.width
        gram = np.zeros((groups, width, width))
        moments = np.zeros((groups, width, 1 if last else len(self.policies)))
        low, high = np.inf, -np.inf
        blocks = list(self._blocks(step, present))
        for block in blocks:
            regressors = self.features.regressors(block.rows)
            targets = self._targets(block.rows, last)
            low = min(low, targets.min())
            high = max(high, targets.max())
            for group in np.flatnonzero(np.diff(block.bounds)):
                span = slice(*block.bounds[group : group + 2])
                gram[group] += regressors[:, span] @ regressors[:, span].T
                moments[group] += regressors[:, span] @ targets[span]
        return blocks, gram, moments, low, high

    def _fit(self, gram: Floats, moments: Floats) -> Floats:
        """By half, action, regressor and target. A last action stands for those that were never logged."""
        gram = gram.reshape(2, -1, *gram.shape[1:])
        moments = moments.reshape(2, -1, *moments.shape[1:])
        shared = ridge(gram.sum(axis=1, keepdims=True), moments.sum(axis=1, keepdims=True), SHARED_CONSTANT_PENALTY)
        own = ridge(gram, moments - gram @ shared, OWN_CONSTANT_PENALTY)
        return np.concatenate([shared + own, shared], axis=1)

    def _predict(self, coefficients: Floats, low: float, high: float, blocks: list[Block]) -> None:
        for block in blocks:
            regressors = self.features.regressors(block.rows)
            middle = block.bounds[len(self.actions.names)]
            logged = self.actions.codes[block.rows]
            values = np.empty((len(block.rows), coefficients.shape[1]))
            for at, policy in enumerate(self.policies):
                if at < coefficients.shape[-1]:
                    np.matmul(regressors[:, :middle].T, coefficients[1, :, :, at].T, out=values[:middle])
                    np.matmul(regressors[:, middle:].T, coefficients[0, :, :, at].T, out=values[middle:])
                    values.clip(low, high, out=values)  # a line runs far off at an outlying feature
                    of_logged = values[np.arange(len(logged)), logged]
                self.action_values[at, block.rows] = of_logged
                self.state_values[at, block.rows] = policy.mean_of(values, block.rows)
