"""The kind `stealth`."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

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
from optdeceive.io.matrices import LARGEST, MatrixField, read_matrix
from optdeceive.program.program import Program
from optdeceive.stealth import report
from optdeceive.stealth.attack import Attack
from optdeceive.stealth.authentication import Authenticate, Authentication
from optdeceive.stealth.covariance import is_singular, read_covariance
from optdeceive.stealth.detectors import Detectors, Simulate
from optdeceive.stealth.given import GivenPlant, outputs_matrix
from optdeceive.stealth.linear import Linear
from optdeceive.stealth.protection import Limit, Protect, Protection
from optdeceive.stealth.reach import Reach
from optdeceive.stealth.system import SystemField, is_state_space
from optdeceive.stealth.witness import NO_PROGRAM, Witness, outputs_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Value = TypeVar("Value")
Asked = BeforeValidator(lambda given: {} if given is True else None if given is False else given)
Sensors = Annotated[tuple[Annotated[Count, Field(ge=0)], ...], BeforeValidator(as_list)]
LINEAR_KEYS = "dt", "discrete", "process_noise", "compromised", "protect", "authenticate", "simulate"
WITNESS_KEYS = "output", "harm", "episodes"
FOREIGN_KEYS = {"A": WITNESS_KEYS, "system": ("C", *WITNESS_KEYS), "simulator": LINEAR_KEYS}


class Stealth(Problem):
    """The worst estimation error that a sensor attack can cause while no detector does much better than chance."""

    kind = "stealth"
    sizes = "steps", 1, 50_000
    revision = 2  # a witness's intervals allow for skew
    suite = 10, 30, 100
    one_of = ("A", "system", "simulator")
    shorthands: ClassVar = {"trials": "simulate.trials", "false_alarm": "simulate.false_alarm"}

    A: MatrixField | None = Field(None, description="The next state is A x, plus noise; with `dt`, dx/dt is.")
    C: MatrixField | None = Field(None, description="A row for each sensor. A simulator's default is its whole state.")
    system: SystemField | None = Field(
        None, description="In Python, a state-space object of python-control or SciPy, in place of A and C."
    )
    dt: Annotated[Number, Field(ge=1 / LARGEST, le=LARGEST)] | None = Field(
        None, description="The time between two readings. A and both noises are then in continuous time."
    )
    discrete: bool | None = Field(None, description="Says which time A is in, whatever it looks like.")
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
        if is_state_space(A) and "system" not in fields:
            fields["system"] = A
            A = None
        with files_read() as files:
            super().__init__(**{"A": A, "C": C, **fields})
        self._origin = replace(self.origin, files=tuple(files))
        (source,) = self.model_fields_set & set(self.one_of)
        for key in sorted(self.model_fields_set & set(FOREIGN_KEYS[source])):
            raise InputError(f"this key does not go with `{source}`", "Remove it.", key=(key,))
        self.case  # noqa: B018 - building it finds the faults that span several keys

    @property
    def budget(self) -> float:
        return -math.log1p(-(self.epsilon**2))

    @cached_property
    def case(self) -> Linear | Witness:
        return self._witness() if self.simulator else self._linear()

    def _given_plant(self) -> GivenPlant:
        process_noise = _required(self.process_noise, "process_noise")
        if self.system:
            timing = self.system.timing(self.dt, self.discrete)
            return GivenPlant.read(self.system.A, self.system.C, process_noise, self.sensor_noise, *timing)
        moves = _required(self.A, "A")
        outputs = _required(self.C, "C")
        return GivenPlant.read(moves, outputs, process_noise, self.sensor_noise, self.dt, self.discrete)

    def _linear(self) -> Linear:
        horizon = _required(self.horizon, "horizon")
        given = self._given_plant()
        plant = given.sampled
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
            given,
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
        noise = read_covariance(self.sensor_noise, count, "sensor_noise", "sensors").values
        if is_singular(noise):
            cause = "it is not positive definite: it has a zero eigenvalue"
            remedy = "Give every sensor some noise of its own: a witness's bound on the KL is infinite without it."
            raise InputError(cause, remedy, key=("sensor_noise",))
        whitening = np.linalg.inv(np.linalg.cholesky(noise))
        known = identity(self.simulator)
        return Witness(model, known, output, whitening, self.budget, horizon, self.episodes, self.harm)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        moves = generator.normal(size=(10, 10))
        moves, outputs = 1.02 * moves / np.abs(np.linalg.eigvals(moves)).max(), generator.normal(size=(5, 10))
        keys = {"process_noise": 0.1, "sensor_noise": 1.0, "compromised": [0, 1, 2], "epsilon": 0.1, "horizon": size}
        return {"A": moves.round(4).tolist(), "C": outputs.round(4).tolist(), "discrete": True, **keys}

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


def _required(value: Value | None, key: str) -> Value:
    if value is None:
        raise InputError("this key is missing", "Add it.", key=(key,))
    return value


def _sensed(outputs: Any, x: Any) -> Any:
    return x @ outputs.T
