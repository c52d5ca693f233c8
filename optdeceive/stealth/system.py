"""A state-space object of python-control or SciPy. Neither is imported: the object is known by its attributes."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from optdeceive.core.errors import InputError, quoted
from optdeceive.io.matrices import Matrix, numbers_in

SAME_TIME = 1e-9  # two sampling times that differ by less, relatively, are one


@dataclass(frozen=True, eq=False)
class System:
    """B and D play no part: the filter knows the inputs, so they cancel in its error."""

    A: Matrix
    C: Matrix
    discrete: bool | None  # None if the object leaves it open
    dt: float | None

    def timing(self, dt: float | None, discrete: bool | None) -> tuple[float | None, bool | None]:
        """The keys `dt` and `discrete`, completed by what the object says. They may not contradict it."""
        if None not in (discrete, self.discrete) and discrete != self.discrete:
            cause = f"the system is in {'discrete' if self.discrete else 'continuous'} time"
            raise InputError(cause, "Remove this key.", key=("discrete",))
        if dt and self.dt and abs(dt - self.dt) > SAME_TIME * dt:
            cause = f"the system is already sampled every {self.dt:g}"
            raise InputError(cause, "Remove this key, or give the continuous system.", key=("dt",))
        return dt or self.dt, discrete if self.discrete is None else self.discrete


def is_state_space(given: Any) -> bool:
    """The axes are counted, since a data frame has its columns as attributes."""
    return hasattr(given, "dt") and all(np.ndim(getattr(given, name, ())) == 2 for name in "AC")


def read_system(given: Any) -> System:
    if isinstance(given, System):
        return given
    if not is_state_space(given):
        cause = f"{quoted(type(given).__name__)} is not a linear state-space system"
        remedy = "Give a StateSpace of python-control or scipy.signal. The error is measured in its states."
        raise InputError(cause, remedy)
    states = list(getattr(given, "state_labels", ()))
    sensors = list(getattr(given, "output_labels", ()))
    moves = Matrix(numbers_in(given.A), states, states)
    outputs = Matrix(numbers_in(given.C), sensors, states)

    # For python-control, None leaves the time base open, and 0 is continuous. For SciPy, None is continuous.
    if given.dt is None and hasattr(given, "isctime"):
        return System(moves, outputs, discrete=None, dt=None)
    if not given.dt:
        return System(moves, outputs, discrete=False, dt=None)
    return System(moves, outputs, discrete=True, dt=None if given.dt is True else float(given.dt))


SystemField = Annotated[System, PlainValidator(read_system), WithJsonSchema({"type": "object"})]
