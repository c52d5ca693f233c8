"""Kernels for this processor, kept in memory and on disk.

They come from llvmlite, which is numba's code generator. Numba itself would take half a second to load and several to
compile, and would vectorise only some models.
"""

import ctypes
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding
from platformdirs import user_cache_path

from optdeceive.core.errors import InputError
from optdeceive.dynamics.compiler.lowering import Stage, lower
from optdeceive.io.files import write_atomically

SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_uint64] * 6)  # calls release the interpreter
REGISTERS = 4  # for each value: independent ones hide the latency of long formulas
LONG_STEP = 1_500  # operations; so many hide it themselves, and wide values would be slow to compile
_llvm = Lock()


@cache
def _host() -> tuple[str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@cache
def _compiler_version() -> bytes:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return repr((llvmlite.__version__, _host())).encode() + b"".join(map(Path.read_bytes, sources))


def _machine() -> Any:
    name, features = _host()
    return binding.Target.from_default_triple().create_target_machine(name, features, opt=2, jit=True)


def _compile(stage: Stage, dtype: np.dtype[Any]) -> bytes:
    from optdeceive.dynamics.compiler.llvm import Emitter

    machine, features = _machine(), _host()[1].split(",")
    width = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
    lowered = lower(stage, dtype)
    registers = REGISTERS if len(lowered.step.instructions) < LONG_STEP else 1
    module = binding.parse_assembly(Emitter(dtype, registers * width // dtype.itemsize).kernel(lowered))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _machine_code(stage: Stage, dtype: np.dtype[Any]) -> bytes:
    """A file on disk begins with the hash of the rest, so that a damaged one is compiled again."""
    folder = Path(os.environ.get("OPTDECEIVE_CACHE") or user_cache_path("optdeceive"))
    path = folder / f"{hashlib.sha256(repr((stage, dtype)).encode() + _compiler_version()).hexdigest()}.kernel"
    with suppress(OSError):
        saved = path.read_bytes()
        if saved[:32] == hashlib.sha256(saved[32:]).digest():
            return saved[32:]
    code = _compile(stage, dtype)
    with suppress(InputError):  # a cache that cannot be written only costs time
        write_atomically({path: lambda draft: draft.write_bytes(hashlib.sha256(code).digest() + code)}, mode=0o600)
    return code


@lru_cache(maxsize=256)
def kernel(stage: Stage, dtype: np.dtype[Any]) -> Callable[..., None]:
    with _llvm:
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(_machine_code(stage, dtype)))
        engine.finalize_object()
        function = SIGNATURE(engine.get_function_address("roll_out"))
    function.engine = engine  # type: ignore[attr-defined]  # it owns the code
    return lambda *arguments: function(*[array.ctypes.data for array in arguments[:4]], *arguments[4:])
