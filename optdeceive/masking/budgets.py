"""The built-in budgets: Σ h(α_i β_i) ≤ limit. As with the utilities, each formula is written once."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from optdeceive.core.errors import InputError
from optdeceive.core.spec import Number, Spec, spelt


@dataclass(frozen=True)
class Linear:
    def cost(self, probes: Any, x: Any) -> Any:
        return (x * probes).sum(-1)

    def prices(self, probes: Any, x: Any) -> Any:
        """The gradient of the cost."""
        return probes


@dataclass(frozen=True)
class Power:
    exponent: float = 2.0

    def cost(self, probes: Any, x: Any) -> Any:
        return ((x * probes) ** self.exponent).sum(-1)

    def prices(self, probes: Any, x: Any) -> Any:
        return (x * probes) ** (self.exponent - 1) * (self.exponent * probes)


@dataclass(frozen=True)
class Riccati:
    """The steady-state precision that a Kalman tracker gains by observing, in units of the manoeuvre's precision.

    On an axis with x' = a x + noise of variance α, seen with noise of variance 1/β, the filter's precision over that
    of the manoeuvre solves y = αβ + y / (a² + y). Without observations y is 1 − a². With a = 0 the budget is linear.
    """

    persistence: float = 0.9

    def _root(self, ratio: Any) -> Any:
        return ((ratio + (1 - self.persistence) ** 2) * (ratio + (1 + self.persistence) ** 2)) ** 0.5

    def cost(self, probes: Any, x: Any) -> Any:
        return ((self._root(x * probes) + x * probes + (self.persistence**2 - 1)) * 0.5).sum(-1)

    def prices(self, probes: Any, x: Any) -> Any:
        return (self._root(x * probes) ** -1 * (x * probes + (1 + self.persistence**2)) + 1) * (0.5 * probes)


BuiltIn = Linear | Power | Riccati


class BudgetFamily(Spec):
    """A built-in budget."""

    family: Annotated[Literal["linear", "power", "riccati"], spelt("linear", "power", "riccati")] = "linear"
    limit: Annotated[Number, Field(ge=1e-30, le=1e30)] = Field(1.0, description="The most that a response may cost.")
    exponent: Annotated[Number, Field(ge=1, le=10)] = Field(Power.exponent, description="Of power.")
    persistence: Annotated[Number, Field(ge=0, le=0.999)] = Field(
        Riccati.persistence, description="Of riccati: the share of the target's state that lasts one step."
    )

    def formula(self) -> BuiltIn:
        key = {"power": "exponent", "riccati": "persistence"}.get(self.family)
        for other in self.model_fields_set - {"family", "limit", key}:
            raise InputError(f"the {self.family} budget has no {other}", "Leave it out.", key=("budget", other))
        if self.family == "linear":
            return Linear()
        return Power(self.exponent) if self.family == "power" else Riccati(self.persistence)
