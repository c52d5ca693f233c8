"""A checked answer, and the views of it."""

import platform
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from optdeceive.core.digest import digests
from optdeceive.core.errors import InputError, NoAnswer, printable, quoted, suggestion
from optdeceive.core.labels import Columns, LabelledArray, frame
from optdeceive.core.problem import Candidate, Problem, Schedule, Status, Verdict
from optdeceive.core.records import Records

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
LIBRARIES = (
    "optdeceive",
    "numpy",
    "scipy",
    "numba",
    "llvmlite",
    "cupy",
    "jax",
    "highspy",
    "cvxpy",
    "clarabel",
    "scs",
    "pyomo",
)


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: version for name, version in loaded.items() if version}


def _plain(part: Any) -> Any:
    if isinstance(part, LabelledArray):
        return part.to_dict()
    return part.tolist() if isinstance(part, np.ndarray | Records) else part


def plotted(figure: "Figure | None", draw: "Callable[[Figure], None]") -> "Figure":
    """Draw on the figure, or on a new pyplot one."""
    import matplotlib

    if figure is not None and not hasattr(figure, "subplots"):
        raise InputError(f"{quoted(figure)} is not a figure", "To save the plot, call result.plot().savefig(path).")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    with matplotlib.rc_context({"text.parse_math": False}):  # labels are text, even with dollar signs
        draw(figure)
    return figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of a solve. docs/results.md describes each field."""

    problem: Problem
    status: Status
    message: str | None
    method: str
    solver: str | None
    backend: str | None
    objective: float | None
    bound: float | None
    metrics: Mapping[str, Any]
    solution: Mapping[str, Any]
    certificate: Mapping[str, Any]
    checks: Mapping[str, float]
    seconds: float
    intervals: Mapping[str, list[Any]] = field(default_factory=dict)  # an end that is None is open
    seed: int | None = None
    versions: Mapping[str, str] = field(default_factory=_versions)
    remark: str | None = None  # the end of the message: the method's account of its run, which no check can derive
    remark_is_trusted: bool = False  # it was saved without a digest

    @staticmethod
    def of(problem: Problem, method: str, candidate: Candidate, verdict: Verdict, seconds: float) -> "Result":
        return problem.result_type(
            problem=problem,
            status=verdict.status,
            message=" ".join(filter(None, (verdict.message, candidate.message))) or None,
            method=method,
            solver=candidate.solver,
            backend=candidate.backend,
            objective=verdict.objective,
            bound=verdict.bound,
            metrics=verdict.metrics,
            solution=verdict.solution,
            certificate={} if verdict.status is Status.FAILED and not verdict.solution else candidate.certificate,
            checks=verdict.checks,
            seconds=seconds,
            intervals=verdict.intervals,
            seed=candidate.seed,
            remark=candidate.message or None,
        )

    @property
    def kind(self) -> str:
        return self.problem.kind

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that no output may replace."""
        return self.problem.origin.files

    @property
    def _finding(self) -> str:
        """The part of the message that comes from the check."""
        return (self.message or "").removesuffix(self.remark or "").strip()

    def with_remark(self, remark: str | None) -> Self:
        message = " ".join(filter(None, (self._finding, remark)))
        return replace(self, message=message or None, remark=remark or None)

    def to_dict(self, encode: Callable[[str, Any], Any] = lambda _, part: part) -> dict[str, Any]:
        """The result as JSON data. `encode` may replace a named part of the solution or the certificate."""
        record = {
            "format": FORMAT,
            "kind": self.kind,
            "revision": self.problem.revision,
            "instance": self.problem.fingerprint,
            "overrides": dict(self.problem.origin.overrides),
            "status": self.status.value,
            "message": self.message,
            "remark": self.remark,
            "method": self.method,
            "solver": self.solver,
            "backend": self.backend,
            "objective": self.objective,
            "bound": self.bound,
            "metrics": dict(self.metrics),
            "intervals": dict(self.intervals),
            **self._parts(encode),
            "checks": dict(self.checks),
            "seed": self.seed,
            "seconds": self.seconds,
            "versions": dict(self.versions),
        }
        return record | {"digests": digests(record, self.problem.trusted_parts)}

    def _parts(self, encode: Callable[[str, Any], Any]) -> dict[str, Any]:
        return {
            "solution": {name: _plain(encode(name, part)) for name, part in self.solution.items()},
            "certificate": {name: _plain(encode(name, part)) for name, part in self.certificate.items()},
        }

    def tables(self) -> Mapping[str, Columns]:
        """The columns of each of the answer's tables."""
        return self.problem.tables(self)

    def schedule(self, steps: int | None, seed: int | None) -> Schedule:
        """As `sample`, with the summary that the command prints."""
        return self.problem.sample(self.require_answer(), steps, seed)

    def table(self, name: str) -> Any:
        """One of the answer's tables, as a pandas data frame."""
        tables = self.require_solution().tables()
        if name not in tables:
            raise InputError(f"there is no table {quoted(name)}", suggestion(name, tables))
        return frame(tables[name])

    def sample(self, steps: int | None = None, seed: int | None = None) -> Any:
        """A schedule as a data frame, with its totals in `attrs["totals"]`. Unless seeded, the draws are secure."""
        schedule = self.schedule(steps, seed)
        drawn = frame(schedule.columns)
        drawn.attrs["totals"] = dict(schedule.totals)
        return drawn

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """Plot the answer, on a new pyplot figure unless one is given."""
        return self._plotted(figure, lambda on: self.problem.draw(self, on))

    def _plotted(self, figure: "Figure | None", draw: "Callable[[Figure], None]") -> "Figure":
        self.require_answer()
        return plotted(figure, draw)

    def require_answer(self) -> Self:
        if not self.status.answered:
            raise NoAnswer(self.status, f"The result is {self.status}, and holds no answer. {self.message}")
        return self

    def require_solution(self) -> Self:
        """A failed panel still holds its other subjects' answers."""
        return self if self.solution else self.require_answer()

    def __str__(self) -> str:
        route = " via ".join(filter(None, (self.method, self.solver)))
        lines = [f"{self.problem.kind}: {self.status} ({route}, {self.seconds:.2g} s)"]
        if self.remark and self.remark_is_trusted:
            lines += filter(None, [self._finding, f"Saved with the result, and taken on trust: {self.remark}"])
        else:
            lines += filter(None, [self.message])
        return printable("\n".join(lines + self.problem.describe(self)))

    def __repr__(self) -> str:
        return f"<Result of {self.problem.kind}: {self.status}, objective {self.objective}>"
