"""CSV and TSV. The header's named columns reveal the separator, so nothing is guessed from statistics."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from optdeceive.core.errors import InputError
from optdeceive.core.labels import Coded
from optdeceive.io.files import read_utf8
from optdeceive.io.numbers import decimal_marks
from optdeceive.io.table import HEADER_ROWS, Column, Layout, Table, header_over

SEPARATORS = ",;\t|"
HEAD_BYTES = 2**18
BULK_BYTES = 2**15  # above this, Arrow's reader repays its import


def read_delimited(path: Path, layout: Layout) -> Table:
    content = read_utf8(path)
    separator, header, header_row, begin = _find_header(content[:HEAD_BYTES], layout, path)
    columns = None
    if len(content) - begin > BULK_BYTES:
        columns = _read_regular(content, begin, separator, [layout.holds_labels(key) for key in layout.keys(header)])
    if columns is None:
        width = max(position for position, heading in enumerate(header, 1) if heading.strip())
        header = header[:width]
        columns = _read_ragged(content[begin:].decode(), separator, width, header_row, path)
    return Table(path, layout, header, columns, header_row + 1, usual_mark=None if separator == ";" else ".")


def _records(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _find_header(head: bytes, layout: Layout, path: Path) -> tuple[str, list[str], int, int]:
    """The separator, the header's cells, its row number, and where the text below it begins."""
    tried, above = [], list[str]()
    for row, line in enumerate(islice(re.finditer(rb"([^\r\n]*)(?:\r*\n|\r|\Z)", head), HEADER_ROWS), 1):
        text = line[1][: csv.field_size_limit()].decode(errors="ignore")  # the cut may split a character
        separators = sorted(SEPARATORS, key=text.count, reverse=True)
        if layout.nameless:  # beside any other separator, a comma is a decimal mark
            separators = [next((mark for mark in separators if mark != "," and mark in text), ",")]
        for separator in separators:
            tried.append(cells := next(_records(text, separator), []))
            if layout.begins(cells):
                own = True
                if layout.nameless:
                    cells, own = header_over(cells, [next(_records(text, separator), []) for text in above])
                return (separator, cells, row, line.end()) if own else (separator, cells, row - 1, line.start())
        above.append(text)
    raise layout.no_header(tried, path)


def _read_ragged(body: str, separator: str, width: int, header_row: int, path: Path) -> list[Column]:
    """Read rows of any length, or say which one is at fault."""
    rows: list[list[str]] = []
    try:
        for cells in _records(f"{body}\n.", separator):  # an open quote would swallow the last line
            if "".join(cells[width:]).strip():
                if not cells[0].lstrip().startswith("#"):
                    cause = f"the row has {len(cells)} cells, and the header {width}"
                    remedy = f"Put quotes around any cell that holds {separator!r}, such as a decimal comma."
                    raise InputError(cause, remedy, file=path, place=f"row {header_row + len(rows) + 1}")
                cells = []
            rows.append(cells[:width])
    except csv.Error as fault:
        place = f"row {header_row + len(rows) + 1}"
        raise InputError(f"the row cannot be read ({fault})", "Close its quotes.", file=path, place=place) from None
    place = f"row {header_row + len(rows)}"
    if rows.pop() != ["."]:
        raise InputError("a quote is never closed", "Close it, or complete the file.", file=path, place=place)
    lengths = [len(cells) for cells in rows if cells]
    if (
        body[-1:] not in "\r\n"
        and "".join(rows[-1]).strip()[:1] not in "#"
        and lengths[-1] < min(lengths[:-1], default=width)
    ):
        place = f"row {header_row + len(rows)}"
        raise InputError("the file ends in the middle of a row", "Save or copy it again.", file=path, place=place)
    return [Coded.of(cells[1:]) for cells in zip_longest([""] * width, *rows, fillvalue="")]


def _read_regular(content: bytes, begin: int, separator: str, labels: list[bool]) -> list[Column] | None:
    """Read with Arrow, or return None if the rows are too irregular for it."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    head = content[begin : begin + csv.field_size_limit()].decode(errors="ignore")
    quoting = content.find(b'"', begin) >= 0
    if quoting and (
        f'{separator} "'.encode() in content or content.count(b'"', begin) % 2
    ):  # Arrow would misread these quotes
        return None
    sample = list(islice(_records(head, separator), 50))[:-1]
    cells = [[row[at] for row in sample if at < len(row)] for at in range(len(labels))]
    marks = decimal_marks(cell for column, label in zip(cells, labels, strict=True) if not label for cell in column)
    mark = "," if marks == {","} else "."
    unambiguous = len(marks) == 1 or (not marks and separator != ";")
    plain = re.compile(rf"[-+\d\s{mark}eE]*")
    numeric = [
        unambiguous and not label and all(map(plain.fullmatch, column))
        for column, label in zip(cells, labels, strict=True)
    ]
    body, names = pa.py_buffer(content)[begin:], list(map(str, range(len(labels))))
    for as_numbers in (numeric, [False] * len(names)):  # as text, each odd cell can be read or named
        types = {name: pa.float64() if number else pa.string() for name, number in zip(names, as_numbers, strict=True)}
        with suppress(pa.ArrowInvalid), ThreadPoolExecutor(pa.cpu_count()) as pool:
            table = arrow_csv.read_csv(
                pa.BufferReader(body),
                arrow_csv.ReadOptions(column_names=names),
                arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values=quoting),
                arrow_csv.ConvertOptions(column_types=types, decimal_point=mark, null_values=[""], check_utf8=False),
            )
            return list(pool.map(_from_arrow, table.columns, as_numbers))
    return None


def _from_arrow(column: Any, numeric: bool) -> Column:
    # Arrow's to_numpy imports pandas, which takes longer than reading most tables.
    if numeric:
        return column.to_numpy() if column.null_count else np.concatenate(list(map(np.from_dlpack, column.chunks)))
    chunks = column.dictionary_encode().chunks
    return Coded(chunks[-1].dictionary.to_pylist(), np.concatenate([np.from_dlpack(part.indices) for part in chunks]))
