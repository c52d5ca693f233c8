"""The check again, on a saved result or on an outside solver's values."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from optdeceive.api.figures import Comparison, withdrawn
from optdeceive.api.opening import restored
from optdeceive.core.digest import FIGURE_FIELDS, RUN_FIELDS, edits, has_digests
from optdeceive.core.errors import CheckFailed, NoAnswer, listed, printable, quoted
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Problem
from optdeceive.core.result import Result
from optdeceive.core.saved import Change, SavedResult
from optdeceive.core.text import counted, shown
from optdeceive.io.files import PathLike, locate
from optdeceive.io.results import listed_tables, read_result, read_tables
from optdeceive.io.saved_tables import SavedTable, differences

SHOWN_FAILURES = 10
WITHOUT_INSTANCE = "`optdeceive show RESULT.json` or `od.open_result` opens a result without its instance"
REJECTIONS = (CheckFailed, NoAnswer, OverflowError)


@dataclass(frozen=True)
class Verification:
    """True if the result stands.

    Attributes:
        failures: What does not stand, a line for each.
        result: If it stands, the same answer with everything recomputed.
        notes: What was drawn afresh, is taken on trust, or is new since the result was saved.
        outdated: If it fails only because a release has changed its kind's figures, the result as it was saved.
    """

    failures: tuple[str, ...]
    result: Result | None = None
    notes: tuple[str, ...] = ()
    outdated: SavedResult | None = None

    def __bool__(self) -> bool:
        return not self.failures

    def require(self) -> Result:
        if self.result is None:
            raise CheckFailed("; ".join(self.failures))
        return self.result

    def __str__(self) -> str:
        if self.result is None:
            headline = f"verification failed. {self.outdated.message}" if self.outdated else "verification failed"
            lines = list(self.failures)
        else:
            status = self.result.status if self.result.status.answered else "the answers that it has; others failed"
            headline = f"verified: {status}"
            figures = {"objective": self.result.objective, "bound": self.result.bound, **self.result.checks}
            lines = [f"{name} {value:.10g}" for name, value in figures.items() if value is not None]
        return printable("\n  ".join([headline, *lines, *self.notes]))


def verify(problem: Problem, result: Result | Mapping[str, Any] | PathLike) -> Verification:
    """Check a result's answer against the problem, and everything that the result says about it.

    Args:
        problem: The problem that was solved.
        result: A result, its `to_dict()`, or the path of its `result.json`. With a path, its tables are checked too.
    """
    if isinstance(result, SavedResult):
        return verify_record(problem, result.record)
    if isinstance(result, Result):
        return _verify_object(problem, result)
    if not isinstance(result, str | os.PathLike):
        return verify_record(problem, result)
    try:
        record = read_result(result)
    except CheckFailed as failure:
        return Verification((str(failure),))
    return verify_record(problem, record, locate(result).parent)


def load_result(problem: Problem, path: PathLike) -> Result:
    """Open a saved result, and verify it.

    Args:
        problem: The problem that was solved.
        path: The result's `result.json`.

    Returns:
        The result with everything recomputed. If a release has since changed some of its figures, it is instead an
        `od.SavedResult`, which holds the saved figures and lists the `changes`, and a warning says so.

    Raises:
        CheckFailed: If the result or one of its tables was edited, or it is from another instance.
    """
    return opened(verify(problem, path))


def opened(verification: Verification) -> Result:
    """The verified result, or with a warning the outdated one."""
    if verification.outdated is None:
        return verification.require()
    warnings.warn(str(verification.outdated.message), stacklevel=3)
    return verification.outdated


def verify_values(problem: Problem, values: Any, method: str | None = None) -> Verification:
    """Check a table of names and values, from an outside solve of the method's exported program."""
    from optdeceive.program.values import read_values

    program = problem.program(method)
    result = program.result_of(read_values(values, program))
    return Verification((), result) if result.status.answered else Verification((str(result.message),))


def verify_record(problem: Problem, record: Mapping[str, Any], folder: Path | None = None) -> Verification:
    """Verify a result's JSON data, and the tables in the folder that it was read from."""
    try:
        audit = _Audit(problem, record, folder)
        return audit.of_older_revision() if audit.is_older else audit.of_this_revision()
    except REJECTIONS as failure:
        return Verification((str(failure),))


