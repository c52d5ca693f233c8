"""The figures of some episodes, with intervals at 95% from a jackknife over groups of them."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, sums
from optdeceive.core.sampling import skewed_mean_interval
from optdeceive.tracking.runs import Log, played
from optdeceive.tracking.scene import Scene

GROUPS = 30  # of whole episodes. With fewer episodes, a rare kind of episode is too often missing
STRETCHES = 10
SHORTEST_STRETCH = 10
FORGOTTEN = 0.03  # the total variation between two beginnings that may remain after a stretch


class Figure(NamedTuple):
    """A value for all targets together and then for each, and the first one's interval if there is one."""

    values: Floats
    interval: list[Any] | None


class Figures:
    """Whole episodes are independent. A few are cut into stretches instead, if the process forgets within one."""

    def __init__(self, scene: Scene, log: Log) -> None:
        self.scene = scene
        self.log = log
        self.model = scene.model
        self.size = len(scene.model.states)
        self.pairs = log.states * self.model.width + played(self.model, log.plans)  # each step's state and action
        self.by_episode = len(log.lengths) >= GROUPS
        steps = len(log.step)
        self.groups = log.episode % GROUPS if self.by_episode else np.arange(steps) * min(STRETCHES, steps) // steps

    def tracked(self, divergences: Floats) -> Figure:
        """The mean over the steps."""
        by_step = divergences @ self.scene.reported
        ceiling = None if self.scene.problem.divergence else self._largest_kl
        return self._figure(divergences.mean(axis=0), by_step, by_step, ceiling)

    def actual(self) -> Figure:
        """The KL of the true transitions, with each state weighted by its visits.

        Only the chances of the actions need estimating. Fitted to the steps that they are scored on, they give too
        high a KL, and fitted to other steps too low a one. The value is halfway, and the interval spans both.
        """
        log, width = self.log, self.model.width
        moves, move = np.unique(log.states * self.size + log.next_states, return_inverse=True)
        state, following = np.divmod(moves, self.size)
        outcomes = self._outcomes(state, following)
        counts = self._action_counts(self.pairs)
        in_sample = (outcomes @ _shares(counts, prior=0).ravel())[move]
        held_out = np.empty(len(move))
        for group in range(self.groups.max() + 1):
            own = self.groups == group
            policy = _shares(counts - self._action_counts(self.pairs[own]), prior=1 / width)
            held_out[own] = (outcomes @ policy.ravel())[move[own]]
        log_targets = np.log([ideal.at(state, following) for ideal in self.scene.ideals]).T[move]
        lower = np.log(held_out)[:, None] - log_targets
        upper = np.log(in_sample)[:, None] - log_targets
        values = np.maximum((lower + upper).mean(axis=0) / 2, 0)
        return self._figure(values, lower @ self.scene.reported, upper @ self.scene.reported, self._largest_kl)

    @property
    def _largest_kl(self) -> float:
        """No dynamics are further from the targets, thanks to their smoothing."""
        return float(-np.log([ideal.background.min() for ideal in self.scene.ideals]) @ self.scene.reported)

    def _outcomes(self, state: Ints, following: Ints) -> sparse.csr_array:
        """Each move's chance under each action, in the column of its state and that action."""
        width = self.model.width
        pairs = (state[:, None] * width + np.arange(width)).ravel()
        chances = self.model.mdp.transitions[pairs, following.repeat(width)]
        bounds = np.arange(len(state) + 1) * width
        return sparse.csr_array((chances, pairs, bounds), shape=(len(state), self.size * width))

    def _action_counts(self, pairs: Ints) -> Floats:
        return sums(np.ones(len(pairs)), pairs, self.size * self.model.width).reshape(self.size, -1)

    def _figure(self, values: Floats, lower: Floats, upper: Floats, ceiling: float | None) -> Figure:
        """The mean over the steps of `lower` is at most the true figure, and that of `upper` at least."""
        value = float(values @ self.scene.reported)
        if len(self.log.lengths) == 1 and len(self.groups) < STRETCHES * SHORTEST_STRETCH:
            return Figure(np.append(value, values), None)
        if not (self.by_episode or self._forgets):
            return Figure(np.append(value, values), [0.0, ceiling])
        low = skewed_mean_interval(self._pseudovalues(lower))[0]
        high = skewed_mean_interval(self._pseudovalues(upper))[1]
        return Figure(np.append(value, values), [float(np.clip(low, 0, value)), float(max(high, value))])

    def _pseudovalues(self, by_step: Floats) -> Floats:
        """The jackknife's, since the groups differ in length."""
        totals = np.bincount(self.groups, by_step)
        lengths = np.bincount(self.groups)
        without = (totals.sum() - totals) / (lengths.sum() - lengths)
        return len(totals) * by_step.mean() - (len(totals) - 1) * without

    @cached_property
    def _forgets(self) -> bool:
        """Whether one stretch leads from wherever a stretch began to where all the steps together would lead.

        This uses the model, under the frequencies of the actions, since the steps cannot show a trap that they missed.
        """
        stretch = len(self.groups) // STRETCHES
        if stretch < SHORTEST_STRETCH:
            return False
        policy = _shares(self._action_counts(self.pairs), prior=0)
        choices = sparse.csr_array(
            (policy.ravel(), np.arange(policy.size), np.arange(self.size + 1) * self.model.width)
        )
        chain = (choices @ self.model.mdp.transitions).T.tocsr()
        beginnings = np.zeros((self.size, STRETCHES))
        beginnings[self.log.states[np.arange(STRETCHES) * stretch], np.arange(STRETCHES)] = 1
        settled = self._after(chain, self.model.mdp.start[:, None], len(self.groups))
        return bool(np.abs(self._after(chain, beginnings, stretch) - settled).sum(axis=0).max() / 2 <= FORGOTTEN)

    def _after(self, chain: sparse.csr_array, chances: Floats, steps: int) -> Floats:
        """Twice as many steps, each taken with chance one half, which evens out a cycle. An ended episode restarts."""
        terminal = self.scene.terminal
        for _ in range(2 * steps):
            moved = chain @ chances
            ended = moved[terminal].sum(axis=0)
            moved[terminal] = 0
            chances = (chances + moved + np.outer(self.model.mdp.start, ended)) / 2
        return chances


def _shares(counts: Floats, prior: float) -> Floats:
    """Each row's frequencies, with `prior` added to each count. A row without counts is uniform."""
    weights = np.where(counts.any(axis=1, keepdims=True), counts + prior, 1)
    return weights / weights.sum(axis=1, keepdims=True)
