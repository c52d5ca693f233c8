"""Linear and quadratic programs in Clarabel, through its own interface: A x + s = b, with s zero or not negative."""

from typing import Any

import clarabel
import numpy as np
from scipy import sparse

from optdeceive.core.arrays import sums
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.settings import Settings
from optdeceive.program.program import Program, Solution

STATUSES: dict[str, Any] = {
    "Solved": "solved",
    "AlmostSolved": "solved",  # the check decides how accurate
    "PrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "MaxIterations": "limit",
    "MaxTime": "limit",
}


def _options(settings: Settings) -> Any:
    options = clarabel.DefaultSettings()
    usual = {"verbose": False, "time_limit": max(settings.seconds_left, 1e-3), "max_threads": settings.threads or 0}
    for key, value in (usual | dict(settings.options)).items():
        try:
            setattr(options, key, value)
        except (AttributeError, TypeError, OverflowError):
            cause = f"clarabel refuses the option {key}={quoted(value)}"
            raise InputError(cause, "See its list of options.") from None
    return options


def solve(program: Program, settings: Settings) -> Solution:
    linear = program.matrices()
    count, width = linear.matrix.shape
    lower, upper = np.r_[linear.row_lower, linear.lower], np.r_[linear.row_upper, linear.upper]
    fixed = lower == upper
    sides = [np.flatnonzero(side) for side in (fixed, ~fixed & (upper < np.inf), ~fixed & (lower > -np.inf))]
    rows, signs = np.concatenate(sides), np.repeat([1.0, 1.0, -1.0], list(map(len, sides)))
    matrix = sparse.vstack([linear.matrix, sparse.eye_array(width, format="csr")], format="csr")[rows].tocsc()
    matrix.data *= signs[matrix.indices]
    cones = [clarabel.ZeroConeT(len(sides[0])), clarabel.NonnegativeConeT(len(rows) - len(sides[0]))]
    hessian = program.squares.hessian(width) if program.squares else sparse.csc_array((width, width))
    objective = sparse.triu(hessian, format="csc"), -program.sense * linear.cost
    bounds = np.where(signs > 0, upper[rows], -lower[rows])
    options = _options(settings)
    try:
        solver = clarabel.DefaultSolver(*objective, matrix, bounds, cones, options)
    except Exception as fault:  # it has no class of error of its own
        raise InputError(f"clarabel refuses its options ({fault})", "See its list of options.") from None
    found = solver.solve()
    status = STATUSES.get(report := str(found.status), "error")
    if status in ("infeasible", "unbounded"):  # after an error, its last point may still be of use
        return Solution(status, report)
    duals = sums(program.sense * signs * np.array(found.z), rows, count + width)[:count]
    return Solution(status, report, np.array(found.x), duals)
