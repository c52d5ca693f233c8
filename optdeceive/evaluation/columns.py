"""A log's columns as labels, however they were stored."""

import re

import numpy as np

from optdeceive.core.arrays import Ints, largest
from optdeceive.core.errors import quoted
from optdeceive.core.labels import Coded, fold, label
from optdeceive.io.numbers import is_number
from optdeceive.io.table import Column, Table

SHORT_RANGE = 2**16  # whole numbers below this are coded without a sort
EXACT_WHOLE = 2**53  # from here on, two whole numbers can be one float


def distinct(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """As np.unique with the inverse, but without sorting where a table of all possible keys is small."""
    if size > 16 * len(keys):
        found, inverse = np.unique(keys, return_inverse=True)
        return found, inverse.astype(np.int32)
    present = np.zeros(size, dtype=bool)
    present[keys] = True
    found = np.flatnonzero(present)
    numbers = np.empty(size, dtype=np.int32)
    numbers[found] = np.arange(len(found))
    return found, numbers.take(keys)


def whole_labels(table: Table, column: str) -> Coded:
    """A data frame with a gap in a column saves its 2 as 2.0."""
    names = table.labels(column)
    if ".0\n" not in "\n".join([*names.names, ""]):
        return names
    return Coded.of(re.sub(r"^(-?\d+)\.0$", r"\1", name) for name in names.names)[names.codes]


def in_one_spelling(table: Table, column: str, labels: Coded) -> Coded:
    """The labels, unless two of them look like one that was typed twice."""
    letters = "".join(labels.names)
    if letters == fold(letters) and "." not in letters:
        return labels
    first: dict[str, str] = {}
    for code, name in enumerate(labels.names):
        usual = first.setdefault(fold(name).rstrip(".") or name, name)
        if usual != name:
            cause = (
                f"{quoted(name)} and {quoted(usual)} differ only in letter case or a full stop, and may be one {column}"
            )
            raise table.error(int(np.argmax(labels.codes == code)), column, cause, "Spell them alike, or rename one.")
    return labels


def as_labels(column: Column | Ints) -> Coded:
    """Numbers become labels, in rising order."""
    if isinstance(column, Coded):
        return column
    if column.min() >= 0 and column.max() < SHORT_RANGE:
        whole = column.astype(np.intp, copy=False)
        if whole is column or np.array_equal(whole, column):
            numbers, codes = distinct(whole, SHORT_RANGE)
            return Coded(list(map(str, numbers.tolist())), codes)
    values, places = np.unique(column, return_inverse=True)
    return Coded(list(map(label, values.tolist())), places.astype(np.int32))


def action_labels(table: Table, column: str) -> Coded:
    """Labels, whether the table holds them as text or as numbers. The price 10.50 is the label 10.5."""
    if isinstance(cells := table.column(column), Coded):
        text = whole_labels(table, column)
        if not (all(map(is_number, text.names)) and re.search("[.,]", "".join(text.names))):
            return text
    elif largest(cells) >= EXACT_WHOLE:
        row = int(np.abs(cells).argmax())
        remedy = "Name its column as `columns: {action: NAME}`, which reads it as text."
        raise table.error(row, column, "this label has too many digits for a number", remedy)
    return as_labels(table.numbers(column))


def combinations(columns: list[Coded], rows: int) -> Ints:
    """A number from 0 for each distinct row of these columns."""
    codes: Ints = np.zeros(rows, dtype=np.int32)
    count = 1
    for column in columns:
        width = len(column.names)
        found, codes = distinct(codes.astype(np.int64) * width + column.codes, count * width)
        count = len(found)
    return codes
