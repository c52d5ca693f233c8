"""Proved bounds on a formula over many boxes at once: an interval, a plane below and a plane above.

The planes are tangents and secants (McCormick's relaxation), so their error shrinks with the square of a box's width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats


class Plane(NamedTuple):
    """A value at each box's reference point, and a slope for each good. A value for each good has only its own."""

    value: Floats
    slopes: Floats

    def times(self, factor: Any, plus: Any = 0.0) -> "Plane":
        wide = factor[:, None] if np.ndim(factor) == self.value.ndim == 1 else factor
        return Plane(self.value * factor + plus, self.slopes * wide)

    def plus(self, other: "Plane") -> "Plane":
        return Plane(self.value + other.value, self.slopes + other.slopes)


def where(chosen: Any, one: Plane, other: Plane) -> Plane:
    wide = chosen if chosen.ndim == 2 else chosen[:, None]
    return Plane(np.where(chosen, one.value, other.value), np.where(wide, one.slopes, other.slopes))


@dataclass(frozen=True, eq=False)
class Enclosure:
    """It stands in for an array in a formula. Factors must not be negative, and stand on its right."""

    low: Floats
    high: Floats
    under: Plane
    over: Plane

    @classmethod
    def of(cls, low: Floats, high: Floats, reference: Floats) -> "Enclosure":
        return cls(low, high, exact := Plane(reference, np.ones_like(reference)), exact)

    def __add__(self, other: Any) -> "Enclosure":
        if isinstance(other, Enclosure):
            planes = self.under.plus(other.under), self.over.plus(other.over)
            return Enclosure(self.low + other.low, self.high + other.high, *planes)
        shifted = (Plane(plane.value + other, plane.slopes) for plane in (self.under, self.over))
        return Enclosure(self.low + other, self.high + other, *shifted)

    def __mul__(self, other: Any) -> "Enclosure":
        if not isinstance(other, Enclosure):
            return Enclosure(self.low * other, self.high * other, self.under.times(other), self.over.times(other))

        def plane(side: str, ours: Floats, theirs: Floats) -> Plane:
            return getattr(self, side).times(theirs, -ours * theirs).plus(getattr(other, side).times(ours))

        unders = plane("under", self.low, other.low), plane("under", self.high, other.high)
        overs = plane("over", self.low, other.high), plane("over", self.high, other.low)
        planes = where(unders[0].value > unders[1].value, *unders), where(overs[0].value < overs[1].value, *overs)
        return Enclosure(self.low * other.low, self.high * other.high, *planes)

    def sum(self, axis: int) -> "Enclosure":
        planes = (Plane(plane.value.sum(axis), plane.slopes) for plane in (self.under, self.over))
        return Enclosure(self.low.sum(axis), self.high.sum(axis), *planes)

    def __pow__(self, power: float) -> "Enclosure":
        if power == 1:
            return self
        return self._through(lambda x: x**power, lambda x, y: power * y / x, power >= 0, not 0 < power < 1)

    def log(self) -> "Enclosure":
        return self._through(np.log, lambda x, y: 1 / x, rising=True, convex=False)

    def exp(self) -> "Enclosure":
        return self._through(np.exp, lambda x, y: y, rising=True, convex=True)

    def _through(self, function: Callable[..., Any], slope: Callable[..., Any], rising: bool, convex: bool) -> Any:
        ends, wide = (function(self.low), function(self.high)), self.high > self.low
        touching, cutting = (self.under, self.over) if rising == convex else (self.over, self.under)
        rise = np.where(wide, (ends[1] - ends[0]) / (self.high - self.low), 0)
        secant = Plane(cutting.value - self.low, cutting.slopes).times(rise, ends[0])
        at = np.minimum(np.maximum(touching.value, self.low), self.high)
        height = function(at)
        tangent = Plane(touching.value - at, touching.slopes).times(np.where(wide, slope(at, height), 0), height)
        return Enclosure(*(ends if rising else ends[::-1]), *((tangent, secant) if convex else (secant, tangent)))

    def at_most(self, most: Floats) -> "Enclosure":
        high, flat = np.maximum(np.fmin(self.high, most), self.low), np.zeros_like(self.over.slopes)
        under = where(self.under.value >= self.low, self.under, Plane(self.low, flat))
        return Enclosure(self.low, high, under, where(self.over.value <= high, self.over, Plane(high, flat)))

    def below(self, factor: Floats) -> Plane:
        """A plane below this times a factor of either sign."""
        return where(factor >= 0, self.under, self.over).times(factor)
