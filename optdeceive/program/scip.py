"""Programs in SCIP, which proves global optima by spatial branch and bound. They reach it as an NL file."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyscipopt

from optdeceive.core.errors import InputError, quoted
from optdeceive.core.settings import Settings
from optdeceive.program.names import names
from optdeceive.program.program import Program, Solution
from optdeceive.program.pyomo import write_nl

STATUSES: dict[str, Any] = {
    "optimal": "solved",
    "gaplimit": "solved",
    "primallimit": "solved",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "timelimit": "limit",
    "nodelimit": "limit",
    "memlimit": "limit",
}


def solve(program: Program, settings: Settings) -> Solution:
    model = pyscipopt.Model()
    model.hideOutput()
    with TemporaryDirectory() as folder:
        for suffix, text in write_nl(program).items():
            Path(folder, f"program{suffix}").write_text(text, newline="\n")
        model.readProblem(str(Path(folder, "program.nl")))
    for key, value in {"limits/time": np.clip(settings.seconds_left, 0, 1e20), **settings.options}.items():
        try:
            model.setParam(key, value)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"SCIP refuses the option {key}={quoted(value)}", "See its list of parameters.") from None
    model.optimize()
    if (report := model.getStatus()) == "userinterrupt":  # it takes Ctrl-C for itself
        raise KeyboardInterrupt
    status, values = STATUSES.get(report, "error"), None
    if model.getNSols():
        found = {variable.name: model.getVal(variable) for variable in model.getVars()}
        linear = program.matrices()  # the file leaves out any variable that nothing uses
        values = np.array([found.get(name, 0.0) for name in names(program.variable_blocks.values())])
        values = np.clip(values, linear.lower, linear.upper)
    bound = model.getDualbound()
    return Solution(status, report, values, bound=None if model.isInfinity(abs(bound)) else bound)
