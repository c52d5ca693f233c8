"""One rollout's arithmetic, as a graph of scalars and as a tape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

REAL, TRUTH, BITS, WIDE = "real", "truth", "bits", "wide"  # the last two are unsigned: a real's width, and 64 bits
MOST_OPERATIONS = 10_000  # of one step; compiling more would take longer than most solves


class Untraceable(BaseException):
    """The model does something that the compiler cannot follow. Its own `except Exception` must not hide that."""


def require_few(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise Untraceable(f"a step has more than {MOST_OPERATIONS:,} numbers and operations")


def _binary(op: str, swapped: bool = False, gives: str | None = None) -> Callable[["Node", Any], "Node"]:
    def method(self: "Node", other: Any) -> "Node":
        kind = TRUTH if self.kind == TRUTH and op in ("and", "or", "xor") else REAL if self.kind == TRUTH else self.kind
        pair = node(self, kind), node(other, kind)
        return Node(op, gives or kind, pair[::-1] if swapped else pair)

    return method


class Node:
    __slots__ = ("arguments", "detail", "kind", "op")

    def __init__(self, op: str, kind: str, arguments: tuple["Node", ...] = (), detail: Any = None) -> None:
        self.op, self.kind, self.arguments, self.detail = op, kind, arguments, detail

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt", gives=TRUTH), _binary("lt", swapped=True, gives=TRUTH)
    __le__, __ge__ = _binary("le", gives=TRUTH), _binary("le", swapped=True, gives=TRUTH)
    equals, differs = _binary("eq", gives=TRUTH), _binary("ne", gives=TRUTH)

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __abs__(self) -> "Node":
        return apply("fabs", self)

    def __invert__(self) -> "Node":
        return Node("not", TRUTH, (node(self, TRUTH),))

    def __bool__(self) -> NoReturn:
        raise Untraceable("it branches on a rollout's value, which needs np.where")

    def cast(self, op: str, kind: str) -> "Node":
        return Node(op, kind, (self,))


def node(value: Any, kind: str = REAL) -> Node:
    """A number or a node as a node of this kind. Truths and reals convert as they do in NumPy."""
    if not isinstance(value, Node):
        if kind == TRUTH:
            return node(value).differs(0)
        return Node("constant", kind, detail=float(value) if kind == REAL else int(value))
    if value.kind == kind:
        return value
    return value.differs(0) if kind == TRUTH else value.cast("count", REAL)


def apply(op: str, *arguments: Any) -> Node:
    """A real function of reals, under its name in C if it has one."""
    return Node(op, REAL, tuple(map(node, arguments)))


def is_truth(value: Any) -> bool:
    return value.kind == TRUTH if isinstance(value, Node) else isinstance(value, bool | np.bool_)


def where(condition: Any, yes: Any, no: Any) -> Node:
    kind = TRUTH if is_truth(yes) and is_truth(no) else REAL
    return Node("select", kind, (node(condition, TRUTH), node(yes, kind), node(no, kind)))


def isnan(value: Any) -> Node:
    return node(value).differs(value)


class Instruction(NamedTuple):
    op: str
    kind: str
    arguments: tuple[int, ...]
    detail: Any


class Tape(NamedTuple):
    """Instructions that refer to earlier ones by position. Equal tapes share a kernel."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def replay(self, run: Callable[[Instruction, list[Any]], Any]) -> list[Any]:
        """The outputs, where `run` gives an instruction's value from those of its arguments."""
        values: list[Any] = []
        for instruction in self.instructions:
            values.append(run(instruction, [values[at] for at in instruction.arguments]))
        return [values[at] for at in self.outputs]


def record(outputs: Sequence[Node], parameters: list[Any] | None = None) -> Tape:
    """The tape of what the outputs need, without repeats. Given a list, every constant moves there as a parameter."""
    positions: dict[Instruction, int] = {}
    placed: dict[Node, int] = {}
    waiting = list(outputs[::-1])
    while waiting:
        item = waiting.pop()
        if item in placed:
            continue
        if missing := [argument for argument in item.arguments if argument not in placed]:
            waiting += [item, *missing[::-1]]
            continue
        if item.op == "constant" and parameters is not None:
            instruction = Instruction("input", REAL, (), ("parameter", len(parameters)))
            parameters.append(item.detail)
        else:
            instruction = Instruction(item.op, item.kind, tuple([placed[part] for part in item.arguments]), item.detail)
        placed[item] = positions.setdefault(instruction, len(positions))
    return Tape(tuple(positions), tuple(placed[output] for output in outputs))
