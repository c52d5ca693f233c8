"""The kind `randomize`."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import orjson
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Data, Origin, Schedule, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import Settings
from optdeceive.markov.generated import grid_table
from optdeceive.markov.policies import Reference
from optdeceive.markov.problem import MDPProblem
from optdeceive.markov.sources import MDPField
from optdeceive.markov.totals import Constraint, Totals
from optdeceive.randomization import methods, report
from optdeceive.randomization.check import check
from optdeceive.randomization.floors import Floored
from optdeceive.randomization.scene import Scene

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optdeceive.program.program import Program


class Randomize(MDPProblem, Floored):
    """The least predictable policy for an MDP, above a floor on its expected reward."""

    kind = "randomize"
    sizes = "states", 2, limits.STATES // 2
    suite = 100, 300, 1_000

    mdp: MDPField = Field(description="A path, or a mapping with a source and options.")
    entropy: Literal["weighted", "additive"] = Field("weighted", description="Whether states count by their visits.")
    reference: Reference = Field(None, description="The policy behind `keep`, BRLP and CRLP. Uniform by default.")
    constraints: tuple[Constraint, ...] = Field((), description="Limits on other expected totals.")

    def __init__(self, mdp: Any = None, **fields: Any) -> None:
        super().__init__(mdp, **fields)
        self.scene  # noqa: B018 - building it finds the faults that span several keys

    @cached_property
    def scene(self) -> Scene:
        return Scene(self, Totals.of(self.mdp, self.constraints))

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return {"mdp": {"file": Data(".csv", grid_table(size, generator)), "discount": 0.95}, "keep": 0.9}

    @property
    def methods(self) -> tuple[str, ...]:
        return "exact" if self.entropy == "weighted" else "local", "brlp", "crlp"

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("policy", "visits", "constraints")[: 2 + bool(self.constraints)]

    def content(self) -> Iterator[Any]:
        yield from self.mdp.content()
        stated = [[limit.name, limit.visits, limit.min, limit.max] for limit in self.constraints]
        yield orjson.dumps([self.min_reward, self.keep, self.reward_fraction, self.entropy, stated])
        used = [self.mdp.amount(limit.column).expected for limit in self.constraints if limit.column is not None]
        for numbers in [*used, np.empty(0) if self.reference is None else self.reference.values]:
            yield np.ascontiguousarray(numbers, dtype="<f8")

    def tradeoff(self, points: int) -> TradeOff:
        return self.floors(points, f"{self.entropy}_entropy")

    def following(self, **changes: Any) -> Self:
        if not changes or changes.keys() - set(self.one_of):
            return self.replace(**changes)
        problem = self.model_copy(update=dict(Floored(**changes)))
        problem.__pydantic_fields_set__ -= set(self.one_of) - changes.keys()
        vars(problem).pop("fingerprint", None)
        vars(problem)["scene"], problem._origin = self.scene.at_another_floor(problem), Origin(self.origin.files)
        return problem

    def run(self, method: str, settings: Settings) -> Candidate:
        return methods.run(self.scene, method, settings)

    def check(self, candidate: Candidate) -> Verdict:
        return check(self.scene, candidate)

    def program(self, method: str | None = None, **parameters: Any) -> "Program":
        """The method's formulation. BRLP's is the LP at `beta`, by default the final one."""
        return methods.program(self.scene, self.choose_method(method), **parameters)

    def tables(self, result: Result) -> dict[str, Columns]:
        return super().tables(result) | report.record_tables(result)

    def describe(self, result: Result) -> list[str]:
        return report.describe(self, result)

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.randomization.plot import draw

        draw(self.mdp, result, figure)

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        return report.schedule(self, result, steps, seed)
