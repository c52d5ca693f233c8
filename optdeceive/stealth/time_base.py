"""Whether a plant is given in continuous or in discrete time, and the sampling of one that is continuous."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from optdeceive.core.arrays import Floats, largest
from optdeceive.core.errors import InputError
from optdeceive.io.matrices import LARGEST
from optdeceive.stealth.plant import MARGINAL

Spectrum = NDArray[np.complex128]

SCATTER = 1e-4  # rounding can move a repeated eigenvalue this far from 0
LEFTWARD = 0.1  # a spectrum whose real parts are all below this share of its radius has no mode that lingers
EXPLOSIVE = 1.5  # no sampled plant has a mode that grows so much in a step, and also turns by a quarter or more
LINGERING = 0.5, 1.1  # a finely sampled plant's eigenvalues have real parts above the first, and sizes below the second


@dataclass(frozen=True)
class TimeBase:
    """`dt` is the time from one reading to the next. A discrete plant need not have one."""

    continuous: bool
    dt: float | None
    doubtful: bool = False  # taken as discrete, though A looks continuous; either reading gives the same verdict

    def __str__(self) -> str:
        if self.continuous:
            return f"continuous: A and both noises are sampled every {self.dt:g}"
        step = "discrete: A is one step" + (f" of {self.dt:g}" if self.dt else "")
        return f"{step}, though it looks continuous; if it is, give dt" if self.doubtful else step


def choose_time_base(moves: Floats, dt: float | None, discrete: bool | None) -> TimeBase:
    """Unless `discrete` says which, A is continuous if there is a `dt`. An A that contradicts this is refused."""
    if discrete is False and dt is None:
        raise InputError("the plant is in continuous time", "Give `dt`, the time between two readings.", key=("dt",))
    if discrete is not None:
        return TimeBase(not discrete, dt)

    eigenvalues = linalg.eigvals(moves)
    if dt is not None:
        if _looks_sampled(eigenvalues):
            cause = "`dt` makes it continuous, but all its eigenvalues are near 1, as if it were sampled already"
            remedy = "Add `discrete: true` if the next state is A x, or `discrete: false` if dx/dt = A x."
            raise InputError(cause, remedy, key=("A",))
        return TimeBase(True, dt)

    looks_continuous = _looks_continuous(moves, eigenvalues)
    explosive = (np.abs(eigenvalues) > EXPLOSIVE) & (eigenvalues.real <= LEFTWARD * np.abs(eigenvalues))
    if explosive.any() or (looks_continuous and _stability_differs(eigenvalues)):
        cause = "it looks like a matrix in continuous time, and read as a discrete step it would give another answer"
        remedy = (
            "If dx/dt = A x, give `dt`, the time between two readings. If the next state is A x, add `discrete: true`."
        )
        raise InputError(cause, remedy, key=("A",))
    return TimeBase(False, None, looks_continuous)


def _looks_sampled(eigenvalues: Spectrum) -> bool:
    """In continuous time, every mode would grow at about one rate. A single number is too little to tell by."""
    least_real_part, greatest_size = LINGERING
    lingering = (eigenvalues.real > least_real_part) & (np.abs(eigenvalues) < greatest_size)
    return len(eigenvalues) > 1 and bool(lingering.all())


def _looks_continuous(moves: Floats, eigenvalues: Spectrum) -> bool:
    """A sampled plant has modes that linger, near +1. Physical equations lose volume, and have rows such as ẋ = v."""
    if eigenvalues.real.max() <= max(LEFTWARD * np.abs(eigenvalues).max(), SCATTER):
        return True
    integrators = (moves.diagonal() == 0) & (np.count_nonzero(moves, axis=1) <= 1)
    return bool(integrators.any() and moves.trace() <= 0)


def _stability_differs(eigenvalues: Spectrum) -> bool:
    """Whether some mode dies away in one reading and not in the other, which can reverse `attackable`."""
    persists_if_discrete = np.abs(eigenvalues) >= 1 - MARGINAL
    persists_if_continuous = eigenvalues.real >= -SCATTER
    return bool((persists_if_discrete != persists_if_continuous).any())


@np.errstate(all="ignore")
def discretise(rates: Floats, intensity: Floats, dt: float) -> tuple[Floats, Floats]:
    """exp(A dt), and the covariance ∫ exp(A t) Q exp(Aᵀ t) dt of the noise over a step (Van Loan, 1978).

    Van Loan's block holds exp(−A dt), which swamps the answer for a stiff plant. So it is used for a short step, which
    is then doubled.
    """
    size = len(rates)
    balanced, (units, _) = linalg.matrix_balance(rates, permute=False, separate=True)
    intensity = intensity / np.outer(units, units)
    strength = largest(intensity) or 1.0
    doublings = max(math.frexp(np.linalg.norm(balanced, 1) * dt)[1], 0)
    short_step = math.ldexp(dt, -doublings)

    block = np.block(
        [[-balanced * short_step, intensity / strength], [np.zeros((size, size)), balanced.T * short_step]]
    )
    exponential = linalg.expm(block)
    moves = exponential[size:, size:].T
    noise = moves @ exponential[:size, size:] * strength * short_step
    for _ in range(doublings):
        noise = noise + moves @ noise @ moves.T
        moves = moves @ moves

    moves = moves * np.outer(units, 1 / units)
    noise = (noise + noise.T) / 2 * np.outer(units, units)
    if not (largest(moves) <= LARGEST and np.isfinite(noise).all()):
        raise InputError("the plant overflows within one step", "Give a shorter time, in A's own unit.", key=("dt",))
    return moves, noise
