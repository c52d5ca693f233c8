"""The kind `track`."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import orjson
from pydantic import Field, WithJsonSchema

from optdeceive.core import limits
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Data, Schedule, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings, require_seed
from optdeceive.core.spec import Count, LabelList, Number
from optdeceive.markov.generated import ring
from optdeceive.markov.problem import POMDPProblem
from optdeceive.tracking import check, report, runs
from optdeceive.tracking.controller import TrackController
from optdeceive.tracking.emt import emt_program
from optdeceive.tracking.minds import Minds
from optdeceive.tracking.scene import Scene
from optdeceive.tracking.targets import Targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optdeceive.program.program import Program

Function = Annotated[Callable[..., Any], WithJsonSchema({"type": "object"})]


class Track(POMDPProblem):
    """Behaviour under partial observation that looks like given dynamics to a tracker."""

    kind = "track"
    revision = 2
    sizes = "states", 2, 100_000

    targets: Targets = Field(description="The dynamics to show, or to avoid.")
    steps: Annotated[Count, Field(ge=1, le=limits.HORIZON)] = Field(100, description="Of an episode, at most.")
    episodes: Annotated[Count, Field(ge=1)] = 100
    terminal: LabelList = Field((), description="An episode ends on arriving in one of these states.")
    smoothing: Annotated[Number, Field(ge=1e-9, le=0.5)] = Field(
        1e-3, description="The share of each target that is spread over all states."
    )
    tie: Annotated[Number, Field(ge=0, le=1)] = Field(0.0, description="Actions whose scores are this close are tied.")
    threshold: Annotated[Number, Field(ge=0)] = Field(0.5, description="For that method: the divergence not to pass.")
    depth: Annotated[Count, Field(ge=1, le=30)] = Field(2, description="For `threshold`: the steps to look ahead.")
    estimator: Function | None = Field(None, description="A function (after, before, dynamics) -> dynamics.")
    divergence: Function | None = Field(None, description="A function (dynamics, target, belief) -> number.")

    def __init__(self, model: Any = None, targets: Any = None, **fields: Any) -> None:
        super().__init__(model, **{"targets": targets, **fields})
        model = self.model
        tracked = self.episodes * self.steps * len(model.agents) * len(self.targets)
        limits.require_within(tracked, limits.TRACKED_STEPS, "steps to track", "Use fewer episodes or steps.")
        numbers = len(model.states) * model.width * max(model.observation_counts)
        limits.require_within(numbers, limits.BELIEF_NUMBERS, "chances of observations", "Use a coarser model.")
        self.scene  # noqa: B018 - building it finds the faults that span several keys

    @cached_property
    def scene(self) -> Scene:
        return Scene(self)

    def controller(self, method: str | None = None, agent: Any = None, seed: int | None = None) -> TrackController:
        """To step from your own loop. Each agent of a team has its own."""
        if agent is None and len(self.model.agents) > 1:
            raise InputError("the model has several agents", "Name one as `agent`, and make a controller for each.")
        require_seed(seed)
        return TrackController(self.scene, self.choose_method(method), self.model.agent(agent or 0), seed)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        targets = [{"name": "onwards", "action": "on"}]
        return {"model": Data(".pomdp", ring(size, 1, generator)), "targets": targets, "steps": 20, "episodes": 10}

    @property
    def methods(self) -> tuple[str, ...]:
        return "emt", "threshold"

    @property
    def table_names(self) -> tuple[str, ...]:
        return "episodes", "divergence", "visits", "targets"

    def content(self) -> Iterator[Any]:
        """The check calls a user's functions again, so their code need not be part of this."""
        yield from self.model.content()
        numbers = [self.steps, self.episodes, self.smoothing, self.tie, self.threshold, self.depth]
        yield orjson.dumps([numbers, self.estimator is None, self.divergence is None])
        yield self.scene.terminal
        for ideal in self.scene.ideals:
            yield orjson.dumps([ideal.name, ideal.weight])
            yield from (np.ascontiguousarray(part, dtype="<f8") for part in ideal.arrays)

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver and self.estimator:
            raise InputError("a solver stands in for EMT's update, which `estimator` replaces", "Leave one out.")
        return runs.run(self.scene, method, settings)

    def check(self, candidate: Candidate) -> Verdict:
        return check.check(self.scene, candidate)

    def retest(self, result: Result) -> list[str]:
        return check.retest(self.scene, result)

    def program(self, method: str | None = None, **parameters: Any) -> "Program":
        """The first target's update, from the start to its prediction under the method's first action."""
        if parameters:
            raise InputError("this program has no parameters", "For any other update, use od.emt_program.")
        scene, start = self.scene, self.model.mdp.start
        rule = scene.rules(self.choose_method(method), scene.explicit(UNLIMITED), UNLIMITED)[0]
        plan = rule.best(Minds(start, rule.filter, rule.trackers, 1))[0].argmax()
        return emt_program(start @ rule.filter.moves[plan], start, scene.ideals[0].dense, self.model.states)

    def tables(self, result: Result) -> dict[str, Columns]:
        return report.tables(self.scene, result) if result.solution else {}

    def describe(self, result: Result) -> list[str]:
        return report.describe(self.scene, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.tracking.plot import draw

        draw(result, figure)

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        return report.schedule(self.scene, self.choose_method(result.method), steps, seed)
