"""The kind `evaluate`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import orjson
from pydantic import BeforeValidator, Field, PrivateAttr, WithJsonSchema

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats, dot, scatter
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError, quoted, under
from optdeceive.core.labels import Columns, Lookup
from optdeceive.core.problem import Candidate, Problem, Verdict
from optdeceive.core.records import table_of
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number, Source, as_list, spelt
from optdeceive.evaluation import report
from optdeceive.evaluation.candidates import Policy, read_policies
from optdeceive.evaluation.decision import Assessment, Rules
from optdeceive.evaluation.generated import logged_grid
from optdeceive.evaluation.logs import Logs
from optdeceive.evaluation.tabular import BY_MODEL, BY_WEIGHTS, Tabular
from optdeceive.io.files import anchored, files_read
from optdeceive.program.program import Program
from optdeceive.program.solvers import find_solver, solved_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORT = {"fqe": "fitted_q", "dr": "doubly_robust", "pdis": "per_decision", "wis": "weighted", "is": "ordinary"}
Estimator = Annotated[
    Literal["fitted_q", "dice", "doubly_robust", "per_decision", "weighted", "ordinary"],
    spelt(*BY_MODEL, *BY_WEIGHTS, **SHORT),
]


class Evaluate(Problem):
    """The returns of candidate policies, from episodes that another policy logged."""

    kind = "evaluate"
    sizes = "logged steps", 1_000, limits.LOGGED_STEPS
    suite = 1_000, 3_000, 10_000

    logs: Source = Field(description="A table with the columns episode, step, state, action, reward and probability.")
    policies: Annotated[Any, WithJsonSchema({"type": ["string", "object"]})] = Field(
        description="A table with the columns policy, state, action and probability, or a mapping of names to policies."
    )
    discount: Annotated[Number, Field(ge=0, le=1)] = 1.0
    horizon: Annotated[Count, Field(ge=1, le=limits.HORIZON)] | None = Field(
        None, description="The steps that count. An episode this long is cut short, not ended. The longest by default."
    )
    estimators: Annotated[tuple[Estimator, ...], BeforeValidator(as_list)] = Field(
        (), description="The first ranks the policies. By default all that apply, with fitted_q first."
    )
    max_uncovered: Annotated[Number, Field(ge=0, le=1)] = Field(
        0.05, description="A policy is refused if a larger share of its episodes takes an action that the logs lack."
    )
    min_effective: Annotated[Number, Field(ge=1)] = Field(
        10.0, description="An estimate is refused if it rests on fewer effective episodes."
    )

    _tabular: Tabular = PrivateAttr()
    _policies: list[Policy] = PrivateAttr()
    _assessed: dict[str, tuple[Assessment, Floats]] = PrivateAttr(default_factory=dict)

    def __init__(self, logs: Any = None, policies: Any = None, **fields: Any) -> None:
        super().__init__(**{"logs": logs, "policies": policies, **fields})
        with files_read() as files:
            with under("logs"):
                read = Logs.read(logs, self.horizon)
            with under("policies"):
                self._policies = read_policies(read, policies)
        self._origin, self._tabular = replace(self.origin, files=tuple(files)), Tabular(read, self.discount)
        vars(self).update(logs=anchored(logs), policies=anchored(policies))
        if read.episodes.probabilities is None and (needy := [name for name in self.estimators if name in BY_WEIGHTS]):
            remedy = "Add the column `probability`, or use fitted_q."
            raise InputError(f"{needy[0]} needs the logging policy's probabilities", remedy, key=("estimators",))

    @cached_property
    def chosen(self) -> tuple[str, ...]:
        weights = () if self._tabular.episodes.probabilities is None else BY_WEIGHTS
        return tuple(dict.fromkeys(self.estimators)) or BY_MODEL + weights

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return logged_grid(size, generator)

    @property
    def methods(self) -> tuple[str, ...]:
        return ("tabular",)

    @property
    def table_names(self) -> tuple[str, ...]:
        return "policies", "estimates"

    def content(self) -> Iterator[Any]:
        yield from self._tabular.logs.content()
        names = [policy.name for policy in self._policies]
        yield orjson.dumps([names, self.discount, self.chosen, self.max_uncovered, self.min_effective])
        for policy in self._policies:
            yield np.ascontiguousarray(policy.chances, dtype="<f8")

    def _assessments(self, settings: Settings) -> dict[str, tuple[Assessment, Floats]]:
        """They are formulas of the data, so the check and the method share them."""
        missing = [policy for policy in self._policies if policy.name not in self._assessed]
        found = self._tabular.assess_all(missing, self.chosen, settings)
        self._assessed.update(zip((policy.name for policy in missing), found, strict=True))
        return self._assessed

    def _candidate(self, flows: dict[str, Floats], solver: str | None) -> Candidate:
        every = [flows.get(name, own) for name, (_, own) in self._assessments(UNLIMITED).items()]
        return Candidate(
            {}, {"flows": np.concatenate(every)}, solver=solver, backend=None if solver else compiled.backend()
        )

    def _program(self, policy: Policy, settings: Settings) -> tuple[Program, Any]:
        """Also the function from its values to each pair's total flow."""
        model = self._tabular.model
        program = model.program(chances := model.completed(policy.chances)[0], settings)
        span, pairs = program.variable_blocks["flow"].span, np.flatnonzero(chances)
        return program, lambda values: scatter(values[span].reshape(-1, len(pairs)).sum(axis=0), pairs, len(chances))

    def run(self, method: str, settings: Settings) -> Candidate:
        solver, flows = find_solver(settings.solver) if settings.solver else None, {}
        self._assessments(settings)
        for policy in self._policies if solver else ():
            assert solver
            program, totals = self._program(policy, settings)
            flows[policy.name] = totals(solved_values(solver.solve(program, settings), solver.name))
        return self._candidate(flows, solver.name if solver else None)

    def check(self, candidate: Candidate) -> Verdict:
        """The flows run forwards, and fitted Q backwards. By duality they give one value."""
        tabular, assessed, gap, found = self._tabular, self._assessments(UNLIMITED), 0.0, {}
        rewards, episodes = tabular.model.rewards, tabular.episodes
        given = Reader(candidate.certificate).floats("flows", len(assessed) * len(rewards)).reshape(len(assessed), -1)
        for (name, (own, usual)), flows in zip(assessed.items(), given, strict=True):
            value, fitted = dot(flows, rewards), own.estimates["fitted_q"]
            gap = max(gap, abs(value - fitted.value) / (dot(usual, np.abs(rewards)) or 1))
            if not gap <= 1e-6:
                raise CheckFailed(
                    f"the flows of {quoted(name)} earn {value:.7g}, and fitted Q gives {fitted.value:.7g}"
                )
            estimates = {**own.estimates, "dice": replace(fitted, value=value)}
            found[name] = replace(own, estimates={estimator: estimates[estimator] for estimator in self.chosen})
        verdict = Rules(self.max_uncovered, self.min_effective).decide(found, tabular.logged)
        sizes = {"episodes": len(episodes), "steps": len(episodes.rewards), "horizon": episodes.horizon}
        return replace(verdict, metrics={**verdict.metrics, **sizes}, checks={"duality_gap": gap})

    def retest(self, result: Result) -> list[str]:
        return ["The estimates were computed again from the logs. That those are complete and true is not checked."]

    def program(self, method: str | None = None, policy: object = None, **others: Any) -> Program:
        """The flow LP of one policy: the first by default."""
        for key in others:
            raise InputError(f"the program has no parameter {quoted(key)}", "It takes `policy`.")
        chosen, names = self.choose_method(method), [own.name for own in self._policies]
        at = 0 if policy is None else int(Lookup(names).require([str(policy)], "policy")[0])
        program, totals = self._program(self._policies[at], UNLIMITED)

        def judge(values: Floats) -> Result:
            return self.judge(self._candidate({names[at]: totals(values)}, "outside"), chosen, time.perf_counter())

        program.judge = judge
        return program

    def tables(self, result: Result) -> dict[str, Columns]:
        return {name: table_of(records) for name, records in result.solution.items()}

    def describe(self, result: Result) -> list[str]:
        return report.describe(result, self.discount) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        report.draw(result, figure)
