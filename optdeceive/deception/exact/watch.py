"""What the supervisor sees of each decision: a signal, which is the action or else the next state."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats, Ints, Mask, Sparse, ranges, sums
from optdeceive.core.threads import in_threads
from optdeceive.markov.bellman import SoftOptimum, soft_backup, value_range
from optdeceive.markov.process import Process

FAINT = 1e-300


@dataclass(frozen=True, eq=False)
class Watch:
    """A state's divergence is that of its signals' chances from the `usual` ones. Its signals are adjacent."""

    process: Process
    sees_actions: bool
    emits: Sparse  # pairs × signals
    keys: Ints  # rising: a signal's choice, or its point × the number of states + the next state
    usual: Floats

    @classmethod
    def of(cls, process: Process, reference: Floats, sees_actions: bool) -> Self:
        mdp, pairs = process.mdp, len(process.choices)
        if sees_actions:
            return cls(process, True, sparse.eye_array(pairs, format="csr"), process.choices, reference)
        own, matrix = process.choices % len(mdp.actions), mdp.transitions
        counts = np.diff(matrix.indptr)[own]
        entries, rows = ranges(matrix.indptr[own], counts), np.arange(pairs).repeat(counts)
        points = process.points[process.state[rows]].astype(np.int64)
        keys, signals = np.unique(points * len(mdp.states) + matrix.indices[entries], return_inverse=True)
        emits = sparse.csr_array((matrix.data[entries], (rows, signals)), (pairs, len(keys)))
        return cls(process, False, emits, keys, reference @ emits)

    def on(self, part: Process) -> Self:
        """For a process with only some of the pairs."""
        if len(part.choices) == len(self.process.choices):
            return replace(self, process=part)
        rows = self.emits[np.searchsorted(self.process.choices, part.choices)]
        used = np.bincount(rows.indices, minlength=len(self.keys)) > 0
        emits = sparse.csr_array(
            (rows.data, (np.cumsum(used) - 1)[rows.indices], rows.indptr), (rows.shape[0], used.sum())
        )
        return replace(self, process=part, emits=emits, keys=self.keys[used], usual=self.usual[used])

    @cached_property
    def owner(self) -> Ints:
        """The state of each signal."""
        if self.sees_actions:
            return self.process.state
        return np.searchsorted(self.process.points, self.keys // len(self.process.mdp.states))

    @property
    def unnoticed(self) -> Mask:
        """The pairs that cannot give a signal that the reference never gives."""
        return self.emits @ (self.usual == 0) == 0

    def chances(self, policy: Floats) -> Floats:
        return policy if self.sees_actions else policy @ self.emits

    def log_ratios(self, chances: Floats) -> Floats:
        return np.log(np.maximum(chances, FAINT) / np.maximum(self.usual, FAINT))

    def divergences(self, policy: Floats) -> Floats:
        """For each state."""
        chances = self.chances(policy)
        return np.maximum(sums(chances * self.log_ratios(chances), self.owner, self.process.size), 0)

    def deviates(self, policy: Floats) -> Mask:
        """The states in which more than rounding tells the policy from the reference."""
        apart = np.abs(self.chances(policy) - self.usual) > 1e-9 * self.usual + 1e-12
        return np.bincount(self.owner[apart], minlength=self.process.size) > 0

    @cached_property
    def _log_usual(self) -> Floats:
        return np.log(self.usual)

    @property
    def boldness(self) -> Floats:
        """The divergence of taking each pair for certain."""
        emits = self.emits
        return np.add.reduceat(emits.data * (np.log(emits.data) - self._log_usual[emits.indices]), emits.indptr[:-1])

    def backup(self, process: Process, gains: Floats, values: Floats) -> SoftOptimum:
        """In each state, the most of E[gain + γ value] − divergence."""
        if self.sees_actions:
            return soft_backup(process, gains + self._log_usual, values)
        from optdeceive.deception.exact.kernels import blend

        backed, policy = np.empty(process.size), np.empty(len(gains))
        values, kernel = backed if process.mdp.horizon else values, compiled.fitting(blend, 500 * len(gains))
        width = process.size if process.mdp.horizon else 512  # with a horizon, it runs backward induction
        given = process.arrays, self._arrays, process.discount, gains, values, backed, policy
        in_threads(lambda low: kernel(*given, low, min(low + width, process.size)), range(0, process.size, width))
        return SoftOptimum(values, policy, backed)

    @cached_property
    def _arrays(self) -> tuple[Ints, Ints, Ints, Floats, Floats]:
        first = np.searchsorted(self.owner, np.arange(self.process.size + 1))
        return (
            first,
            self.emits.indptr.astype(np.int64),
            self.emits.indices.astype(np.int64),
            self.emits.data,
            self._log_usual,
        )

    def ceiling(self, gains: Floats, values: Floats, witness: Floats, steps: float) -> float:
        """A bound on any policy's total gain less its divergence, which holds for any values and any witness.

        For states it uses KL(p‖q) ≥ p·φ − log Σ q exp φ, with φ the log-ratios of the witness, a policy.
        """
        if self.sees_actions:
            return value_range(self.process, gains + self._log_usual, values, True, steps)[1]
        if not (witness >= 0).all():
            return math.inf
        ratios = self.log_ratios(self.chances(witness))
        slack = np.log(sums(np.exp(ratios + self._log_usual), self.owner, self.process.size))
        return value_range(
            self.process, gains - self.emits @ ratios + self.process.spread(slack), values, False, steps, unit=1.0
        )[1]
