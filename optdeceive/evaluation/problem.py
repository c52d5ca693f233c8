"""The kind `evaluate`."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
import orjson
from pydantic import BeforeValidator, Field, PrivateAttr, WithJsonSchema

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError, refuse_parameters
from optdeceive.core.labels import Coded, Columns, Lookup
from optdeceive.core.problem import Candidate, Problem, Verdict
from optdeceive.core.records import table_of
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Label, LabelList, Number, Source, as_list, spelt
from optdeceive.evaluation import plot, report
from optdeceive.evaluation.candidates import is_uniform
from optdeceive.evaluation.continuous.case import LEARNED, Numeric
from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.decision import decide
from optdeceive.evaluation.episodes import HEADINGS
from optdeceive.evaluation.generated import logged_grid
from optdeceive.evaluation.reading import Case, LogKeys, read_case
from optdeceive.evaluation.support import Rules
from optdeceive.evaluation.tabular.case import Labelled
from optdeceive.io.files import anchored, files_read
from optdeceive.learn.keys import require_extra
from optdeceive.program.program import Program

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORT = {"fqe": "fitted_q", "dr": "doubly_robust", "pdis": "per_decision", "wis": "weighted", "is": "ordinary"}
Estimator = Annotated[
    Literal["fitted_q", "dice", "dynamics", "vlbm", "doubly_robust", "per_decision", "weighted", "ordinary"],
    spelt(*Labelled.offered, *LEARNED, **SHORT),
]
Feedback = Annotated[Literal["least_squares", "opehf"], spelt("least_squares", "opehf")]
Heading = Annotated[Literal["episode", "step", "state", "action", "reward", "return", "probability"], spelt(*HEADINGS)]


class Evaluate(Problem):
    """The returns of candidate policies, from episodes that another policy logged."""

    kind = "evaluate"
    revision = 2
    sizes = "logged steps", 1_000, limits.LOGGED_STEPS
    suite = 1_000, 3_000, 10_000
    shorthands: ClassVar = {key: f"training.{key}" for key in Learning.model_fields}

    logs: Source = Field(description="A table with the columns episode, step, state, action, reward and probability.")
    policies: Annotated[Any, WithJsonSchema({"type": ["string", "object"]})] = Field(
        description="A table with the columns policy, state, action and probability, or a mapping of names to policies."
    )
    discount: Annotated[Number, Field(ge=0, le=1)] = 1.0
    horizon: Annotated[Count, Field(ge=1, le=limits.HORIZON)] | None = Field(
        None, description="The steps that count. An episode this long is cut short, not ended. The longest by default."
    )
    estimators: Annotated[tuple[Estimator, ...], BeforeValidator(as_list)] = Field(
        (), description="The first ranks the policies. By default, the one that the logs support best does."
    )
    max_uncovered: Annotated[Number, Field(ge=0, le=1)] = Field(
        0.05, description="A policy is refused if a larger share of what it does is not in the logs."
    )
    min_effective: Annotated[Number, Field(ge=1)] = Field(
        10.0, description="An estimate that rests on fewer effective episodes decides nothing."
    )
    stationary: bool | None = Field(
        None, description="Whether one model serves all steps. By default, labelled logs are tested for that."
    )
    states: LabelList = Field((), description="The columns of the state's features, in place of a column `state`.")
    actions: LabelList = Field((), description="The column of the action, or those of its numeric components.")
    columns: dict[Heading, Label] = Field({}, description="The logs' own heading for any of the usual columns.")
    ignore: LabelList = Field((), description="Unused columns that the logging policy cannot have acted on.")
    cluster: Label | None = Field(
        None, description="A column whose equal values mark dependent episodes. By default, a user's or patient's id."
    )
    feedback: Feedback | None = Field(
        None, description="How to infer rewards from the column `return`: least_squares by default."
    )
    training: Learning = Field({}, validate_default=True, description="For dynamics, vlbm and opehf.")

    _case: Case = PrivateAttr()

    def __init__(self, logs: Any = None, policies: Any = None, **fields: Any) -> None:
        super().__init__(**{"logs": logs, "policies": policies, **fields})
        with files_read() as files:
            self._case = read_case(self._log_keys)
        self._origin = replace(self.origin, files=tuple(files))
        vars(self).update(logs=anchored(logs), policies=anchored(policies))
        if isinstance(policies, dict):
            self.policies.update({name: own for name, own in policies.items() if is_uniform(own)})
        if isinstance(self._case, Numeric):
            vars(self)["policies"] = {own.name: own.function for own in self._case.policies}
            self.fingerprint  # noqa: B018 - it tries each policy

    @property
    def _log_keys(self) -> LogKeys:
        return LogKeys(**{key.name: getattr(self, key.name) for key in dataclasses.fields(LogKeys)})

    def former_reading(self) -> tuple[Problem, str] | None:
        if isinstance(self._case, Numeric) or not (self.states and self.actions):
            return None
        former = self.replace()
        try:
            former._case = read_case(self._log_keys, continuous=True)
            former.fingerprint  # noqa: B018 - it tries each policy
        except InputError:  # no release can have read these logs so
            return None
        return former, "it takes the numbered actions for continuous ones"

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return logged_grid(size, generator)

    @property
    def methods(self) -> tuple[str, ...]:
        return (self._case.method,)

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("policies", "estimates", "rewards")[: 2 + self._case.episodes.hidden]

    def content(self) -> Iterator[Any]:
        yield from self._case.content()
        yield orjson.dumps(
            [self._case.chosen, self.max_uncovered, self.min_effective, self.feedback, self._case.episodes.limited]
        )
        yield self.training.identity
        if self.ignore or self.cluster:
            yield orjson.dumps([self.ignore, self.cluster])

    def _rewards(self, settings: Settings) -> Floats:
        """What the method leaves of an episode's return is shared evenly, so that its rewards add up to it."""
        case, episodes = self._case, self._case.episodes
        if self.feedback == "opehf":
            require_extra("learn", "opehf")
            from optdeceive.evaluation.feedback.opehf import opehf

            inputs = case.inputs()
            found = opehf(episodes, inputs, self.training, episodes.identity(*inputs), settings)
        else:
            from optdeceive.evaluation.feedback.least_squares import least_squares

            found = least_squares(episodes, case.design(), settings)
        found = np.asarray(found, dtype=float)
        return found + episodes.shares(episodes.returns - replace(episodes, rewards=found).returns)

    def _require_table(self) -> Labelled:
        if not isinstance(self._case, Labelled):
            raise InputError(f"{self._case.logs_name} have no program", "Solve them without a solver.")
        return self._case

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            self._require_table()
        if not self._case.episodes.hidden:
            return self._case.run(settings)
        found = self._case.rewarded(rewards := self._rewards(settings)).run(settings)
        return replace(found, solution={"rewards": rewards}, seed=settings.seed or 0)

    def _rewarded(self, solution: Mapping[str, Any]) -> Case:
        episodes = self._case.episodes
        case = self._case.rewarded(Reader(solution).floats("rewards", len(episodes.rewards)))
        if not np.abs(case.episodes.returns - episodes.returns).max() <= 1e-9 * np.abs(episodes.returns).max():
            raise CheckFailed("the rewards do not add up to the episodes' returns")
        return case

    def check(self, candidate: Candidate) -> Verdict:
        case = self._rewarded(candidate.solution) if self._case.episodes.hidden else self._case
        episodes = case.episodes
        assessments = case.assessments(candidate.certificate)
        if episodes.hidden:
            assessments = {name: own.with_inferred_rewards() for name, own in assessments.items()}
        rules = Rules(
            estimators=case.chosen,
            deciding=case.chosen[0] if self.estimators else None,
            max_uncovered=self.max_uncovered,
            min_effective=self.min_effective,
            shows_thin="min_effective" not in self.model_fields_set,
            limited=episodes.limited,
        )
        verdict = decide(rules, assessments, episodes)
        metrics = {
            **verdict.metrics,
            "episodes": len(episodes),
            "steps": len(episodes.rewards),
            "horizon": episodes.horizon,
            "stationary": case.stationary,
            **case.diagnostics(candidate.certificate),
        }
        rewards = {"rewards": episodes.rewards} if episodes.hidden else {}
        return replace(verdict, metrics=metrics, solution={**verdict.solution, **rewards})

    def retest(self, result: Result) -> list[str]:
        learned = ["The networks were not trained again: their rollouts are taken on trust."] * bool(
            set(LEARNED) & set(self._case.chosen)
        )
        return [
            "The estimates were computed again from the logs. That those are complete and true is not checked.",
            *learned,
        ]

    def program(self, method: str | None = None, policy: object = None, **others: Any) -> Program:
        """The flow LP of one policy: the first by default."""
        refuse_parameters(others, "It takes `policy`.")
        chosen = self.choose_method(method)
        case = self._require_table()
        solution = {}
        if case.episodes.hidden:
            solution["rewards"] = self._rewards(UNLIMITED)
            case = case.rewarded(solution["rewards"])
        at = (
            0
            if policy is None
            else int(Lookup([own.name for own in case.policies]).require([str(policy)], "policy")[0])
        )
        program, totals = case.program(at, UNLIMITED)

        def judge(values: Floats) -> Result:
            found = case.candidate({at: totals(values)}, "outside")
            return self.judge(replace(found, solution=solution), chosen, time.perf_counter())

        program.judge = judge
        return program

    def tables(self, result: Result) -> dict[str, Columns]:
        tables = {name: table_of(result.solution[name]) for name in self.table_names[:2] if result.solution}
        if "rewards" in result.solution:
            episodes = self._case.episodes
            owners = Coded(episodes.names, np.arange(len(episodes)).repeat(episodes.lengths))
            tables["rewards"] = {"episode": owners, "step": episodes.steps, "reward": result.solution["rewards"]}
        return tables

    def describe(self, result: Result) -> list[str]:
        return report.describe(result, self._case.episodes) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        plot.draw(result, figure)
