"""Many rollouts of a simulator, on whichever back end can run it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.compiled import Array
from optdeceive.core.errors import CheckFailed, InputError, quoted, suggestion
from optdeceive.core.threads import in_threads
from optdeceive.dynamics.compiler import cpu, gpu
from optdeceive.dynamics.compiler.driving import driven_stage
from optdeceive.dynamics.compiler.graph import Untraceable
from optdeceive.dynamics.compiler.tracing import Trace, noise_stage, trace
from optdeceive.dynamics.floor import cost_floor
from optdeceive.dynamics.paths import Paths, require_true
from optdeceive.dynamics.simulator import Simulator, fault
from optdeceive.dynamics.survey import repeat

Outcome = TypeVar("Outcome")
PRECISIONS, DEVICES = ("float64", "float32"), ("cpu", "gpu")
PADDING = 64  # every kernel's vectors divide it
TRIED, TRIED_NUMBERS = 512, 2**21

_trusted: WeakKeyDictionary[Simulator, Any] = WeakKeyDictionary()  # the form that last agreed with NumPy


class Stream(NamedTuple):
    """Rollouts with the same stream and id meet the same noise."""

    seed: int
    number: int = 0


class Move(NamedTuple):
    """What one step gave, with a row for each rollout."""

    states: Floats
    totals: Floats
    actions: Floats


def padded(count: int) -> int:
    return -(-count // PADDING) * PADDING


def standard_noise(draws: int, normal: bool, dtype: np.dtype[Any], ids: Array, t: int, stream: Stream) -> Floats:
    """What the kernels draw at step t, with a column for each id."""
    count = len(ids)
    ids = np.resize(ids.astype(np.uint32, copy=False), padded(count))
    rows = np.zeros((1 + draws, len(ids)), dtype)
    cpu.kernel(noise_stage(draws, normal), dtype)(rows, ids, rows, rows, len(ids), t, t + 1, 0, *stream)
    return rows[1:, :count]


class Kernels:
    """A trace on a device."""

    def __init__(self, traced: Trace, dtype: np.dtype[Any], device: str) -> None:
        self.xp: Any = gpu.require_gpu() if device == "gpu" else np
        target = gpu if device == "gpu" else cpu
        with np.errstate(over="ignore"):
            self.tables = self.xp.asarray(traced.tables.astype(dtype))
            held = {id(run.parameters): self.xp.asarray(run.parameters.astype(dtype)) for run in traced.runs}
        self.runs = [(run, target.kernel(run.stage, dtype), held[id(run.parameters)]) for run in traced.runs]
        self.ends = [run.last for run in traced.runs]

    def __call__(self, rows: Array, ids: Array, first: int, last: int, stream: Stream) -> None:
        for run, kernel, parameters in self.runs[bisect_right(self.ends, first) : bisect_left(self.ends, last) + 1]:
            pitch, window = parameters.shape[1] * (len(parameters) > 1), (max(first, run.first), min(last, run.last))
            kernel(rows, ids, parameters, self.tables, len(ids), *window, pitch, *stream)


class Interpreted:
    """The user's own functions on whole batches, with the kernels' noise."""

    xp = np

    def __init__(self, simulator: Simulator, dtype: np.dtype[Any]) -> None:
        self.simulator, self.dtype = simulator, dtype

    def noise(self, ids: Array, t: int, stream: Stream) -> Floats:
        law, draws, *_ = self.simulator.signature
        return standard_noise(draws, law.normal, self.dtype, ids, t, stream).T

    def __call__(self, rows: Array, ids: Array, first: int, last: int, stream: Stream) -> None:
        size = len(self.simulator.start)
        x, total = rows[:size].T, rows[size]
        for t in range(first, last):
            given = t, x, self.noise(ids, t, stream), total < np.inf
            x, cost, u = outcome = self.simulator.advance(*given)
            repeat(self.simulator, *given, outcome)  # a branch on the whole batch may be taken only in rare states
            with np.errstate(over="ignore"):
                total += cost
            if u is not None:
                rows[size + 1 :] = u.T
        rows[:size] = x.T


class Rollouts:
    """`backend` is llvm, cupy or numpy. For the last, `reason` says why, and there is no `traced` model."""

    def __init__(self, simulator: Simulator, precision: str = "float64", device: str = "cpu") -> None:
        for key, given, known in (("precision", precision, PRECISIONS), ("device", device, DEVICES)):
            if given not in known:
                raise InputError(f"{quoted(given)} is not known", suggestion(given, known), key=(key,))
        self.simulator, self.dtype, self.size = simulator, np.dtype(precision), len(simulator.start)
        self.interpreted, self.reason = Interpreted(simulator, self.dtype), None
        self.device = device
        self.backend = "cupy" if device == "gpu" else "llvm"
        self.traced: Trace | None = None
        if device == "gpu":
            gpu.require_gpu()
        try:
            self.engine: Kernels | Interpreted = Kernels(traced := trace(simulator), self.dtype, device)
            if _trusted.get(simulator) != (form := (traced.form, precision, device)):
                self._compare()
                _trusted[simulator] = form
            self.traced = traced
        except Untraceable as error:
            if device == "gpu":
                cause = f"the simulator cannot be compiled for the GPU: {error}"
                raise InputError(cause, "Rewrite that part, or use `device: cpu`.", key=("device",)) from None
            self.engine, self.backend, self.reason = self.interpreted, "numpy", str(error)

    def _compare(self) -> None:
        stream, steps = Stream(0, 2**63), self.simulator.steps
        ids = np.arange(min(TRIED, TRIED_NUMBERS // (steps * self.size) + 8), dtype=np.uint32)
        noise = np.stack([self.interpreted.noise(ids, t, stream) for t in range(steps)], axis=1)
        try:
            require_true(self.simulator, self.paths([ids] * steps, stream), self.dtype, noise)
        except CheckFailed as failure:
            raise Untraceable(f"its kernel differs from NumPy: {failure}") from None

    @cached_property
    def floor(self) -> float | None:
        """A total that no path goes below: the higher of `min_cost` and what the traced model proves, if either."""
        floors = [self.simulator.min_cost, cost_floor(self.traced, self.simulator.start) if self.traced else None]
        return max((float(floor) for floor in floors if floor is not None), default=None)

    @cached_property
    def driven_kernels(self) -> Kernels:
        """Those of a compiled model that take their noise from the rows."""
        assert self.traced is not None
        draws = self.simulator.signature.draws
        runs = [run._replace(stage=driven_stage(run.stage, draws)) for run in self.traced.runs]
        return Kernels(self.traced._replace(runs=runs), self.dtype, self.device)

    @property
    def together(self) -> int:
        """How many rollouts to run at once: what a core's cache holds, or enough to fill a GPU."""
        return max(PADDING, (2**26 if self.backend == "cupy" else 2**17) // (self.size + 4) // PADDING * PADDING)

    def each(self, task: Callable[[Any], Outcome], items: Sequence[Any]) -> list[Outcome]:
        """Only our own kernels are known to be safe in threads."""
        return in_threads(task, items) if self.backend == "llvm" else list(map(task, items))

    def at(self, states: Floats, totals: Floats | float = 0.0) -> Array:
        """Rows that hold these states."""
        rows = np.empty((self.size + 1, len(states := np.atleast_2d(states))), self.dtype)
        rows[:-1], rows[-1] = states.T, totals
        return self.engine.xp.asarray(rows)

    def host(self, array: Array) -> Array:
        return array.get() if self.backend == "cupy" else array

    def advance(
        self, source: Array, parents: Ints | None, ids: range | Ints, first: int, last: int, stream: Stream
    ) -> tuple[Array, Floats]:
        """New rows and their totals, from the source's columns `parents`. Step `steps` adds the final cost."""
        xp, count, carried = self.engine.xp, len(ids), self.size + 1
        width = count if self.backend == "numpy" else padded(count)
        rows = xp.empty((carried + self.simulator.signature.actions, width), self.dtype)
        if parents is None:
            rows[:carried, :count] = source[:carried]
        else:
            chosen = xp.asarray(parents)
            for row in range(carried):  # faster than taking whole columns
                rows[row, :count] = source[row].take(chosen, 0)
        rows[:carried, count:] = rows[:carried, :1]
        if isinstance(ids, range):
            numbers = xp.arange(ids.start, ids.start + width, dtype=np.uint32)
        else:
            numbers = xp.asarray(np.resize(ids.astype(np.uint32), width))
        self.engine(rows, numbers, first, last, stream)
        totals = self.host(rows[self.size, :count])
        if np.isnan(totals.min()):
            lost = int(np.argmax(np.isnan(totals)))
            column = lost % source.shape[1] if parents is None else int(parents[lost])
            self._explain(source[:carried, column : column + 1], np.array([ids[lost]], np.uint32), first, last, stream)
        return rows[:, :count], totals

    def _explain(self, source: Array, ids: Array, first: int, last: int, stream: Stream) -> NoReturn:
        """Find the step at which a rollout went wrong, and let NumPy name the function."""
        for t in range(first, last - 1):
            source, first = self.advance(source, None, ids, t, t + 1, stream)[0], t + 1
        self.raise_fault(first, self.host(source)[: self.size, 0], self.interpreted.noise(ids, first, stream)[0])

    def raise_fault(self, t: int, state: Floats, noise: Floats) -> NoReturn:
        """For a step that turned a kernel's total into NaN."""
        self.simulator.advance(t, np.tile(state, (2, 1)), np.tile(noise, (2, 1)), np.ones(2, dtype=bool))
        remedy = "Use float64, or guard the formulas against rounding and overflow."
        raise fault("step", t, f"or the total cost leaves the range of {self.dtype} in the kernel", remedy)

    def paths(self, ids: Sequence[Ints], stream: Stream) -> Paths:
        """The rollouts that take each step with the noise of that step's ids."""
        return self.follow(len(ids[0]), lambda t, states, totals: self.step(t, states, totals, ids[t], stream))

    def step(self, t: int, states: Floats, totals: Floats, ids: Ints, stream: Stream) -> Move:
        """One step from each state, with the noise of its id."""
        rows, totals = self.advance(self.at(states, totals), None, ids, t, t + 1, stream)
        rows = self.host(rows).T
        return Move(rows[:, : self.size], totals, rows[:, self.size + 1 :])

    def follow(self, count: int, move: Callable[[int, Floats, Floats], Move]) -> Paths:
        """`move(t, states, totals)` takes each step. The totals are 0, or infinite for a path that is forbidden."""
        steps = self.simulator.steps
        states = np.empty((count, steps + 1, self.size))
        actions = np.zeros((count, steps, self.simulator.signature.actions))
        costs = np.empty((count, steps + 1))
        states[:, 0] = self.simulator.start.astype(self.dtype)
        live = np.ones(count, dtype=bool)
        for t in range(steps):
            moved = move(t, states[:, t], np.where(live, 0, np.inf))
            costs[:, t] = moved.totals
            actions[live, t] = moved.actions[live]
            live = np.isfinite(moved.totals)
            states[:, t + 1] = np.where(live[:, None], moved.states, states[:, t])
        ended = self.step(steps, states[:, steps], np.where(live, 0, np.inf), np.arange(count), Stream(0))
        costs[:, steps] = ended.totals
        return Paths(states, actions, costs)

    def costs(self, samples: int, seed: int = 0) -> Floats:
        """The total costs of so many rollouts under the reference."""
        limits.require_within(samples, limits.ROLLOUTS, "rollouts", "Use fewer, or several seeds.")
        return self.costs_ahead(0, self.simulator.start[None], samples, Stream(seed))[0]

    def costs_ahead(self, t: int, states: Floats, samples: int, stream: Stream, first_id: int = 0) -> Floats:
        """A row for each state: the costs from step t on of so many rollouts, whose ids follow each other."""
        found, source = np.empty(len(states) * samples, self.dtype), self.at(states)

        def run(piece: range) -> None:
            parents = np.arange(piece.start, piece.stop) // samples if len(states) > 1 else None
            ids, last = range(first_id + piece.start, first_id + piece.stop), self.simulator.steps + 1
            found[piece.start : piece.stop] = self.advance(source, parents, ids, t, last, stream)[1]

        self.each(run, self.pieces(len(found)))
        return found.reshape(len(states), samples)

    def pieces(self, count: int, unit: int = 1) -> list[range]:
        """Of nearly equal size, and at least two, in whole units."""
        parts = min(max(-(-count // self.together), 1 + (self.backend == "llvm" and count > 2000)), count // unit)
        bounds = [count // unit * part // parts * unit for part in range(parts + 1)]
        return list(map(range, bounds[:-1], bounds[1:]))
