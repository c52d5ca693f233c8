"""The kind `deceive-mdp`."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import orjson
from pydantic import Field, PlainValidator, ValidationInfo

from optdeceive.core import limits
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Data, Schedule, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import Settings
from optdeceive.core.spec import LabelList, Number, Spec, spelt
from optdeceive.deception.exact import programs, report, trials
from optdeceive.deception.exact.check import check
from optdeceive.deception.exact.scene import Scene
from optdeceive.deception.supervisor import ROC_COLUMNS
from optdeceive.deception.tradeoff import Budget, Weight, cost_against_kl
from optdeceive.markov.generated import grid_table
from optdeceive.markov.mdp import MDP
from optdeceive.markov.policies import Reference
from optdeceive.markov.problem import MDPProblem
from optdeceive.markov.sources import MDPSource, load_mdp

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optdeceive.program.program import Program


class Reach(Spec):
    """The least divergence with which the agent arrives in one of some states, with at least some probability."""

    states: Annotated[LabelList, Field(min_length=1)]
    probability: Annotated[Number, Field(ge=1e-12, le=1)]


def _read_mdp(given: Any, info: ValidationInfo) -> MDP:
    return load_mdp(given, rewarded=info.data.get("reach") is None)


class DeceiveMdp(MDPProblem):
    """The policy for an MDP that costs least for its divergence from the one that a supervisor expects."""

    kind = "deceive-mdp"
    sizes = "states", 2, limits.STATES // 2
    suite = 100, 300, 1_000
    one_of = ("weight", "max_kl", "reach")

    weight: Weight = None
    max_kl: Budget = None
    reach: Reach | None = None
    mdp: Annotated[MDP, PlainValidator(_read_mdp, json_schema_input_type=str | MDPSource)] = Field(
        description="A path, or a mapping with a source and options. The cost is minus the reward."
    )
    reference: Reference = Field(None, description="The policy that the supervisor expects. Uniform by default.")
    supervisor: Annotated[
        Literal["actions", "states"], spelt("actions", "states", action="actions", state="states")
    ] = Field("actions", description="What the supervisor sees: the actions as well as the states, or only the states.")

    def __init__(self, mdp: Any = None, **fields: Any) -> None:
        super().__init__(mdp, **fields)
        self.scene  # noqa: B018 - building it finds the faults that span several keys

    @cached_property
    def scene(self) -> Scene:
        return Scene(self)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return {"mdp": {"file": Data(".csv", grid_table(size, generator)), "discount": 0.95}, "weight": 0.5}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("exact",)

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("policy", "visits", "roc")

    def content(self) -> Iterator[Any]:
        yield from self.mdp.content()
        goals = np.flatnonzero(self.scene.goals).tolist()
        yield orjson.dumps([self.weight, self.max_kl, self.reach and self.reach.probability, goals, self.supervisor])
        # Single precision, since normalising a reference again can change its last digit.
        yield np.ascontiguousarray([] if self.reference is None else self.reference.values, dtype="<f4")

    def tradeoff(self, points: int) -> TradeOff | None:
        return cost_against_kl(self.weight, self.max_kl, points, 20)

    def run(self, method: str, settings: Settings) -> Candidate:
        return programs.run(self.scene, settings)

    def check(self, candidate: Candidate) -> Verdict:
        return check(self.scene, candidate)

    def program(self, method: str | None = None, **parameters: Any) -> "Program":
        self.choose_method(method)
        return programs.program(self.scene, **parameters)

    def tables(self, result: Result) -> dict[str, Columns]:
        if not result.solution:
            return {}
        curve = trials.roc(self.scene, result.solution["policy"].values)
        return super().tables(result) | {"roc": dict(zip(ROC_COLUMNS, curve.T, strict=True))}

    def describe(self, result: Result) -> list[str]:
        return report.describe(self.scene, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.deception.exact.plot import draw

        draw(self.scene, result, figure)

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        return report.schedule(self.scene, result, steps, seed)
