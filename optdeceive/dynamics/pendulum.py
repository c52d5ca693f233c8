"""A built-in simulator: a damped pendulum, which a controller holds upright or hanging."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.spec import Count, Number, Spec, spelt
from optdeceive.dynamics.distributions import Gaussian
from optdeceive.dynamics.simulator import Simulator

SECONDS, GRAVITY = 0.02, 9.81  # of a step; the rod is a metre long
Modest = Annotated[Number, Field(ge=0, le=30)]


class Pendulum(Spec):
    """The angle counts from the position to hold. A step costs angle² + 0.1 rate² + 0.001 torque²."""

    name: Annotated[Literal["pendulum"], spelt("pendulum")] = "pendulum"
    upright: bool = Field(True, description="Whether it is held upright, where it is unstable, or hanging.")
    steps: Annotated[Count, Field(ge=1, le=limits.SIMULATED_STEPS)] = Field(200, description="Of 0.02 s each.")
    mass: Annotated[Number, Field(ge=0.3, le=1e6)] = Field(1.0, description="In kg.")
    friction: Modest = Field(0.3, description="The torque against each rad/s.")
    noise: Modest = Field(1.0, description="The standard deviation of the torque.")

    def simulator(self) -> Simulator:
        names: Any = {"state_names": ("angle", "rate"), "action_names": ("torque",)}
        return Simulator(np.zeros(2), self.steps, self.step, self.cost, None, self.reference, min_cost=0, **names)

    def step(self, t: int, x: Any, u: Any) -> Any:
        angle, rate, pull = x[..., 0], x[..., 1], GRAVITY if self.upright else -GRAVITY
        rate = rate + SECONDS * (pull * np.sin(angle) + (u[..., 0] - self.friction * rate) / self.mass)
        return np.stack([angle + SECONDS * rate, rate], axis=-1)

    def reference(self, t: int, x: Any) -> Gaussian:
        return Gaussian([-20 * x[..., 0] - 5 * x[..., 1]], self.noise)

    def cost(self, t: int, x: Any, u: Any) -> Any:
        return x[..., 0] ** 2 + 0.1 * x[..., 1] ** 2 + 0.001 * u[..., 0] ** 2
