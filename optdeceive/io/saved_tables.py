"""The CSV files beside a result: read as a spreadsheet may have saved them again, and held against the answer."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import CheckFailed, InputError, quoted
from optdeceive.core.labels import Coded, Columns, Lookup, column_key, label
from optdeceive.core.problem import AGREEMENT
from optdeceive.io.delimited import SEPARATORS
from optdeceive.io.files import read_utf8, reported
from optdeceive.io.numbers import decimal_marks, parse_number
from optdeceive.io.table import FORMULA, HEADER_ROWS
from optdeceive.io.tables import csv_bytes

DISPLAYED_DIGITS = range(6, 10)  # a spreadsheet saves a number as it shows it, such as 1.23457E-05
SHOWN_FAULTS = 10
UNREADABLE = math.inf  # stands for a cell that is no number; an empty cell is NaN
TRUE_WORDS = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE_WORDS = ("false", "falsch", "faux", "falso", "onwaar")
TRUTH_VALUES = dict.fromkeys(TRUE_WORDS, 1.0) | dict.fromkeys(FALSE_WORDS, 0.0)


@dataclass(frozen=True, eq=False)
class SavedTable:
    """A CSV file. It is parsed only when its cells are needed, since most are just as they were written."""

    path: Path
    headings: Sequence[str] = ()  # the answer's, if known, which the file may spell in another way

    @property
    def name(self) -> str:
        return self.path.name

    def is_as_written(self, columns: Columns) -> bool:
        with reported(self.path):
            return self.path.read_bytes() == csv_bytes(columns)

    @cached_property
    def cells(self) -> dict[str, Sequence[str]]:
        """By heading, without the title, the comments, and the blank rows and columns."""
        cells: dict[str, Sequence[str]] = {}
        for position, column in enumerate(zip_longest(*self._rows.values(), fillvalue=""), 1):
            heading = self._spelt(column[0]) or f"column {position}"
            if heading in cells:
                raise CheckFailed(f"{self.name} has the column {quoted(heading)} twice")
            if any(column):
                cells[heading] = column[1:]
        return cells

    @cached_property
    def row_numbers(self) -> list[int]:
        """As a spreadsheet counts them."""
        return list(self._rows)[1:]

    def _spelt(self, cell: str) -> str:
        """A heading as the answer spells it, if it can mean only one of the answer's."""
        heading = _unescaped(cell)
        alike = self._headings_by_key.get(column_key(heading), [])
        return alike[0] if len(alike) == 1 else heading

    @cached_property
    def _headings_by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for heading in self.headings:
            found.setdefault(column_key(heading), []).append(heading)
        return found

    @cached_property
    def _text(self) -> str:
        try:
            return re.sub(r"\Asep=.", "", read_utf8(self.path).decode())  # Excel's hint at the separator
        except InputError as fault:
            raise CheckFailed(f"{self.name} cannot be read: {fault.cause}") from None

    @cached_property
    def _header(self) -> tuple[int, str]:
        """Its row's number, and the separator: the first pair that gives most of the answer's headings.

        With no answer to go by, it is the first row with several cells that is no comment.
        """
        head = self._text[: csv.field_size_limit()]  # a wrong separator may open a quote that is never closed
        fits = {}
        for separator in SEPARATORS:
            for number, row in enumerate(islice(self._records(head, separator), HEADER_ROWS), 1):
                known = len(self._headings_by_key.keys() & set(map(column_key, row)))
                plausible = any(row[1:]) and not row[0].startswith("#")
                fits[number, separator] = (known, plausible, -number, len(row))
        return max(fits, key=fits.__getitem__, default=(1, ","))

    @property
    def _separator(self) -> str:
        return self._header[1]

    def _records(self, text: str, separator: str) -> Iterator[list[str]]:
        try:
            yield from csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        except csv.Error as fault:
            raise CheckFailed(f"{self.name} cannot be read: {fault}") from None

    @cached_property
    def _rows(self) -> dict[int, list[str]]:
        """The header and the rows below it, by their numbers."""
        first, separator = self._header
        numbered = enumerate(self._records(self._text, separator), 1)
        return {number: row for number, row in numbered if number >= first and _is_content(row)}

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def columns(self) -> Columns:
        """With no answer to go by, a column holds numbers if all its cells are such."""
        columns: dict[str, Coded | NDArray[Any]] = {}
        for heading, cells in self.cells.items():
            numbers = self.numbers(heading)
            if (numbers == UNREADABLE).any() or any(re.match(r"0\d", cell) for cell in cells):
                columns[heading] = Coded.of(map(_unescaped, cells))
            elif all(cell.casefold() in TRUTH_VALUES for cell in cells):
                columns[heading] = numbers.astype(bool)
            else:
                whole = all(re.fullmatch(r"-?\d{1,15}", cell) for cell in cells)
                columns[heading] = numbers.astype(np.int64) if whole else numbers
        return columns

    def numbers(self, heading: str) -> Floats:
        cells = self.cells[heading]
        try:
            return np.array(cells, dtype=float)
        except ValueError:
            distinct = {cell: self._number(cell) for cell in set(cells)}
            return np.array([distinct[cell] for cell in cells])

    def codes(self, heading: str, names: Sequence[str]) -> Ints:
        """Each cell's position among the names, or -1. A spreadsheet turns the label 007 into 7, and true into TRUE."""
        cells = self.cells[heading]
        known = {name: code for code, name in enumerate(names)}
        if strangers := set(cells) - known.keys():
            lookup = Lookup(names)
            by_value = {self._number(name): code for name, code in known.items()}
            by_value.pop(UNREADABLE, None)
            for cell in strangers:
                code = int(lookup.positions([_unescaped(cell)])[0])
                known[cell] = code if code >= 0 else by_value.get(self._number(cell), -1)
        return np.array([known[cell] for cell in cells], dtype=np.int64)

    def _number(self, cell: str) -> float:
        text = cell.strip().casefold()
        if not text:
            return math.nan
        if text in TRUTH_VALUES:
            return TRUTH_VALUES[text]
        try:
            return float(text)
        except ValueError:
            pass
        try:
            return parse_number(text, self._decimal_mark)
        except InputError:
            return UNREADABLE

    @cached_property
    def _decimal_mark(self) -> str:
        if self._separator == ";":
            return ","
        marks = decimal_marks(cell for cells in self.cells.values() for cell in cells if "," in cell)
        return "," if "," in marks else "."


