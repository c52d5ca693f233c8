"""A traced step whose noise the caller gives, and whose cost can be softened.

A search cannot climb a flat cost. So with a softness above 0, each comparison in the cost becomes a degree of truth
that falls off slowly with its margin, and exponentials get heavy tails. The dynamics never change.
"""

import math
from functools import lru_cache

from optdeceive.dynamics.compiler.graph import REAL, TRUTH, Instruction, Node, apply, isnan, node, record, where
from optdeceive.dynamics.compiler.lowering import Stage

SOFT_INFINITY = 1e6  # stands for a forbidden path's cost, which cannot be blended


@lru_cache(maxsize=256)
def driven_stage(stage: Stage, draws: int) -> Stage:
    """Its state is the model's, then so many noises, then the softness. It draws nothing itself."""
    extra_rows = [Node("input", REAL, detail=("row", stage.states + at)) for at in range(draws + 1)]
    softness = extra_rows[-1]
    actions = set(stage.tape.outputs[stage.states + 1 :])
    exact: list[Node] = []
    soft: list[Node] = []
    for position, instruction in enumerate(stage.tape.instructions):
        if instruction.op == "input" and instruction.detail[0] == "noise":
            value = extra_rows[instruction.detail[1]]
        else:
            arguments = tuple(exact[at] for at in instruction.arguments)
            value = Node(instruction.op, instruction.kind, arguments, instruction.detail)
        exact.append(value)
        if position in actions or instruction.op in ("input", "lookup"):
            soft.append(value)
        else:
            soft.append(_softened(instruction, value, [soft[at] for at in instruction.arguments], softness))
    outputs = [exact[at] for at in stage.tape.outputs]
    state = outputs[: stage.states]
    cost = where(softness > 0, soft[stage.tape.outputs[stage.states]], outputs[stage.states])
    tape = record([*state, *extra_rows, cost, *outputs[stage.states + 1 :]])
    return Stage(tape, stage.states + len(extra_rows), 0, stage.normal)


def _softened(instruction: Instruction, exact: Node, arguments: list[Node], softness: Node) -> Node:
    """A real number, which for a truth lies between 0 and 1."""
    op = instruction.op
    if op in ("eq", "ne") and instruction.arguments[0] == instruction.arguments[1]:  # a test for NaN
        return node(exact)
    if op in ("lt", "le", "eq", "ne"):
        margin = arguments[1] - arguments[0]
        nearness = softness / (softness + abs(margin))
        if op in ("lt", "le"):
            degree = where(margin > 0, 1 - nearness / 2, nearness / 2)
        else:
            degree = nearness if op == "eq" else 1 - nearness
        return where(isnan(degree), node(exact), degree)
    if op == "select":
        degree = arguments[0]
        yes, no = (where(branch.equals(math.inf), SOFT_INFINITY, branch) for branch in arguments[1:])
        blend = degree * yes + (1 - degree) * no
        return where(isnan(blend), node(exact), blend)
    if instruction.kind == TRUTH:
        return _soft_logic(op, arguments)
    if op in ("count", "masked"):
        return arguments[0]
    if op == "exp":
        return _soft_exp(arguments[0], softness)
    if op == "expm1":
        return _soft_exp(arguments[0], softness) - 1
    if op == "tanh":
        return 2 / (1 + _soft_exp(-2 * arguments[0], softness)) - 1
    return Node(op, REAL, tuple(arguments), instruction.detail)


def _soft_logic(op: str, degrees: list[Node]) -> Node:
    if op == "not":
        return 1 - degrees[0]
    first, second = degrees
    if op == "xor":
        return abs(first - second)
    return where(first < second, first, second) if op == "and" else where(first < second, second, first)


def _soft_exp(power: Node, softness: Node) -> Node:
    """(1 + softness |power|) to the ±1 / softness, which tends to exp(power) as the softness falls."""
    return apply("exp", apply("copysign", apply("log1p", softness * abs(power)) / softness, power))
