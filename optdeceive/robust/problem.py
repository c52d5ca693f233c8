"""The kind `robust`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
import orjson
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.errors import InputError, listed, refuse_parameters
from optdeceive.core.labels import Coded, Labels, column_key
from optdeceive.core.problem import Candidate, Data, Problem, Schedule, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, LabelList, Number, Source
from optdeceive.dynamics.built_in import SimulatorField
from optdeceive.io.files import files_read
from optdeceive.io.matrices import MatrixField
from optdeceive.markov.sources import MDP_SHORTHANDS, DynamicsField
from optdeceive.program.program import Program
from optdeceive.robust import report
from optdeceive.robust.arenas import Gym, Simulated
from optdeceive.robust.herd import FULL_EPISODES, Herd
from optdeceive.robust.payoffs import Payoffs, require_no_names
from optdeceive.robust.scenarios import Scenarios
from optdeceive.robust.training import Training
from optdeceive.robust.worst import Worst

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_EPISODES = 20
LEARNING = "strength", "training", "episodes"
OWN_KEYS: Mapping[str, tuple[str, ...]] = {
    "payoffs": (),
    "mdp": ("scenarios",),
    "simulator": ("disturbances", *LEARNING),
    "gymnasium": ("steps", *LEARNING),
}


class Robust(Problem):
    """The strategy with the best mean return against the worst k of m adversaries."""

    kind = "robust"
    revision = 2
    sizes = "actions", 2, limits.PAYOFFS // 100
    suite = 100, 300, 1_000
    one_of = tuple(OWN_KEYS)
    shorthands: ClassVar = MDP_SHORTHANDS | {key: f"training.{key}" for key in Training.model_fields}

    payoffs: MatrixField | None = Field(None, description="Our actions are its rows, and the adversaries its columns.")
    mdp: DynamicsField | None = Field(None, description="An MDP whose table has a column for each scenario.")
    simulator: SimulatorField | None = Field(None, description="A built-in simulator, or an od.Simulator.")
    gymnasium: Source = Field(None, description="The name of an environment with continuous actions.")
    worst: Annotated[Count, Field(ge=1)] | None = Field(None, description="k: 1, or 3 for adversaries that learn.")
    scenarios: LabelList = Field((), description="The MDP's columns that are the adversaries' rewards.")
    disturbances: Annotated[Count, Field(ge=0)] = Field(
        0, description="How many of a simulator's last action components are the adversary's. With 0 it pushes on ours."
    )
    strength: Annotated[Number, Field(ge=0, le=1e100)] | None = Field(
        None, description="The largest push on each component. For gymnasium, a tenth of the actions' range."
    )
    steps: Annotated[Count, Field(ge=1, le=limits.SIMULATED_STEPS)] | None = Field(
        None, description="The most in one of gymnasium's episodes; its own time limit still holds."
    )
    episodes: Annotated[Count, Field(ge=FEWEST_EPISODES, le=100_000)] | None = Field(
        None, description="Against each adversary, to judge the policy: 1,000, or for gymnasium from 100 to that."
    )
    training: Training = Field({}, validate_default=True, description="For adversaries that learn.")

    def __init__(self, payoffs: Any = None, **fields: Any) -> None:
        with files_read() as files:
            super().__init__(**{"payoffs": payoffs, **fields})
        self._origin = replace(self.origin, files=(*(self.mdp.files if self.mdp else ()), *files))
        source = next(key for key in OWN_KEYS if getattr(self, key) is not None)
        for key in sorted(self.model_fields_set - {source, "worst", *OWN_KEYS[source]}):
            raise InputError(f"this key does not go with `{source}`", "Remove it.", key=(key,))
        self.fingerprint  # noqa: B018 - it builds the game, which finds the faults that span several keys

    @cached_property
    def game(self) -> Payoffs | Scenarios | Herd:
        if self.payoffs:
            if (values := self.payoffs.values).ndim != 2:
                raise InputError("this is not a matrix", "Give a row of numbers for each action.", key=("payoffs",))
            limits.require_within(values.size, limits.PAYOFFS, "payoffs", "Leave out dominated actions.")
            require_no_names(self.payoffs)
            rows = Labels.product(action=self.payoffs.rows or range(len(values)))
            return Payoffs(values, rows, self._worst(self.payoffs.columns or range(values.shape[1]), 1))
        if self.mdp:
            if not self.scenarios or len(set(map(column_key, self.scenarios))) < len(self.scenarios):
                remedy = f"Name each column once. The MDP has {listed(['reward', *self.mdp.further], 12)}."
                raise InputError("the scenarios are missing, or one is repeated", remedy, key=("scenarios",))
            if "reward" in map(column_key, self.scenarios) and not self.mdp.amount("reward").expected.any():
                raise InputError("the MDP has no rewards of its own", "Leave `reward` out.", key=("scenarios",))
            return Scenarios(self.mdp, self._worst(self.scenarios, 1))
        worst = self._worst(range(self.training.adversaries), min(3, self.training.adversaries))
        if self.simulator:
            arena = Simulated(self.simulator, self.disturbances, self.strength)
            return Herd(arena, self.training, worst, self.episodes or FULL_EPISODES)
        environment = Gym(self.gymnasium, self.steps, self.strength)
        return Herd(environment, self.training, worst, self.episodes or FEWEST_EPISODES, self.episodes is None)

    def _worst(self, names: Any, usual: int) -> Worst:
        if (self.worst or usual) > len(names):
            raise InputError(f"there are only {len(names)} adversaries", "Give at most as many.", key=("worst",))
        return Worst(list(map(str, names)), self.worst or usual)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        count = min(size, 100)
        columns = {f"adversary {at}": generator.normal(size=size).round(4) for at in range(count)}
        names = Coded.distinct([f"action {at}" for at in range(size)])
        return {"payoffs": Data(".csv", {"action": names, **columns}), "worst": max(count // 10, 1)}

    @property
    def methods(self) -> tuple[str, ...]:
        return self.game.methods

    @property
    def table_names(self) -> tuple[str, ...]:
        return self.game.table_names

    def content(self) -> Iterator[Any]:
        yield from self.game.content()
        yield orjson.dumps(self.game.worst.count)

    def tradeoff(self, points: int) -> TradeOff:
        if self.training.checkpoint:
            raise InputError("each point of a frontier trains anew", "Remove it.", key=("training", "checkpoint"))
        counts = np.unique(np.linspace(1, len(self.game.worst.names), points).round().astype(int))
        judged = isinstance(self.game, Herd) and self.training.fresh_rounds  # the adversaries that it met flatter it
        axes = ("fresh_value", "nominal_value") if judged else ("worst_return", "mean_return")
        return TradeOff("worst", counts.tolist(), *axes)

    def run(self, method: str, settings: Settings) -> Candidate:
        return self.game.run(method, settings)

    def check(self, candidate: Candidate) -> Verdict:
        return self.game.check(candidate)

    def retest(self, result: Result) -> list[str]:
        return self.game.retest(result) if isinstance(self.game, Herd) else []

    def program(self, method: str | None = None, **parameters: Any) -> Program:
        refuse_parameters(parameters, "Change the problem with `replace`.")
        chosen, program, game = self.choose_method(method), self.game.program(), self.game

        def judge(values: Any) -> Result:
            assert not isinstance(game, Herd)
            began = time.perf_counter()
            return self.judge(game.outside(program, values, game.run(chosen, UNLIMITED)), chosen, began)

        program.judge = judge
        return program

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        return self.game.sample(result, steps, seed)

    def describe(self, result: Result) -> list[str]:
        return report.describe(self.game, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.robust.plot import draw

        draw(self.game, result, figure)
