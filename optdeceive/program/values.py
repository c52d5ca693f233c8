"""Collecting the values that an outside solve gave to a program's variables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, scatter
from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.labels import Lookup
from optdeceive.io.table import Layout
from optdeceive.io.tables import read_table
from optdeceive.program.names import names
from optdeceive.program.program import Program
from optdeceive.program.scaling import row_scales

VALUES = Layout(labels=("name",), numbers=("value",), aliases={"variable": "name", "column": "name"})


def _holds(solved: Any, program: Program) -> bool:
    """Whether this is a Highs object with the program's columns first, by the name of the last."""
    if not hasattr(solved, "getSolution"):
        return False
    last = [*program.variable_blocks.values()][-1]
    name = names([replace(last, labels=last.labels[-1:])])[0]
    # A long name ends in its position, and a model that the user built may have none.
    return solved.getNumCol() >= last.span.stop and name.startswith(solved.getColName(last.span.stop - 1)[1][:200])


def values_in(solved: Any, program: Program) -> Floats:
    """The values in a Pyomo block, a Highs object, a CvxpyModel, or a mapping of block names to arrays."""
    blocks = program.variable_blocks
    size, solved = sum(map(len, blocks.values())), getattr(solved, "variables", solved)
    found: Any = []
    if _holds(solved, program):
        solution = solved.getSolution()
        found = (
            solution.col_value[:size] if solution.value_valid and solved.getModelStatus().name != "kInfeasible" else []
        )
    elif hasattr(solved, "component") and all(solved.component(name) is not None for name in blocks):
        from optdeceive.program.pyomo import block_values, untouched

        found = [] if untouched(program, solved) else block_values(program, solved)
    elif isinstance(solved, Mapping) and all(name in solved for name in blocks):
        found = np.hstack([np.asarray(getattr(solved[name], "value", solved[name])) for name in blocks])
    values = np.array(found, dtype=float)
    if len(values) != size or not np.isfinite(values).all():
        remedy = "Pass what to_pyomo, to_cvxpy or to_highs returned, after a solve that found it feasible."
        raise InputError("there are no values here for the program's variables", remedy)
    return values


def duals_in(solved: Any, program: Program) -> Floats:
    """Of the rows, from a Pyomo block, a Highs object or a CvxpyModel."""
    duals = None
    if _holds(solved, program):
        if (solution := solved.getSolution()).dual_valid and solved.getModelStatus().name == "kOptimal":
            scales = row_scales(program.matrices().matrix, normalise=False)
            same = (solved.getObjectiveSense()[1].name == "kMaximize") == (program.sense > 0)
            duals = np.array(solution.row_dual[: len(scales)]) * (scales if same else -scales)
    elif hasattr(solved, "component"):
        from optdeceive.program.pyomo import block_duals

        duals = block_duals(program, solved)
    elif isinstance(getattr(solved, "variables", None), Mapping):
        from optdeceive.program.cvxpy import model_duals

        duals = model_duals(program, solved)
    if duals is None:
        remedy = "Solve to an optimum, without integers. In Pyomo, add `dual = Suffix(direction=Suffix.IMPORT)` first."
        raise InputError(
            "there are no duals here for the program's rows", f"{remedy} From cvxpy, pass what to_cvxpy returned."
        )
    return duals


def read_values(source: Any, program: Program) -> Floats:
    """The values in a table of exported names. Solvers often leave out the zeros."""
    table, known = read_table(source, VALUES), names(program.variable_blocks.values())
    given = table.labels("name")
    columns = Lookup(known).positions(given.names)[given.codes]
    if (columns < 0).any():
        name = given.at(row := int(np.argmin(columns)))
        raise table.error(row, "name", f"the program has no variable {quoted(name)}", suggestion(name, known))
    if len(repeats := np.flatnonzero(np.bincount(columns)[columns] > 1)):
        raise table.error(repeats[-1], "name", f"{quoted(given.at(repeats[-1]))} appears twice", "Keep one row.")
    return scatter(table.numbers("value"), columns, len(known))
