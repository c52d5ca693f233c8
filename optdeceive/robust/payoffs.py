"""The worst-k game of a payoff matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import orjson

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, largest
from optdeceive.core.errors import CheckFailed, InputError, quoted
from optdeceive.core.labels import Coded, Columns, LabelledArray, Labels
from optdeceive.core.problem import Candidate, Schedule, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import drawn_from, uniform_draws
from optdeceive.core.settings import Settings
from optdeceive.io.matrices import Matrix
from optdeceive.program.program import Program, Solution
from optdeceive.program.solvers import find_solver, solved_values
from optdeceive.robust.worst import Worst

if TYPE_CHECKING:
    from optdeceive.program.highs import Kept

SIMPLEX_SIDE = 200  # with more rows and more columns, the interior-point method is faster


def require_no_names(payoffs: Matrix) -> None:
    """Under a header, numbers that name our actions would pass for an adversary. They are usually in order."""
    if payoffs.columns and not payoffs.rows and min(payoffs.values.shape) > 1:
        steps = np.diff(cells := payoffs.values[:, 0])
        counting = cells[0] >= 0 and steps[0] > 0 and not (cells % 1).any()
        if (np.sign(steps) * np.sign(steps[0]) > 0).all() and (counting or len(steps) > 1):
            cause = f"the column {quoted(payoffs.columns[0])} rises or falls steadily, and may hold names or numbers"
            remedy = "Clear its heading if it names the rows, or else add a column of names."
            raise InputError(cause, remedy, key=("payoffs",))


def payoff_program(payoffs: Floats, rows: Labels, worst: Worst) -> Program:
    program = Program()
    terms = worst.objective(program)
    strategy = program.variables("strategy", rows, lower=0)  # last, so that rows of payoffs can be added
    worst.limit(program, {strategy: payoffs.T, **terms})
    program.rows("whole", None, {strategy: np.ones(len(strategy))}, equal=1)
    return program


class Game:
    """A payoff matrix's LP, in standard units. Neither side's strategy depends on the payoffs' origin or unit."""

    def __init__(self, payoffs: Floats, worst: Worst) -> None:
        self.worst, self.origin, self.size = worst, np.median(payoffs), len(payoffs)
        distances = np.abs(payoffs - self.origin)
        self.unit = max(float(np.median(distances)), 1e-12 * largest(distances)) or 1
        self.program = payoff_program(self.standard(payoffs), Labels.product(row=range(len(payoffs))), worst)

    def standard(self, payoffs: Floats) -> Floats:
        return (payoffs - self.origin) / self.unit

    @cached_property
    def kept(self) -> "Kept":
        """The usual scaling by each row's largest entry would let one huge penalty drown the other payoffs."""
        from optdeceive.program.highs import Kept

        large = min(self.size, len(self.worst.names)) > SIMPLEX_SIDE
        return Kept(self.program, {**find_solver("highs").options, "solver": "ipm" if large else "simplex"})

    def equilibrium(self, solution: Solution, solver: str) -> tuple[Floats, Floats]:
        """Our strategy, over any added rows too, and the adversaries' weights."""
        strategy = np.maximum(solved_values(solution, solver)[self.program.variable_blocks["strategy"].span.start :], 0)
        return strategy / (strategy.sum() or 1), self.worst.weights_in(self.program, solution)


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
        game, solver = Game(self.values, self.worst), find_solver(settings.solver or "highs")
        solution = solver.solve(game.program, settings) if settings.solver else game.kept.solve(settings)
        return self._candidate(*game.equilibrium(solution, solver.name), solver.name)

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
