"""From a traced step to what a kernel runs: machine operations only, with the noise and the rules for the total."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from optdeceive.dynamics.compiler import noise
from optdeceive.dynamics.compiler.elementary import Elementary, fma
from optdeceive.dynamics.compiler.graph import REAL, Instruction, Node, Tape, record, where

ARGUMENTS = ("rows", "ids", "parameters", "tables", "count", "first", "last", "pitch", "seed", "stream")
"""Of every kernel: four arrays, then 64-bit numbers. It moves `count` rollouts from step `first` to step `last`.

`rows` has a row of `count` for each component of the state, for the total cost, and for each component of the last
action. The parameters of successive steps lie `pitch` apart.
"""


class Stage(NamedTuple):
    """One form of step. Its tape gives the next state, the cost and the action."""

    tape: Tape
    states: int
    draws: int
    normal: bool


class Lowered(NamedTuple):
    """`step` gives the new rows. Every `span` steps, `noise` runs `calls` times to draw for all of them."""

    step: Tape
    noise: Tape
    carried: int
    draws: int
    span: int
    calls: int


def lower(stage: Stage, dtype: np.dtype[Any]) -> Lowered:
    functions, indices = Elementary(dtype), []

    def expand(instruction: Instruction, arguments: list[Node]) -> Node:
        if instruction.op == "masked":
            return arguments[0]
        if instruction.op == "lookup":
            indices.append(index := arguments[0])
            arguments = [where(index >= 0, index, 0)]
        if hasattr(functions, instruction.op):
            return getattr(functions, instruction.op)(*arguments)
        return Node(instruction.op, instruction.kind, tuple(arguments), instruction.detail)

    outputs = stage.tape.replay(expand)
    state, cost, action = outputs[: stage.states], outputs[stage.states], outputs[stage.states + 1 :]
    # An infinite total stays so. Otherwise it turns NaN with any number that is not finite, even a harmless one.
    before = Node("input", REAL, detail=("row", stage.states))
    total = where(before.equals(math.inf), before, before + cost)
    tested = reduce(lambda sum_, value: fma(value, 0, sum_), [total, *state, *action, *indices], total)
    outputs[stage.states] = where(total.equals(math.inf), total, tested)
    span = noise.DRAWS // math.gcd(noise.DRAWS, stage.draws)
    drawn = record(noise.draws(functions, stage.normal))
    return Lowered(record(outputs), drawn, stage.states + 1, stage.draws, span, span * stage.draws // noise.DRAWS)
