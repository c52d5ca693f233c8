"""Rollouts whose noise is chosen step by step, for searching and for importance sampling."""

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError
from optdeceive.dynamics.rollouts import Rollouts, Stream, padded

SMALLEST_RETRY = 0.01  # the share of a batch that an uncompiled model is still tried on


class Driven:
    """A batch that starts from `states`, which has a row for each component and a column for each rollout.

    A rollout that meets a fault of the model raises it if `strict`. Otherwise its total turns NaN: a search goes where
    the reference never would, and a model need not be defined there. A `softness` above 0 softens a compiled cost.
    """

    def __init__(
        self, rollouts: Rollouts, states: Floats, softness: Floats | float = 0.0, strict: bool = False
    ) -> None:
        self.rollouts = rollouts
        self.strict = strict
        size, count = states.shape
        signature = rollouts.simulator.signature
        total_row = size + signature.draws + 1
        self._rows = np.zeros((total_row + 1 + signature.actions, padded(count)), rollouts.dtype)
        self._rows[:size] = states[:, :1]
        self._rows[:size, :count] = states
        self._rows[total_row - 1, :count] = softness
        self._ids = rollouts.engine.xp.asarray(np.zeros(padded(count), np.uint32))
        self._noise = self._rows[size : total_row - 1, :count]
        self.states = self._rows[:size, :count]
        self.totals = self._rows[total_row, :count]
        self.actions = self._rows[total_row + 1 :, :count]

    def step(self, t: int, noise: Floats | float = 0.0) -> None:
        """Take step t with the reference's standard noise set to this. Step `steps` adds the final cost."""
        rollouts = self.rollouts
        self._noise[...] = noise
        before = self.states.copy() if self.strict else None
        if rollouts.backend == "numpy":
            self._interpret(t)
        else:
            rows = rollouts.engine.xp.asarray(self._rows)
            rollouts.driven_kernels(rows, self._ids, t, t + 1, Stream(0))
            if rows is not self._rows:
                self._rows[...] = rollouts.host(rows)
        if before is not None and np.isnan(self.totals.min()):
            lost = np.argmax(np.isnan(self.totals))
            rollouts.raise_fault(t, before[:, lost], self._noise[:, lost])

    def finish(self) -> Floats:
        """The total costs, with the final one. A rollout that met a fault counts as forbidden."""
        self.step(self.rollouts.simulator.steps)
        return np.where(np.isnan(self.totals), np.inf, self.totals).astype(float)

    def _interpret(self, t: int) -> None:
        """One state outside a table fails a whole call. The inner ones are then run by halves, the rest given up."""
        waiting = np.flatnonzero(self.totals < np.inf)
        if not len(waiting) or self._advanced(t, waiting):
            return
        places = np.vstack([self.states[:, waiting], self._noise[:, waiting]]).astype(float)
        offsets = np.abs(places - np.median(places, axis=1, keepdims=True))
        remoteness = (offsets / np.maximum(offsets.mean(axis=1, keepdims=True), 1e-300)).max(axis=0)
        waiting = waiting[np.argsort(remoteness)]
        count = len(waiting) // 2
        while count > SMALLEST_RETRY * len(self.totals):
            if self._advanced(t, waiting[:count]):
                waiting = waiting[count:]
            count //= 2
        self.totals[waiting] = np.nan

    def _advanced(self, t: int, live: Ints) -> bool:
        try:
            self._advance(t, live)
        except InputError:
            if self.strict:
                raise
            return False
        return True

    @np.errstate(over="ignore", invalid="ignore")
    def _advance(self, t: int, live: Ints) -> None:
        simulator = self.rollouts.simulator
        x = self.states[:, live].T
        if t == simulator.steps:
            cost = simulator.charged(t, x)
            sound = cost > -np.inf
        else:
            u = simulator.act(t, x, self._noise[:, live].T)
            cost = simulator.charged(t, x, u)
            after = np.where(np.isinf(cost)[:, None], x, simulator.moved(t, x, u))
            sound = (cost > -np.inf) & np.isfinite(u).all(axis=1) & np.isfinite(after).all(axis=1)
            self.states[:, live] = after.T
            self.actions[:, live] = u.T
        self.totals[live] += np.where(sound, cost, np.nan)
