"""A linear plant as the user gave it, and the sampled plant that follows from that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.io.matrices import Matrix
from optdeceive.stealth.covariance import Covariance, read_covariance, shape_of
from optdeceive.stealth.plant import Plant
from optdeceive.stealth.time_base import TimeBase, choose_time_base, discretise, stability_margin


def outputs_matrix(given: Matrix, states: int) -> Floats:
    values = np.atleast_2d(given.values)
    if values.shape[1] != states:
        cause = f"it is {shape_of(values)}, and the plant has {states} states"
        raise InputError(cause, "Give a row for each sensor, with a number for each state.", key=("C",))
    return values


@dataclass(frozen=True, eq=False)
class GivenPlant:
    """The instance's hash is of these numbers, since sampling and repairs round differently on each machine."""

    A: Floats
    C: Floats
    process_noise: Covariance
    sensor_noise: Covariance
    time_base: TimeBase

    @classmethod
    def read(
        cls,
        moves: Matrix,
        outputs: Matrix,
        process_noise: Matrix,
        sensor_noise: Matrix,
        dt: float | None,
        discrete: bool | None,
    ) -> "GivenPlant":
        states = moves.columns or outputs.columns
        sensors = outputs.rows
        square = np.atleast_2d(moves.ordered(states, states).values)
        if len(square) != square.shape[1]:
            raise InputError(f"it is {shape_of(square)}, which is not square", "Give a row for each state.", key=("A",))
        sensing = outputs_matrix(outputs.ordered((), states), len(square))
        limits.require_within(max(sensing.shape), limits.PLANT, "states or sensors", "Use a reduced model.")
        return cls(
            square,
            sensing,
            read_covariance(process_noise.ordered(states, states), len(square), "process_noise", "states"),
            read_covariance(sensor_noise.ordered(sensors, sensors), len(sensing), "sensor_noise", "sensors"),
            choose_time_base(square, dt, discrete),
        )

    @cached_property
    def sampled(self) -> Plant:
        dt = self.time_base.dt
        if dt is None or not self.time_base.continuous:
            return Plant(self.A, self.C, self.process_noise.values, self.sensor_noise.values)
        moves, process_noise = discretise(self.A, self.process_noise.values, dt)
        # A reading averages the sensors' white noise over one step.
        return Plant(moves, self.C, process_noise, self.sensor_noise.values / dt, stability_margin(self.A, dt))

    @property
    def repairs(self) -> list[str]:
        """A sentence for each covariance that is not used exactly as it was given."""
        noises = {"process_noise": self.process_noise, "sensor_noise": self.sensor_noise}
        return [
            f"Rounding left `{key}` a negative eigenvalue; setting that to 0 moved no entry by over {noise.repair:.1g}."
            for key, noise in noises.items()
            if noise.repair
        ]
