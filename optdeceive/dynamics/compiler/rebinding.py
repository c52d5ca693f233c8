"""A copy of a user's function whose plain arrays are traced too.

NumPy offers no hook for `table[index]`, `np.asarray(x)` or `out[:, 0] = value` on a plain array. So the copy's names
for arrays, and for NumPy itself, are bound to stand-ins. The user's own objects are not touched.
"""

from contextlib import suppress
from copy import copy
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from optdeceive.dynamics.compiler.traced import FUNCTIONS, Traced, wrapped


class _NumPy:
    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if name in ("array", "asarray", "take"):
            return FUNCTIONS[name]
        if name in ("zeros", "ones", "empty", "full"):
            return lambda *given, **named: wrapped(found(*given, **named))
        return found


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(part) for part in code.co_consts if isinstance(part, CodeType)))


def rebound(value: Any, home: str, seen: dict[int, Any]) -> Any:
    """Only functions of the module `home` are entered: the rest are libraries'."""
    inner = partial(rebound, home=home, seen=seen)
    if id(value) in seen:
        return seen[id(value)]
    if value is np:
        return _NumPy()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return Traced(value.copy())
    if isinstance(value, partial):
        return partial(inner(value.func), *map(inner, value.args), **{k: inner(v) for k, v in value.keywords.items()})
    if isinstance(value, MethodType):
        return MethodType(inner(value.__func__), inner(value.__self__))
    if getattr(value, "__module__", None) != home or isinstance(value, type) or not hasattr(value, "__dict__"):
        return value
    if not isinstance(value, FunctionType):
        twin = copy(value)
        seen[id(value)] = seen[id(twin)] = twin
        methods = {name: getattr(twin, name) for name, part in vars(type(value)).items() if type(part) is FunctionType}
        vars(twin).update({name: inner(part) for name, part in (methods | vars(value)).items()})
        return twin
    scope, cells = dict(value.__globals__), tuple(CellType() for _ in value.__closure__ or ())
    seen[id(value)] = twin = FunctionType(value.__code__, scope, closure=cells)
    scope |= {name: inner(scope[name]) for name in _names(value.__code__) & scope.keys()}
    twin.__defaults__, twin.__kwdefaults__ = tuple(map(inner, value.__defaults__ or ())), value.__kwdefaults__
    for cell, own in zip(cells, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is still empty
            cell.cell_contents = inner(own.cell_contents)
    return twin


def with_traced_arrays(function: Any) -> Any:
    own = function
    while isinstance(own, partial):
        own = own.func
    return rebound(function, getattr(own, "__module__", ""), {})
