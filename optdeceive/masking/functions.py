"""Users' own utilities and budgets, and derivatives by differences."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, quoted

STEP = 1e-5


@dataclass(frozen=True)
class Utility:
    """`value(bundle)` is a number, and `gradient(bundle)` one for each good. Without it, differences are taken.

    Functions that take many bundles at once, with the goods on the last axis, are much faster.
    """

    value: Callable[..., Any]
    gradient: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Budget:
    """A response is affordable if `cost(probe, bundle)` is at most `limit`. The gradient is by the bundle."""

    cost: Callable[..., Any]
    gradient: Callable[..., Any] | None = None
    limit: float = 1.0


def differences(function: Callable[[Floats], Floats], x: Floats, sizes: Floats) -> Floats:
    """A gradient, to second order. The steps go only up, so that they stay where the function is defined."""
    steps, goods = STEP * sizes, x.shape[-1]
    moves = np.eye(goods).reshape(goods, *[1] * (x.ndim - 1), goods) * steps
    values = function(np.concatenate([x[None], x + moves, x + 2 * moves]))
    return np.moveaxis(4 * values[1 : goods + 1] - values[goods + 1 :] - 3 * values[0], 0, -1) / (2 * steps)


@dataclass(frozen=True)
class Batched:
    """A user's function, for arrays of any shape."""

    function: Callable[..., Any]
    key: str
    per_good: bool
    at_once: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any], key: str, per_good: bool, *samples: Floats) -> "Batched":
        """It is given many rows at once only if, on the samples, that changes nothing."""
        if not callable(function):
            raise InputError(f"{quoted(function)} is not a function", "Give one.", key=(key,))
        singly, jointly = cls(function, key, per_good), cls(function, key, per_good, True)
        rows = [np.resize(sample, (sample.shape[-1] + 2, sample.shape[-1])) for sample in samples]
        with suppress(InputError):
            together = jointly(*rows)
            with suppress(InputError):  # it may need two axes
                if not np.allclose(together, singly(*rows), rtol=1e-12, atol=0, equal_nan=True):
                    return singly
            return jointly
        return singly

    def __call__(self, *arrays: Floats) -> Floats:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        rows = [np.broadcast_to(array, shape).reshape(-1, shape[-1]).copy() for array in arrays]
        width = shape[-1:] if self.per_good else ()
        if self.at_once:
            values = self._call(rows, (len(rows[0]), *width))
        else:
            values = np.array([self._call(row, width) for row in zip(*rows, strict=True)])
        return values.reshape(shape[:-1] + width)

    def _call(self, arguments: Any, shape: tuple[int, ...]) -> Floats:
        """An error of arithmetic counts as NaN, so that whoever needs the value can name the probe."""
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(given := self.function(*arguments), dtype=float)
        except Exception as fault:
            if not self.at_once and (isinstance(fault, ArithmeticError) or "math domain" in str(fault)):
                return np.full(shape, np.nan)
            raise InputError(f"it raised {quoted(fault)}", "Correct the function.", key=(self.key,)) from fault
        if getattr(given, "dtype", None) in (np.float32, np.float16):
            raise InputError("it gives single precision, which is too coarse", "Compute in float64.", key=(self.key,))
        if values.shape != shape:
            remedy = f"Make it give one number{' for each good' * self.per_good}."
            raise InputError(f"it gives an array of the shape {values.shape}", remedy, key=(self.key,))
        return values


@dataclass(frozen=True, eq=False)
class Own:
    """A user's function of the bundle, which comes last, and its gradient. `soft` keeps the steps from vanishing."""

    function: Batched
    given_gradient: Batched | None
    soft: Floats

    concave = False  # as far as is known

    def value(self, *arrays: Any) -> Any:
        return self.function(*arrays)

    def gradient(self, *arrays: Any) -> Any:
        return (self.given_gradient or self.differenced)(*arrays)

    def differenced(self, *arrays: Floats) -> Floats:
        *fixed, x = np.broadcast_arrays(*arrays)
        return differences(lambda moved: self.function(*fixed, moved), x, x + self.soft)

    cost, prices = value, gradient

    def steep(self, *arrays: Floats) -> Any:
        """The goods at whose 0 the function, or its slope, is not finite."""
        *fixed, x = arrays
        alone = np.eye(x.shape[-1])[:, None]
        zero, near, far = (self.function(*fixed, x * (1 - alone) + x * alone * share) for share in (0, 1e-7, 1e-5))
        with np.errstate(invalid="ignore"):
            return ~(100 * (near - zero) <= 1.02 * (far - zero) + 1e-13 * np.abs(zero)).all(-1) | np.isinf(zero).any(-1)
