"""The MDP that the logs' own frequencies make, and a policy's values and flows in it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, largest, sums
from optdeceive.core.labels import Coded, Labels
from optdeceive.core.settings import Settings
from optdeceive.evaluation.tabular.logs import Logs
from optdeceive.program.program import Program


def _shares(parts: Floats, wholes: Floats) -> Floats:
    return np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)


class Model:
    """From each edge's count and total reward. A step that the horizon cut short shows a reward, but no transition."""

    def __init__(self, logs: Logs, totals: Floats, discount: float) -> None:
        self.logs, self.discount, pairs, size = logs, discount, len(logs.states), logs.size
        self.state, self.counts = logs.states.codes, sums(totals[:, 0], logs.edge_pairs, pairs)
        self.rewards = _shares(sums(totals[:, 1], logs.edge_pairs, pairs), self.counts)
        followed = totals[:, 0] * (logs.edge_targets <= size)
        self.moved = sums(followed, logs.edge_pairs, pairs)
        self.edge_chances = _shares(followed, self.moved[logs.edge_pairs])
        parts = discount * self.edge_chances, logs.edge_targets, np.searchsorted(logs.edge_pairs, np.arange(pairs + 1))
        self.moves = sparse.csr_array(parts, shape=(pairs, size + 2))[:, :size]

    @cached_property
    def start(self) -> Floats:
        return np.bincount(self.logs.starts, minlength=self.logs.size) / len(self.logs.starts)

    def by_state(self, of_pairs: Floats) -> Floats:
        return sums(of_pairs, self.state, self.logs.size)

    def completed(self, chances: Floats) -> tuple[Floats, Floats]:
        """The policy that acts as the logs do wherever this one leaves them, and each state's chance of that."""
        known = chances * (self.counts > 0)
        missing = np.maximum(1 - self.by_state(known), 0)
        missing *= missing > 1e-12
        return known + missing[self.state] * _shares(self.counts, self.by_state(self.counts)[self.state]), missing

    def backups(self, policy: Floats, settings: Settings) -> Iterator[tuple[Floats, Floats]]:
        """The pairs' worths and the states' values, with 1, 2, ... steps to go, until they no longer change."""
        values = np.zeros(self.logs.size)
        for _ in range(self.logs.episodes.horizon):
            settings.tick()
            worths = self.rewards + self.moves @ values
            earlier, values = values, self.by_state(policy * worths)
            yield worths, values
            if largest(values - earlier) <= 1e-15 * largest(values):
                return

    def visits(self, policy: Floats, settings: Settings) -> Iterator[Floats]:
        """Discounted, at each step, until they are negligible."""
        visits, backwards = self.start, self.moves.T
        for _ in range(self.logs.episodes.horizon):
            settings.tick()
            yield visits
            if (visits := backwards @ (policy * visits[self.state])).sum() < 1e-16:
                return

    def program(self, policy: Floats, settings: Settings) -> Program:
        """The flow LP: the most reward of any flows that balance and follow the policy. Only one set does."""
        steps, pairs = sum(1 for _ in self.visits(policy, settings)), np.flatnonzero(policy)
        moves, states = self.moves[pairs], Labels({"state": Coded.distinct(self.logs.states.names)})
        entries = steps * (moves.nnz + len(pairs) + len(states))
        limits.require_within(entries, limits.UNROLLED, "coefficients", "Use a shorter horizon, or no solver.")
        program, now, before = Program(), sparse.eye_array(steps), sparse.eye_array(steps, k=-1)
        flow = program.variables("flow", self.logs.labels[pairs].by_step(steps), lower=0)
        visits = program.variables("visits", states.by_step(steps), lower=0)
        start = np.pad(self.start, (0, len(visits) - len(states)))
        terms = {visits: sparse.eye_array(len(visits)), flow: -sparse.kron(before, moves.T)}
        program.rows("balance", visits.labels, terms, equal=start)
        shares = sparse.csr_array(
            (policy[pairs], self.state[pairs], np.arange(len(pairs) + 1)), (len(pairs), len(states))
        )
        program.rows(
            "policy", flow.labels, {flow: sparse.eye_array(len(flow)), visits: -sparse.kron(now, shares)}, equal=0
        )
        program.maximize({flow: np.tile(self.rewards[pairs], steps)})
        return program
