"""Opening a result as it was saved, without the check."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from optdeceive.core.digest import FIGURE_FIELDS, RUN_FIELDS, edits
from optdeceive.core.errors import CheckFailed, quoted
from optdeceive.core.labels import Coded, Columns, LabelledArray, Labels
from optdeceive.core.problem import Problem, Status
from optdeceive.core.records import SavedRecords
from optdeceive.core.result import Result
from optdeceive.core.saved import SavedResult
from optdeceive.io.files import PathLike, locate
from optdeceive.io.results import read_result, read_tables
from optdeceive.io.saved_tables import SavedTable

UNCHECKED = "It was opened without its instance, so none of it is checked. Solve the instance again before acting."


def open_result(path: PathLike) -> SavedResult:
    """Open a saved result without its problem, and so without a check.

    This is for a result whose instance is lost, or is now refused or read differently. Otherwise use `load_result`.

    Args:
        path: A `result.json`. The tables that it lists are read from beside it.

    Returns:
        The saved figures, solution and tables. They can be printed, but not plotted or sampled. The message names
        any edit that the result's digests show.
    """
    edited: list[str] = []
    record = read_result(path, edited.append)
    edited += edits(record, (*RUN_FIELDS, *FIGURE_FIELDS))
    message = f"{UNCHECKED}\nWarning: {'; '.join(edited)}." if edited else UNCHECKED
    files = read_tables(record, locate(path).parent)
    result = restored(record, files)
    tables = {name: part.columns for name, part in result.solution.items() if hasattr(part, "columns")}
    tables |= {name: file.columns for name, file in files.items() if name not in tables}
    return replace(result, message=message, saved_tables=tables)


def restored(
    record: Mapping[str, Any],
    files: Mapping[str, SavedTable],
    problem: Problem | None = None,
    current: Result | None = None,
) -> SavedResult:
    """The record as a result. JSON does not name the columns of a labelled array, so they come from the others."""
    if record.get("status") not in list(Status):
        raise CheckFailed(f"{quoted(record.get('status'))} is not a status")
    for name in ("metrics", "intervals", "solution", "certificate", "checks", "versions"):
        if not isinstance(record.get(name, {}), Mapping):
            raise CheckFailed(f"{name} is not a mapping of names to values")
    headings = {name: list(file.cells) for name, file in files.items()}
    if current:
        labelled = {name: part for name, part in current.solution.items() if isinstance(part, LabelledArray)}
        headings |= {name: list(part.columns) for name, part in labelled.items()}
    return SavedResult(
        problem=problem,
        record=record,
        current=current,
        status=Status(record["status"]),
        message=None,
        method=str(record.get("method")),
        solver=record.get("solver"),
        backend=record.get("backend"),
        objective=record.get("objective"),
        bound=record.get("bound"),
        metrics=record.get("metrics", {}),
        intervals=record.get("intervals", {}),
        solution={name: _part(part, headings.get(name, [])) for name, part in record.get("solution", {}).items()},
        certificate={name: _part(part, []) for name, part in record.get("certificate", {}).items()},
        checks=record.get("checks", {}),
        seed=record.get("seed"),
        seconds=record.get("seconds", 0.0),
        versions=record.get("versions", {}),
    )


def _part(saved: Any, headings: list[str]) -> Any:
    """A part of a solution or a certificate, in the type that a solve gives it. Anything else stays as it is."""
    with suppress(TypeError, ValueError):
        if isinstance(saved, Mapping) and saved:
            from_npz = all(isinstance(column, np.ndarray) for column in saved.values())
            return _labelled(saved if from_npz else _unnested(saved, headings))
        if isinstance(saved, list) and saved and all(isinstance(record, Mapping) for record in saved):
            return SavedRecords(saved)
        if isinstance(saved, list) and (array := np.array(saved)).dtype.kind in "biuf":
            return array
    return saved


def _labelled(columns: Columns) -> LabelledArray:
    *parts, name = columns
    labels = Labels({part: Coded.of(columns[part].tolist()) for part in parts})
    return LabelledArray(labels, np.asarray(columns[name], dtype=float), name)


def _unnested(nested: Mapping[str, Any], headings: list[str]) -> Columns:
    *labels, values = zip(*_leaves(nested), strict=True)
    if len(headings) != len(labels) + 1:
        headings = [*(f"label_{depth}" for depth in range(1, len(labels) + 1)), "value"]
    return dict(zip(headings, [*map(Coded.of, labels), np.array(values, dtype=float)], strict=True))


def _leaves(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _leaves(child, (*path, key))
    else:
        yield (*path, node)
