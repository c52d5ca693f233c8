"""Calling a simulator's functions on traced arrays."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.dynamics.compiler.graph import MOST_OPERATIONS, REAL, Node, Untraceable, node, record, require_few
from optdeceive.dynamics.compiler.lowering import Stage
from optdeceive.dynamics.compiler.rebinding import with_traced_arrays
from optdeceive.dynamics.compiler.traced import Traced, as_array, wrapped
from optdeceive.dynamics.own_code import own_line
from optdeceive.dynamics.simulator import Simulator

MOST_FORMS = 16
MOST_ENTRIES = 2**24  # float32 counts no further


class Run(NamedTuple):
    """The steps from `first` to `last`, which have one form. The final cost is a step of its own."""

    stage: Stage
    first: int
    last: int
    parameters: Floats  # a row for every step, or one for all


class Trace(NamedTuple):
    runs: list[Run]
    tables: Floats

    @property
    def form(self) -> list[tuple[Stage, int, int]]:
        """All but the numbers."""
        return [run[:3] for run in self.runs]

    def equals(self, other: "Trace") -> bool:
        if self.form != other.form:
            return False
        numbers = [(ours.parameters, theirs.parameters) for ours, theirs in zip(self.runs, other.runs, strict=True)]
        return all(np.array_equal(*pair, equal_nan=True) for pair in [*numbers, (self.tables, other.tables)])


def _inputs(name: str, count: int) -> Traced:
    return Traced(np.array([[Node("input", REAL, detail=(name, at)) for at in range(count)]]))


@cache
def noise_stage(draws: int, normal: bool) -> Stage:
    """Its action is the noise itself."""
    return Stage(record([node(0), *_inputs("noise", draws).items[0]]), 0, draws, normal)


class _Tracer:
    def __init__(self, simulator: Simulator, prepare: Callable[[Any], Any]) -> None:
        self.simulator, self.tables, self.entries = simulator, dict[Any, tuple[int, np.ndarray]](), 0
        given = {name: getattr(simulator, name) for name in ("reference", "step", "cost", "final_cost")}
        self.functions: Mapping[str, Any] = {
            name: cache(partial(prepare, given[name] or (lambda *_: 0))) for name in given
        }

    def call(self, name: str, width: int, *arguments: Any, then: Callable[[Any], Any] = lambda given: given) -> Traced:
        try:
            given = then(self.functions[name]()(*(at.copy() if np.ndim(at) else at for at in arguments)))
            return as_array(given).reshape(1, width)
        except (Untraceable, Exception) as error:  # the same call works on plain arrays, so this is the trace's doing
            cause = error if isinstance(error, Untraceable) else error.__cause__
            reason = str(cause) if isinstance(cause, Untraceable) else f"tracing it raised {error!r:.200}"
            raise Untraceable(f"in `{name}`{own_line(error)}, {reason}") from error

    def stage(self, t: Any) -> tuple[Stage, list[float]]:
        """Of step t, or for None of the final cost."""
        (law, draws, actions, _), states = self.simulator.signature, len(self.simulator.start)
        x, parameters = _inputs("row", states), list[Any]()
        if t is None:
            parts, draws = [x, self.call("final_cost", 1, x)], 0
        else:
            u = self.call("reference", actions, t, x, then=lambda found: found.action(_inputs("noise", draws)))
            parts = [self.call("step", states, t, x, u), self.call("cost", 1, t, x, u), u]
        tape = record([node(item) for part in parts for item in part.items.flat], parameters)
        require_few(len(tape.instructions))
        if {"masked", "lookup"} <= {instruction.op for instruction in tape.instructions}:
            raise Untraceable("it uses both a mask and a table, whose indices the mask may keep in range")
        return Stage(tape, states, draws, law.normal), [self.number(value) for value in parameters]

    def number(self, parameter: Any) -> float:
        """A table stands for its offset among all the tables."""
        if not isinstance(parameter, np.ndarray):
            return parameter
        copied = parameter.size <= MOST_OPERATIONS  # a large one is the user's own array
        key = (
            parameter.astype(float).tobytes() if copied else (parameter.ctypes.data, parameter.shape, parameter.strides)
        )
        if key not in self.tables:
            self.tables[key], self.entries = (self.entries, parameter), self.entries + parameter.size
        if self.entries > MOST_ENTRIES:
            raise Untraceable(f"its tables have more than {MOST_ENTRIES:,} entries")
        return self.tables[key][0]

    def trace(self, stepwise: bool) -> Trace:
        steps = self.simulator.steps
        if stepwise:
            stages, rows = zip(*map(self.stage, range(steps)), strict=True)
            if len(set(stages)) > MOST_FORMS:
                raise Untraceable(f"its steps take more than {MOST_FORMS} different forms")
            width = max(map(len, rows))
            parameters = np.array([row + [0] * (width - len(row)) for row in rows], dtype=float)
            spans = [list(span) for _, span in groupby(range(steps), stages.__getitem__)]
            runs = [Run(stages[span[0]], span[0], span[-1] + 1, parameters) for span in spans]
        else:
            stage, row = self.stage(wrapped(Node("input", REAL, detail=("time", 0))))
            runs = [Run(stage, 0, steps, np.array([row], dtype=float))]
        stage, row = self.stage(None)
        runs.append(Run(stage, steps, steps + 1, np.array([row], dtype=float)))
        return Trace(runs, np.concatenate([*(table.ravel() for _, table in self.tables.values()), [0.0]]))


def trace(simulator: Simulator) -> Trace:
    """One trace serves all steps, unless the model needs t as an integer. Stand-ins are used only if needed."""
    for stepwise, prepare in product((False, True), (lambda function: function, with_traced_arrays)):
        try:
            with np.errstate(all="ignore"):
                return _Tracer(simulator, prepare).trace(stepwise)
        except Untraceable as error:
            reason = error
    raise reason
