"""Programs in HiGHS, through highspy."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import InputError, OptdeceiveError, quoted
from optdeceive.core.labels import Labels
from optdeceive.core.settings import Settings
from optdeceive.core.threads import abandoned
from optdeceive.program.names import names
from optdeceive.program.program import QUADRATIC, Program, Solution
from optdeceive.program.scaling import scale

DEVEX = {"simplex_dual_edge_weight_strategy": 1}
STATUSES: dict[str, Any] = {
    "kOptimal": "solved",
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kTimeLimit": "limit",
    "kIterationLimit": "limit",
}


def require_ok(status: Any, action: str) -> None:
    if status == highspy.HighsStatus.kError:  # highspy returns its errors, and raises nothing
        raise OptdeceiveError(f"HiGHS could not {action}.")


def quiet() -> Any:
    highs = highspy.Highs()
    highs.silent()
    return highs


def set_options(highs: Any, options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if highs.setOptionValue(key, value) != highspy.HighsStatus.kOk:
            raise InputError(f"HiGHS refuses the option {key}={quoted(value)}", "See its list of options.")


def _load(program: Program, named: bool) -> Any:
    program.require_only(QUADRATIC, "HiGHS", "Use a linear method, or a conic or NLP solver.")
    linear, model, highs = program.matrices(), highspy.HighsLp(), quiet()
    model.num_row_, model.num_col_ = linear.matrix.shape
    model.sense_ = highspy.ObjSense.kMaximize if program.sense > 0 else highspy.ObjSense.kMinimize
    model.col_cost_, model.col_lower_, model.col_upper_ = linear.cost, linear.lower, linear.upper
    model.row_lower_, model.row_upper_ = linear.row_lower, linear.row_upper
    matrix, columns = model.a_matrix_, linear.matrix.tocsc()
    matrix.start_, matrix.index_, matrix.value_ = columns.indptr, columns.indices, columns.data
    if named:
        model.col_names_, model.row_names_ = names(program.variable_blocks.values()), names(program.row_blocks.values())
    require_ok(highs.passModel(model), "load the program")
    if program.squares:
        half = sparse.tril(-program.sense * program.squares.hessian(model.num_col_), format="csc")
        entries = half.nnz, highspy.HessianFormat.kTriangular, half.indptr, half.indices, half.data
        require_ok(highs.passHessian(model.num_col_, *entries), "load the squares")
    return highs


def to_highs(program: Program) -> Any:
    return _load(scale(program, normalise=False).program, named=True)


def solve(program: Program, settings: Settings, warm: Solution | None) -> Solution:
    highs = _load(program, named=False)  # a new object each time, because a kept one adds up its time limit
    threads = {"threads": settings.threads} if settings.threads else {}
    if threads:
        highs.resetGlobalScheduler(True)
    set_options(highs, threads | dict(settings.options))
    if warm and warm.basis:
        basis, columns, rows = warm.basis, warm.basis.col_status, warm.basis.row_status
        basis.col_status = columns + [highspy.HighsBasisStatus.kLower] * (highs.getNumCol() - len(columns))
        basis.row_status = rows + [highspy.HighsBasisStatus.kBasic] * (highs.getNumRow() - len(rows))
        require_ok(highs.setBasis(basis), "take the earlier basis")
        if len(rows) < highs.getNumRow():  # for added rows, computing exact edge weights would take most of the time
            set_options(highs, DEVEX | dict(settings.options))
    status = run(highs, settings)
    if status.name in ("kInfeasible", "kUnboundedOrInfeasible", "kSolveError"):  # presolve can cause each falsely
        highs.setOptionValue("presolve", "off")
        highs.clearSolver()
        status = run(highs, settings)
    return _solution(highs, status)


def _solution(highs: Any, status: Any) -> Solution:
    found, basis = highs.getSolution(), highs.getBasis()
    return Solution(
        STATUSES.get(status.name, "error"),
        highs.modelStatusToString(status),
        values=np.array(found.col_value) if found.value_valid else None,
        duals=np.array(found.row_dual) if found.dual_valid else None,
        basis=basis if basis.valid else None,
    )


class Kept:
    """An LP that its builder has scaled. It stays in HiGHS, since loading it anew would take most of the time."""

    def __init__(self, program: Program, options: Mapping[str, Any]) -> None:
        self.highs = _load(program, named=False)
        set_options(self.highs, {"presolve": "off", **options})

    def add(self, column: Floats) -> None:
        """A variable of at least 0 and no cost, with these coefficients in the rows."""
        require_ok(self.highs.addCol(0, 0, np.inf, len(column), np.arange(len(column)), column), "add a variable")
        set_options(self.highs, {"simplex_strategy": 4})  # the primal one, since the basis is still feasible

    def solve(self, settings: Settings) -> Solution:
        return _solution(self.highs, run(self.highs, settings))


def run_milp(highs: Any, settings: Settings) -> Any:
    """A MILP can run for hours, and HiGHS swallows a Ctrl-C that meets a callback. So this thread only waits."""
    stop = Event()
    highs.cbMipInterrupt += lambda event: event.interrupt(stop.is_set() or abandoned())
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(copy_context().run, run, highs, settings).result()
        finally:
            stop.set()


def run(highs: Any, settings: Settings) -> Any:
    limit = highs.getRunTime() + max(settings.seconds_left, 0.0)
    highs.setOptionValue("time_limit", min(limit, settings.options.get("time_limit", np.inf)))
    if highs.run() == highspy.HighsStatus.kError:
        return highspy.HighsModelStatus.kSolveError
    return highs.getModelStatus()


def cheapest_cover(sets: Mask, costs: Floats, settings: Settings) -> tuple[Mask | None, str]:
    """The cheapest columns that meet every row of `sets`; or None, and HiGHS's reason."""
    program, enough = Program(), float(np.where(sets, costs, np.inf).min(axis=1).sum())
    useful = sets.any(axis=0) & (costs <= enough)  # one prohibitive cost must not drown the rest
    chosen = program.variables("chosen", Labels.product(column=range(len(costs))), 0, useful)
    program.rows("met", Labels.product(row=range(len(sets))), {chosen: 1.0 * sets}, lower=1)
    program.minimize({chosen: 1e6 * (costs * useful / (enough or 1))})
    highs, whole = _load(program, named=False), np.full(len(costs), highspy.HighsVarType.kInteger)
    require_ok(highs.changeColsIntegrality(len(costs), np.arange(len(costs)), whole), "mark the choices")
    set_options(highs, {"mip_rel_gap": 1e-9})
    solved = (status := run_milp(highs, settings)).name == "kOptimal"
    return np.array(highs.getSolution().col_value) > 0.5 if solved else None, highs.modelStatusToString(status)
