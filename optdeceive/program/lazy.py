"""Solving a program whose lazy rows are added as they are violated."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from optdeceive.core.errors import OutOfTime
from optdeceive.program.program import Program, Solution


def solve_lazily(program: Program, solve: Callable[[Program, Solution | None], Solution]) -> Solution:
    """At a limit, the values are the last relaxation's: they may break rows, but their duals still give a bound."""
    keys = {family.name: family.initial() for family in program.lazy_rows}
    last = None
    while True:
        try:
            solution = replace(solve(program.with_rows(keys), last), lazy_keys=keys)
        except OutOfTime:
            solution = Solution("limit", "stopped at the time limit")
        if solution.status != "solved" or solution.values is None:
            return (
                replace(last, status="limit", report=solution.report)
                if last and solution.status == "limit"
                else solution
            )
        violated = {
            family.name: np.setdiff1d(family.violated(solution.values), keys[family.name])
            for family in program.lazy_rows
        }
        if not any(map(len, violated.values())):
            return solution
        last, keys = solution, {name: np.append(known, violated[name]) for name, known in keys.items()}
