"""Programs in Pyomo, for LP and NLP solvers and for NL files."""

import io
import logging
import math
import subprocess
from collections.abc import Iterable
from importlib.metadata import files
from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import ApplicationError
from pyomo.common.log import LoggingIntercept
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.repn.plugins.nl_writer import NLWriter

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Labels
from optdeceive.core.settings import Settings
from optdeceive.program import highs
from optdeceive.program.names import names
from optdeceive.program.program import Program, Solution

STATUSES: dict[str, Any] = {
    "optimal": "solved",
    "locallyOptimal": "solved",
    "globallyOptimal": "solved",
    "maxTimeLimit": "limit",
    "maxIterations": "limit",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
}
TINY = 1e-30  # lets Pyomo evaluate 0 log 0


def _keys(labels: Labels) -> list[Any]:
    return [row[0] if len(row) == 1 else row or None for row in labels]


def _bound(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _add(block: Any, name: str, labels: Labels, kind: Any) -> Any:
    block.add_component(name, kind(_keys(labels)) if labels.parts else kind())
    return block.component(name)


def _members(block: Any, parts: Iterable[Any]) -> list[Any]:
    """The variables or rows in the program's order. A row that always holds is None."""
    found = ((block.component(part.name), _keys(part.labels)) for part in parts)
    return [component[key] if key in component else None for component, keys in found for key in keys]  # noqa: SIM401


def to_pyomo(program: Program, block: Any = None) -> Any:
    block = pyo.ConcreteModel() if block is None else block
    for part in program.variable_blocks.values():
        variables = _add(block, part.name, part.labels, pyo.Var).values()
        for variable, *numbers in zip(variables, part.lower.tolist(), part.upper.tolist(), part.initial, strict=True):
            variable.bounds = _bound(numbers[0]), _bound(numbers[1])
            variable.set_value(float(numbers[2]), skip_validation=True)
            variable.stale = True
    x, linear = _members(block, program.variable_blocks.values()), program.matrices()

    def weighted(coefficients: list[float], columns: list[int]) -> Any:
        return LinearExpression([MonomialTermExpression((a, x[j])) for a, j in zip(coefficients, columns, strict=True)])

    data, columns, spans = linear.matrix.data.tolist(), linear.matrix.indices.tolist(), linear.matrix.indptr.tolist()
    for rows in program.row_blocks.values():
        constraint = _add(block, rows.name, rows.labels, pyo.Constraint)
        extents = pairwise(spans[rows.span.start : rows.span.stop + 1])
        for key, (begin, end), low, high in zip(
            _keys(rows.labels), extents, rows.lower.tolist(), rows.upper.tolist(), strict=True
        ):
            if begin < end or not low <= 0 <= high:
                body = weighted(data[begin:end] or [0.0], columns[begin:end] or [0])
                constraint[key] = (body, low) if low == high else (_bound(low), body, _bound(high))
    for products in program.product_blocks:
        constraint = _add(block, products.name, products.labels, pyo.Constraint)
        for key, *at in zip(_keys(products.labels), products.result, products.left, products.right, strict=True):
            constraint[key] = x[at[0]] == x[at[1]] * x[at[2]]
    used = np.flatnonzero(linear.cost)
    objective = weighted(linear.cost[used].tolist(), used.tolist())
    if entropy := program.entropy:
        tops = [x[j] for j in entropy.top]
        bottoms = [1] * len(tops) if entropy.bottom is None else [x[j] + TINY for j in entropy.bottom]
        terms = (top * pyo.log((top + TINY) / bottom) for top, bottom in zip(tops, bottoms, strict=True))
        if entropy.at_most is None:
            objective = objective - program.sense * pyo.quicksum(terms)
        else:
            block.relative_entropy = pyo.Constraint(expr=pyo.quicksum(terms) <= x[entropy.at_most])
    if program.squares:
        roots = program.squares.over(len(x))
        spans = pairwise(roots.indptr.tolist())
        sums = (weighted(roots.data[begin:end].tolist(), roots.indices[begin:end].tolist()) for begin, end in spans)
        objective = objective - program.sense * pyo.quicksum(total**2 for total in sums)
    if program.formulas:
        program.formulas(block)
    block.objective = pyo.Expression(expr=objective)
    return block


def block_values(program: Program, block: Any) -> list[float | None]:
    return [variable.value for variable in _members(block, program.variable_blocks.values())]


def untouched(program: Program, block: Any) -> bool:
    """Whether the variables still hold the starting point that they were given."""
    members = _members(block, parts := program.variable_blocks.values())
    starts = np.concatenate([part.initial for part in parts])
    return all(variable.stale and variable.value == start for variable, start in zip(members, starts, strict=True))


def block_duals(program: Program, block: Any) -> Floats | None:
    suffix = block.model().component("dual") or {}
    rows = _members(block, program.row_blocks.values())
    duals = np.array([0.0 if row is None else suffix.get(row, np.nan) for row in rows], dtype=float)
    goal = next(block.model().component_data_objects(pyo.Objective, active=True), None)
    if goal is None or not np.isfinite(duals).all():
        return None
    return duals if goal.is_minimizing() == (program.sense < 0) else -duals


def write_nl(program: Program) -> dict[str, str]:
    """The text of the .nl file, and of the .col and .row files that name its variables and rows."""
    model, stream = to_pyomo(program), io.StringIO()
    model.goal = pyo.Objective(expr=model.objective, sense=pyo.maximize if program.sense > 0 else pyo.minimize)
    written = NLWriter().write(model, stream, linear_presolve=False, skip_trivial_constraints=False)

    def listing(parts: list[Any], members: list[Any]) -> str:
        known = dict(zip(map(id, _members(model, parts)), names(parts), strict=True))
        return "".join(f"{known.get(id(member)) or member.name}\n" for member in members)

    return {
        ".col": listing([*program.variable_blocks.values()], written.variables),
        ".row": listing([*program.row_blocks.values(), *program.product_blocks], written.constraints) + "objective\n",
        ".nl": stream.getvalue(),
    }


def pounce_executable() -> str:
    """The solver that the pounce-solver wheel ships. It speaks Ipopt's protocol."""
    shipped = (file for file in files("pounce-solver") or [] if file.parts[:2] == ("pounce", "bin"))
    return str(next(file for file in shipped if file.stem == "pounce").locate())


def factory(name: str) -> Any:
    """Pyomo's interface to a solver, or None if it is not installed."""
    with LoggingIntercept(io.StringIO(), "pyomo"):  # it logs a page about any missing solver
        if name == "pounce":
            return pyo.SolverFactory("ipopt", executable=pounce_executable())
        known = name in pyo.SolverFactory
        return solver if known and (solver := pyo.SolverFactory(name)).available(exception_flag=False) else None


def solve(name: str, program: Program, settings: Settings) -> Solution:
    if name == "highs":  # Pyomo would ignore an option that HiGHS refuses
        highs.set_options(highs.quiet(), settings.options)
    model = to_pyomo(program)
    model.goal = pyo.Objective(expr=-program.sense * model.objective)  # solvers agree on the duals of a minimum
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    options, limit, log = dict(settings.options), {}, io.StringIO()
    if math.isfinite(settings.deadline):
        seconds = max(settings.seconds_left, 1e-3)
        if name in ("pounce", "ipopt"):  # these stop by themselves, and keep their last point
            options.setdefault("max_wall_time", seconds)
        limit = {"timelimit": seconds}
    with LoggingIntercept(log, "pyomo", logging.ERROR):
        try:
            # Loading at once would raise on an infeasible model.
            outcome = factory(name).solve(model, load_solutions=False, options=options, **limit)
        except subprocess.TimeoutExpired:
            return Solution("limit", "stopped at the time limit")
        except ApplicationError as fault:
            if refused := [key for key in options if key in log.getvalue()]:
                raise InputError(f"{name} refuses the option {refused[-1]}", "See its list of options.") from None
            return Solution("error", " ".join(f"{fault}. {log.getvalue()[-400:]}".split()))
        except (TypeError, ValueError) as fault:
            raise InputError(f"{name} refuses its options ({fault})", "See its list of options.") from None
        condition = str(outcome.solver.termination_condition)
        status = STATUSES.get(condition, "error")
        if status not in ("solved", "limit") or not len(outcome.solution):
            return Solution(status, condition)
        outcome.solver.status = pyo.SolverStatus.ok
        model.solutions.load_from(outcome)
    return Solution(status, condition, np.array(block_values(program, model), dtype=float), block_duals(program, model))
