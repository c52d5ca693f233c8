"""A table that has been read: its columns by name, as labels or as numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError, listed, quoted, suggestion
from optdeceive.core.labels import Coded, Lookup, column_key, fold, label
from optdeceive.io.numbers import decimal_marks, is_number, parse_number

Column: TypeAlias = Coded | Floats
HEADER_ROWS = 100
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
TOTALS = ("total", "totals", "sum", "grand total")
_NUMBER_LIKE = re.compile(r"\W{0,4}\d[\d.,'’ ]*([eE][+-]?\d+)?\s*[^\d\s]{0,5}\s*")
_FAULTY_NUMBER = re.compile(r"\s*([-+−]?(\d+ ?/ ?\d+|inf(inity)?|∞)|#[a-z][\w/]*[!?]|#n/a|)\s*", re.IGNORECASE)
FORMULA = re.compile(r"'*[=+\-@\t\r]")
"""Text that a spreadsheet would run. It is written behind an apostrophe, which reading removes."""


@dataclass(frozen=True)
class Layout:
    """The columns by which a header is recognised."""

    labels: tuple[str, ...]
    numbers: tuple[str, ...] = ()
    optional_labels: tuple[str, ...] = ()
    optional_numbers: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)  # the user's heading for each of our names

    @property
    def nameless(self) -> bool:
        """With no column to look for, the table begins at the first row that holds a number."""
        return not self.required

    def begins(self, cells: Sequence[object]) -> bool:
        if self.nameless:
            return any(is_number(str(cell)) for cell in cells)
        return not self.missing(cells)

    @property
    def required(self) -> tuple[str, ...]:
        return self.labels + self.numbers

    @property
    def known(self) -> set[str]:
        return set(map(column_key, self.required + self.optional_labels + self.optional_numbers))

    def with_optional(self, *names: str) -> "Layout":
        return replace(self, numbers=tuple(name for name in self.numbers if name not in names), optional_numbers=names)

    def keys(self, header: Iterable[object]) -> list[str]:
        """Each heading's key. An alias counts only where the proper name is absent."""
        keys = [column_key(heading) for heading in header]
        ours = {column_key(own): column_key(name) for name, own in self.renamed.items() if column_key(own) in keys}
        displaced = {name: f"other{name}" for name in ours.values()}
        keys = [ours.get(key, displaced.get(key, key)) for key in keys]
        for alias, name in self.aliases.items():
            if column_key(name) not in keys and column_key(alias) in keys:
                keys[keys.index(column_key(alias))] = column_key(name)
        return keys

    def holds_labels(self, key: str) -> bool:
        return key in map(column_key, self.labels + self.optional_labels)

    def missing(self, header: Iterable[object]) -> list[str]:
        header = list(header)
        keys = {*self.keys(header), *map(column_key, header)}
        wanted = [self.renamed.get(name, name) for name in self.required]
        return [heading for heading in wanted if column_key(heading) not in keys]

    def no_header(self, rows: Iterable[Sequence[object]], source: object) -> InputError:
        """The error for a table in which none of these rows is a header."""
        if self.nameless:
            cause = f"no row of numbers was found in the first {HEADER_ROWS} rows"
            return InputError(cause, "Separate the numbers by commas, semicolons or tabs.", file=source)
        nearest = min(rows, key=lambda row: len(self.missing(row)), default=[])
        missing = self.missing(nearest)
        cause = f"no header row was found in the first {HEADER_ROWS} rows"
        if len(missing) < len(self.required):
            cause = f"the header {listed([str(cell) for cell in nearest], 8)} lacks {listed(missing)}"
        wanted = (self.renamed.get(name, name) for name in self.required)
        return InputError(cause, f"Name the columns {', '.join(wanted)}.", file=source)


def header_over(first: Sequence[object], above: Sequence[Sequence[object]]) -> tuple[list[str], bool]:
    """The headings of a nameless table, and whether its first row of numbers holds them, as a data frame's 0, 1, … do.

    Otherwise they are the nearest row above, if it is no mere title. A column without one is named by its number.
    """
    cells = [label(cell) for cell in first]
    while not cells[-1]:
        cells.pop()
    if (own := cells[not cells[0] :]) == list(map(str, range(len(own)))) and not any(map(_filled, above)):
        return cells, True
    nearest = next((row for row in reversed(above) if any(map(column_key, row))), [])
    headings = [label(cell).lstrip("# ") for cell in nearest] if _filled(nearest) > 1 else []
    headings = headings if len(headings) >= len(cells) else ["-"] * len(cells)
    for at in range(not headings[0], len(cells)):  # only a first column may go unnamed, as a data frame's index does
        headings[at] = headings[at] if column_key(headings[at]) else f"column {at + 1}"
    return headings, False


