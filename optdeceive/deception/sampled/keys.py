"""The keys that `deceive` and its controller share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, WrapValidator

from optdeceive.core import limits
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.spec import Count, Spec, spelt
from optdeceive.dynamics.rollouts import DEVICES, PRECISIONS, Rollouts
from optdeceive.dynamics.simulator import Simulator
from optdeceive.dynamics.unicycle import Unicycle

Samples = Annotated[Count, Field(ge=1, le=limits.ROLLOUTS)]


def _own_or_built_in(given: Any, built_in: Any) -> Any:
    if not isinstance(given, Simulator | Unicycle | Mapping | str):
        raise InputError(f"{quoted(given)} is not a simulator", "Give `unicycle`, or an od.Simulator.")
    return given if isinstance(given, Simulator) else built_in({"name": given} if isinstance(given, str) else given)


class Simulated(Spec):
    simulator: Annotated[
        Unicycle, WrapValidator(_own_or_built_in, json_schema_input_type=Unicycle | str | dict[Literal["python"], str])
    ] = Field(description="The built-in unicycle, or an od.Simulator.")
    precision: Annotated[Literal["float64", "float32"], spelt(*PRECISIONS)] = "float64"
    device: Annotated[Literal["cpu", "gpu"], spelt(*DEVICES, cuda="gpu")] = "cpu"

    @cached_property
    def model(self) -> Simulator:
        return self.simulator if isinstance(self.simulator, Simulator) else self.simulator.simulator()

    def rollouts(self) -> Rollouts:
        return self.model.compile(self.precision, self.device)
