"""A total cost that no path goes below, from interval arithmetic over the traced model."""

from collections import defaultdict

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.dynamics.compiler.lowering import Stage
from optdeceive.dynamics.compiler.ranges import Range, output_ranges
from optdeceive.dynamics.compiler.tracing import Run, Trace

MOST_OPERATIONS = 5_000  # of all sweeps together, beyond the first; a tenth of a second
MOST_STEP_OPERATIONS = 5_000_000  # the same, counted for every step
CHUNK = 1_000  # steps whose intermediate ranges are held at once


def cost_floor(traced: Trace, start: Floats) -> float | None:
    """Each step has a box that holds its states. A sweep narrows every box from the one before, all steps at once.

    The boxes begin as the whole space and are valid after any number of sweeps, so the work can be limited.
    """
    steps = traced.runs[-1].first
    lows = np.full((len(start), steps + 2), -np.inf)
    highs = np.full((len(start), steps + 2), np.inf)
    lows[:, 0] = highs[:, 0] = start
    least_costs = np.empty(steps + 1)
    groups = _by_form(traced)
    operations = sum(len(run.stage.tape.instructions) for run, _ in groups)
    step_operations = sum(len(run.stage.tape.instructions) * len(times) for run, times in groups)
    for _ in range(1 + min(MOST_OPERATIONS // operations, MOST_STEP_OPERATIONS // step_operations)):
        before = np.array([lows, highs])
        for run, times in groups:
            outputs = _step_ranges(run, times, lows[:, times], highs[:, times], traced.tables)
            for component, after in enumerate(outputs[: len(start)]):
                lows[component, times + 1] = after.low
                highs[component, times + 1] = after.high
            least_costs[times] = outputs[len(start)].low
        if np.array_equal(before, [lows, highs]):
            break
    return float(least_costs.sum()) if np.isfinite(least_costs).all() else None


def _by_form(traced: Trace) -> list[tuple[Run, Ints]]:
    """Runs of one form share their parameters, so one of them stands for all their steps."""
    forms: dict[tuple[Stage, int], list[Run]] = defaultdict(list)
    for run in traced.runs:
        forms[run.stage, id(run.parameters)].append(run)
    groups = []
    for runs in forms.values():
        times = np.concatenate([np.arange(run.first, run.last) for run in runs])
        groups += [(runs[0], times[first : first + CHUNK]) for first in range(0, len(times), CHUNK)]
    return groups


def _step_ranges(run: Run, times: Ints, lows: Floats, highs: Floats, tables: Floats) -> list[Range]:
    parameters = run.parameters[times] if len(run.parameters) > 1 else run.parameters

    def inputs(name: str, at: int) -> Range:
        if name == "row":
            return Range(lows[at], highs[at])
        if name == "noise":
            return Range(-np.inf, np.inf) if run.stage.normal else Range(0.0, 1.0)
        known = times.astype(float) if name == "time" else parameters[:, at]
        return Range(known, known)

    return output_ranges(run.stage.tape, inputs, tables)
