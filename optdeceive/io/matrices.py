"""A matrix that a user gives: as rows of numbers, or as a table, perhaps with names for its rows and columns."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import Coded, column_key, fold, label
from optdeceive.io.table import Layout
from optdeceive.io.tables import read_table

LARGEST = 1e100
NUMBERINGS = "no", "nr", "number", "index"
SUMMARIES = {"total", "totals", "sum", "average", "avg", "mean", "max", "maximum", "min", "minimum", "best", "worst"}


@dataclass(frozen=True, eq=False)
class Matrix:
    values: Floats  # a single number, or a flat list, keeps its own shape
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()

    def ordered(self, rows: Sequence[str], columns: Sequence[str]) -> "Matrix":
        """In the order of these names, on each axis where it has the same ones."""
        values, names = self.values, [self.rows, self.columns]
        for axis, wanted in enumerate((rows, columns)):
            if (
                axis < values.ndim
                and wanted
                and sorted(own := list(map(fold, names[axis]))) == sorted(map(fold, wanted))
            ):
                values, names[axis] = values.take([own.index(fold(name)) for name in wanted], axis), wanted
        return Matrix(values, *names)


def read_matrix(given: Any) -> Matrix:
    if isinstance(given, Matrix):
        return given
    if isinstance(as_number(given), str | os.PathLike):
        return _plain(_from_table(given), given)
    if hasattr(given, "columns") and hasattr(given, "index"):
        return _plain(Matrix(numbers_in(given.to_numpy()), _names(given.index), _names(given.columns)))
    if hasattr(given, "to_frame") and hasattr(given, "index"):
        return Matrix(numbers_in(given.to_numpy()), _names(given.index))
    return Matrix(numbers_in(given))


def as_number(cell: Any) -> Any:
    """YAML leaves `1e-4` and `0.10` as text."""
    with suppress(ValueError):
        return float(cell) if isinstance(cell, str) else cell
    return cell


def numbers_in(given: Any) -> Floats:
    """A number, a list of them, or rows of them."""
    if not (isinstance(given, np.ndarray) and given.dtype.kind in "fiu"):
        given = given.tolist() if hasattr(given, "tolist") else given
        rows = [_cells(row) for row in _cells(given)]
        for at, cells in enumerate(rows):
            for cell in cells:
                if not _fits(cell):
                    raise _no_number(at, cell)
            if len(cells) != len(rows[0]):
                raise InputError(
                    f"row {at} has {len(cells)} numbers, and row 0 has {len(rows[0])}", "Give rows of one length."
                )
        nested = _is_list(given) and any(map(_is_list, given))
        given = rows if nested else [cells[0] for cells in rows] if _is_list(given) else rows[0][0]
    values: Floats = np.ma.filled(np.ma.array(given, dtype=float, copy=True), np.nan)
    if values.ndim > 2 or not values.size:
        raise InputError(f"the shape {values.shape} is not that of a matrix", "Give rows of numbers, or a table.")
    for at in np.argwhere(~(np.abs(flat := np.atleast_1d(values)) <= LARGEST))[:1]:
        raise _no_number(at[0], float(flat[tuple(at)]))
    return np.asarray(values, order="C")


def _fits(cell: Any) -> bool:
    return not isinstance(cell, bool) and isinstance(cell, Real) and cell <= LARGEST and not cell < -LARGEST


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0


def _cells(given: Any) -> list[Any]:
    return list(map(as_number, given if _is_list(given) else [given]))


def _no_number(row: int, cell: Any) -> InputError:
    return InputError(f"row {row} holds {quoted(cell)}", f"Give numbers within ±{LARGEST:g}.")


def _names(given: Iterable[Any], file: object = None) -> list[str]:
    for name, count in Counter(names := list(map(label, given))).items():
        if count > 1 or not name:
            cause = f"the name {quoted(name)} appears twice" if name else "a row has no name"
            raise InputError(cause, "Give each row, and each column, a name of its own.", file=file)
    return names


def _plain(matrix: Matrix, file: object = None) -> Matrix:
    """A row or a column is refused if both its name and its numbers say that it counts or sums up the others."""
    for noun, names, lines in (("row", matrix.rows, matrix.values), ("column", matrix.columns, matrix.values.T)):
        words = [[fold(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] for name in names]
        summing = np.array([bool(SUMMARIES.intersection(own)) for own in words], dtype=bool)
        others = lines[~summing] if summing.any() else lines[:0]
        figures = [way(others, axis=0) for way in (np.sum, np.mean, np.max, np.min) if len(others) > 1]
        for at, name in enumerate(names):
            numbering = words[at][-1:] == ["id"] or (column_key(name) in NUMBERINGS and ["yes"] not in words)
            counts = numbering and len(set(lines[at])) == lines.shape[1] and not (lines[at] % 1).any()
            if counts or (summing[at] and any(np.allclose(lines[at], own, 0.02, 0.005) for own in figures)):
                cause = f"the {noun} {quoted(name)} seems to be no part of the matrix"
                raise InputError(cause, "Delete it, or give it another name.", file=file)
    return matrix


def _from_table(path: Any) -> Matrix:
    """A name that is a number is told from a payoff or a coefficient only by an empty corner."""

    def ambiguous(cause: str, remedy: str) -> InputError:
        return InputError(f"{cause}, and may hold names or numbers", remedy, file=table.source)

    (table := read_table(path, Layout(()))).require_no_total()
    columns, index = table.further, table.index
    named = columns != [f"column {at + 1}" for at in range(len(columns))]
    if index is None and columns == list(map(str, range(len(columns)))):
        raise ambiguous("the first row counts from 0", "Put a header of names above the numbers.")
    texts, first = [name for name in columns if table.holds_text(name)], table.columns[column_key(columns[0])]
    if not named and isinstance(first, Coded) and not first.at(0).strip():
        texts = columns[:1]
    if 0 < len(texts) < len(columns):  # the first names the rows, and any others are notes
        index = table.columns[column_key(texts[0])] if index is None else index
        columns = [name for name in columns if name not in texts]
    values = np.column_stack([table.numbers(name) for name in columns])
    rows = [] if index is None else list(map(label, index.tolist()))
    if any(rows) and not named:
        if rows[0]:
            raise ambiguous(
                "the first row is all numbers", "Clear its first cell if it is the header, or else add one."
            )
        return Matrix(numbers_in(values[1:]), _names(rows[1:], table.source), _names(values[0].tolist(), table.source))
    if not named and (np.diff(values[0]) > 0).all() and np.isin(values[0], range(1900, 2200)).sum() == len(columns) > 1:
        raise ambiguous("the first row seems to be years", "Put a header of names above the numbers.")
    return Matrix(numbers_in(values), _names(rows, table.source) if any(rows) else (), columns if named else ())


MatrixField = Annotated[
    Matrix, PlainValidator(read_matrix, json_schema_input_type=list[list[float]] | list[float] | float | str)
]
