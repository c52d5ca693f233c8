"""One run of a study: an instance, a method and a solver, in a process of its own, and what the check makes of it."""

import hashlib
import os
import platform
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, TypeAlias

import orjson

from optdeceive import __version__
from optdeceive.api.loading import load
from optdeceive.api.solving import solve
from optdeceive.core.errors import InputError
from optdeceive.core.problem import REFUTED, Problem, Status
from optdeceive.core.result import Result
from optdeceive.jobs.killable import call_in_child
from optdeceive.program import solvers

Row: TypeAlias = dict[str, Any]
STRUCTURED = "structured"
WARM_UP_SECONDS = 1.0
GRACE_SECONDS = 30.0  # for starting, warming up and compiling


@dataclass(frozen=True, eq=False)
class Instance:
    """An instance, and the user's model file if there is one."""

    name: str
    kind: str | None
    path: Path
    model: Path | None
    overrides: Mapping[str, Any]
    digest: str  # of every file that they read, and of the libraries' versions
    load_seconds: float

    def unpacked(self, contents: Mapping[Path, bytes], folder: Path) -> "Instance":
        """The same files below another folder, so that paths from one to another still hold."""

        def moved(path: Path) -> Path:
            return folder / path.relative_to(path.anchor)

        for path, content in contents.items():
            moved(path).parent.mkdir(parents=True, exist_ok=True)
            moved(path).write_bytes(content)
        return replace(self, path=moved(self.path), model=self.model and moved(self.model))


@dataclass(frozen=True, eq=False)
class Run:
    instance: Instance
    method: str
    solver: str
    repeat: int
    options: Mapping[str, Any]
    time_limit: float
    memory_limit: float
    contents: Mapping[Path, bytes] | None = None  # for a worker that may not have the files

    def row(self, outcome: str, **figures: Any) -> Row:
        """Its key covers all on which the outcome depends, but the machine."""
        own = {"instance": self.instance.name, "method": self.method, "solver": self.solver, "repeat": self.repeat}
        settings = [self.instance.digest, self.instance.overrides, self.options, self.time_limit, self.memory_limit]
        key = hashlib.sha256(orjson.dumps([own, *settings, __version__], repr, orjson.OPT_SORT_KEYS)).hexdigest()
        return {"key": key, "kind": self.instance.kind, **own, "outcome": outcome, **figures}

    def __call__(self) -> Row:
        with TemporaryDirectory() as folder, TemporaryFile() as output:
            here = self.instance.unpacked(self.contents, Path(folder)) if self.contents else self.instance
            call = partial(_measure, replace(self, instance=here, contents=None))
            allowed = 1.2 * self.time_limit + 3 * self.instance.load_seconds + GRACE_SECONDS
            ending = call_in_child(call, allowed, self.memory_limit, output)
            output.seek(max(output.tell() - 2_000, 0))
            last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        messages = {
            "timeout": "It was killed, well after the time limit.",
            "memory": f"It was killed for passing {self.memory_limit:g} GB.",
            "crash": f"Its process ended with code {ending.value}. {last}".strip(),
        }
        figures = ending.value if ending.how == "returned" else {"outcome": ending.how, "message": messages[ending.how]}
        machine = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores"
        return self.row(**figures, peak_gb=ending.peak, machine=machine)


def _loaded(source: Instance) -> Problem:
    """Without its checkpoint, which a run must neither resume from nor write to."""
    problem = load(source.path, source.overrides, source.model)
    if getattr(getattr(problem, "training", None), "checkpoint", None) is None:
        return problem
    return load(source.path, {**source.overrides, "training.checkpoint": None}, source.model)


def _measure(run: Run) -> Row:
    """A short solve comes first, so that imports and the loading of kernels are not timed."""
    source, calls, marks = run.instance, list[tuple[float, str]](), dict[str, float]()

    def timed(*arguments: Any) -> Any:
        began, solution = time.perf_counter(), chosen.function(*arguments)
        calls.append((time.perf_counter() - began, solution.status))
        return solution

    def mark(stage: str) -> None:
        marks[stage] = time.perf_counter()

    try:
        problem, keys = _loaded(source), dict[str, Any]()
    except InputError as error:
        return {"outcome": "bad input", "message": str(error)}
    try:
        if run.solver != STRUCTURED:
            chosen = solvers.find_solver(run.solver)
            solvers.SOLVERS["timed"] = replace(chosen, function=timed)
            keys = {"solver": "timed", "options": run.options}
        solve(problem, run.method, time_limit=min(WARM_UP_SECONDS, run.time_limit), **keys)
        calls.clear()
        mark("loading")
        problem = _loaded(source)
        mark("running")
        result = solve(problem, run.method, time_limit=run.time_limit, progress=mark, **keys)
    except InputError as error:
        return {"outcome": "not applicable", "message": str(error)}
    running = marks.get("checking", marks["running"] + result.seconds) - marks["running"]
    solving = sum(seconds for seconds, _ in calls) if keys else running
    claim = calls[-1][1] if calls else None
    return {
        "outcome": _outcome(result, claim, running >= run.time_limit),
        "status": result.status.value,
        "claim": claim,
        **{name: getattr(result, name) for name in ("objective", "bound", "message", "seconds")},
        "load_seconds": marks["running"] - marks["loading"],
        "build_seconds": max(running - solving, 0.0),
        "solve_seconds": solving,
        "check_seconds": max(result.seconds - running, 0.0),
        "checks": dict(result.checks),
        "versions": dict(result.versions),
    }


def _outcome(result: Result, claim: str | None, late: bool) -> str:
    """A solver is wrong if it gave a verdict, and the check refutes it or finds it short of a bound."""
    rejected = result.status is Status.FAILED and not result.solution  # with one, the data are at fault
    unproved = rejected or (result.status is Status.FEASIBLE and "gap" in result.checks)
    refuted = claim == "solved" and str(result.message).startswith(REFUTED)
    if (late or claim == "limit") and not refuted and result.status in (Status.FEASIBLE, Status.FAILED):
        return "limit"
    if unproved and claim in ("solved", "infeasible", "unbounded"):
        return "wrong"
    return "failed" if result.status is Status.FAILED else "solved"