def _filled(cells: Sequence[object]) -> int:
    return sum(bool(label(cell)) for cell in cells)


class Table:
    """Columns under a header, without the blank rows. Errors name rows as a spreadsheet numbers them."""

    def __init__(
        self,
        source: object,
        layout: Layout,
        header: Sequence[object],
        columns: Sequence[Column],
        first_row: int,
        usual_mark: str | None = ".",
    ) -> None:
        self.source, self.layout, self.first_row, self.usual_mark = source, layout, first_row, usual_mark
        keys = layout.keys(header)
        self.headings = {key: label(heading) for key, heading in zip(keys, header, strict=True) if key}
        self.repeated = {key for key in self.headings if keys.count(key) > 1}
        self.owner: tuple[str, Coded] | None = None  # whose each row is, such as its subject, for errors to name
        self.typed_text: set[str] = set()  # the keys of the columns that a data frame holds as text
        self.kept = _filled_rows(columns)
        # Headings that differ in more than letter case, such as `tea` and `tea $`, are told apart by their exact names.
        spelt = [fold(label(heading)) for heading in header]
        self.columns: dict[str, Column] = {}
        self.exact: dict[str, Column] = {}
        for key, name, column in zip(keys, spelt, columns, strict=True):
            if key:
                self.columns[key] = column if self.kept is None else _compact(column[self.kept])
            if key in self.repeated and spelt.count(name) == 1:
                self.exact[name] = self.columns[key]
        self.index = None if keys[0] else columns[0] if self.kept is None else columns[0][self.kept]
        if not len(self):
            raise InputError("the table has no rows", "Add them below the header.", file=source)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.columns

    @property
    def further(self) -> list[str]:
        """The headings that the layout does not name."""
        named = self.layout.known
        return [heading for key, heading in self.headings.items() if key not in named]

    def holds_text(self, name: str) -> bool:
        """Whether a column has words or dates, and no number, even with a sign or a unit, or as a fraction."""
        cells = column.names if isinstance(column := self.column(name), Coded) else ()
        return not (any(map(_NUMBER_LIKE.fullmatch, cells)) or all(map(_FAULTY_NUMBER.fullmatch, cells)))

    def error(self, row: int, column: str, cause: str, remedy: str) -> InputError:
        number = self.first_row + int(row if self.kept is None else self.kept[row])
        heading = column if fold(column) in self.exact else self.headings.get(column_key(column), column)
        whose = f", {self.owner[0]} {quoted(self.owner[1].at(row))}" if self.owner else ""
        return InputError(cause, remedy, file=self.source, place=f"row {number}, column {quoted(heading)}{whose}")

    def require_no_total(self) -> None:
        """A spreadsheet's last row of sums would pass for data."""
        for key, column in self.columns.items():
            if (
                isinstance(column, Coded)
                and fold(column.at(-1)).strip(" :") in TOTALS
                and (column.codes == column.codes[-1]).sum() == 1
            ):
                raise self.error(len(self) - 1, key, "the last row is a total", "Delete it, or give it another name.")

    def labels(self, name: str) -> Coded:
        column = self.column(name)
        assert isinstance(column, Coded), "readers keep the layout's labels as text"
        lines = "\n".join(["", *column.names, ""])
        if lines.isascii() and not re.search(r"\n[\s']|\n(?<=\s\n)", lines):  # nothing to trim, found at once
            return column
        cleaned = [label(cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell) for cell in column.names]
        if "" in cleaned:
            raise self.error(_first(column, cleaned.index("")), name, "the cell is empty", "Enter a label.")
        return Coded.of(cleaned)[column.codes]

    def positions(self, name: str, known: Lookup, noun: str) -> Ints:
        """Each row's label among some known ones, such as states."""
        names = self.labels(name)
        if (found := known.positions(names.names)[names.codes]).min() < 0:
            unknown = names.at(row := int(np.argmin(found)))
            raise self.error(row, name, f"there is no {noun} {quoted(unknown)}", suggestion(unknown, known.names))
        return found

    def numbers(self, name: str, default: float | None = None, blanks: bool = False) -> Floats:
        """With `blanks`, an empty cell is NaN."""
        if default is not None and name not in self:
            return np.full(len(self), default)
        column = self.column(name)
        if isinstance(column, Coded):
            return self._parse(column, name, blanks)
        if not (fine := ~np.isinf(column) if blanks else np.isfinite(column)).all():
            row = int(np.argmin(fine))
            raise self.error(row, name, "the cell is empty, or not a finite number", "Enter a number.")
        return column

    def truths(self, name: str) -> Floats | None:
        """A column of true and false as 1 and 0, and None for any other."""
        if not isinstance(column := self.column(name), Coded):
            return None
        words = [fold(cell.strip()) for cell in column.names]
        return 1.0 * (np.array(words) == "true")[column.codes] if set(words) <= {"true", "false"} else None

    def numbers_or_text(self, name: str, as_text: bool = False) -> Column:
        """Numbers if every cell is one, or is missing, which gives NaN. Text if any is not, or the source says so."""
        if not isinstance(column := self.column(name), Coded):
            return column
        if not (as_text or column_key(name) in self.typed_text):
            if (truths := self.truths(name)) is not None:
                return truths
            cells = ["" if fold(cell.strip()) in MISSING else cell for cell in column.names]
            if all(is_number(cell) for cell in cells if cell):
                return self._parse(Coded(cells, column.codes), name, blanks=True)
        return Coded.of(map(label, column.names))[column.codes]

    def column(self, name: str) -> Column:
        if fold(name) in self.exact:
            return self.exact[fold(name)]
        key = column_key(name)
        if key in self.repeated:
            raise InputError(f"the column {quoted(name)} appears twice", "Keep one of them.", file=self.source)
        if key not in self.columns:
            remedy = suggestion(name, self.headings.values())
            raise InputError(f"there is no column {quoted(name)}", remedy, file=self.source)
        return self.columns[key]

    def _parse(self, column: Coded, name: str, blanks: bool) -> Floats:
        values = np.empty(len(column.names))
        for code, cell in enumerate(column.names):
            try:
                values[code] = np.nan if blanks and not cell.strip() else parse_number(cell, self._mark)
            except InputError as fault:
                raise self.error(_first(column, code), name, fault.cause, fault.remedy) from None
        return values[column.codes]

    @cached_property
    def _mark(self) -> str | None:
        texts = [c for key, c in self.columns.items() if isinstance(c, Coded) and not self.layout.holds_labels(key)]
        marks = decimal_marks(cell for column in texts for cell in column.names)
        if len(marks) == 1:
            return marks.pop()
        # With no proof either way, 1.234 is read as it usually is; 1,234 is never guessed.
        return None if marks or any("," in cell for column in texts for cell in column.names) else self.usual_mark