def _is_content(row: Sequence[str]) -> bool:
    """Neither blank, nor a `#` comment that fills only the first cell."""
    return any(row[1:]) or (any(row) and not row[0].startswith("#"))


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return label(cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell)


def differences(table: SavedTable, answer: Columns) -> list[str]:
    """Where the file departs from the answer's table, in the columns that both have. Their order is free."""
    shared = {heading: column for heading, column in answer.items() if heading in table.cells}
    if not shared:
        return []
    comparison = _Comparison(table, shared)
    faults = comparison.faults()
    lines = list(islice(faults, SHOWN_FAULTS))
    if next(faults, None):
        lines.append(f"{table.name} differs from the answer in further places")
    return lines


class _Comparison:
    """A file beside the answer's table, both as numbers: labels are replaced by their codes."""

    def __init__(self, table: SavedTable, answer: Columns) -> None:
        self.table = table
        self.answer = answer
        self.given: dict[str, NDArray[Any]] = {}
        self.wanted: dict[str, NDArray[Any]] = {}
        for heading, column in answer.items():
            if isinstance(column, Coded):
                distinct = Coded.of(column.names)
                self.given[heading] = table.codes(heading, distinct.names)
                self.wanted[heading] = distinct.codes[column.codes]
            else:
                self.given[heading] = table.numbers(heading)
                self.wanted[heading] = column
        self.size = len(next(iter(answer.values())))
        self.keys = [heading for heading, column in self.wanted.items() if column.dtype.kind in "iu"]

    def faults(self) -> Iterator[str]:
        rows, partners = self._paired_rows()
        wrong = [_disagree(self.given[heading][rows], self.wanted[heading][partners]) for heading in self.answer]
        headings = list(self.answer)
        for pair, position in np.argwhere(np.column_stack(wrong)):
            heading = headings[position]
            place = f"{self.table.name}, row {self.table.row_numbers[rows[pair]]}, column {quoted(heading)}"
            cell = self.table.cells[heading][rows[pair]]
            yield f"{place} holds {quoted(cell)}, but the answer gives {self._cell(heading, partners[pair])}"
        for row in np.delete(np.arange(len(self.table)), rows):
            yield f"{self.table.name}, row {self.table.row_numbers[row]} is not in the answer"
        for partner in np.delete(np.arange(self.size), partners).tolist():
            cells = ", ".join(self._cell(heading, partner) for heading in headings[:4])
            yield f"{self.table.name} lacks the answer's row {partner + 2}: {cells}"

    def _paired_rows(self) -> tuple[Ints, Ints]:
        """Rows of the file, and of the answer. Rows with the same labels are paired first, and the others in order."""
        if len(self.table) == self.size and all(np.array_equal(self.given[key], self.wanted[key]) for key in self.keys):
            return np.arange(self.size), np.arange(self.size)
        waiting: dict[tuple[Any, ...], list[int]] = {}
        for partner, key in reversed(list(enumerate(self._row_keys(self.wanted)))):
            waiting.setdefault(key, []).append(partner)
        partners = np.full(len(self.table), -1)
        for row, key in enumerate(self._row_keys(self.given)):
            if waiting.get(key):
                partners[row] = waiting[key].pop()
        left_over = np.setdiff1d(np.arange(self.size), partners)
        unpaired = np.flatnonzero(partners < 0)[: len(left_over)]
        partners[unpaired] = left_over[: len(unpaired)]
        rows = np.flatnonzero(partners >= 0)
        return rows, partners[rows]

    def _row_keys(self, columns: dict[str, NDArray[Any]]) -> Iterator[tuple[Any, ...]]:
        return zip(*(columns[key].tolist() for key in self.keys), strict=True)

    def _cell(self, heading: str, row: int) -> str:
        column = self.answer[heading]
        if isinstance(column, Coded):
            return quoted(column.at(row))
        return f"{float(column[row]):.10g}" if np.isfinite(column[row]) else "nothing"


def _disagree(given: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    if wanted.dtype.kind != "f":
        return given != wanted
    finite = np.isfinite(wanted)
    values = np.where(finite, wanted, 0).astype(float)
    # A number near zero is only as exact as its column, but a huge neighbour must not excuse an edit.
    size = np.maximum(np.abs(values), min(np.abs(values).max(initial=0), 1))
    tolerance = max(AGREEMENT, float(np.finfo(wanted.dtype).eps)) * size
    wrong = np.where(finite, ~(np.abs(given - values) <= tolerance), ~np.isnan(given))
    for row in np.flatnonzero(wrong & finite):
        wrong[row] = all(given[row] != float(f"{values[row]:.{digits}g}") for digits in DISPLAYED_DIGITS)
    return wrong
