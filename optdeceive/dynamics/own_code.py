"""Telling a user's code from the libraries', and finding what it refers to."""

import random
import sys
import sysconfig
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from traceback import extract_tb
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
MOST_VISITED = 10_000


def is_own(value: Any) -> bool:
    """Whether a function, module or object comes from outside the installed packages."""
    if isinstance(value, FunctionType):
        return not value.__code__.co_filename.startswith(LIBRARIES)
    module = value if isinstance(value, ModuleType) else sys.modules.get(type(value).__module__)
    if module is None or module.__name__ == "__main__" or isinstance(value, SimpleNamespace):
        return True
    return not (getattr(module, "__file__", None) or LIBRARIES[0]).startswith(LIBRARIES)


def own_line(error: BaseException) -> str:
    """The user's last line in a traceback."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.startswith(LIBRARIES)]
    frames = [frame for frame in frames if not frame.filename.endswith(".pyx")]
    return f" on line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(part) for part in code.co_consts if isinstance(part, CodeType)))


def globals_of(function: FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function.__code__) & function.__globals__.keys()}


def cells_of(function: FunctionType) -> dict[int, Any]:
    contents = {}
    for position, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # it is still empty
            contents[position] = cell.cell_contents
    return contents


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)[:100]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if not is_own(value):
        return ()
    if isinstance(value, FunctionType):
        return *globals_of(value).values(), *cells_of(value).values(), value.__defaults__, value.__kwdefaults__
    return *getattr(value, "__dict__", {}).values(), *vars(type(value)).values()


def generator_states(functions: Iterable[Any]) -> Callable[[], list[Any]]:
    """Reads the state of every random generator that the functions refer to, and of the two global ones."""
    readers: list[Callable[[], Any]] = [random.getstate, partial(np.random.get_state, legacy=False)]
    waiting, visited = list(functions), dict[int, Any]()
    while waiting and len(visited) < MOST_VISITED:
        if id(value := waiting.pop()) not in visited:
            visited[id(value)] = value
            if isinstance(value, np.random.Generator | np.random.RandomState) or type(value) is random.Random:
                readers.append(getattr(value, "bit_generator", value).__getstate__)
            else:
                waiting += _parts(value)
    return lambda: [read() for read in readers]
