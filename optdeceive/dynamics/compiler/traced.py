"""Arrays that record what is done to them. NumPy itself handles their shapes, on arrays of nodes."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from optdeceive.dynamics.compiler.graph import REAL, TRUTH, Node, Untraceable, apply, is_truth, node, require_few, where
from optdeceive.dynamics.compiler.operations import UFUNCS

ELEMENTWISE = {
    name: np.frompyfunc(UFUNCS[name], getattr(np, name, np.exp).nin, 1) for name in UFUNCS
}  # SciPy's take one
REARRANGING = """stack concatenate concat hstack vstack dstack column_stack unstack split append reshape ravel transpose
moveaxis swapaxes expand_dims squeeze broadcast_to broadcast_arrays atleast_1d atleast_2d copy roll flip tile repeat
diagonal shape ndim size"""
ARITHMETIC = "dot inner outer tensordot einsum cross trace diff"  # which need only the nodes' own operators
METHODS = "sum prod mean cumsum any all max min argmax argmin clip round dot take"


def bare(value: Any) -> Any:
    """The same, with the items in place of any traced arrays."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(bare, value))
    return value.items if isinstance(value, Traced) else value


def wrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(wrapped, value))
    return Traced(np.asarray(value)) if isinstance(value, Node | np.ndarray) else value


def varies(value: Any) -> bool:
    """Whether it depends on the rollout."""
    if isinstance(value, list | tuple):
        return any(map(varies, value))
    return isinstance(value, Traced) and value.items.dtype == object


def _few(arrays: Any) -> Any:
    """Refuses a large product before its nodes are made."""
    require_few(max(getattr(array, "size", 0) for array in arrays))
    return arrays


def _each(function: Callable[..., Any], *arrays: Any) -> "Traced":
    return wrapped(np.frompyfunc(function, len(arrays), 1)(*bare(arrays)))


class Traced(NDArrayOperatorsMixin):
    """Its items are nodes, or else plain numbers: a table to be looked up in, or an array still to be filled."""

    def __init__(self, items: np.ndarray) -> None:
        self.items = items

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if not varies(inputs):
            result = getattr(ufunc, method)(*bare(inputs), **options)
        elif name == "matmul":
            result = ufunc(*_few(bare(inputs)), **options)
        elif name not in ELEMENTWISE or options.keys() - {"axis", "keepdims"}:
            raise Untraceable(f"it uses {name}{' with options' * (name in ELEMENTWISE)}, which the compiler lacks")
        elif method == "__call__":
            result = ELEMENTWISE[name](*bare(inputs))
        else:
            counted = [_each(node, part) for part in inputs] if name in ("add", "multiply") else inputs
            result = _reduced(getattr(ELEMENTWISE[name], method), *bare(counted), **options)
        if out and isinstance(out[0], Traced):
            out[0][...] = result
            return out[0]
        return wrapped(result)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if name in FUNCTIONS and (name.endswith(("_like", "array")) or varies([*arguments, *options.values()])):
            return FUNCTIONS[name](*arguments, **options)
        if varies([*arguments, *options.values()]) and name not in f"{REARRANGING} {ARITHMETIC}".split():
            raise Untraceable(f"it uses {name}, which the compiler lacks")
        given = _few(bare(arguments)) if name in ARITHMETIC.split() else bare(arguments)
        return wrapped(function(*given, **{key: bare(value) for key, value in options.items()}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if varies(self) and name in METHODS.split():
            return partial(getattr(np, name), self)
        if varies(self) and name not in f"{REARRANGING} T mT flatten".split():
            raise Untraceable(f"it uses .{name}, which the compiler lacks")
        found = getattr(self.items, name)
        return (lambda *given, **named: wrapped(found(*bare(given), **named))) if callable(found) else wrapped(found)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if all(map(is_truth, self.items.flat)) else float) if varies(self) else self.items.dtype

    def astype(self, dtype: Any, **_: Any) -> Any:
        """Whole numbers are held as reals."""
        if not varies(self):
            return Traced(self.items.astype(dtype))
        converted = _each(partial(node, kind=TRUTH if np.dtype(dtype) == bool else REAL), self)
        return np.trunc(converted) if np.dtype(dtype).kind in "iu" else converted

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return map(wrapped, self.items)

    def __getitem__(self, key: Any) -> Any:
        return _looked_up(self, key) if varies(key) else wrapped(self.items[bare(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if varies([key, value]):
            self.items = self.items.astype(object, copy=False)
        if not varies(key):
            self.items[bare(key)] = np.asarray(bare(value))[()]
        elif isinstance(key, Traced) and key.dtype == bool and not varies(value):
            self[...] = np.where(key.reshape(key.shape + (1,) * (self.ndim - key.ndim)), value, self)
        else:
            raise Untraceable("it assigns to some rollouts only, which needs np.where")

    def _plain(self) -> np.ndarray:
        if varies(self):
            raise Untraceable("it needs a rollout's value as a plain number or array")
        return self.items

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._plain(), dtype=dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._plain())

    def __index__(self) -> int:
        return self._plain().__index__()

    def __bool__(self) -> bool:
        return bool(self.items.item() if varies(self) and self.items.size == 1 else self._plain())


def _reduced(method: Any, array: Any, *others: Any, **options: Any) -> Any:
    """A ufunc made in Python reduces along one axis at a time."""
    if method.__name__ != "reduce" or isinstance(axis := options.pop("axis", 0), int | np.integer):
        return method(array, *others, **options, **({"axis": axis} if method.__name__ == "reduce" else {}))
    axes = sorted(range(array.ndim) if axis is None else np.mod(axis, array.ndim), reverse=True)
    return reduce(lambda rest, along: method(rest, axis=along, **options), axes, array)


def _looked_up(table: Traced, key: Any) -> Traced:
    """table[i, j] with indices that vary. One that is out of range gives NaN as the position."""
    key = key if isinstance(key, tuple) else (key,)
    if any(isinstance(at, Traced) and at.dtype == bool for at in key):
        raise Untraceable("it picks some rollouts by a mask, which needs np.where")
    while key[-1] is Ellipsis or (isinstance(key[-1], slice) and key[-1] == slice(None)):
        key = key[:-1]
    if varies(table) or not all(np.ndim(at) or isinstance(at, int | Traced) for at in key):
        raise Untraceable("it picks from an array that varies, or with slices, by a rollout's value")
    shape, position = table.shape[len(key) :], 0
    for at, length in zip(key, table.shape, strict=False):
        position = position * length + np.where(abs(at + 0.5) < length, np.trunc(at + (at < 0) * length), np.nan)
    size, offset = math.prod(shape), wrapped(Node("constant", REAL, detail=table.items))  # the tables are joined later
    found = _each(partial(apply, "lookup"), np.add.outer(position * size + offset, np.arange(size).reshape(shape)))
    return found.astype(bool) if table.dtype == bool else found


def as_array(given: Any, dtype: Any = None, **_: Any) -> Traced:
    array = Traced(np.asarray(bare(given)))
    if varies(array):  # NumPy leaves arrays without an axis inside a list as they are
        array = _each(lambda item: item.item() if isinstance(item, np.ndarray) else item, array)
    return array if dtype is None else array.astype(dtype)


def _full_like(array: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Traced:
    filled = Traced(np.zeros(np.shape(array) if shape is None else shape, dtype or array.dtype))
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
    "where": lambda *parts: _each(where, *parts),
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
