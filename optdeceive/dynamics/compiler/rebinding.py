"""A copy of a user's function whose plain arrays are traced too.

NumPy offers no hook for `table[index]`, `np.asarray(x)` or `out[:, 0] = value` on a plain array. So the copy's names
for arrays, and for NumPy itself, are bound to stand-ins. The user's own objects are not touched.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from optdeceive.dynamics.compiler.functions import FUNCTIONS
from optdeceive.dynamics.compiler.traced import wrapped
from optdeceive.dynamics.own_code import cells_of, globals_of, is_own


class _Columns:
    def __getitem__(self, parts: Any) -> Any:
        return np.column_stack(parts)


class _Module:
    def __init__(self, module: ModuleType, stand_in: Callable[[Any], Any]) -> None:
        self._module, self._stand_in = module, stand_in

    def __getattr__(self, name: str) -> Any:
        return self._stand_in(getattr(self._module, name))


def _traced(make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **named: wrapped(make(*given, **named))


STAND_INS: dict[int, Any] = {id(getattr(np, name)): FUNCTIONS[name] for name in ("array", "asarray", "take")}
STAND_INS |= {id(make): _traced(make) for make in (np.zeros, np.ones, np.empty, np.full)} | {id(np.c_): _Columns()}


def with_traced_arrays(function: Any) -> Any:
    twins = dict(STAND_INS)

    def inner(value: Any) -> Any:
        if id(value) in twins:
            return twins[id(value)]
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return wrapped(value)
        if type(value) in (list, tuple):
            return type(value)(map(inner, value))
        if type(value) is dict:
            return {key: inner(part) for key, part in value.items()}
        if isinstance(value, partial):
            return partial(inner(value.func), *inner(value.args), **inner(value.keywords))
        if isinstance(value, MethodType):
            return MethodType(inner(value.__func__), inner(value.__self__))
        if isinstance(value, ModuleType):
            return _Module(value, inner) if value is np or is_own(value) else value
        if not is_own(value) or isinstance(value, type) or not hasattr(value, "__dict__"):
            return value
        return of_function(value) if isinstance(value, FunctionType) else of_object(value)

    def of_object(value: Any) -> Any:
        twin = copy(value)
        twins[id(value)] = twins[id(twin)] = twin
        methods = {name: getattr(twin, name) for name, part in vars(type(value)).items() if type(part) is FunctionType}
        vars(twin).update(inner(methods | vars(value)))
        return twin

    def of_function(value: FunctionType) -> FunctionType:
        scope, cells = dict(value.__globals__), tuple(CellType() for _ in value.__closure__ or ())
        twins[id(value)] = twin = FunctionType(value.__code__, scope, closure=cells)
        scope |= inner(globals_of(value))
        twin.__defaults__, twin.__kwdefaults__ = inner(value.__defaults__), inner(value.__kwdefaults__)
        for position, content in cells_of(value).items():
            cells[position].cell_contents = inner(content)
        return twin

    return inner(function)
