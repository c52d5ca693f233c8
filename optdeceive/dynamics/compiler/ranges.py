"""Interval arithmetic over a tape (Moore, 1966), for many boxes at once.

An infinite end means that there is no limit on that side. Ends are not rounded outwards: whoever uses one allows for
rounding, as for any cost.
"""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.dynamics.compiler.graph import Instruction, Tape

MOST_FACTORS = 8  # of a product that is searched for squares
MOST_CLAUSES_DEEP = 3  # of a condition that is searched for limits on a branch


class Range(NamedTuple):
    """Every value that is a number lies from `low` to `high`. Truths count as 0 and 1."""

    low: Any
    high: Any
    may_be_nan: Any = False


ANYTHING = Range(-np.inf, np.inf, True)
NOTHING = Range(np.inf, -np.inf)
RISING: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint", "exp", "expm1", "exp2", "cbrt")},
    **{name: getattr(np, name) for name in ("sqrt", "log", "log2", "log10", "log1p", "sinh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "tan", "sinh", "cosh", "tanh")},
}
DOMAINS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), (0, np.inf)),
    **dict.fromkeys(("asin", "atanh"), (-1, 1)),
    "log1p": (-1, np.inf),
    "acosh": (1, np.inf),
}
BOUNDED = {"sin": (-1, 1), "cos": (-1, 1), "erf": (-1, 1), "erfc": (0, 2), "atan2": (-np.pi, np.pi)}


def _magnitude(a: Range) -> Range:
    return Range(np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high), a.may_be_nan)


def _negative(a: Range) -> Range:
    return Range(-a.high, -a.low, a.may_be_nan)


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high, a.may_be_nan | b.may_be_nan)


def _product(a: Range, b: Range) -> Range:
    corners = [np.where((x == 0) | (y == 0), 0, x * y) for x in a[:2] for y in b[:2]]
    return Range(reduce(np.minimum, corners), reduce(np.maximum, corners), a.may_be_nan | b.may_be_nan)


def _quotient(a: Range, b: Range) -> Range:
    straddles = ((b.low < 0) & (b.high >= 0)) | (b.high == 0)
    low = np.where(straddles, -np.inf, np.divide(1, b.high))
    high = np.where(straddles, np.inf, np.where(b.low == 0, np.inf, np.divide(1, b.low)))
    zero_by_zero = (_magnitude(a).low == 0) & (_magnitude(b).low == 0)
    return _product(a, Range(low, high, b.may_be_nan | zero_by_zero))


def _whole_power(a: Range, exponent: int) -> Range:
    base = a if exponent % 2 else _magnitude(a)
    return Range(np.power(base.low, exponent), np.power(base.high, exponent), a.may_be_nan)


def _power(base: Range, exponent: Range) -> Range:
    even = (exponent.low == exponent.high) & (exponent.low % 2 == 0)
    fractional = (exponent.low == exponent.high) & (exponent.low % 1 > 0)
    size = _rising("exp", _product(_rising("log", _magnitude(base)), exponent))
    low = np.where((base.low >= 0) | even | fractional, size.low, -size.high)
    return Range(low, size.high, size.may_be_nan | ((base.low < 0) & ~even))


def _rising(op: str, a: Range) -> Range:
    least, most = DOMAINS.get(op, (-np.inf, np.inf))
    low, high = (RISING[op](np.clip(end, least, most)) for end in a[:2])
    return Range(low, high, a.may_be_nan | (a.low < least) | (a.high > most))


def _truth(always: Any, sometimes: Any) -> Range:
    return Range(np.asarray(always, dtype=float), np.asarray(sometimes, dtype=float))


def _compared(op: str, a: Range, b: Range) -> Range:
    numbers = ~np.asarray(a.may_be_nan | b.may_be_nan)
    if op == "lt":
        return _truth(numbers & (a.high < b.low), a.low < b.high)
    if op == "le":
        return _truth(numbers & (a.high <= b.low), a.low <= b.high)
    equal = _truth(numbers & (a.high <= b.low) & (b.high <= a.low), (a.low <= b.high) & (b.low <= a.high))
    return equal if op == "eq" else _not(equal)


def _not(a: Range) -> Range:
    return Range(1 - a.high, 1 - a.low)


def _hypot(a: Range, b: Range) -> Range:
    a, b = _magnitude(a), _magnitude(b)
    return Range(np.hypot(a.low, b.low), np.hypot(a.high, b.high), a.may_be_nan | b.may_be_nan)


def _fmod(a: Range, b: Range) -> Range:
    size = _magnitude(b)
    low = np.clip(a.low, -size.high, 0)
    return Range(low, np.clip(a.high, 0, size.high), a.may_be_nan | b.may_be_nan | (size.low == 0))


