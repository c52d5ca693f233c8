"""A covariance as people write it down: a variance, a diagonal, or a matrix whose entries may have been rounded."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, largest
from optdeceive.core.errors import InputError
from optdeceive.io.matrices import Matrix

# These apply to the correlations, so that no unit matters.
ASYMMETRY = 1e-6  # the most that is averaged away without a look at the digits
NEGATIVE = -1e-12  # an eigenvalue above this is no more negative than double precision leaves it
SINGULAR = 1e-13  # an eigenvalue below this counts as zero
HIDDEN_ROUNDING = 1e-3  # allowed whatever the digits show, since a rounded matrix may have been scaled afterwards

FEWEST_DIGITS = 2  # 1 is taken to stand for 1.0, not for anything from 0.5 to 1.5
LARGEST_REPAIR = 0.02  # a negative eigenvalue beyond this share of the largest is a mistake, however few the digits


@dataclass(frozen=True, eq=False)
class Covariance:
    """`given` is the user's matrix, made symmetric. `values` differs from it only if that had a negative eigenvalue."""

    given: Floats
    values: Floats

    @property
    def repair(self) -> float:
        """The most by which an entry was changed."""
        return largest(self.values - self.given)


def shape_of(values: Floats) -> str:
    return " x ".join(map(str, values.shape))


def read_covariance(matrix: Matrix, size: int, key: str, noun: str) -> Covariance:
    """A number stands for that variance on every component, and a flat list for the diagonal."""
    values = matrix.values
    if values.shape not in ((), (size,), (size, size)):
        cause = f"it is {shape_of(values)}, and there are {size} {noun}"
        raise InputError(cause, f"Give a {size} x {size} matrix, its diagonal, or one variance.", key=(key,))
    if values.ndim < 2:
        values = np.diag(np.full(size, values))

    nearly_symmetric = largest(_correlations(values) - _correlations(values.T)) <= ASYMMETRY
    if not nearly_symmetric and (np.abs(values - values.T) > 2 * _rounding_errors(values)).any():
        raise InputError("it is not symmetric", "Give a covariance matrix.", key=(key,))
    symmetric = (values + values.T) / 2
    if np.linalg.eigvalsh(_correlations(symmetric))[0] >= NEGATIVE:
        return Covariance(symmetric, symmetric)
    return Covariance(symmetric, _nearest_covariance(symmetric, _rounding_errors(values), key))


def is_singular(covariance: Floats) -> bool:
    return bool(np.linalg.eigvalsh(_correlations(covariance))[0] < SINGULAR)


def square_root(covariance: Floats) -> Floats:
    """A matrix L with L Lᵀ equal to the covariance, less any negative eigenvalues."""
    eigenvalues, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(eigenvalues.clip(min=0))


def _correlations(values: Floats) -> Floats:
    deviations = np.sqrt(np.abs(values.diagonal()))
    deviations[deviations == 0] = deviations.max() or 1
    return values / deviations / deviations[:, None]


def _rounding_errors(values: Floats) -> Floats:
    """How far each entry may be from its true value, if all were rounded to the same decimals or the same digits."""
    written = [Decimal(repr(entry)).normalize() for entry in np.unique(values[values != 0]).tolist()]
    digits = max(FEWEST_DIGITS, *(len(entry.as_tuple().digits) for entry in written))
    last_place = min(int(entry.as_tuple().exponent) for entry in written)
    last_place = min(last_place, max(entry.adjusted() for entry in written) + 1 - FEWEST_DIGITS)
    by_decimals = max(10.0**last_place / 2, ROUNDING * largest(values))

    with np.errstate(divide="ignore"):
        by_digits = 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits) / 2
    deviations = np.sqrt(np.abs(values.diagonal()))
    return np.maximum(by_digits, HIDDEN_ROUNDING * np.outer(deviations, deviations)).clip(min=by_decimals)


def _nearest_covariance(values: Floats, errors: Floats, key: str) -> Floats:
    """Set the negative eigenvalues to zero (Higham, 1988), if rounding explains them."""
    units = np.sqrt(np.outer(errors.diagonal(), errors.diagonal()))  # in these, each variance is equally uncertain
    eigenvalues, vectors = np.linalg.eigh(values / units)
    # No change within the errors raises the variance along an eigenvector by more than this.
    explained = (np.abs(vectors) * ((errors / units) @ np.abs(vectors))).sum(axis=0)
    if (eigenvalues + explained < 0).any() or -eigenvalues[0] > LARGEST_REPAIR * eigenvalues[-1]:
        cause = "it is not positive definite: it has a negative eigenvalue, which rounding does not explain"
        raise InputError(cause, "Give a covariance matrix, with more digits if it was rounded.", key=(key,))
    nearest = _semidefinite_part(values)
    # The user's own units can spoil a variance that is small beside the others.
    harmless = np.abs(nearest - values) <= HIDDEN_ROUNDING * np.abs(values)
    return nearest if harmless.all() else _semidefinite_part(values / units) * units


def _semidefinite_part(values: Floats) -> Floats:
    root = square_root(values)
    return root @ root.T
