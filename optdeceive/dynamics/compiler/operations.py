"""NumPy's ufuncs on one rollout's scalars, with NumPy's rules for NaN, signs and truths."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from optdeceive.dynamics.compiler.graph import TRUTH, Node, Untraceable, apply, is_truth, isnan, node, where

SAME_IN_C = "sqrt fabs floor ceil trunc rint copysign sin cos tan sinh cosh tanh exp expm1 log log2 log1p hypot fmod"
FROM_LIBRARY = "log10 exp2 cbrt erf erfc"  # these have no polynomial, and so do not vectorise
IN_C = {name: name for name in f"{SAME_IN_C} {FROM_LIBRARY}".split()} | {"absolute": "fabs"}
IN_C |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}


def _on_reals(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *values: function(*map(node, values))


def _on_truths(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *values: function(*(node(value, TRUTH) for value in values))


def _either(of_truths: Callable[..., Node], of_reals: Callable[..., Node] | None = None) -> Callable[..., Node]:
    def function(*values: Any) -> Node:
        if all(map(is_truth, values)):
            return _on_truths(of_truths)(*values)
        if of_reals is None:
            raise Untraceable("it works on the bits of whole numbers")
        return of_reals(*map(node, values))

    return function


def _maximum(a: Node, b: Node) -> Node:
    return where((a > b) | isnan(a), a, b)


def _minimum(a: Node, b: Node) -> Node:
    return where((a < b) | isnan(a), a, b)


def _power(base: Any, exponent: Any) -> Node:
    """Whole and half exponents up to 8 are multiplied out."""
    base = node(base)
    if isinstance(exponent, Node) or not (abs(exponent) <= 8 and (2 * exponent) % 1 == 0):
        return apply("pow", base, exponent)
    if exponent < 0:
        return _power(1 / base, -exponent) if exponent % 1 == 0 else apply("pow", base, exponent)
    factors = [base] * int(exponent) + [apply("sqrt", base)] * (exponent % 1 > 0)
    return math.prod(factors[1:], start=factors[0]) if factors else node(1)


def _overshoots(a: Node, b: Node) -> tuple[Node, Node]:
    """C's remainder, and whether its sign is not the divisor's."""
    rest = apply("fmod", a, b)
    return rest, rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Node, b: Node) -> Node:
    rest, over = _overshoots(a, b)
    return where(over, rest + b, rest)


def _floor_divide(a: Node, b: Node) -> Node:
    rest, over = _overshoots(a, b)
    return where(b.equals(0), a / b, apply("rint", (a - rest) / b) - over)


def _logaddexp(a: Node, b: Node) -> Node:
    return _maximum(a, b) + where(a.equals(b), math.log(2), apply("log1p", apply("exp", -abs(a - b))))


REAL_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "subtract": operator.sub,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": lambda a: a,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "logaddexp": _logaddexp,
    "expit": lambda a: 1 / (1 + apply("exp", -a)),
    "sign": lambda a: where(a > 0, 1, where(a < 0, -1, a)),
    "heaviside": lambda a, at_zero: where(a > 0, 1, where(a < 0, 0, where(isnan(a), a, at_zero))),
    "fmax": lambda a, b: where((a > b) | isnan(b), a, b),
    "fmin": lambda a, b: where((a < b) | isnan(b), a, b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Node.equals,
    "not_equal": Node.differs,
    "isnan": isnan,
    "isinf": lambda a: abs(a).equals(math.inf),
    "isfinite": lambda a: abs(a) < math.inf,
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
}
LOGIC: dict[str, Callable[..., Node]] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
UFUNCS: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, op) for name, op in IN_C.items()},
    **{name: _on_reals(function) for name, function in REAL_FUNCTIONS.items()},
    **{f"logical_{name}": _on_truths(function) for name, function in LOGIC.items()},
    **{f"bitwise_{name}": _either(function) for name, function in LOGIC.items()},
    "logical_not": _on_truths(operator.invert),
    "invert": _either(operator.invert),
    "add": _either(operator.or_, operator.add),
    "multiply": _either(operator.and_, operator.mul),
    "maximum": _either(operator.or_, _maximum),
    "minimum": _either(operator.and_, _minimum),
    "power": _power,
    "float_power": _power,
}