RULES: dict[str, Callable[..., Range]] = {
    "add": _sum,
    "sub": lambda a, b: _sum(a, _negative(b)),
    "div": _quotient,
    "neg": _negative,
    "fabs": _magnitude,
    "pow": _power,
    "hypot": _hypot,
    "fmod": _fmod,
    "cosh": lambda a: Range(np.cosh(_magnitude(a).low), np.cosh(_magnitude(a).high), a.may_be_nan),
    "acos": lambda a: _sum(Range(np.pi / 2, np.pi / 2), _negative(_rising("asin", a))),
    "copysign": lambda a, _: Range(-_magnitude(a).high, _magnitude(a).high, a.may_be_nan),
    "count": lambda a: a,
    "masked": lambda a: a,
    "not": _not,
    "and": lambda a, b: Range(np.minimum(a.low, b.low), np.minimum(a.high, b.high)),
    "or": lambda a, b: Range(np.maximum(a.low, b.low), np.maximum(a.high, b.high)),
    "xor": lambda a, b: _compared("ne", a, b),
}


class _Evaluation:
    def __init__(self, tape: Tape, inputs: Callable[[str, int], Range], tables: Floats) -> None:
        self.instructions = tape.instructions
        self.inputs = inputs
        self.tables = tables
        self.ranges: list[Range] = []
        for instruction in tape.instructions:
            low, high, may_be_nan = self._range_of(instruction)
            unknown = np.isnan(low) | np.isnan(high)
            known = Range(np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high), may_be_nan | unknown)
            self.ranges.append(known)

    def _range_of(self, instruction: Instruction) -> Range:
        op, _, positions, detail = instruction
        arguments = [self.ranges[at] for at in positions]
        if op == "input":
            return self.inputs(*detail)
        if op == "mul":
            repeats = Counter(factor for at in positions for factor in self._factors(at))
            return reduce(_product, (_whole_power(self.ranges[at], count) for at, count in repeats.items()))
        if op == "select":
            return self._selected(*positions)
        if op == "lookup":
            return self._looked_up(arguments[0])
        if op == "ne" and positions[0] == positions[1]:
            return _truth(False, arguments[0].may_be_nan)
        if op in ("lt", "le", "eq", "ne"):
            return _compared(op, *arguments)
        if op in RISING:
            return _rising(op, arguments[0])
        if op in BOUNDED:
            return Range(*BOUNDED[op], reduce(np.logical_or, (argument.may_be_nan for argument in arguments)))
        return RULES[op](*arguments) if op in RULES else ANYTHING

    def _factors(self, position: int) -> list[int]:
        """So that 0.5 * x * x is seen to hold a square."""
        factors: list[int] = []
        waiting = [position]
        while waiting and len(factors) + len(waiting) < MOST_FACTORS:
            instruction = self.instructions[position := waiting.pop()]
            if instruction.op == "mul":
                waiting += instruction.arguments
            else:
                factors.append(position)
        return factors + waiting

    def _looked_up(self, index: Range) -> Range:
        last = len(self.tables) - 1
        first, end = (int(np.clip(at, 0, last)) for at in (np.min(index.low), np.max(index.high)))
        entries = self.tables[first : max(first, end) + 1]
        return Range(entries.min(), entries.max())

    def _selected(self, condition: int, yes: int, no: int) -> Range:
        low, high, may_be_nan = NOTHING
        truth = self.ranges[condition]
        for branch, holds, possible in ((yes, True, truth.high > 0), (no, False, truth.low < 1)):
            own = self.ranges[branch]
            limits = self._limits(branch, condition, holds, MOST_CLAUSES_DEEP)
            low = np.minimum(low, np.where(possible, np.clip(limits.low, own.low, own.high), np.inf))
            high = np.maximum(high, np.where(possible, np.clip(limits.high, own.low, own.high), -np.inf))
            may_be_nan = may_be_nan | (possible & own.may_be_nan)
        return Range(low, high, may_be_nan)

    def _limits(self, value: int, condition: int, holds: bool, depth: int) -> Range:
        """What a condition's outcome says of a value. Maximum, minimum and clip are traced as such choices."""
        op, _, positions, _ = self.instructions[condition]
        if op == "not":
            return self._limits(value, positions[0], not holds, depth)
        if op in ("and", "or") and depth:
            a, b = (self._limits(value, clause, holds, depth - 1) for clause in positions)
            if holds == (op == "and"):  # both clauses have this outcome
                return Range(np.maximum(a.low, b.low), np.minimum(a.high, b.high))
            return Range(np.minimum(a.low, b.low), np.maximum(a.high, b.high))
        if op == "ne" and holds and positions == (value, value):  # it is no number
            return NOTHING
        if op in ("lt", "le") and value in positions:
            on_left = positions[0] == value
            other = self.ranges[positions[1] if on_left else positions[0]]
            uninformative = False if holds else other.may_be_nan
            if on_left == holds:
                return Range(-np.inf, np.where(uninformative, np.inf, other.high))
            return Range(np.where(uninformative, -np.inf, other.low), np.inf)
        return ANYTHING


@np.errstate(all="ignore")
def output_ranges(tape: Tape, inputs: Callable[[str, int], Range], tables: Floats) -> list[Range]:
    """The ranges of a tape's outputs, where `inputs(name, position)` gives those of its inputs."""
    ranges = _Evaluation(tape, inputs, tables).ranges
    return [ranges[at] for at in tape.outputs]
