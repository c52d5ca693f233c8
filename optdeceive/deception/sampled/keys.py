"""The keys that `deceive` and its controller share."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.spec import Count, Spec, spelt
from optdeceive.dynamics.built_in import SimulatorField, model_of
from optdeceive.dynamics.rollouts import DEVICES, PRECISIONS, Rollouts
from optdeceive.dynamics.simulator import Simulator

Samples = Annotated[Count, Field(ge=1, le=limits.ROLLOUTS)]


class Simulated(Spec):
    simulator: SimulatorField = Field(description="A built-in simulator, or an od.Simulator.")
    precision: Annotated[Literal["float64", "float32"], spelt(*PRECISIONS)] = "float64"
    device: Annotated[Literal["cpu", "gpu"], spelt(*DEVICES, cuda="gpu")] = "cpu"

    @cached_property
    def model(self) -> Simulator:
        return model_of(self.simulator)

    def rollouts(self) -> Rollouts:
        return self.model.compile(self.precision, self.device)
