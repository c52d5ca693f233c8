"""The built-in utilities. Each formula is written once, and runs on arrays, on enclosures and on Pyomo's variables.

The last axis holds the goods. The gradient is gain · margins: one factor for all goods, and one for each.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, WrapValidator

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.core.spec import Number, Spec, spelt
from optdeceive.preference.matching import Headings, by_good, keep_labels


@dataclass(frozen=True, eq=False)
class Formula:
    weights: Floats
    parameter: float = 0.0

    @property
    def essential(self) -> bool:
        """Whether every good must be in use for the gradient to exist, or the utility to be more than its least."""
        return self.parameter < 1

    @property
    def concave(self) -> bool:
        """Or a rising function of a concave one."""
        return self.parameter <= 1

    def value(self, x: Any) -> Any:
        return self.outer(self.terms(x).sum(-1))

    def gradient(self, x: Floats) -> Floats:
        return self.margins(x) * np.expand_dims(self.gain(x), -1)

    def terms(self, x: Any) -> Any:
        return x**self.parameter * self.weights

    def outer(self, total: Any) -> Any:
        return total

    def term_slopes(self, x: Any) -> Any:
        return x ** (self.parameter - 1) * (self.parameter * self.weights)

    def margins(self, x: Any) -> Any:
        return self.term_slopes(x)

    def gain(self, x: Any, power: float = 1) -> Any:
        return 1.0


class Ces(Formula):
    degree = 1.0  # of homogeneity

    def outer(self, total: Any) -> Any:
        return total ** (1 / self.parameter)

    def margins(self, x: Any) -> Any:
        return x ** (self.parameter - 1) * self.weights

    def gain(self, x: Any, power: float = 1) -> Any:
        return self.terms(x).sum(-1) ** (power * (1 / self.parameter - 1))


class Log(Formula):
    concave = True

    @property
    def essential(self) -> bool:
        return self.parameter == 0

    def terms(self, x: Any) -> Any:
        return np.log(x + self.parameter) * self.weights

    def term_slopes(self, x: Any) -> Any:
        return (x + self.parameter) ** -1 * self.weights


class CobbDouglas(Log):
    @property
    def degree(self) -> float:
        return float(self.weights.sum().round(14))

    def outer(self, total: Any) -> Any:
        return np.exp(total)

    def gain(self, x: Any, power: float = 1) -> Any:
        return self.value(x) ** power


# The formula, the key of its parameter, and the parameter's default.
FAMILIES: dict[str, tuple[type[Formula], str | None, float]] = {
    "power": (Formula, "exponent", 0.5),
    "cobb-douglas": (CobbDouglas, None, 0.0),
    "ces": (Ces, "exponent", 0.5),
    "log": (Log, "shift", 0.0),
    "linear": (Formula, None, 1.0),
    "quadratic": (Formula, None, 2.0),
}


Weight = Annotated[Number, Field(ge=1e-30, le=1e30)]
Weights = Annotated[list[Weight], WrapValidator(keep_labels, list[Weight] | dict[str, Weight])]


class Family(Spec):
    """A built-in utility."""

    family: Annotated[
        Literal["power", "cobb-douglas", "ces", "log", "linear", "quadratic"], spelt(*FAMILIES, logarithmic="log")
    ]
    weights: Weights | None = Field(
        None,
        description="In order or by name. 1 each by default, and for Cobb-Douglas 1 over the number of goods.",
    )
    exponent: Annotated[Number, Field(ge=-10, le=10)] | None = Field(None, description="Of power and CES: 0.5.")
    shift: Annotated[Number, Field(ge=0, le=1e30)] | None = Field(None, description="Of log: 0 by default.")

    def formula(self, goods: int, headings: Headings = ()) -> Formula:
        formula, key, parameter = FAMILIES[self.family]
        for other in self.model_fields_set - {"family", "weights", key}:
            raise InputError(f"the {self.family} family has no {other}", "Leave it out.", key=("utility", other))
        parameter = getattr(self, key) if key in self.model_fields_set else parameter
        if key == "exponent" and (abs(parameter) if formula is Ces else parameter) < 1e-3:
            cause = f"with the exponent {parameter:g} the utility is not increasing, or is too near its limit at 0"
            remedy = "Give at least 0.001, or for CES also at most −0.001. The limits are log and cobb-douglas."
            raise InputError(cause, remedy, key=("utility", key))
        weights = [1 / goods if formula is CobbDouglas else 1.0] * goods if self.weights is None else self.weights
        weights = by_good(weights, headings, ("utility", "weights"))
        if len(weights) != goods:
            cause = f"there are {len(weights)} weights for {goods} goods"
            raise InputError(cause, "Give one for each.", key=("utility", "weights"))
        return formula(np.array(weights), parameter)