def _first(column: Coded, code: int) -> int:
    return int(np.argmax(column.codes == code))


def _compact(column: Column) -> Column:
    """The column without the names that no row uses, in order of first appearance."""
    if not isinstance(column, Coded):
        return column
    first = np.full(len(column.names), len(column))
    first[column.codes[::-1]] = np.arange(len(column))[::-1]
    order = np.argsort(first)[: np.count_nonzero(first < len(column))]
    recode = np.zeros(len(first), dtype=np.int32)
    recode[order] = np.arange(len(order))
    return Coded([column.names[code] for code in order], recode[column.codes])


def _filled_rows(columns: Sequence[Column]) -> Ints | None:
    """The rows that are neither blank nor a `#` comment; None if that is all of them."""
    blank: Ints | None = None
    for position, column in reversed(list(enumerate(columns))):
        cells = column if blank is None else column[blank]
        if isinstance(cells, Coded):
            void = ("", "#") if position == 0 else ("",)
            empty = np.array([name.strip()[:1] in void for name in cells.names], dtype=bool)[cells.codes]
        else:
            empty = np.isnan(cells)
        blank = np.flatnonzero(empty) if blank is None else blank[empty]
        if not len(blank):
            return None
    return np.delete(np.arange(len(columns[0])), blank) if blank is not None else None
