"""Elementary functions as polynomials without branches, since calls to the C library do not vectorise.

Arguments beyond a formula's reach are `rare`: only for those does a kernel call the library's function.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from optdeceive.dynamics.compiler.graph import BITS, REAL, Node, apply, isnan, node, where

HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487")
LOG_TWO = Fraction("0.693147180559945309417232121458176568075500134360255254121")
TERMS = range(30)
SINE = tuple((-1) ** (k + 1) / math.factorial(2 * k + 3) for k in TERMS)  # (sin r − r) / r³, in r²
COSINE = tuple((-1) ** (k + 1) / math.factorial(2 * k + 2) for k in TERMS)  # (cos r − 1) / r², in r²
ARCTANGENT = tuple((-1) ** (k + 1) / (2 * k + 3) for k in TERMS)  # (atan r − r) / r³, in r²
LOGARITHM = tuple(2 / (2 * k + 3) for k in TERMS)  # (2 atanh r − 2r) / r³, in r²
EXPONENTIAL = tuple(1 / math.factorial(k + 2) for k in TERMS)  # (exp r − 1 − r) / r², in r


@cache
def economised(series: tuple[float, ...], low: float, high: float, tolerance: float) -> list[float]:
    """The shortest polynomial that Chebyshev's economisation leaves within the tolerance on the interval."""
    line = np.array([-(high + low), 2]) / (high - low)
    chebyshev = [np.ones(1), line]
    while len(chebyshev) < len(series):
        chebyshev.append(2 * np.convolve(line, chebyshev[-1]) - np.append(chebyshev[-2], [0, 0]))
    kept = np.array(series)
    while (tolerance := tolerance - abs(share := kept[-1] / chebyshev[len(kept) - 1][-1])) > 0:
        kept = (kept - share * chebyshev[len(kept) - 1])[:-1]
    return kept.tolist()


def fma(factor: Any, other: Any, addend: Any) -> Node:
    return apply("fma", factor, other, addend)


def signed(size: Any, sign: Any) -> Node:
    return apply("copysign", size, sign)


def bits(real: Node) -> Node:
    return real.cast("bits", BITS)


def from_bits(pattern: Node) -> Node:
    return pattern.cast("from_bits", REAL)


def rare(condition: Node, value: Node, name: str, *arguments: Node) -> Node:
    return Node("rare", REAL, (condition, value, *arguments), name)


