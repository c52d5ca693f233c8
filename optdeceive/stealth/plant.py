"""A linear plant with its steady Kalman filter, and the modes that some sensors cannot see."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from optdeceive.core import limits
from optdeceive.core.arrays import EPSILON, Floats, Mask, largest
from optdeceive.core.errors import InputError
from optdeceive.io.matrices import Matrix

UNSEEN = 1e-10  # a sensor does not see a mode that moves it by less, beside the lengths of both
MARGINAL = 1e-9  # an eigenvalue this near the unit circle is on it
REFINEMENTS = 100
CLUSTER = 2e-3  # rounding scatters a repeated eigenvalue this far, in a Jordan block of five


def _shape(values: Floats) -> str:
    return " x ".join(map(str, values.shape))


def outputs_matrix(given: Matrix, states: int) -> Floats:
    if (values := np.atleast_2d(given.values)).shape[1] != states:
        cause = f"it is {_shape(values)}, and the plant has {states} states"
        raise InputError(cause, "Give a row for each sensor, with a number for each state.", key=("C",))
    return values


def covariance(given: Matrix, size: int, key: str, noun: str) -> Floats:
    """A number stands for that variance on every component, and a flat list for the diagonal."""
    values = given.values
    if values.shape not in ((), (size,), (size, size)):
        cause = f"it is {_shape(values)}, and there are {size} {noun}"
        raise InputError(cause, f"Give a {size} x {size} matrix, its diagonal, or one variance.", key=(key,))
    values = values if values.ndim == 2 else np.diag(np.full(size, values))
    roots = np.sqrt(np.abs(values.diagonal()))
    roots[roots == 0] = roots.max() or 1
    correlation = values / roots / roots[:, None]
    if largest(correlation - correlation.T) > 1e-6:
        raise InputError("it is not symmetric", "Give a covariance matrix.", key=(key,))
    if (least := float(np.linalg.eigvalsh(correlation)[0])) < (1e-13 if noun == "sensors" else -1e-12):
        cause = f"it is not positive definite: it has {'a negative' if least < -1e-12 else 'a zero'} eigenvalue"
        remedy = "Give a covariance matrix." + " Every sensor needs some noise of its own." * (least >= -1e-12)
        raise InputError(cause, remedy, key=(key,))
    return (values + values.T) / 2


def _null_space(matrix: Floats, tolerance: float) -> Floats:
    _, sizes, rows = np.linalg.svd(matrix)
    return rows[np.count_nonzero(sizes > tolerance) :].T


def _stationary(moves: Floats, noise: Floats) -> Floats:
    """Σ moves^t noise (moves^t)ᵀ, by doubling. A triangular form keeps its eigenvalues through the squarings."""
    moves, basis = linalg.schur(moves)
    noise = basis.T @ noise @ basis
    while 1e-20 < largest(moves) < np.inf:
        noise, moves = noise + moves @ noise @ moves.T, moves @ moves
    noise = basis @ noise @ basis.T
    return (noise + noise.T) / 2


class Modes:
    """The invariant subspaces of the eigenvalues that are not clearly stable, one for each cluster of them."""

    def __init__(self, moves: Floats) -> None:
        form, basis = linalg.schur(moves)
        real, imaginary = linalg.lapack.dtrsen(np.zeros(len(moves), dtype=np.int32), form, basis, job="N")[2:4]
        points = real + 1j * np.abs(imaginary)
        near, waiting = np.abs(points - points[:, None]) <= CLUSTER * np.abs(points), np.abs(points) >= 1 - CLUSTER
        self.moves, self.spaces = moves, list[tuple[Floats, Floats]]()
        while waiting.any():
            cluster = np.arange(len(moves)) == waiting.argmax()
            while (grown := cluster | near[cluster].any(axis=0)).sum() > cluster.sum():
                cluster = grown
            ordered, space, _, _, size = linalg.lapack.dtrsen(cluster.astype(np.int32), form, basis, job="N")[:5]
            self.spaces.append((space[:, :size], ordered[:size, :size]))
            waiting &= ~cluster

    def unseen(self, sensors: Floats) -> tuple[Floats, float]:
        """The largest invariant part of those subspaces that the sensors cannot see, and its spectral radius."""
        sensors = sensors / np.maximum(np.linalg.norm(sensors, axis=1, keepdims=True), 1e-300)
        found, radius = [np.empty((len(self.moves), 0))], 0.0
        for space, block in self.spaces:
            hidden, before = _null_space(sensors @ space, UNSEEN), len(block)
            while 0 < hidden.shape[1] < before:
                moved, before = block @ hidden, hidden.shape[1]
                hidden = hidden @ _null_space(moved - hidden @ (hidden.T @ moved), UNSEEN * largest(block))
            found.append(space @ hidden)
            radius = max(radius, largest(np.abs(np.linalg.eigvals(hidden.T @ block @ hidden))))
        return np.hstack(found), radius


@dataclass(frozen=True, eq=False)
class Plant:
    """x′ = A x + noise of covariance Q, and y = C x + noise of covariance R."""

    A: Floats
    C: Floats
    Q: Floats
    R: Floats

    @classmethod
    def of(cls, moves: Matrix, outputs: Matrix, process_noise: Matrix, sensor_noise: Matrix) -> "Plant":
        states, sensors = moves.columns or outputs.columns, outputs.rows
        moves, outputs = moves.ordered(states, states), outputs.ordered((), states)
        process_noise, sensor_noise = process_noise.ordered(states, states), sensor_noise.ordered(sensors, sensors)
        if len(values := np.atleast_2d(moves.values)) != values.shape[1]:
            raise InputError(f"it is {_shape(values)}, which is not square", "Give a row for each state.", key=("A",))
        sensing = outputs_matrix(outputs, len(values))
        limits.require_within(max(sensing.shape), limits.PLANT, "states or sensors", "Use a reduced model.")
        noise = covariance(process_noise, len(values), "process_noise", "states")
        return cls(values, sensing, noise, covariance(sensor_noise, len(sensing), "sensor_noise", "sensors"))

    @cached_property
    @np.errstate(all="ignore")
    def filter(self) -> tuple[Floats, Floats, Floats]:
        """The covariance of the prediction's error, the gain K, and the lower root of the innovations' covariance."""
        with suppress(np.linalg.LinAlgError, ValueError):  # the cause is named below
            predicted = self._first_prediction()
            for _ in range(REFINEMENTS):
                root: Any = np.linalg.cholesky(self.C @ predicted @ self.C.T + self.R)
                gain = linalg.cho_solve((root, True), self.C @ predicted).T
                closed, pushed = self.A - self.A @ gain @ self.C, self.A @ gain
                if np.abs(np.linalg.eigvals(closed)).max() > 1 - 1e-12:
                    break
                earlier, predicted = predicted, _stationary(closed, pushed @ self.R @ pushed.T + self.Q)
                if largest(predicted - earlier) <= 1e-8 * largest(predicted):
                    return predicted, gain, root
        raise self._no_filter()

    def _first_prediction(self) -> Floats:
        """Newton's method needs only a stable start. Where one noise dwarfs the other, a milder pair gives that."""
        white = np.linalg.solve(np.linalg.cholesky(self.R), self.C)
        unit = largest(white) ** -2 if white.any() else 1.0
        size = largest(self.Q) / unit
        milder = self.Q / unit * (np.clip(size, 1e-6, 1e6) / size if size else 1)
        return unit * linalg.solve_discrete_are(self.A.T, white.T * unit**0.5, milder, np.eye(len(white)))

    def _no_filter(self) -> InputError:
        cause = "the plant has no steady filter"
        if (radius := Modes(self.A).unseen(self.C)[1]) >= 1 - MARGINAL:
            cause += f": no sensor sees a mode of A whose eigenvalue has the size {radius:.6g}"
            return InputError(cause, "Add a sensor that sees it, or leave that state out.", key=("C",))
        unmoved = (modes := Modes(self.A.T)).unseen(self.Q)[0]
        sizes = np.abs(np.linalg.eigvals(np.linalg.lstsq(unmoved, modes.moves @ unmoved)[0]))
        if (np.abs(sizes - 1) < CLUSTER).any():
            cause += ": no noise moves a mode of A on the unit circle, so the gain for it dies away"
            return InputError(cause, "Give that mode some noise.", key=("process_noise",))
        return InputError(f"{cause} that can be computed accurately", "Rescale the states, or the noises.", key=("A",))

    @cached_property
    def units(self) -> Floats:
        """Powers of two near each state's usual error, so that tolerances do not depend on the user's units."""
        spreads = np.sqrt(np.abs(self.filter[0].diagonal()))
        return np.exp2(np.log2(np.maximum(spreads, 1e-8 * spreads.max() or 1)).round())

    @cached_property
    def modes(self) -> Modes:
        return Modes(self.A * self.units / self.units[:, None])

    def hidden(self, compromised: Mask) -> tuple[Floats, float]:
        """In those units. The filter is stable, so an attack can excite every mode that is not."""
        return self.modes.unseen(self.C[~compromised] * self.units)

    def doubtful(self, radius: float) -> bool:
        """Whether this radius may be only rounding, which scatters a repeated eigenvalue round its true place."""
        values, left, right = linalg.eig(self.modes.moves, left=True)
        top = np.abs(np.abs(values) - radius).argmin()
        spread = 1_000 * EPSILON * largest(self.modes.moves) / max(abs(left[:, top].conj() @ right[:, top]), 1e-300)
        near = np.abs(values - values[top]) <= min(spread, 0.1)
        return bool(abs(values[near].mean()) < 1 - MARGINAL and radius > 1 + MARGINAL)

    def attackable(self, compromised: Mask) -> bool:
        return self.hidden(compromised)[1] >= 1 - MARGINAL