def _verify_object(problem: Problem, result: Result) -> Verification:
    """Its digests are made only now, so they cannot vouch for its message."""
    record = result.to_dict() | {"solution": result.solution, "certificate": result.certificate}
    verification = verify_record(problem, record)
    if verification.result and verification.result.message != result.message:
        return Verification((_misstated(Change("message", result.message, verification.result.message)),))
    return verification


def _misstated(change: Change) -> str:
    return f"{change.name} is given as {shown(change.saved)}, but is {shown(change.present)}"


def _answered_problem(problem: Problem, record: Mapping[str, Any]) -> tuple[Problem, str | None]:
    """The problem that the result answers, and how that differs from this one if a release misread the instance."""
    if record.get("kind") == problem.kind:
        if record.get("instance") == problem.fingerprint:
            return problem, None
        former = None if has_digests(record) else problem.former_reading()
        if former and record.get("instance") == former[0].fingerprint:
            return former
    raise CheckFailed(f"the result is from another instance: its data or its settings differ. {WITHOUT_INSTANCE}")


class _Audit:
    """The verification of one saved result, which gathers notes as it goes."""

    def __init__(self, problem: Problem, record: Mapping[str, Any], folder: Path | None) -> None:
        self.answered, self.misreading = _answered_problem(problem, record)
        if not isinstance(record.get("certificate"), Mapping):
            raise CheckFailed("the result has no certificate")
        if not record.get("solution") or not isinstance(record["solution"], Mapping):
            raise CheckFailed(f"the result holds no answer to check; its status is {quoted(record.get('status'))}")
        self.revision = record.get("revision", 1)
        if self.revision not in range(1, problem.revision + 1):
            known = f"this release has revision {problem.revision} of {problem.kind}"
            raise CheckFailed(f"the result has revision {quoted(self.revision)}, and {known}; upgrade optdeceive")
        self.problem = problem
        self.record = record
        self.folder = folder
        self.files = read_tables(record, folder) if folder else {}
        self.notes: list[str] = []
        # A result without digests is from a release that may have had fewer figures, even of the same revision.
        self.is_older = self.revision < problem.revision or self.misreading is not None
        self.may_lack_figures = self.is_older or not has_digests(record)
        self.tables_may_have_grown = self.is_older

    def of_this_revision(self) -> Verification:
        checked = self._recheck()
        comparison = self._compare(checked, by_label=False)
        failures = [_misstated(change) for change in comparison.changes[:SHOWN_FAILURES]]
        failures += [f"{change.name} is not a figure that the answer gives" for change in comparison.dropped]
        if not self.may_lack_figures:
            failures += [f"{name} is missing" for name in comparison.new]
        if checked.method not in self.problem.methods:
            failures.append(f"method is given as {quoted(checked.method)}, which this problem does not have")
        if not failures:
            self.notes += self.problem.retest(checked)
        return self._concluded(checked, failures[:SHOWN_FAILURES])

    def of_older_revision(self) -> Verification:
        """Today's check judges the saved answer. What it does not confirm is outdated, unless it is shown edited."""
        if edited := edits(self.record, (*RUN_FIELDS, *FIGURE_FIELDS)):
            return Verification(tuple(edited))
        try:
            checked = self._recheck()
            self.notes += self.problem.retest(checked)
        except REJECTIONS as objection:
            figures = [change for name in FIGURE_FIELDS for change in withdrawn(name, self.record.get(name))]
            return self._outdated(figures, None, str(objection).rstrip("."))
        comparison = self._compare(checked, by_label=True)
        if changes := comparison.changes + comparison.dropped:
            # The saved message may be advice from the old figures, so today's result does not repeat it.
            current = checked if has_digests(self.record) else checked.with_remark(None)
            return self._outdated(changes, current, None)
        return self._concluded(checked, [])

    def _recheck(self) -> Result:
        record = self.record
        described = {key: record[key] for key in ("solver", "backend") if isinstance(record.get(key), str)}
        seed = record["seed"] if isinstance(record.get("seed"), int) else None
        seconds = record["seconds"] if isinstance(record.get("seconds"), int | float) else 0
        candidate = Candidate(record["solution"], record["certificate"], **described, seed=seed)
        with np.errstate(all="ignore"):  # edited numbers may overflow, and then fail the comparisons
            verdict = self.problem.check(candidate)
        checked = Result.of(self.problem, str(record.get("method")), candidate, verdict, seconds)
        if isinstance(record.get("versions"), Mapping):
            checked = replace(checked, versions=record["versions"])
        if has_digests(record):
            return checked.with_remark(str(record.get("remark") or ""))
        remark = str(record.get("message") or "").removeprefix(verdict.message or "").strip()
        return replace(checked.with_remark(remark), remark_is_trusted=True)

    def _compare(self, checked: Result, by_label: bool) -> Comparison:
        comparison = Comparison(by_label)
        comparison.compare_result(self.record, checked)
        if comparison.new and self.may_lack_figures:
            self.notes.append(f"new since the result was saved: {', '.join(comparison.new_names())}")
            self.tables_may_have_grown = True
        return comparison

    def _concluded(self, checked: Result, failures: list[str]) -> Verification:
        failures = failures + edits(self.record, RUN_FIELDS)
        if self.folder:
            failures += self._table_faults(self.folder, checked.tables())
        if failures:
            return Verification(tuple(failures))
        if not has_digests(self.record):
            message = f"the message {quoted(checked.remark)}, " if checked.remark else "message, "
            fields = "method, solver, backend and seed"
            self.notes.append(f"taken on trust, since the result was saved without digests: {message}{fields}")
        return Verification((), checked, tuple(self.notes))

    def _outdated(self, changes: list[Change], current: Result | None, objection: str | None) -> Verification:
        saved = restored(self.record, self.files, self.answered, current)
        try:
            tables = self.answered.tables(saved)
        except (KeyError, ValueError, TypeError, IndexError, AttributeError) as fault:
            raise CheckFailed(f"the saved solution is not in the form of its kind ({fault!r})") from fault
        if self.folder and (faults := self._table_faults(self.folder, tables)):
            return Verification(tuple(faults))
        failures = [str(change) for change in changes]
        finding = f"today's check does not confirm {counted(len(changes), 'saved figure')}"
        if objection:
            finding = f"today's check rejects its answer: {objection}"
        if not has_digests(self.record):
            fields = "its message, method, solver, backend and seed, and its saved figures"
            self.notes.append(f"taken on trust as unedited, since the result was saved without digests: {fields}")
        origin = self.misreading or f"it is from revision {self.revision} of {self.problem.kind}"
        message = f"The result is outdated: {origin}, and {finding}. Solve the instance again before acting on it."
        tables = {name: file.columns for name, file in self.files.items() if name not in tables} | tables
        outdated = replace(saved, message=message, saved_tables=tables, changes=tuple(changes), objection=objection)
        return Verification(tuple(failures), None, tuple(self.notes), outdated)

    def _table_faults(self, folder: Path, tables: Mapping[str, Columns]) -> list[str]:
        """Hold each file against the table that the answer gives, and note what could not be checked."""
        faults: list[str] = []
        compared = []
        for name in dict.fromkeys([*listed_tables(self.record), *tables]):
            path = folder / f"{name}.csv"
            # A reader takes a file of this name for the answer's, whether or not the result lists it.
            unlisted = name not in self.files and path.is_file() and path.resolve() not in self.problem.origin.files
            if name in tables and (name in self.files or unlisted):
                found = self._file_faults(SavedTable(path, list(tables[name])), tables[name])
                if found and unlisted:
                    found.append(f"{path.name} is not listed in the result; if it is from another one, move it away")
                faults += found
                compared.append(path.name)
            elif name in self.files:
                self.notes.append(f"{path.name} is not checked, since the answer gives no such table")
            elif name in listed_tables(self.record):
                self.notes.append(f"{path.name} was saved with the result, and is absent")
        if compared and not faults:
            self.notes.append(f"the saved answer gives the values in {', '.join(compared)}")
        return faults

    def _file_faults(self, file: SavedTable, answer: Columns) -> list[str]:
        if file.is_as_written(answer):
            return []
        return self._column_faults(file, answer) + differences(file, answer)

    def _column_faults(self, file: SavedTable, answer: Columns) -> list[str]:
        if added := [heading for heading in file.cells if heading not in answer]:
            self.notes.append(f"in {file.name}, the answer has no column {listed(added)}, so that is not checked")
        lacking = [heading for heading in answer if heading not in file.cells]
        if 0 < len(lacking) < len(answer) and self.tables_may_have_grown:
            self.notes.append(f"new since {file.name} was saved: the column {listed(lacking)}")
            return []
        return [f"{file.name} lacks the column {quoted(heading)}" for heading in lacking]
