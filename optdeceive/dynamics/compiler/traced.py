"""Arrays that record what is done to them. NumPy itself handles their shapes and views, on arrays of objects."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from optdeceive.dynamics.compiler import graph
from optdeceive.dynamics.compiler.graph import REAL, TRUTH, Node, Untraceable, apply, is_truth, node
from optdeceive.dynamics.compiler.operations import UFUNCS

# Those that NumPy lacks are SciPy's, and take one argument.
ELEMENTWISE = {name: np.frompyfunc(UFUNCS[name], getattr(np, name, np.exp).nin, 1) for name in UFUNCS}
JOINING = {"stack", "concatenate", "concat", "hstack", "vstack", "dstack", "column_stack", "append"}
REARRANGING = JOINING | {
    "unstack",
    "split",
    "reshape",
    "ravel",
    "flatten",
    "transpose",
    "T",
    "mT",
    "moveaxis",
    "swapaxes",
}
REARRANGING |= {
    "expand_dims",
    "squeeze",
    "broadcast_to",
    "broadcast_arrays",
    "atleast_1d",
    "atleast_2d",
    "copy",
    "roll",
}
REARRANGING |= {"flip", "tile", "repeat", "diagonal", "shape", "ndim", "size"}
ARITHMETIC = {"matmul", "dot", "inner", "outer", "tensordot", "einsum", "cross", "trace", "diff"}  # by + − × alone
METHODS = {
    "sum",
    "prod",
    "mean",
    "cumsum",
    "any",
    "all",
    "max",
    "min",
    "argmax",
    "argmin",
    "clip",
    "round",
    "dot",
    "take",
}


def _throughout(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply_to(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(apply_to, value))
        return {key: apply_to(part) for key, part in value.items()} if isinstance(value, dict) else convert(value)

    return apply_to


@_throughout
def bare(value: Any) -> Any:
    return value.items if isinstance(value, Traced) else value


@_throughout
def plain(value: Any) -> Any:
    """As ordinary arrays, which needs them not to vary."""
    if varies(value):
        raise Untraceable("it needs a rollout's value as a plain number or array")
    if isinstance(value, Traced) and value.items.dtype == object:
        return np.array(value.items.tolist()).reshape(value.shape)
    return bare(value)


@_throughout
def wrapped(value: Any) -> Any:
    """A small array holds objects from the start, so that its views see the nodes that are written to it."""
    if not isinstance(value, Node | np.ndarray):
        return value
    array = np.asarray(value)
    return Traced(array.astype(object, copy=False) if array.size <= graph.MOST_OPERATIONS else array)


def varies(value: Any) -> bool:
    """Whether it depends on the rollout."""
    if isinstance(value, list | tuple):
        return any(map(varies, value))
    return isinstance(value, Traced) and value.items.dtype == object and Node in map(type, value.items.flat)


def each(function: Callable[..., Any], *arrays: Any) -> Any:
    return wrapped(np.asarray(np.frompyfunc(function, len(arrays), 1)(*bare(arrays))))


def as_array(given: Any, dtype: Any = None, **_: Any) -> Any:
    """Truths beside numbers become numbers."""
    if isinstance(given, Traced) or not varies(given):
        array = given if isinstance(given, Traced) else wrapped(np.asarray(plain(given)))
    else:  # NumPy leaves an array without axes as it is, inside a list
        array = each(lambda item: np.asarray(item).item(), np.asarray(bare(given)))
    if dtype is None and varies(array) and len(set(map(is_truth, array.items.flat))) > 1:
        dtype = float
    return array if dtype is None else array.astype(dtype)


class Traced(NDArrayOperatorsMixin):
    """Its items are nodes or plain numbers. Without nodes, it is a table, or an array still to be filled."""

    def __init__(self, items: np.ndarray) -> None:
        self.items = items

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if not varies(inputs):
            result = getattr(ufunc, method)(*plain(inputs), **options)
        elif name in ARITHMETIC:
            result = _on_items(ufunc, inputs, options)
        elif name not in ELEMENTWISE or options.keys() - {"axis", "keepdims"}:
            raise Untraceable(f"it uses {name}{' with options' * (name in ELEMENTWISE)}, which the compiler lacks")
        elif method == "__call__":
            result = ELEMENTWISE[name](*bare(inputs))
        else:
            counted = [each(node, part) for part in inputs] if name in ("add", "multiply") else inputs
            result = _reduced(getattr(ELEMENTWISE[name], method), *bare(counted), **options)
        if not out:
            return wrapped(result)
        out[0][...] = wrapped(result)
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        from optdeceive.dynamics.compiler.functions import FUNCTIONS

        name, varying = function.__name__, varies([*arguments, *options.values()])
        if name in FUNCTIONS and (varying or name.endswith(("_like", "array"))):
            return FUNCTIONS[name](*arguments, **options)
        if name in REARRANGING or (varying and name in ARITHMETIC):
            result = _on_items(function, arguments, options)
            return as_array(result) if name in JOINING else result
        if varying:
            raise Untraceable(f"it uses {name}, which the compiler lacks")
        return wrapped(function(*plain(arguments), **plain(options)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in METHODS:
            return partial(getattr(np, name), self)
        if name not in REARRANGING:
            raise Untraceable(f"it uses .{name}, which the compiler lacks")
        found = getattr(self.items, name)
        return (lambda *given, **named: wrapped(found(*plain(given), **named))) if callable(found) else wrapped(found)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if all(map(is_truth, self.items.flat)) else float) if varies(self) else plain(self).dtype

    def astype(self, dtype: Any, **_: Any) -> Any:
        """Whole numbers are held as reals."""
        if not varies(self):
            return wrapped(plain(self).astype(dtype))
        converted = each(partial(node, kind=TRUTH if np.dtype(dtype) == bool else REAL), self)
        return np.trunc(converted) if np.dtype(dtype).kind in "iu" else converted

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return map(wrapped, self.items)

    def __getitem__(self, key: Any) -> Any:
        """A mask picks the one rollout that is traced in any case. It has its effect when that is assigned."""
        if not varies(key):
            return wrapped(self.items[plain(key)])
        if (masking := self._masking(key)) is None:
            return _looked_up(self, key)
        return each(partial(apply, "masked"), self.items[masking[1]]).astype(self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.items.dtype != object:
            raise Untraceable("it writes to a large array")
        if varies(key):
            if (masking := self._masking(key)) is None:
                raise Untraceable("it assigns at a place that varies, which needs np.where")
            mask, key = masking
            before = self[key]
            value = np.where(mask.reshape((-1,) + (1,) * (before.ndim - 1)), value, before)
        self.items[plain(key)] = as_array(value, self.dtype).items[()]

    def _masking(self, key: Any) -> "tuple[Traced, Any] | None":
        """A mask that leads the key, and the key that picks what it could."""
        mask, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(mask, Traced) or mask.dtype != bool or not all(isinstance(at, int | slice) for at in rest):
            return None
        return mask, (np.ones(mask.shape, dtype=bool), *rest)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(plain(self), dtype=dtype, copy=copy)

    def __float__(self) -> float:
        return float(plain(self))

    def __index__(self) -> int:
        return plain(self).__index__()

    def __bool__(self) -> bool:
        return bool(self.items.item() if self.items.size == 1 else plain(self))


def _on_items(function: Any, arguments: Any, options: Any) -> Any:
    if function.__name__ in ARITHMETIC:  # a large product is refused before its nodes are made
        graph.require_few(max(getattr(array, "size", 0) for array in arguments))
    return wrapped(function(*bare(arguments), **bare(options)))


def _reduced(method: Any, array: Any, *others: Any, **options: Any) -> Any:
    """A ufunc made in Python reduces along one axis at a time."""
    if method.__name__ != "reduce" or isinstance(axis := options.get("axis", 0), int | np.integer):
        return method(array, *others, **options)
    axes = sorted(range(array.ndim) if axis is None else np.mod(axis, array.ndim), reverse=True)
    return reduce(lambda rest, along: method(rest, **options | {"axis": along}), axes, array)


def _looked_up(traced: Traced, key: Any) -> Traced:
    """table[i, j] with indices that vary. One that is out of range gives NaN as the position."""
    key = key if isinstance(key, tuple) else (key,)
    while key[-1] is Ellipsis or (isinstance(key[-1], slice) and key[-1] == slice(None)):
        key = key[:-1]
    if varies(traced) or any(
        at is None or at is Ellipsis or isinstance(at, slice) or as_array(at).dtype == bool for at in key
    ):
        raise Untraceable("it picks by a rollout's value from an array that varies, or with slices or masks")
    table, position = plain(traced), 0
    for at, length in zip(key, table.shape, strict=False):
        position = position * length + np.where(abs(at + 0.5) < length, np.trunc(at + (at < 0) * length), np.nan)
    shape, offset = table.shape[len(key) :], wrapped(Node("constant", REAL, detail=table))  # tables are joined later
    places = np.add.outer(position * math.prod(shape) + offset, np.arange(math.prod(shape)).reshape(shape))
    return each(partial(apply, "lookup"), places).astype(bool if table.dtype == bool else float)
