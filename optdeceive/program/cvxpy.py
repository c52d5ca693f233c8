"""Programs in cvxpy, for the conic solvers."""

import math
import warnings
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.sparse import eye_array

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError
from optdeceive.core.settings import Settings
from optdeceive.program.program import CONIC, Program, Solution

STATUSES: dict[str, Any] = {
    "optimal": "solved",
    "optimal_inaccurate": "solved",  # the check decides how accurate
    "user_limit": "limit",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
}
SCS_INTERRUPTED = -5
TIME_LIMIT_OPTIONS = {"clarabel": "time_limit", "scs": "time_limit_secs", "highs": "time_limit", "osqp": "time_limit"}


class CvxpyModel(NamedTuple):
    """Each variable is a vector, in the order of `program.variable_blocks[name].labels`."""

    variables: dict[str, Any]
    constraints: list[Any]
    objective: Any


class Side(NamedTuple):
    """A constraint on some rows. Its duals times `sign` are the growth of a maximum for a rise in the bound."""

    constraint: Any
    rows: Ints
    sign: int


def _sides(body: Any, matrix: Any, lower: Floats, upper: Floats) -> list[Side]:
    sides = []
    if len(rows := np.flatnonzero(lower == upper)):
        sides.append(Side(matrix[rows] @ body == upper[rows], rows, 1))
    if len(rows := np.flatnonzero((lower < upper) & (upper < np.inf))):
        sides.append(Side(matrix[rows] @ body <= upper[rows], rows, 1))
    if len(rows := np.flatnonzero((lower < upper) & (lower > -np.inf))):
        sides.append(Side(matrix[rows] @ body >= lower[rows], rows, -1))
    return sides


def _translate(program: Program) -> tuple[CvxpyModel, list[Side]]:
    program.require_only(CONIC, "cvxpy", "They are not convex: use Pyomo.")
    linear = program.matrices()
    variables = {name: cp.Variable(len(block), name=name) for name, block in program.variable_blocks.items()}
    x = cp.hstack(list(variables.values()))
    objective, lower, limits = linear.cost @ x, linear.lower.copy(), []
    if entropy := program.entropy:
        terms = -cp.entr(x[entropy.top]) if entropy.bottom is None else cp.rel_entr(x[entropy.top], x[entropy.bottom])
        if entropy.at_most is None:
            objective -= program.sense * cp.sum(terms)
        else:
            limits.append(cp.sum(terms) <= x[entropy.at_most])
        lower[entropy.top[lower[entropy.top] == 0]] = -np.inf  # the cone implies it, and stating it twice is degenerate
    if program.squares:
        objective -= program.sense * cp.sum_squares(program.squares.over(len(lower)) @ x)
    rows = _sides(x, linear.matrix, linear.row_lower, linear.row_upper)
    bounds = _sides(x, eye_array(len(lower), format="csr"), lower, linear.upper)
    return CvxpyModel(variables, [side.constraint for side in rows + bounds] + limits, objective), rows


def to_cvxpy(program: Program) -> CvxpyModel:
    return _translate(program)[0]


def solve(name: str, program: Program, settings: Settings) -> Solution:
    model, sides = _translate(program)
    problem = cp.Problem(cp.Minimize(-program.sense * model.objective), model.constraints)
    options = dict(settings.options)
    try:
        data, chain, inverse = problem.get_problem_data(name.upper(), solver_opts=options)
    except cp.SolverError:
        raise InputError(
            f"{name} cannot take this program's terms", "Use another solver, or a linear method."
        ) from None
    if math.isfinite(settings.deadline):
        if name not in TIME_LIMIT_OPTIONS:
            raise InputError(f"the time limit cannot be passed to {name}", "Give it as one of the solver's options.")
        options.setdefault(TIME_LIMIT_OPTIONS[name], max(settings.seconds_left, 1e-3))
    if settings.threads and name == "clarabel":
        options.setdefault("max_threads", settings.threads)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", "Solution may be inaccurate")  # the status says so too
            raw = chain.solve_via_data(problem, data, False, bool(options.pop("verbose", False)), options)
            if name == "scs" and raw["info"]["status_val"] == SCS_INTERRUPTED:  # it takes Ctrl-C for itself
                raise KeyboardInterrupt
            problem.unpack_results(raw, chain, inverse)
    except cp.SolverError as fault:
        return Solution("limit" if settings.seconds_left <= 0 else "error", str(fault).split(". Try")[0])
    except (TypeError, ValueError) as fault:
        raise InputError(f"{name} refuses its options ({fault})", "See its list of options.") from None
    status: Any = "limit" if settings.seconds_left <= 0 else STATUSES.get(problem.status, "error")
    if any(variable.value is None for variable in model.variables.values()):
        return Solution(status, problem.status)
    duals = np.zeros(sum(map(len, program.row_blocks.values())))
    for constraint, rows, sign in sides:
        duals[rows] += np.nan if constraint.dual_value is None else program.sense * sign * constraint.dual_value
    values = np.concatenate([variable.value for variable in model.variables.values()])
    return Solution(status, problem.status, values, duals if np.isfinite(duals).all() else None)
