"""A linear plant with its steady Kalman filter, and the modes that some sensors cannot see."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from optdeceive.core.arrays import EPSILON, ROUNDING, Floats, Mask, largest
from optdeceive.core.errors import InputError
from optdeceive.stealth.covariance import is_singular

UNSEEN = 1e-10  # a sensor does not see a mode that moves it by less, beside the lengths of both
MARGINAL = 1e-9  # an eigenvalue this near the unit circle is on it
REFINEMENTS = 100
SETTLED = 1e-8  # the relative change at which the refinements stop
CLUSTER = 2e-3  # rounding scatters a repeated eigenvalue this far, in a Jordan block of five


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
    """x′ = A x + noise of covariance Q, and y = C x + noise of covariance R. Either may be singular."""

    A: Floats
    C: Floats
    Q: Floats
    R: Floats
    margin: float = MARGINAL  # a mode persists unless it loses more than this in a step

    @cached_property
    @np.errstate(all="ignore")
    def filter(self) -> tuple[Floats, Floats, Floats]:
        """The covariance of the prediction's error, the gain K, and the lower root of the innovations' covariance."""
        with suppress(np.linalg.LinAlgError, ValueError):  # the cause is named below
            predicted = self._first_prediction()
            for _ in range(REFINEMENTS):
                root: Any = np.linalg.cholesky(self._innovations(predicted))
                gain = linalg.cho_solve((root, True), self.C @ predicted).T
                closed, pushed = self.A - self.A @ gain @ self.C, self.A @ gain
                if np.abs(np.linalg.eigvals(closed)).max() > 1 - 1e-12:
                    break
                earlier, predicted = predicted, _stationary(closed, pushed @ self.R @ pushed.T + self.Q)
                if self._has_settled(earlier, predicted):
                    return predicted, gain, root
        raise self._no_filter()

    @cached_property
    def has_exact_readings(self) -> bool:
        """Whether a sensor, or a combination of sensors, is free of noise."""
        return is_singular(self.R)

    def _innovations(self, predicted: Floats) -> Floats:
        return self.C @ predicted @ self.C.T + self.R

    def _has_settled(self, earlier: Floats, predicted: Floats) -> bool:
        """With exact readings, an innovation's variance may dwindle to 0 while the larger errors have settled."""
        if largest(predicted - earlier) > SETTLED * largest(predicted):
            return False
        if not self.has_exact_readings:
            return True
        before = self._innovations(earlier)
        after = self._innovations(predicted)
        changes = linalg.eigvalsh(after - before, before)
        rounding = np.square(np.abs(self.C) @ np.sqrt(np.abs(predicted.diagonal()))) * ROUNDING
        return largest(changes) <= SETTLED**0.5 and not is_singular(after) and bool((after.diagonal() > rounding).all())

    def _first_prediction(self) -> Floats:
        """Newton's method needs only a stable start. Where one noise dwarfs the other, a milder pair gives that."""
        noise = self.R
        if self.has_exact_readings:
            # Each sensor's own variance doubles, or else becomes that of a step of the process's noise.
            stand_ins = np.square(self.C).sum(axis=1) * (largest(self.Q) or 1)
            noise = noise + np.diag(np.where(noise.diagonal() > 0, noise.diagonal(), stand_ins))
        white = np.linalg.solve(np.linalg.cholesky(noise), self.C)
        unit = largest(white) ** -2 if white.any() else 1.0
        size = largest(self.Q) / unit
        milder = self.Q / unit * (np.clip(size, 1e-6, 1e6) / size if size else 1)
        return unit * linalg.solve_discrete_are(self.A.T, white.T * unit**0.5, milder, np.eye(len(white)))

    def _no_filter(self) -> InputError:
        cause = "the plant has no steady filter"
        if (radius := Modes(self.A).unseen(self.C)[1]) >= 1 - self.margin:
            cause += f": no sensor sees a mode of A whose eigenvalue has the size {radius:.6g}"
            return InputError(cause, "Add a sensor that sees it, or leave that state out.", key=("C",))
        unmoved = (modes := Modes(self.A.T)).unseen(self.Q)[0]
        sizes = np.abs(np.linalg.eigvals(np.linalg.lstsq(unmoved, modes.moves @ unmoved)[0]))
        if (np.abs(sizes - 1) < CLUSTER).any():
            cause += ": no noise moves a mode of A on the unit circle, so the gain for it dies away"
            return InputError(cause, "Give that mode some noise.", key=("process_noise",))
        if self.has_exact_readings:
            cause += ": the other readings so far predict an exact one perfectly, so no innovation is left to test"
            return InputError(
                cause, "Leave out a redundant exact sensor, or give it some noise.", key=("sensor_noise",)
            )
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
        return bool(abs(values[near].mean()) < 1 - self.margin and radius > 1 + self.margin)

    def attackable(self, compromised: Mask) -> bool:
        return self.hidden(compromised)[1] >= 1 - self.margin
