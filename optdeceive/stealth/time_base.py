"""Whether a plant is given in continuous or in discrete time, and the sampling of one that is continuous."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from optdeceive.core.arrays import EPSILON, Floats, largest
from optdeceive.core.errors import InputError
from optdeceive.io.matrices import LARGEST
from optdeceive.stealth.plant import MARGINAL

Spectrum = NDArray[np.complex128]

SCATTER = 1e-4  # rounding can move a repeated eigenvalue this far from 0
LEFTWARD = 0.1  # a spectrum whose real parts are all below this share of its radius has no mode that lingers
EXPLOSIVE = 1.5  # no sampled plant has a mode that grows so much in a step, and also turns by a quarter or more
LINGERING = 0.5, 1.1  # a finely sampled plant's eigenvalues have real parts above the first, and sizes below the second
TURNING = 0.5  # real parts all below this share of the radius are rare in a sampled plant
EIGENVALUE_ROUNDING = 1_000 * EPSILON  # beside A's size, for an eigenvalue that is well conditioned
LEAST_DECAY = 1e-13  # in one step; rounding hides a slower one


@dataclass(frozen=True)
class TimeBase:
    """`dt` is the time from one reading to the next. A discrete plant need not have one."""

    continuous: bool
    dt: float | None
    doubtful: bool = False  # taken as discrete, though A looks continuous; either reading gives the same verdict
    ambiguous: bool = False  # taken as discrete, though A makes sense in both times, and the verdict may differ

    def __str__(self) -> str:
        if self.continuous:
            return f"continuous: A and both noises are sampled every {self.dt:g}"
        step = "discrete: A is one step" + (f" of {self.dt:g}" if self.dt else "")
        if self.ambiguous:
            return f"{step}; if it is continuous, give dt and discrete: false, as the verdict may differ"
        return f"{step}, though it looks continuous; if it is, give dt" if self.doubtful else step


def choose_time_base(moves: Floats, dt: float | None, discrete: bool | None) -> TimeBase:
    """Unless `discrete` says which, A is continuous if there is a `dt`. An A that contradicts this is refused."""
    if discrete is False and dt is None:
        raise InputError("the plant is in continuous time", "Give `dt`, the time between two readings.", key=("dt",))
    if discrete is not None:
        return TimeBase(not discrete, dt)

    eigenvalues = linalg.eigvals(moves)
    explosive = (np.abs(eigenvalues) > EXPLOSIVE) & (eigenvalues.real <= LEFTWARD * np.abs(eigenvalues))
    if dt is not None:
        if not explosive.any() and _may_be_sampled(moves, eigenvalues):
            cause = "`dt` makes it continuous, but it looks as if it were sampled already, which gives another answer"
            remedy = "Add `discrete: true` if the next state is A x, or `discrete: false` if dx/dt = A x."
            raise InputError(cause, remedy, key=("A",))
        return TimeBase(True, dt)

    looks_continuous = _looks_continuous(moves, eigenvalues)
    if explosive.any() or (looks_continuous and _stability_differs(eigenvalues)):
        cause = "it looks like a matrix in continuous time, and read as a discrete step it would give another answer"
        remedy = (
            "If dx/dt = A x, give `dt`, the time between two readings, and `discrete: false`."
            " If the next state is A x, add `discrete: true`."
        )
        raise InputError(cause, remedy, key=("A",))
    ambiguous = _may_be_continuous(moves, eigenvalues) and _stability_differs(eigenvalues)
    return TimeBase(False, None, looks_continuous, ambiguous)


def _may_be_sampled(moves: Floats, eigenvalues: Spectrum) -> bool:
    """Sampling moves a slow mode to the right of 0, where in continuous time it would grow. Others may be anywhere."""
    least_real_part, greatest_size = LINGERING
    lingering = (eigenvalues.real > least_real_part) & (np.abs(eigenvalues) < greatest_size)
    would_grow = eigenvalues.real.max() > SCATTER * min(largest(moves), 1)
    return bool(lingering.all() or (would_grow and _stability_differs(eigenvalues)))


def _may_be_continuous(moves: Floats, eigenvalues: Spectrum) -> bool:
    """A row such as ẋ = v is also that of a delay, and a slowly growing oscillation is also a fast, damped one."""
    integrators = (moves.diagonal() == 0) & (np.count_nonzero(moves, axis=1) == 1)
    return bool(integrators.any() or eigenvalues.real.max() <= TURNING * np.abs(eigenvalues).max())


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


def stability_margin(rates: Floats, dt: float) -> float:
    """How near the unit circle a sampled eigenvalue must be to count as on it.

    A short step brings every mode near the circle. So A itself decides which modes decay.
    """
    balanced, _ = linalg.matrix_balance(rates)
    eigenvalues, left, right = linalg.eig(balanced, left=True)
    rounding = np.full(len(rates), EIGENVALUE_ROUNDING)
    if np.tril(balanced, -1).any():
        alignments = np.abs((left.conj() * right).sum(axis=0))
        rounding = EIGENVALUE_ROUNDING / np.maximum(alignments, EIGENVALUE_ROUNDING / SCATTER)
    decays = -eigenvalues.real
    slowest = decays[decays > rounding * largest(balanced)].min(initial=np.inf)
    if slowest * dt < LEAST_DECAY:
        cause = f"a mode of A decays at the rate {slowest:.3g}, which rounding hides in so short a step"
        raise InputError(cause, f"Give at least {2 * LEAST_DECAY / slowest:.1g}.", key=("dt",))
    return min(MARGINAL, float(slowest) * dt / 2)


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
