"""The worst-k game of a payoff matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import orjson

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, largest
from optdeceive.core.errors import CheckFailed, InputError
from optdeceive.core.labels import Coded, Columns, LabelledArray, Labels
from optdeceive.core.problem import Candidate, Schedule, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import drawn_from, uniform_draws
from optdeceive.core.settings import Settings
from optdeceive.program.program import Program, Solution
from optdeceive.program.solvers import find_solver, solved_values
from optdeceive.robust.worst import Worst

SIMPLEX_SIDE = 200  # with more rows and more columns, the interior-point method is faster


def payoff_program(payoffs: Floats, rows: Labels, worst: Worst) -> Program:
    program = Program()
    terms = worst.objective(program)
    strategy = program.variables("strategy", rows, lower=0)  # last, so that a basis outlives added rows of payoffs
    worst.limit(program, {strategy: payoffs.T, **terms})
    program.rows("whole", None, {strategy: np.ones(len(strategy))}, equal=1)
    return program


def equilibrium(
    payoffs: Floats, worst: Worst, settings: Settings, warm: Solution | None = None
) -> tuple[Floats, Floats, Solution]:
    """Our strategy and the adversaries' weights. Neither depends on the payoffs' origin or unit."""
    centred = payoffs - np.median(payoffs)
    unit = max(float(np.median(np.abs(centred))), 1e-9 * largest(centred)) or 1
    program = payoff_program(centred / unit, Labels.product(row=range(len(payoffs))), worst)
    if not settings.solver:
        large = warm is None and min(payoffs.shape) > SIMPLEX_SIDE
        settings = replace(settings, options={"presolve": "off", "solver": "ipm" if large else "simplex"})
    solution = (solver := find_solver(settings.solver or "highs")).solve(program, settings, warm)
    strategy = np.maximum(solved_values(solution, solver.name)[program.variable_blocks["strategy"].span], 0)
    return strategy / (strategy.sum() or 1), worst.weights_in(program, solution), solution


@dataclass(frozen=True, eq=False)
class Payoffs:
    values: Floats
    rows: Labels
    worst: Worst

    methods: ClassVar = ("lp",)
    table_names: ClassVar = ("strategy", "returns", "adversaries")

    def content(self) -> Iterator[Any]:
        yield orjson.dumps([self.rows.parts["action"].names, self.worst.names])
        yield np.ascontiguousarray(self.values, dtype="<f8")

    def _candidate(self, strategy: Floats, weights: Floats, solver: str) -> Candidate:
        parts = LabelledArray(self.rows, strategy, "probability"), LabelledArray(self.worst.labels, weights)
        return Candidate(dict(zip(("strategy", "adversaries"), parts, strict=True)), solver=solver)

    def run(self, method: str, settings: Settings) -> Candidate:
        strategy, weights, _ = equilibrium(self.values, self.worst, settings)
        return self._candidate(strategy, weights, find_solver(settings.solver or "highs").name)

    def check(self, candidate: Candidate) -> Verdict:
        strategy = self.rows.read(candidate.solution.get("strategy"), "the strategy")
        if strategy.min() < -1e-7 or abs(strategy.sum() - 1) > 1e-7:
            raise CheckFailed("the strategy is not a distribution")
        strategy = np.maximum(strategy, 0) / np.maximum(strategy, 0).sum()
        weights = self.worst.admissible(self.worst.labels.read(candidate.solution.get("adversaries"), "the weights"))
        solution = {"strategy": LabelledArray(self.rows, strategy, "probability")}
        bound, unit = float((self.values @ weights).max()), largest(self.values)
        return self.worst.verdict(strategy @ self.values, weights, bound, unit, solution)

    def program(self) -> Program:
        return payoff_program(self.values, self.rows, self.worst)

    def outside(self, program: Program, values: Floats, own: Candidate) -> Candidate:
        strategy = values[program.variable_blocks["strategy"].span]
        return self._candidate(strategy, own.solution["adversaries"].values, "outside")

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        if steps not in range(1, limits.SAMPLE_STEPS + 1) or steps is None:
            raise InputError(f"{steps!r} steps cannot be drawn", f"Give from 1 to {limits.SAMPLE_STEPS:,}.")
        below = np.cumsum(result.solution["strategy"].values)
        drawn = np.searchsorted(below, uniform_draws(seed)(steps) * below[-1], "right")
        columns: Columns = {"step": np.arange(steps), "action": Coded(self.rows.parts["action"].names, drawn)}
        value = self.worst.mean(np.bincount(drawn, minlength=len(below)) @ self.values / steps)
        summary = f"Drew {steps:,} actions from {drawn_from(seed)}.\nTheir own frequencies have the value {value:.6g}."
        return Schedule(columns, {"value": value}, summary)
