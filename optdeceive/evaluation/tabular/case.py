"""The evaluation of labelled logs: its flows, its program and its check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import orjson
from scipy import sparse

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats, Sparse, dot, scatter
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, quoted
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate
from optdeceive.evaluation.support import Assessment
from optdeceive.evaluation.tabular.assumptions import Assumptions
from optdeceive.evaluation.tabular.candidates import Policy
from optdeceive.evaluation.tabular.drift import by_step, drifts
from optdeceive.evaluation.tabular.estimators import Tabular
from optdeceive.evaluation.tabular.logs import Logs
from optdeceive.evaluation.weights import BY_WEIGHTS
from optdeceive.io.table import Column
from optdeceive.program.program import Program
from optdeceive.program.solvers import find_solver, solved_values

MODELLED = "fitted_q", "dice"


@dataclass(frozen=True, eq=False)
class Labelled:
    logs: Logs
    policies: Sequence[Policy]
    chosen: tuple[str, ...]
    stationary: bool  # or else the states hold the step
    unused: Mapping[str, Column]  # the columns that may be confounders
    _known: list[tuple[Assessment, Floats]] = field(default_factory=list, init=False)

    method: ClassVar = "tabular"
    logs_name: ClassVar = "labelled logs"
    offered: ClassVar = *MODELLED, *BY_WEIGHTS

    @staticmethod
    def usual(weighable: bool) -> tuple[str, ...]:
        return Labelled.offered if weighable else MODELLED

    @classmethod
    def of(
        cls,
        logs: Logs,
        policies: Sequence[Policy],
        chosen: tuple[str, ...],
        stationary: bool | None,
        unused: Mapping[str, Column],
    ) -> "Labelled":
        """Unless `stationary` is given, the logs are tested for it."""
        if stationary is None:
            stationary = logs.episodes.hidden or not drifts(logs)
        if not stationary:
            logs, policies = by_step(logs, policies)
        return cls(logs, policies, chosen, stationary, unused)

    @cached_property
    def assumptions(self) -> Assumptions:
        return Assumptions(self.logs, self.unused)

    @property
    def episodes(self) -> Episodes:
        return self.logs.episodes

    def rewarded(self, rewards: Floats) -> "Labelled":
        return replace(self, logs=replace(self.logs, episodes=replace(self.episodes, rewards=rewards)))

    def design(self) -> Sparse:
        """Each row's pair."""
        pairs = self.logs.pairs
        return sparse.csr_array((np.ones(len(pairs)), pairs, np.arange(len(pairs) + 1)))

    def inputs(self) -> tuple[Floats, Floats]:
        """Each row's state and action, for a network."""
        pairs, parts = self.logs.pairs, (self.logs.states, self.logs.actions)
        numbers = len(pairs) * sum(len(part.names) for part in parts)
        limits.require_within(numbers, limits.LEARNED_NUMBERS, "steps × labels", "Use `feedback: least_squares`.")
        states, actions = (np.equal.outer(part.codes[pairs], range(len(part.names))) for part in parts)
        return states.astype(np.float32), actions.astype(np.float32)

    def content(self) -> Iterator[Any]:
        yield from self.logs.content()
        for policy in self.policies:
            yield orjson.dumps(policy.name)
            yield np.ascontiguousarray(policy.chances, dtype="<f8")

    @cached_property
    def _tabular(self) -> Tabular:
        return Tabular(self.logs)

    def _assessed(self, settings: Settings) -> list[tuple[Assessment, Floats]]:
        """They are formulas of the data, so the method and the check share them."""
        if not self._known:
            self._known.extend(self._tabular.assess_all(self.policies, "doubly_robust" in self.chosen, settings))
        return self._known

    def program(self, at: int, settings: Settings) -> tuple[Program, Callable[[Floats], Floats]]:
        """Also the function from its values to each pair's total flow."""
        model = self._tabular.model
        program = model.program(chances := model.completed(self.policies[at].chances)[0], settings)
        span, pairs = program.variable_blocks["flow"].span, np.flatnonzero(chances)
        return program, lambda values: scatter(values[span].reshape(-1, len(pairs)).sum(axis=0), pairs, len(chances))

    def candidate(self, flows: Mapping[int, Floats], solver: str | None, settings: Settings = UNLIMITED) -> Candidate:
        every = np.concatenate([flows.get(at, own) for at, (_, own) in enumerate(self._assessed(settings))])
        return Candidate({}, {"flows": every}, solver=solver, backend=None if solver else compiled.backend())

    def run(self, settings: Settings) -> Candidate:
        if not settings.solver:
            return self.candidate({}, None, settings)
        solver, flows = find_solver(settings.solver), {}
        for at in range(len(self.policies)):
            program, totals = self.program(at, settings)
            flows[at] = totals(solved_values(solver.solve(program, settings), solver.name))
        return self.candidate(flows, solver.name, settings)

    def _qualified(self, fitted: Estimate, flows: Floats) -> Estimate:
        """The model's estimate, given what the tests of its assumptions found."""
        assumptions = self.assumptions
        if assumptions.doubt:
            return fitted.doubted(assumptions.doubt)
        return fitted.maybe_shifted(dot(flows, assumptions.imbalance))

    def diagnostics(self, certificate: Mapping[str, Any]) -> dict[str, Any]:
        """The unused columns that were tested, and those that may be confounders."""
        if not self.unused:
            return {}
        return {"tested_columns": list(self.unused), "confounders": self.assumptions.confounders}

    def assessments(self, certificate: Mapping[str, Any]) -> dict[str, Assessment]:
        """The flows run forwards, and fitted Q backwards. By duality they give one value."""
        rewards, count, found = self._tabular.model.rewards, len(self.policies), {}
        given = Reader(certificate).floats("flows", count * len(rewards)).reshape(count, -1)
        for policy, (own, usual), flows in zip(self.policies, self._assessed(UNLIMITED), given, strict=True):
            value, fitted = dot(flows, rewards), own.estimates["fitted_q"]
            if not abs(value - fitted.value) <= 1e-6 * dot(usual, np.abs(rewards)) + 1e-9 * np.abs(rewards).max():
                cause = f"the flows of {quoted(policy.name)} earn {value:.7g}"
                raise CheckFailed(f"{cause}, and fitted Q gives {fitted.value:.7g}")
            fitted = self._qualified(fitted, usual)
            modelled = {"fitted_q": fitted, "dice": replace(fitted, value=value)}
            found[policy.name] = replace(own, estimates={**own.estimates, **modelled})
        return found
