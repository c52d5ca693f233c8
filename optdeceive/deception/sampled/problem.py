"""The kind `deceive`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn

import numpy as np
import orjson
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Problem, Schedule, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import fresh_seed
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count
from optdeceive.deception.sampled import check, methods, report
from optdeceive.deception.sampled.keys import Samples, Simulated
from optdeceive.deception.tradeoff import Budget, Weight, cost_against_kl
from optdeceive.dynamics.built_in import identity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_PROGRAM = "deceive has no program: its answer is sampled", "Solve it without a solver."


class Deceive(Problem, Simulated):
    """The paths of a simulator that cost least for their divergence from its reference policy."""

    kind = "deceive"
    revision = 2
    trusted_parts = ("roc",)
    sizes = "rollouts", 1_000, limits.ROLLOUTS
    one_of = ("weight", "max_kl")
    shorthands: ClassVar = {name: f"simulator.{name}" for name in ("goal", "steps", "variance", "hazards")}

    weight: Weight = None
    max_kl: Budget = None
    samples: Samples | None = Field(
        None, description="Rollouts: 100,000 in all, or for `online` 10,000 for each action."
    )
    episodes: Annotated[Count, Field(ge=1)] = Field(100, description="The paths to draw from each policy.")

    def __init__(self, simulator: Any = None, **fields: Any) -> None:
        super().__init__(**{"simulator": simulator, **fields})
        numbers = self.episodes * (self.model.steps + 1) * (len(self.model.start) + self.model.signature.actions)
        limits.require_within(numbers, limits.PATH_NUMBERS, "numbers in the paths", "Ask for fewer episodes.")

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        corners = generator.uniform([5, -4], [35, 1], (3, 2)).round(1).tolist()
        hazards = [[x, round(x + 4, 1), y, round(y + 3, 1)] for x, y in corners]
        return {"simulator": {"name": "unicycle", "hazards": hazards}, "weight": 3, "samples": size}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("smc", "batch", "online")

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("paths", "reference_paths", "roc")

    def content(self) -> Iterator[Any]:
        yield identity(self.simulator)
        yield orjson.dumps([self.weight, self.max_kl, self.samples, self.episodes, self.precision])

    def tradeoff(self, points: int) -> TradeOff | None:
        return cost_against_kl(self.weight, self.max_kl, points, 3)

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            raise InputError(*NO_PROGRAM)
        return methods.run(self, method, settings)

    def check(self, candidate: Candidate) -> Verdict:
        return check.check(self, candidate)

    def retest(self, result: Result) -> list[str]:
        return check.retest(self, result)

    def program(self, method: str | None = None, **parameters: Any) -> NoReturn:
        raise InputError(*NO_PROGRAM)

    def tables(self, result: Result) -> dict[str, Columns]:
        return report.tables(self, result) if result.solution else {}

    def describe(self, result: Result) -> list[str]:
        return report.describe(self, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.deception.sampled.plot import draw

        draw(self.model, self.precision, bool(self.max_kl), result, figure)

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        """A new episode, from a solve of its own: the result's paths are known to anyone who has its seed."""
        if steps not in (None, *range(1, self.model.steps + 1)):
            raise InputError(f"{steps!r} steps cannot be drawn", f"Give from 1 to {self.model.steps:,}.")
        again = self.replace(simulator=self.model, weight=result.metrics["weight"], episodes=1)
        settings = replace(UNLIMITED, seed=fresh_seed() if seed is None else seed)
        drawn = methods.run(again, self.choose_method(result.method), settings)
        return report.schedule(again, drawn.solution, steps, seed)
