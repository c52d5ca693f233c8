"""The table of solvers. A solver's name is `[interface:]name`."""

import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, NoAnswer, OutOfTime, quoted, suggestion
from optdeceive.core.settings import Settings
from optdeceive.program.lazy import solve_lazily
from optdeceive.program.program import CONIC, LINEAR, QUADRATIC, SMOOTH, Program, Solution, Term
from optdeceive.program.scaling import scale

SolveFunction: TypeAlias = Callable[[Program, Settings, Solution | None], Solution]
LARGE = 20_000  # coefficients; below this, a child process would cost more time than it could save


@dataclass(frozen=True)
class Solver:
    name: str
    function: SolveFunction
    terms: frozenset[Term] = LINEAR
    options: Mapping[str, Any] = field(default_factory=dict)

    def require_able(self, program: Program) -> None:
        if program.terms - self.terms:
            able = [name for name in installed_solvers() if program.terms <= SOLVERS[name].terms]
            program.require_only(self.terms, self.name, f"Use {' or '.join(able)}, or a linear method.")

    def solve(self, program: Program, settings: Settings, warm: Solution | None = None) -> Solution:
        """Solve in scaled units. `warm` is the solution of a program that lacks at most its last variables and rows."""
        self.require_able(program)
        if program.lazy_rows:
            return solve_lazily(program, lambda relaxed, last: self.solve(relaxed, settings, last))
        settings.tick(f"solving with {self.name}")
        scaled = scale(program, normalise=True)
        return scaled.restore(
            self.function(scaled.program, replace(settings, options={**self.options, **settings.options}), warm)
        )


def _highs(program: Program, settings: Settings, warm: Solution | None) -> Solution:
    return import_module("optdeceive.program.highs").solve(program, settings, warm)


def _clarabel(program: Program, settings: Settings, warm: Solution | None) -> Solution:
    """Without cones, importing and calling cvxpy would take most of the time, and only a factorisation can overrun."""
    if program.entropy:
        return _through("cvxpy", "clarabel")(program, settings, warm)
    solve = import_module("optdeceive.program.clarabel").solve
    return (solve if program.squares or settings.deadline == math.inf else partial(_killable, solve))(program, settings)


def _killable(solve: Callable[[Program, Settings], Solution], program: Program, settings: Settings) -> Solution:
    if sum(matrix.nnz for rows in program.row_blocks.values() for matrix in rows.terms.values()) > LARGE:
        return import_module("optdeceive.program.isolated").solve_in_child(solve, program, settings)
    return solve(program, settings)


def _scip(program: Program, settings: Settings, warm: Solution | None) -> Solution:
    return import_module("optdeceive.program.scip").solve(program, settings)


def _adapted(interface: str, name: str, program: Program, settings: Settings) -> Solution:
    return import_module(f"optdeceive.program.{interface}").solve(name, program, settings)


def _through(interface: str, name: str) -> SolveFunction:
    """A solver behind cvxpy or Pyomo, which is imported only when it is called."""
    return lambda program, settings, warm: _killable(partial(_adapted, interface, name), program, settings)


# The solvers' default tolerances are too loose for the check, which works from the policy and not from the flows.
_HIGHS = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
_CLARABEL = {"tol_feas": 1e-10, "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "max_step_fraction": 0.8, "max_iter": 500}
_SCS = {"eps_abs": 1e-9, "eps_rel": 1e-9}
_SCIP = {"numerics/feastol": 1e-7, "limits/gap": 2e-7, "limits/absgap": 2e-7}
_SCIP["constraints/nonlinear/tightenlpfeastol"] = False  # its LP solver refuses that, and says so each time
_IPOPT = {"tol": 1e-10, "bound_relax_factor": 0, "print_level": 0}  # relaxed bounds would take logarithms below zero

SOLVERS = {
    solver.name: solver
    for solver in (
        Solver("highs", _highs, QUADRATIC, _HIGHS),
        Solver("clarabel", _clarabel, CONIC, _CLARABEL),
        Solver("scs", _through("cvxpy", "scs"), CONIC, _SCS),
        Solver("pyomo:highs", _through("pyomo", "highs"), QUADRATIC, _HIGHS),
        Solver("pyomo:pounce", _through("pyomo", "pounce"), SMOOTH, _IPOPT),
        Solver("pyomo:ipopt", _through("pyomo", "ipopt"), SMOOTH, _IPOPT),
        Solver("scip", _scip, SMOOTH - {"relative entropy"}, _SCIP),
    )
}
BUILT_IN = dict(SOLVERS)
ALIASES = {
    "highspy:highs": "highs",
    "cvxpy:clarabel": "clarabel",
    "cvxpy:scs": "scs",
    "pounce": "pyomo:pounce",
    "ipopt": "pyomo:ipopt",
}


def no_optimum(solution: Solution, solver: str) -> NoAnswer:
    if solution.status == "limit":
        return OutOfTime("failed", f"{solver} stopped at a limit ({solution.report}).")
    return NoAnswer("failed", f"{solver} found no optimum, although there is one ({solution.report}).")


def solved_values(solution: Solution, solver: str) -> Floats:
    """The values of a program that is known to have an optimum."""
    if solution.status != "solved" or solution.values is None:
        raise no_optimum(solution, solver)
    return solution.values


def installed_solvers() -> list[str]:
    return [name for name in SOLVERS if _installed(name)]


def _installed(name: str) -> bool:
    return bool(shutil.which("ipopt") if name == "pyomo:ipopt" else name != "scip" or find_spec("pyscipopt"))


def find_solver(given: str) -> Solver:
    """A solver of the table, or any other that cvxpy or Pyomo has. Without Ipopt on PATH, pounce stands in for it."""
    full = ALIASES.get(given.lower(), given.lower())
    if full == "scip" and not _installed(full):
        raise InputError("SCIP is not installed", "Install it with `pip install 'optdeceive[scip]'`.")
    if full in SOLVERS:
        return SOLVERS[full if _installed(full) else "pyomo:pounce"]
    interface, _, name = full.partition(":")
    if interface == "cvxpy" and name.upper() in import_module("cvxpy").installed_solvers():
        return Solver(full, _through(interface, name), CONIC)
    if interface == "pyomo" and import_module("optdeceive.program.pyomo").factory(name):
        return Solver(full, _through(interface, name), SMOOTH)
    remedy = (
        f"{suggestion(given, installed_solvers())} Installed: {', '.join(installed_solvers())}."
        " For any other, install it for cvxpy or Pyomo, and name it cvxpy:NAME or pyomo:NAME."
    )
    raise InputError(f"the solver {quoted(given)} is unknown or not installed", remedy)


def register_solver(
    name: str, solver: str | SolveFunction, options: Mapping[str, Any] | None = None, terms: Iterable[Term] = ()
) -> None:
    """Add a solver: a known one with other options, or a function (program, settings, warm) -> Solution."""
    base = find_solver(solver) if isinstance(solver, str) else Solver(name, solver, frozenset(terms))
    SOLVERS[name.lower()] = replace(base, name=name.lower(), options={**base.options, **(options or {})})
