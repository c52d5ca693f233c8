"""Loops that are written once, and run by Python on small inputs and by numba on the rest.

Loading numba takes longer than a small job, and its first compilation much longer. Both ways round identically.
"""

import zlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, ClassVar, TypeAlias

Array: TypeAlias = Any
PYTHON_STEPS = (
    400_000  # a process interprets about this many steps, a fifth of a second, before numba repays its loading
)

_interpreted = 0.0


def worth_compiling(steps: float) -> bool:
    """Whether a job of this many inner steps should be compiled. Small jobs add up."""
    global _interpreted
    _interpreted += steps
    return _interpreted > PYTHON_STEPS


def backend() -> str:
    return "numba" if worth_compiling(0) else "python"


class Kernel:
    """Decorates a function in numba's subset of Python. It may call other kernels by their global names."""

    options: ClassVar[dict[str, bool]] = {}

    def __init__(self, function: Callable[..., Any], **bound: "Kernel") -> None:
        self.function = FunctionType(function.__code__, function.__globals__ | bound) if bound else function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    @cached_property
    def _callees(self) -> "dict[str, Kernel]":
        named = {name: self.function.__globals__.get(name) for name in self.function.__code__.co_names}
        return {name: value for name, value in named.items() if isinstance(value, Kernel)}

    @cached_property
    def _version(self) -> int:
        """Numba renews a cache only when the kernel's own file changes, so the cache's name covers the callees'."""
        callees = repr([(callee.function.__name__, callee._version) for callee in self._callees.values()])
        return zlib.crc32(callees.encode() + Path(self.function.__code__.co_filename).read_bytes())

    @cached_property
    def compiled(self) -> Any:
        from numba import njit

        scope = self.function.__globals__ | {name: callee.compiled for name, callee in self._callees.items()}
        function = FunctionType(self.function.__code__, scope)
        function.__qualname__ += f"_{self._version:x}"
        return njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **self.options)(function)


def fitting(kernel: Kernel, steps: float) -> Any:
    """The kernel, compiled if a job of this many inner steps is worth that."""
    return kernel.compiled if worth_compiling(steps) else kernel


class Leaf(Kernel):
    """A short kernel that allocates nothing. Counting references to its arrays would take longer than its work."""

    options: ClassVar = {"_nrt": False, "forceinline": True}
