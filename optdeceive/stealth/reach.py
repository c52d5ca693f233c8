"""How far the estimation error can be driven for a given KL.

Whitened, an innovation's shift has a part v that the attacker chooses, and a part y = D e that the error forces. Then
e′ = F e + M v, and 2 KL = Σ |v|² + |y|². The errors within 2 KL ≤ 1 fill the ellipsoid of a Kalman filter's covariance.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats, Mask
from optdeceive.stealth import kernels
from optdeceive.stealth.plant import Plant


class Reach:
    """The coordinates put the hidden modes last, with exact zeros, or rounding would reveal them as they grow."""

    def __init__(self, plant: Plant, compromised: Mask, horizon: int) -> None:
        self.plant, self.compromised, self.horizon = plant, compromised, horizon
        (hidden, self.radius), (_, gain, self.root), size = plant.hidden(compromised), plant.filter, len(plant.A)
        self.seen, self.attackable = size - hidden.shape[1], self.radius >= 1 - plant.margin
        turn = np.roll(np.linalg.qr(hidden, "complete")[0], self.seen, axis=1)
        self.basis, inverse = plant.units[:, None] * turn, turn.T / plant.units
        self.whitening = linalg.solve_triangular(self.root, np.eye(len(self.root)), lower=True)
        self.moves, self.shifts = inverse @ plant.A @ self.basis, self.whitening @ plant.C @ plant.A @ self.basis
        self.corrections, self.watched = inverse @ gain @ self.root, int((~compromised).sum())
        self.parts = np.roll(np.linalg.qr(self.whitening[:, compromised], "complete")[0], self.watched, axis=1)
        self.growth = math.log(max(self.radius, 1))  # of the hidden modes' unit, in each step
        self.fading = np.exp(-self.growth * np.arange(1, horizon + 1))

    def _form(self, authenticated: bool, growth: float) -> Floats:
        """[D 0; F M], padded with zeros."""
        size, sensors = len(self.moves), len(self.root)
        count, form = sensors if authenticated else self.watched, np.zeros((sensors + size, size + sensors))
        form[:count, :size] = self.parts[:, :count].T @ self.shifts
        if not authenticated:
            form[:count, self.seen : size] = 0
        pushes, rows = -self.corrections @ self.parts, form[count : count + size]
        rows[:, :size], rows[:, size : size + sensors - count] = (
            self.moves + pushes[:, :count] @ form[:count, :size],
            pushes[:, count:],
        )
        if not authenticated:
            rows[: self.seen, self.seen : size] = 0
        rows[self.seen :, self.seen : size] /= math.exp(growth)
        return form

    def _riccati(
        self, forms: list[Floats], chosen: Mask, fading: Floats, gains: int, start: Any = 0
    ) -> tuple[Floats, Floats]:
        size, steps = len(self.moves), len(chosen)
        roots, found = np.zeros((steps + 1, size, size)), np.zeros((steps, size, gains))
        roots[0] = start
        kernel = compiled.fitting(kernels.riccati, 2 * steps * (size + len(self.root)) ** 3)
        with np.errstate(all="ignore"):
            counts = np.array([self.watched, len(self.root)])
            kernel(np.array(forms), counts, chosen.astype(np.int64), self.seen, fading, roots, found)
        return roots[1:], found

    @cached_property
    def _open(self) -> tuple[Floats, Floats, Floats]:
        form = self._form(False, self.growth)
        return form, *self._riccati([form], np.zeros(self.horizon, dtype=bool), self.fading, self.watched)

    @cached_property
    def _plain_forms(self) -> list[Floats]:
        return [self._form(False, 0), self._form(True, 0)]

    def roots(self, authenticated: Mask, start: Any = 0) -> Floats:
        """For each step, a root of the ellipsoid of errors for 2 KL = 1. Overflow leaves a huge one."""
        found = self._riccati(self._plain_forms, authenticated, np.ones(len(authenticated)), 0, start)[0]
        return np.fmax(np.fmin(found, 1e140), -1e140)

    def views(self, steps: slice) -> Floats:
        """For each step, the map from our coordinates to the error, over the hidden modes' unit."""
        return self.basis * np.where(np.arange(len(self.basis)) < self.seen, self.fading[steps, None, None], 1)

    def log_peaks(self, steps: slice) -> Floats:
        """The logarithm of the worst error at these steps, for 2 KL = 1."""
        with np.errstate(divide="ignore"):
            sizes = np.log(np.linalg.norm(self.views(steps) @ self._open[1][steps], 2, axis=(1, 2)))
        return sizes + self.growth * np.arange(1, self.horizon + 1)[steps]

    @cached_property
    def _loop(self) -> tuple[Floats, Floats]:
        """e′ = (F − J D) e + [J M] (y, v). That holds for any gains J, and the filter's make it stable."""
        (form, _, gains), count, size = self._open, self.watched, len(self.moves)
        rows = np.tile(form[count : count + size, : size + len(self.root) - count], (self.horizon, 1, 1))
        rows[:, self.seen :, : self.seen] *= self.fading[:, None, None]
        rows[:, self.seen :, size:] *= self.fading[:, None, None]
        closed = rows[:, :, :size] - (gains.reshape(len(rows) * size, count) @ form[:count, :size]).reshape(
            -1, size, size
        )
        return closed, np.concatenate([gains, rows[:, :, size:]], axis=2)

    def _propagated(self, states: Floats, backwards: bool) -> Floats:
        compiled.fitting(kernels.propagate, states.size * len(self.moves))(self._loop[0], states, backwards)
        return states

    @cached_property
    def levers(self) -> Floats:
        """The last error is this matrix times the (y, v) of all steps, so its norm is a bound whatever the gains."""
        size = len(self.moves)
        adjoints = np.zeros((self.horizon + 1, size, size))
        adjoints[-1] = self.views(slice(-1, None))[0]
        return (self._propagated(adjoints, True)[1:] @ self._loop[1]).transpose(1, 0, 2).reshape(size, -1)

    @cached_property
    def worst(self) -> tuple[float, Floats]:
        """That norm, and the direction of the last error that attains it."""
        levers = self.levers / (unit := float(np.abs(self.levers).max()) or 1)
        values, vectors = np.linalg.eigh(levers @ levers.T)
        direction = vectors[:, -1] * np.sign(vectors[np.abs(vectors[:, -1]).argmax(), -1])
        return unit * math.sqrt(max(values[-1], 0)), direction

    def innovations(self, direction: Floats) -> Floats:
        """The shifts, with 2 KL = 1, that drive the last error furthest in a direction."""
        inputs = direction @ self.levers / (self.worst[0] or 1)
        return (inputs / (np.linalg.norm(inputs) or 1)).reshape(self.horizon, -1) @ (self.root @ self.parts).T

    def follow(self, innovations: Floats) -> tuple[Floats, float]:
        """Each step's error over the hidden modes' unit, and by how much the safe sensors would have to be forged."""
        inputs, sensing = innovations @ self.whitening.T @ self.parts, self._open[0][: self.watched, : len(self.moves)]
        states = np.zeros((self.horizon + 1, 1, len(self.moves)))
        states[1:, 0] = np.einsum("tij,tj->ti", self._loop[1], inputs)
        states = self._propagated(states, False)[:, 0]
        forged = np.abs(states[:-1] @ sensing.T - inputs[:, : self.watched])
        forged -= 1e-13 * np.abs(states[:-1]) @ np.abs(sensing.T)  # rounding
        states[1:, : self.seen] *= self.fading[:, None]
        return states[1:] @ self.basis.T, float(np.linalg.norm(np.maximum(forged, 0)))
