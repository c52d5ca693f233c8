"""A lowered step as an LLVM module. Each value is a vector with a lane for each rollout, so it always vectorises."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from optdeceive.dynamics.compiler.graph import BITS, REAL, TRUTH, WIDE, Instruction
from optdeceive.dynamics.compiler.lowering import ARGUMENTS, Lowered
from optdeceive.dynamics.compiler.noise import DRAWS

FLAG, WORD, LONG, DOUBLE, POINTER = ir.IntType(1), ir.IntType(32), ir.IntType(64), ir.DoubleType(), ir.PointerType()
REAL_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
WHOLE_OPS = {"and": "and_", "or": "or_", "not": "not_", "shr": "lshr"} | {
    op: op for op in ("add", "sub", "mul", "xor", "shl")
}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
CASTS = {"bits": "bitcast", "from_bits": "bitcast", "count": "uitofp", "float": "sitofp", "narrow": "trunc"}
INTRINSICS = ("fma", "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign")


class Emitter:
    def __init__(self, dtype: np.dtype[Any], lanes: int) -> None:
        self.dtype, self.lanes, self.module = dtype, lanes, ir.Module()
        self.real = DOUBLE if dtype.itemsize == 8 else ir.FloatType()
        elements = {REAL: self.real, TRUTH: FLAG, BITS: ir.IntType(8 * dtype.itemsize), WIDE: LONG}
        self.types = {kind: ir.VectorType(element, lanes) for kind, element in elements.items()}
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [POINTER] * 4 + [LONG] * 6), "roll_out")
        self.given = dict(zip(ARGUMENTS, function.args, strict=True))
        for array in function.args[:4]:
            array.add_attribute("noalias")
        self.ir = ir.IRBuilder(function.append_basic_block())
        self.inputs: dict[str, Callable[[int], Any]] = {}

    def kernel(self, lowered: Lowered) -> str:
        build, given, vector = self.ir, self.given, self.types[REAL]
        rows = [build.alloca(vector) for _ in lowered.step.outputs]
        noise = build.alloca(vector, LONG(lowered.calls * DRAWS + 1))
        with self.counting(LONG(0), given["count"], self.lanes) as begin:
            homes = [build.add(build.mul(given["count"], LONG(row)), begin) for row in range(len(rows))]
            for row, home in zip(rows[: lowered.carried], homes, strict=False):
                build.store(self.load("rows", home, vector), row)
            ids = build.zext(self.load("ids", begin, ir.VectorType(WORD, self.lanes)), self.types[WIDE])
            with self.counting(given["first"], given["last"]) as time:
                phase, since = build.urem(time, LONG(lowered.span)), build.sub(time, given["first"])
                due = build.or_(*(build.icmp_unsigned("==", count, LONG(0)) for count in (phase, since)))
                with build.if_then(due), self.counting(LONG(0), LONG(lowered.calls)) as call:
                    number = build.add(build.mul(build.udiv(time, LONG(lowered.span)), LONG(lowered.calls)), call)
                    self.inputs = {"id": lambda _: ids, "call": lambda _: self.spread(number)}
                    self.inputs |= {name: lambda _, name=name: self.spread(given[name]) for name in ("seed", "stream")}
                    for at, value in enumerate(lowered.noise.replay(self.emit)):
                        build.store(value, build.gep(noise, [self.offset(call, LONG(DRAWS), at)]))
                self.inputs = {
                    "row": lambda at: build.load(rows[at]),
                    "time": lambda _: self.spread(build.sitofp(time, self.real)),
                    "noise": lambda at: build.load(build.gep(noise, [self.offset(phase, LONG(lowered.draws), at)])),
                    "parameter": lambda at: self.spread(self.load("parameters", self.offset(time, given["pitch"], at))),
                }
                for row, value in zip(rows, lowered.step.replay(self.emit), strict=True):
                    build.store(value, row)
            for row, home in zip(rows, homes, strict=True):
                build.store(build.load(row), build.gep(given["rows"], [home], source_etype=self.real), align=4)
        build.ret_void()
        return str(self.module)

    def emit(self, instruction: Instruction, arguments: list[Any]) -> Any:
        build, (op, kind, _, detail), vector = self.ir, instruction, self.types[instruction.kind]
        if op == "input":
            name, at = detail
            return self.inputs[name](at)
        if op == "constant":
            return self.spread(vector.element(detail))
        if op == "select":
            return build.select(*arguments)
        if op in CASTS:
            return getattr(build, CASTS[op])(arguments[0], vector)
        if op in COMPARISONS:
            real = build.fcmp_unordered if op == "ne" else build.fcmp_ordered
            return (real if arguments[0].type == self.types[REAL] else build.icmp_unsigned)(COMPARISONS[op], *arguments)
        if op in (methods := REAL_OPS if kind == REAL else WHOLE_OPS):
            return getattr(build, methods[op])(*arguments)
        if op in INTRINSICS:
            return self.call(f"llvm.{op}.v{self.lanes}f{8 * self.dtype.itemsize}", arguments)
        if op == "lookup":
            places = build.fptosi(arguments[0], ir.VectorType(WORD, self.lanes))
            return self.by_lane(lambda place: self.load("tables", place), [places])
        if op != "rare":
            return self.from_library(op, arguments)
        condition, usual, *arguments = arguments
        before, flags = build.block, ir.IntType(self.lanes)
        with build.if_then(build.icmp_unsigned("!=", build.bitcast(condition, flags), flags(0)), likely=False):
            mended, mending = build.select(condition, self.from_library(str(detail), arguments), usual), build.block
        value = build.phi(vector)
        value.add_incoming(usual, before)
        value.add_incoming(mended, mending)
        return value

    def from_library(self, name: str, arguments: Sequence[Any]) -> Any:
        """A function of the C library, in double precision."""
        build = self.ir
        return self.by_lane(
            lambda *xs: build.fptrunc(self.call(name, [build.fpext(x, DOUBLE) for x in xs]), self.real), arguments
        )

    def by_lane(self, scalar: Callable[..., Any], vectors: Sequence[Any]) -> Any:
        """A loop through memory, which keeps the kernel short and its registers free."""
        build = self.ir
        with build.goto_entry_block():
            *sources, target = [build.alloca(kind) for kind in (*(vector.type for vector in vectors), self.types[REAL])]
        for vector, source in zip(vectors, sources, strict=True):
            build.store(vector, source)
        with self.counting(LONG(0), LONG(self.lanes)) as lane:
            *places, place = [
                build.gep(build.bitcast(slot, slot.allocated_type.element.as_pointer()), [lane])
                for slot in (*sources, target)
            ]
            build.store(scalar(*map(build.load, places)), place)
        return build.load(target)

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        return self.ir.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def offset(self, row: Any, pitch: Any, column: int) -> Any:
        return self.ir.add(self.ir.mul(row, pitch), LONG(column))

    def load(self, array: str, position: Any, kind: Any = None) -> Any:
        place = self.ir.gep(self.given[array], [position], source_etype=WORD if array == "ids" else self.real)
        return self.ir.load(place, align=4, typ=kind or self.real)

    def spread(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = self.ir.insert_element(empty, scalar, WORD(0))
        return self.ir.shuffle_vector(first, empty, ir.VectorType(WORD, self.lanes)(None))

    @contextmanager
    def counting(self, begin: Any, end: Any, step: int = 1) -> Iterator[Any]:
        build, before = self.ir, self.ir.block
        test, body, after = (build.append_basic_block() for _ in range(3))
        build.branch(test)
        build.position_at_end(test)
        index = build.phi(LONG)
        build.cbranch(build.icmp_signed("<", index, end), body, after)
        build.position_at_end(body)
        yield index
        index.add_incoming(begin, before)
        index.add_incoming(build.add(index, LONG(step)), build.block)
        build.branch(test)
        build.position_at_end(after)
