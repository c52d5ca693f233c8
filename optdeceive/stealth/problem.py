"""The kind `stealth`."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
import orjson
from pydantic import BeforeValidator, Field, WithJsonSchema

from optdeceive.core import limits
from optdeceive.core.errors import InputError, refuse_parameters
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Problem, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number, as_list
from optdeceive.dynamics.built_in import SimulatorField, identity, model_of
from optdeceive.io.files import files_read
from optdeceive.io.matrices import MatrixField, read_matrix
from optdeceive.program.program import Program
from optdeceive.stealth import report
from optdeceive.stealth.attack import Attack
from optdeceive.stealth.authentication import Authenticate, Authentication
from optdeceive.stealth.detectors import Detectors, Simulate
from optdeceive.stealth.linear import Linear
from optdeceive.stealth.plant import Plant, covariance, outputs_matrix
from optdeceive.stealth.protection import Limit, Protect, Protection
from optdeceive.stealth.reach import Reach
from optdeceive.stealth.witness import NO_PROGRAM, Witness, outputs_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Asked = BeforeValidator(lambda given: {} if given is True else None if given is False else given)
Sensors = Annotated[tuple[Annotated[Count, Field(ge=0)], ...], BeforeValidator(as_list)]
LINEAR_KEYS = "process_noise", "compromised", "protect", "authenticate", "simulate"
WITNESS_KEYS = "output", "harm", "episodes"


class Stealth(Problem):
    """The worst estimation error that a sensor attack can cause while no detector does much better than chance."""

    kind = "stealth"
    sizes = "steps", 1, 50_000
    suite = 10, 30, 100
    one_of = ("A", "simulator")
    shorthands: ClassVar = {"trials": "simulate.trials", "false_alarm": "simulate.false_alarm"}

    A: MatrixField | None = Field(None, description="The plant: the next state is A x, plus noise.")
    C: MatrixField | None = Field(None, description="A row for each sensor. A simulator's default is its whole state.")
    process_noise: MatrixField | None = Field(None, description="A covariance matrix, its diagonal, or one variance.")
    sensor_noise: MatrixField = Field(description="The same, for the sensors.")
    compromised: Sensors | None = Field(None, description="The sensors that can be forged, from 0. All by default.")
    epsilon: Annotated[Number, Field(ge=0, lt=1)] = Field(
        description="The most by which any detector's hit rate may exceed its false-alarm rate."
    )
    horizon: Annotated[Count, Field(ge=1, le=limits.HORIZON)] | None = Field(
        None, description="The steps of the attack. A simulator's default is its own."
    )
    protect: Annotated[Protect | None, Asked] = Field(None, description="Also find the cheapest sensors to protect.")
    authenticate: Annotated[Authenticate | None, Asked] = Field(
        None, description="Also find the fewest steps to authenticate."
    )
    simulate: Annotated[Simulate | None, Asked] = Field(None, description="Also try the attack against detectors.")
    simulator: SimulatorField | None = Field(None, description="A nonlinear plant, whose reference is its controller.")
    output: Annotated[Callable[..., Any] | None, WithJsonSchema({"type": "object"})] = Field(
        None, description="A simulator's sensors, as a function of the state, in place of C."
    )
    harm: Limit | None = Field(None, description="An error that the witness must also reach.")
    episodes: Annotated[Count, Field(ge=30, le=100_000)] = Field(200, description="For the witness's estimates.")

    def __init__(self, A: Any = None, C: Any = None, **fields: Any) -> None:
        with files_read() as files:
            super().__init__(**{"A": A, "C": C, **fields})
        self._origin = replace(self.origin, files=tuple(files))
        for key in sorted(self.model_fields_set & set(WITNESS_KEYS if self.A else LINEAR_KEYS)):
            raise InputError(f"this key does not go with `{'A' if self.A else 'simulator'}`", "Remove it.", key=(key,))
        self.case  # noqa: B018 - building it finds the faults that span several keys

    @property
    def budget(self) -> float:
        return -math.log1p(-(self.epsilon**2))

    @cached_property
    def case(self) -> Linear | Witness:
        return self._linear() if self.A else self._witness()

    def _linear(self) -> Linear:
        if not (self.A and self.C and self.process_noise and self.horizon):
            key = next(key for key in ("C", "process_noise", "horizon") if getattr(self, key) is None)
            raise InputError("this key is missing", "Add it.", key=(key,))
        plant, horizon = Plant.of(self.A, self.C, self.process_noise, self.sensor_noise), self.horizon
        count, width = len(plant.C), sum(plant.C.shape)
        limits.require_within(
            horizon * width**2, limits.PLANT_NUMBERS, "steps × (states + sensors)²", "Use fewer steps."
        )
        if max(self.compromised or [0]) >= count:
            cause = f"there is no sensor {max(self.compromised or [0])}"
            raise InputError(cause, f"Number the rows of C from 0 to {count - 1}.", key=("compromised",))
        forged = np.isin(np.arange(count), range(count) if self.compromised is None else self.compromised)
        attack, protect, simulate = Attack(Reach(plant, forged, horizon), self.budget), self.protect, self.simulate
        if protect and len(protect.costs) not in (0, count):
            raise InputError(f"there are {count} sensors", "Give a cost for each.", key=("protect", "costs"))
        draws = simulate.trials * horizon * width if simulate else 0
        limits.require_within(draws, limits.SIMULATED_NUMBERS, "numbers to draw", "Use fewer trials.")
        return Linear(
            attack,
            Protection(attack, np.array(protect.costs or [1.0] * count), protect.max_error) if protect else None,
            Authentication(attack, self.authenticate.max_error) if self.authenticate else None,
            Detectors(attack.reach, simulate) if simulate else None,
        )

    def _witness(self) -> Witness:
        assert self.simulator
        model = model_of(self.simulator)
        if self.C and self.output:
            raise InputError("`C` and `output` exclude each other", "Give one.", key=("output",))
        if (horizon := self.horizon or model.steps) > model.steps:
            raise InputError(f"the simulator has {model.steps:,} steps", "Give at most as many.", key=("horizon",))
        limits.require_within(size := len(model.start), limits.PLANT, "states", "Use a reduced model.")
        limits.require_within(horizon * size**2, limits.PLANT_NUMBERS, "steps × states²", "Use fewer steps.")
        output = self.output or partial(_sensed, outputs_matrix(self.C, size) if self.C else np.eye(size))
        count = outputs_of(output, 0, np.tile(model.start, (size + 1, 1))).shape[1]
        whitening = np.linalg.inv(np.linalg.cholesky(covariance(self.sensor_noise, count, "sensor_noise", "sensors")))
        known = identity(self.simulator)
        return Witness(model, known, output, whitening, self.budget, horizon, self.episodes, self.harm)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        moves = generator.normal(size=(10, 10))
        moves, outputs = 1.02 * moves / np.abs(np.linalg.eigvals(moves)).max(), generator.normal(size=(5, 10))
        keys = {"process_noise": 0.1, "sensor_noise": 1.0, "compromised": [0, 1, 2], "epsilon": 0.1, "horizon": size}
        return {"A": moves.round(4).tolist(), "C": outputs.round(4).tolist(), **keys}

    @property
    def methods(self) -> tuple[str, ...]:
        return self.case.methods

    @property
    def table_names(self) -> tuple[str, ...]:
        return self.case.table_names

    def content(self) -> Iterator[Any]:
        yield from self.case.content()
        asked = [part and dict(part) for part in (self.protect, self.authenticate, self.simulate)]
        yield orjson.dumps([self.epsilon, self.horizon, self.harm, self.episodes, *asked])

    def tradeoff(self, points: int) -> TradeOff:
        return TradeOff("epsilon", (np.arange(1, points + 1) / (points + 1)).tolist(), "kl", "log10_max_error")

    def run(self, method: str, settings: Settings) -> Candidate:
        return self.case.run(settings)

    def check(self, candidate: Candidate) -> Verdict:
        return self.case.check(candidate)

    def retest(self, result: Result) -> list[str]:
        return self.case.retest(result)

    def program(self, method: str | None = None, direction: Any = None, error: Any = None, **others: Any) -> Program:
        """The least KL for which direction · the last error = error. By default both are the worst attack's."""
        refuse_parameters(others, "It takes `direction` and `error`.")
        chosen, case = self.choose_method(method), self.case
        if isinstance(case, Witness):
            raise InputError(*NO_PROGRAM)
        if (
            direction is not None
            and (direction := read_matrix(direction).values).shape != case.attack.reach.plant.A.shape[1:]
        ):
            raise InputError("this is not a direction", "Give a number for each state.", key=("direction",))
        program = case.attack.program(direction, error)

        def judge(values: Any) -> Result:
            began, shifts = time.perf_counter(), values[program.variable_blocks["innovation"].span]
            return self.judge(case.around(shifts, "outside", UNLIMITED), chosen, began)

        program.judge = judge
        return program

    def tables(self, result: Result) -> dict[str, Columns]:
        return super().tables(result) | report.tables(self.case, result)

    def describe(self, result: Result) -> list[str]:
        return report.describe(self.case, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.stealth.plot import draw

        draw(self.case, result, figure)


def _sensed(outputs: Any, x: Any) -> Any:
    return x @ outputs.T
