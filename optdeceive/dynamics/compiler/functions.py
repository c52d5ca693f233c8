"""NumPy's functions that are not ufuncs, written in terms of those."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from optdeceive.dynamics.compiler.graph import Untraceable, where
from optdeceive.dynamics.compiler.traced import Traced, as_array, each, wrapped


def _full_like(array: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Traced:
    filled = wrapped(np.zeros(np.shape(array) if shape is None else shape, dtype or array.dtype))
    filled[...] = fill_value
    return filled


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda array, axis=None, keepdims=False: ufunc.reduce(array, axis=axis, keepdims=keepdims)


def _mean(array: Traced, axis: Any = None, keepdims: bool = False) -> Any:
    total = np.sum(array, axis, keepdims=keepdims)
    return total / (array.size / total.size)


def _norm(x: Any, ord: Any = None, axis: int | None = None, keepdims: bool = False) -> Any:
    if isinstance(axis, tuple) or ord not in (None, 1, 2, np.inf):
        raise Untraceable("it uses a norm that the compiler lacks")
    if ord in (1, np.inf):
        return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)
    return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))


def _clip(array: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Any:
    low, high = limits.pop("min", a_min), limits.pop("max", a_max)
    array = array if low is None else np.maximum(low, array)
    return np.minimum(np.inf if high is None else high, array, **limits)


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    return reduce(
        lambda rest, pair: np.where(pair[0], pair[1], rest), list(zip(conditions, choices, strict=True))[::-1], default
    )


def _arg(extreme: Callable[..., Any], array: Any, axis: int) -> Any:
    best = extreme(array, axis)
    return _select([(part == best) | np.isnan(part) for part in np.moveaxis(array, axis, 0)], range(array.shape[axis]))


def _interp(x: Traced, xp: Any, fp: Any) -> Any:
    pieces = [fp[at] + (x - xp[at]) * ((fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at])) for at in range(len(xp) - 1)]
    return _select([np.isnan(x), *(x < knot for knot in xp)], [x, fp[0], *pieces], fp[-1])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": lambda *parts: each(where, *parts),
    "select": _select,
    "choose": lambda at, choices: _select([at == option for option in range(len(choices))], choices, np.nan),
    "take": lambda array, at: as_array(array).ravel()[at],
    "clip": _clip,
    "round": lambda array, decimals=0: np.rint(array * 10.0**decimals) / 10.0**decimals,
    "interp": _interp,
    "sum": _reduction(np.add),
    "prod": _reduction(np.multiply),
    "max": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    "any": lambda array, *given, **named: _reduction(np.logical_or)(array.astype(bool), *given, **named),
    "all": lambda array, *given, **named: _reduction(np.logical_and)(array.astype(bool), *given, **named),
    "count_nonzero": lambda array, axis: np.sum(array != 0, axis),
    "cumsum": lambda array, axis: np.add.accumulate(array, axis=axis),
    "mean": _mean,
    "norm": _norm,
    "argmax": partial(_arg, np.max),
    "argmin": partial(_arg, np.min),
    "asarray": as_array,
    "array": lambda *given, **named: as_array(*given, **named).copy(),
    "full_like": _full_like,
    **{
        f"{name}_like": lambda array, *given, **named: _full_like(array, 0, *given, **named)
        for name in ("zeros", "empty")
    },
    "ones_like": lambda array, *given, **named: _full_like(array, 1, *given, **named),
}
FUNCTIONS |= {"amax": FUNCTIONS["max"], "amin": FUNCTIONS["min"], "around": FUNCTIONS["round"]}
