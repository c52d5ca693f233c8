"""A result as it was saved, for one that today's check does not confirm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optdeceive.core.errors import CheckFailed, InputError, printable
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Problem, Schedule
from optdeceive.core.result import Result, plotted
from optdeceive.core.text import aligned, counted, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_CHANGES = 12


@dataclass(frozen=True)
class Change:
    """A saved figure that the check does not give. `present` is None where it gives no value."""

    name: str
    saved: Any
    present: Any

    def __str__(self) -> str:
        today = "has no value now" if self.present is None else f"is now {shown(self.present)}"
        return f"{self.name} was saved as {shown(self.saved)}, and {today}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SavedResult(Result):
    """A result whose figures, solution and tables are the saved ones. Its `message` says why they are unconfirmed.

    Attributes:
        problem: None if the result was opened without its instance.
        changes: Each figure that no longer stands, with its saved and its present value.
        current: The same answer with today's figures, unless today's check rejects it.
        objection: Why today's check rejects the answer, if it does.
    """

    problem: Problem | None  # type: ignore[assignment]
    record: Mapping[str, Any]
    saved_tables: Mapping[str, Columns] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    current: Result | None = None
    objection: str | None = None

    @property
    def kind(self) -> str:
        return str(self.record.get("kind"))

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.problem.origin.files if self.problem else ()

    def tables(self) -> Mapping[str, Columns]:
        return self.saved_tables

    def to_dict(self, encode: Callable[[str, Any], Any] = lambda _, part: part) -> dict[str, Any]:
        """The result as it was saved, so that saving it again does not make it pass for a current one."""
        return {name: value for name, value in self.record.items() if name != "files"} | self._parts(encode)

    def schedule(self, steps: int | None, seed: int | None) -> Schedule:
        """People act on a schedule, so only an answer that passes today's check is drawn from."""
        self._require_problem("sampled")
        if self.current is None:
            raise CheckFailed(f"No schedule is drawn, since today's check rejects the answer: {self.objection}.")
        return self.current.schedule(steps, seed)

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """Plot the answer under a warning, and with today's figures if there are any."""
        problem = self._require_problem("plotted")
        answer = self.current if self.current and self.current.status.answered else self.require_answer()
        figures = "as saved; none of it stands" if answer is self else "with today's figures"

        def draw(on: "Figure") -> None:
            problem.draw(answer, on)
            on.supxlabel(f"Outdated result, drawn {figures}. Solve the instance again.", color="C3", weight="bold")

        return plotted(figure, draw)

    def _require_problem(self, use: str) -> Problem:
        if self.problem is None:
            cause = f"a result without its instance cannot be {use}"
            raise InputError(cause, "Open it with od.load_result(problem, path), or read its tables.")
        return self.problem

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self._standing} (saved as {self.status}, by {self.method})", str(self.message)]
        lines += [f"  {change}" for change in self.changes[:SHOWN_CHANGES]]
        if len(self.changes) > SHOWN_CHANGES:
            lines.append(f"  ... and {len(self.changes) - SHOWN_CHANGES:,} more; `verify` names them all")
        lines += ["", f"As saved, and {self._standing}:", *aligned(self._figure_rows())]
        if self.current:
            lines += ["", "Today's check makes this of the same answer:", str(self.current)]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        return f"<Result of {self.kind}: {self._standing}, saved as {self.status}, objective {self.objective}>"

    @property
    def _standing(self) -> str:
        return "outdated" if self.problem else "not checked"

    def _figure_rows(self) -> list[list[str]]:
        """The kind's own summary would turn these figures into advice, so they are only listed."""
        headline = {"message": self.record.get("message"), "objective": self.objective, "bound": self.bound}
        figures = {name: value for name, value in headline.items() if value is not None} | dict(self.metrics)
        rows = []
        for name, value in figures.items():
            interval = f"  {shown(self.intervals[name])}" if name in self.intervals else ""
            rows.append([name, (str(value) if name == "message" else shown(value)) + interval])
        sizes = [f"{name} ({counted(_rows(columns), 'row')})" for name, columns in self.saved_tables.items()]
        return [*rows, ["tables", ", ".join(sizes) or "none"]]


def _rows(columns: Columns) -> int:
    return max(map(len, columns.values()), default=0)
