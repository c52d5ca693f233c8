"""Kernels for NVIDIA GPUs, through CuPy, which caches them. A thread keeps one rollout in its registers.

They run the same operations as the CPU's kernels. Their source holds only numbers and the words in this file.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from optdeceive.core.errors import InputError, quoted
from optdeceive.dynamics.compiler.graph import REAL, Instruction, Tape
from optdeceive.dynamics.compiler.lowering import Lowered, Stage, lower
from optdeceive.dynamics.compiler.noise import DRAWS

THREADS = 128
OPTIONS = ("--fmad=false",)  # fusing of its own accord would round differently from NumPy
SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
SYMBOLS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
FORMS = {op: f"{{0}} {symbol} {{1}}" for op, symbol in SYMBOLS.items()}
FORMS |= {"neg": "-{0}", "not": "!{0}", "select": "{0} ? {1} : {2}", "count": "{0}", "narrow": "{0}"}
FORMS |= {"float": "(int){0}", "bits": "as_bits({0})", "from_bits": "as_real({0})", "lookup": "tables[(int){0}]"}
INPUTS = {"row": "row[{0}]", "time": "time", "noise": "noise[{0}]", "parameter": "parameters[time * pitch + {0}]"}
PRECISIONS = {
    4: ("float", "unsigned int", "__float_as_uint", "__uint_as_float"),
    8: ("double", "unsigned long long", "__double_as_longlong", "__longlong_as_double"),
}
SOURCE = """
typedef {0} real;
typedef {1} bits;
typedef unsigned long long wide;
typedef bool truth;
#define as_bits {2}
#define as_real {3}

extern "C" __global__ void roll_out(
    real* __restrict__ rows, const unsigned int* __restrict__ ids, const real* __restrict__ parameters,
    const real* __restrict__ tables, wide count, wide first, wide last, wide pitch, wide seed, wide stream
) {{
    const wide lane = (wide)blockIdx.x * blockDim.x + threadIdx.x;
    if (lane >= count) return;
    const wide id = ids[lane];
    real row[{rows}], noise[{pool} + 1];
    {load}
    for (unsigned int time = first - first % {span}; time < last; time++) {{
        if (time % {span} == 0) {{
            #pragma unroll
            for (int part = 0; part < {calls}; part++) {{
                const wide call = time / {span} * {calls} + part;
                {noise}
            }}
        }}
        if (time >= first) {{
            {step}
        }}
        {shift}
    }}
    {store}
}}
"""


def _statements(tape: Tape, dtype: np.dtype[Any], target: str) -> str:
    lines: list[str] = []

    def emit(instruction: Instruction, arguments: list[str]) -> str:
        op, kind, _, detail = instruction
        if op == "input":
            name, at = detail
            value = INPUTS.get(name, str(name)).format(at)
        elif op == "constant" and kind == REAL:
            value = f"as_real({np.array(detail, dtype).view(f'u{dtype.itemsize}')}ull)"
        elif op == "constant":
            value = f"{detail}ull"
        elif op == "rare":
            value = (
                f"{arguments[0]} ? (real){detail}({', '.join(f'(double){x}' for x in arguments[2:])}) : {arguments[1]}"
            )
        else:
            value = FORMS[op].format(*arguments) if op in FORMS else f"{op}({', '.join(arguments)})"
        lines.append(f"const {kind} v{len(lines)} = {value};")
        return f"v{len(lines) - 1}"

    results = [f"{target.format(at)} = {value};" for at, value in enumerate(tape.replay(emit))]
    return "\n".join(lines + results)


def source(lowered: Lowered, dtype: np.dtype[Any]) -> str:
    """Each step shifts the next one's noise to the front: an index that varied would move it out of the registers."""
    rows, pool = len(lowered.step.outputs), lowered.calls * DRAWS
    return SOURCE.format(
        *PRECISIONS[dtype.itemsize],
        rows=rows,
        pool=pool,
        span=lowered.span,
        calls=lowered.calls,
        load=" ".join(f"row[{at}] = rows[{at} * count + lane];" for at in range(lowered.carried)),
        noise=_statements(lowered.noise, dtype, f"noise[{DRAWS} * part + {{}}]"),
        step=_statements(lowered.step, dtype, "row[{}]"),
        shift=" ".join(f"noise[{at}] = noise[{at + lowered.draws}];" for at in range(pool - lowered.draws)),
        store=" ".join(f"rows[{at} * count + lane] = row[{at}];" for at in range(rows)),
    )


def require_gpu() -> Any:
    """CuPy, if it has a device to run on."""
    try:
        import cupy

        cupy.cuda.Device().compute_capability  # noqa: B018 - it raises without a driver or a device
    except (ImportError, RuntimeError) as fault:
        remedy = "Use `device: cpu`, or install the extra with `pip install 'optdeceive[gpu]'` beside an NVIDIA GPU."
        raise InputError(f"there is no GPU to use ({quoted(str(fault))})", remedy, key=("device",)) from None
    return cupy


@lru_cache(maxsize=256)
def kernel(stage: Stage, dtype: np.dtype[Any]) -> Callable[..., None]:
    raw = require_gpu().RawKernel(source(lower(stage, dtype), dtype), "roll_out", OPTIONS)

    def launch(*arguments: Any) -> None:
        raw((-(-arguments[4] // THREADS),), (THREADS,), (*arguments[:4], *map(np.uint64, arguments[4:])))

    return launch