class Elementary:
    """The functions at one precision. Each public method has its name in C."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.type, self.facts = dtype.type, np.finfo(dtype)
        self.digits, self.bias = self.facts.nmant, self.facts.maxexp - 1
        self.rounder = 1.5 * 2.0**self.digits  # adding it leaves the nearest whole number in the last bits

    def _polynomial(self, series: tuple[float, ...], x: Node, low: float, high: float) -> Node:
        *rest, leading = economised(series, low, high, float(self.facts.eps) / max(high, -low) / 2)
        total = node(leading)
        for coefficient in rest[::-1]:
            total = fma(total, x, coefficient)
        return total

    def _reduced(self, x: Node, period: Fraction, parts: int) -> tuple[Node, Node]:
        """x less the nearest multiple of the period, and that multiple's number plus the rounder."""
        rounded = fma(x, 1 / period, self.rounder)
        for _ in range(parts):
            part = float(self.type(float(period)))
            x, period = fma(rounded - self.rounder, -part, x), period - Fraction(part)
        return x, rounded

    def turned(self, rest: Node, quarters: Node) -> Sequence[Node]:
        """The sine and cosine of some quarter turns, plus a rest within ±π/4."""
        square, to_sign = rest * rest, self.facts.bits - 2
        sine = fma(rest * square, self._polynomial(SINE, square, 0, 0.64), rest)
        cosine = fma(square, self._polynomial(COSINE, square, 0, 0.64), 1)
        odd = (quarters & 1).differs(0)
        pairs = (where(odd, cosine, sine), quarters), (where(odd, sine, cosine), quarters + 1)
        return [from_bits(bits(value) ^ ((count & 2) << to_sign)) for value, count in pairs]

    def _circular(self, name: str, x: Node) -> Node:
        rest, rounded = self._reduced(x, HALF_PI, 3)
        sine, cosine = self.turned(rest, bits(rounded))
        return rare(
            abs(x) > 2.0 ** (self.digits - 7), {"sin": sine, "cos": cosine, "tan": sine / cosine}[name], name, x
        )

    def sin(self, x: Node) -> Node:
        return self._circular("sin", x)

    def cos(self, x: Node) -> Node:
        return self._circular("cos", x)

    def tan(self, x: Node) -> Node:
        return self._circular("tan", x)

    def _angle(self, rise: Node, run: Node) -> Node:
        """atan(rise / run) for two sizes, with one division."""
        steep, shallow = rise > run * (2**0.5 + 1), rise <= run * (2**0.5 - 1)
        ratio = where(steep, -run, where(shallow, rise, rise - run)) / where(
            steep, rise, where(shallow, run, rise + run)
        )
        rest = fma(ratio * (square := ratio * ratio), self._polynomial(ARCTANGENT, square, 0, 0.172), ratio)
        return rest + where(steep, math.pi / 2, where(shallow, 0, math.pi / 4))

    def atan(self, x: Node) -> Node:
        return signed(self._angle(abs(x), node(1)), x)

    def atan2(self, y: Node, x: Node) -> Node:
        size = abs(x) + abs(y)
        angle = where(size.equals(0), 0, self._angle(abs(y), abs(x)))
        angle = signed(where(signed(1, x) < 0, math.pi - angle, angle), y)
        return rare(self._extreme(size) & size.differs(0), angle, "atan2", y, x)

    def asin(self, x: Node) -> Node:
        return signed(self._angle(abs(x), apply("sqrt", (1 - x) * (1 + x))), x)

    def acos(self, x: Node) -> Node:
        angle = self._angle(apply("sqrt", (1 - x) * (1 + x)), abs(x))
        return where(x < 0, math.pi - angle, angle)

    def _extreme(self, size: Node) -> Node:
        return ~((size > self.facts.tiny / self.facts.eps) & (size < self.facts.max / 4))

    def hypot(self, x: Node, y: Node) -> Node:
        square = fma(x, x, y * y)
        return rare(self._extreme(square) & (abs(x) + abs(y)).differs(0), apply("sqrt", square), "hypot", x, y)

    def _exponential(self, x: Node, low: float, high: float) -> tuple[Node, Node]:
        """exp(x) = (1 + fraction) 2^k, for x moved into a range: the fraction, and k plus the rounder."""
        rest, rounded = self._reduced(where(x < low, low, where(x > high, high, x)), LOG_TWO, 2)
        return fma(rest * rest, self._polynomial(EXPONENTIAL, rest, -0.35, 0.35), rest), rounded

    def _two_to(self, exponent: Node) -> Node:
        return from_bits((exponent + self.bias) << self.digits)

    def exp(self, x: Node, scale: float = 1) -> Node:
        fraction, rounded = self._exponential(x, -float(self.bias), self.bias)
        half = bits(rounded) >> 1  # in two factors, so that results overflow and fade as they should
        return fma(fraction, scale, scale) * self._two_to(half) * self._two_to(bits(rounded) - half)

    def _small_expm1(self, x: Node) -> Node:
        fraction, rounded = self._exponential(x, -40, 40)
        return fma(power := self._two_to(bits(rounded)), fraction, power - 1)

    def expm1(self, x: Node) -> Node:
        return where(x > 40, self.exp(x), self._small_expm1(x))

    def tanh(self, x: Node) -> Node:
        return signed((grown := self._small_expm1(2 * abs(x))) / (grown + 2), x)

    def cosh(self, x: Node) -> Node:
        return (half := self.exp(abs(x), 0.5)) + 0.25 / half

    def sinh(self, x: Node) -> Node:
        grown = self._small_expm1(abs(x))
        return signed(where(abs(x) > 40, self.exp(abs(x), 0.5), 0.5 * (grown + grown / (grown + 1))), x)

    def split_log(self, x: Node) -> tuple[Node, Node]:
        """For a normal, positive x = m 2^k with m near 1: log m, and k."""
        one, root = (int(self.type(value).view(f"u{self.facts.bits // 8}")) for value in (1, 0.5**0.5))
        shifted = bits(x) + (one - root)
        mantissa = from_bits((shifted & (2**self.digits - 1)) + root)
        twos = from_bits((shifted >> self.digits) | bits(node(self.rounder))) - (self.rounder + self.bias)
        square = (ratio := (mantissa - 1) / (mantissa + 1)) * ratio
        return fma(ratio * square, self._polynomial(LOGARITHM, square, 0, 0.0295), ratio + ratio), twos

    def log(self, x: Node, base: float = math.e) -> Node:
        faint, lift = x < self.facts.tiny, self.digits + 1
        rest, twos = self.split_log(where(faint, x * 2.0**lift, x))
        rest = rest if base == math.e else rest * (1 / math.log(base))
        value = fma(where(faint, twos - lift, twos), math.log(2, base), rest)
        return where((x > 0) & (x < math.inf), value, where(x.equals(0), -math.inf, where(x < 0, math.nan, x)))

    def log2(self, x: Node) -> Node:
        return self.log(x, 2)

    def log1p(self, x: Node) -> Node:
        lost = (x - ((total := 1 + x) - 1)) / total
        return self.log(total) + where(isnan(lost), 0, lost)

    def pow(self, x: Node, y: Node) -> Node:
        """The error grows with |y log x|, so results far from 1 are left to the library, and so are negative bases."""
        exponent = y * self.log(x)
        return rare(~(abs(exponent) < 24) & ~(x.equals(0) & (y > 0)), self.exp(exponent), "pow", x, y)

    def fmod(self, x: Node, y: Node) -> Node:
        times = apply("trunc", abs(x) / abs(y))
        rest = fma(-times, abs(y), abs(x))
        rest = where(rest < 0, rest + abs(y), rest)  # the quotient was rounded up
        return rare(~(times < 2.0**self.digits) | isnan(rest), signed(rest, x), "fmod", x, y)
