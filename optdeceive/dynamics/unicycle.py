"""The built-in simulator: the unicycle of Patil, Karabag, Tanaka and Topcu. It is compiled like any user's model."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from optdeceive.core import limits
from optdeceive.core.errors import InputError
from optdeceive.core.spec import Count, Number, Spec, spelt
from optdeceive.dynamics.distributions import Gaussian
from optdeceive.dynamics.simulator import Simulator

Place = Annotated[Number, Field(ge=-1e15, le=1e15)]


class Unicycle(Spec):
    """It starts at rest at the origin, and is expected to steer for the goal. Each state inside a hazard costs 1."""

    name: Annotated[Literal["unicycle"], spelt("unicycle")] = "unicycle"
    goal: tuple[Place, Place] = (45.0, 0.0)
    steps: Annotated[Count, Field(ge=1, le=limits.SIMULATED_STEPS)] = 49
    variance: Annotated[Place, Field(ge=0)] = Field(0.005, description="Of the noise on the speed, and on the heading.")
    hazards: Annotated[tuple[tuple[Place, Place, Place, Place], ...], Field(max_length=limits.HAZARDS)] = Field(
        ((10.0, 15.0, -1.0, 5.0), (20.0, 25.0, -1.0, 5.0), (30.0, 35.0, -1.0, 5.0)),
        description="Each is [x_min, x_max, y_min, y_max].",
    )

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.goal == (0, 0):
            raise InputError("the goal is the start, so there is no heading to it", "Move it.", key=("goal",))
        for position, (left, right, bottom, top) in enumerate(self.hazards):
            if left > right or bottom > top:
                remedy = "Write it as [x_min, x_max, y_min, y_max]."
                raise InputError("a lower edge is above its upper one", remedy, key=("hazards", position))
        return self

    def simulator(self) -> Simulator:
        names: Any = {"state_names": ("x", "y", "speed", "heading"), "action_names": ("acceleration", "turn")}
        functions = self.step, self.cost, self.exposure, self.reference
        return Simulator(np.zeros(4), self.steps, *functions, min_cost=0, scenery=self.scenery, **names)

    def step(self, t: int, x: Any, u: Any) -> Any:
        east, north, speed, heading = x[..., 0], x[..., 1], x[..., 2], x[..., 3]
        moved = east + speed * np.cos(heading), north + speed * np.sin(heading), speed + u[..., 0], heading + u[..., 1]
        return np.stack(moved, axis=-1)

    def reference(self, t: int, x: Any) -> Gaussian:
        east, north = self.goal[0] - x[..., 0], self.goal[1] - x[..., 1]
        acceleration = -0.1 * (x[..., 2] - np.sqrt(east**2 + north**2) / (self.steps - t))
        turn = -0.2 * (x[..., 3] - np.arctan(north / east))
        return Gaussian([acceleration, turn], variance=self.variance)

    def exposure(self, x: Any) -> Any:
        east, north, inside = x[..., 0], x[..., 1], False
        for left, right, bottom, top in self.hazards:
            inside = inside | (east >= left) & (east <= right) & (north >= bottom) & (north <= top)
        return inside

    def cost(self, t: int, x: Any, u: Any) -> Any:
        return self.exposure(x)

    def scenery(self, axes: Any) -> None:
        for left, right, bottom, top in self.hazards:
            axes.fill_between([left, right], bottom, top, color="#d62728", alpha=0.25, linewidth=0)
        axes.plot(*self.goal, "k*", markersize=12, zorder=5)
