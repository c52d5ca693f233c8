"""Reading a table from any source, and writing one."""

import math
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from optdeceive.core import limits
from optdeceive.core.errors import InputError, Key, listed, quoted
from optdeceive.core.labels import Coded, Columns, label
from optdeceive.io.delimited import read_delimited
from optdeceive.io.files import extension, locate, open_archive, reported
from optdeceive.io.table import FORMULA, HEADER_ROWS, Column, Layout, Table, header_over

TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx", ".npz")


def read_table(source: Any, layout: Layout) -> Table:
    """Read a CSV, TSV, xlsx or npz file, a data frame, or a mapping of columns."""
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Mapping) and not hasattr(source, "columns"):
            raise InputError(f"{quoted(source)} is not a table", "Give a path, a data frame or a mapping of columns.")
        require_same_rows(source)
        names = source if isinstance(source, Mapping) else getattr(source, "column_names", source.columns)
        columns = {name: source[name] for name in names}
        return _from_columns(_index_levels(source, layout, list(columns)) | columns, layout, "the data frame")
    path = locate(source)
    match extension(path):
        case ".npz":
            return _from_columns(read_arrays(path), layout, path)
        case ".xlsx":
            return _read_workbook(path, layout)
        case ".xls" | ".ods" | ".parquet":
            raise InputError("this type of table is not read", f"Save it as {listed(TABLE_EXTENSIONS)}.", file=path)
    return read_delimited(path, layout)


def require_same_rows(parts: Any, key: Key = ()) -> None:
    """Refuse a mapping of data frames or Series whose indexes disagree.

    Rows are not put in order, since plain lists beside them could follow either order.
    """
    if not isinstance(parts, Mapping):
        return
    indexes = {name: part.index for name, part in parts.items() if hasattr(getattr(part, "index", None), "equals")}
    if not indexes:
        return
    numbering = {name: np.array_equal(index, np.arange(len(index))) for name, index in indexes.items()}
    leader = min(indexes, key=numbering.__getitem__)
    for name, index in indexes.items():
        if index.equals(indexes[leader]) or len(index) != len(indexes[leader]):
            continue
        own = list(map(label, index))
        wanted = list(map(label, indexes[leader]))
        if own == wanted or (numbering[name] and sorted(own) != sorted(wanted)):
            continue
        row = next(row for row, pair in enumerate(zip(own, wanted, strict=True)) if pair[0] != pair[1])
        cause = (
            f"row {row} is labelled {quoted(wanted[row])} in {quoted(leader)}, but {quoted(own[row])} in {quoted(name)}"
        )
        remedy = "Put the rows in one order, as with `.loc[other.index]`. To pair them by position, use `.to_numpy()`."
        raise InputError(cause, remedy, key=key)


def _index_levels(frame: Any, layout: Layout, header: list[Any]) -> dict[Any, Any]:
    """The levels of a data frame's index that are named for a column which it lacks."""
    levels, lacking = getattr(getattr(frame, "index", None), "names", ()), layout.known - set(layout.keys(header))
    named = zip(levels, layout.keys([*header, *levels])[len(header) :], strict=True)
    return {name: frame.index.get_level_values(at).to_numpy() for at, (name, key) in enumerate(named) if key in lacking}


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of an npz file. Nothing is unpickled, and no header may claim more than its file holds."""
    arrays = {}
    with open_archive(path) as archive, reported(path, ValueError, NotImplementedError, RuntimeError):
        for member in archive.infolist():
            with archive.open(member) as stream:
                old = np.lib.format.read_magic(stream) == (1, 0)
                shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                    stream
                )
                if dtype.hasobject:
                    cause = f"the array {quoted(member.filename)} holds pickled objects"
                    raise InputError(cause, "Save labels with `astype(str)`.", file=path)
                if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
                    raise ValueError(f"{member.filename} declares more data than it holds")
                stream.seek(0)
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(stream, allow_pickle=False)
    return arrays


def _from_columns(data: Mapping[Any, Any], layout: Layout, source: object) -> Table:
    import pandas as pd

    if layout.missing(data):
        raise layout.no_header([list(data)], source)
    columns: list[Column] = []
    typed_text = set()
    for key, cells in zip(layout.keys(data), data.values(), strict=True):
        if np.ndim(cells) != 1 or (columns and len(cells) != len(columns[0])):
            raise InputError(f"the column {quoted(key)} differs in shape", "Give each one value a row.", file=source)
        if not isinstance(cells, pd.Series):
            cells = np.asarray(cells, dtype=object if isinstance(cells, list) else None)
        if cells.dtype.kind in "fiu" and not layout.holds_labels(key):
            columns.append(np.array(cells, dtype=float))
        elif isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu":
            codes, names = pd.factorize(np.asarray(cells))
            columns.append(Coded(number_cells(names.astype(cells.dtype.name)), codes.astype(np.int32)))
        else:
            codes, names = pd.factorize(cells, use_na_sentinel=False)
            names, is_label = np.where(pd.isna(names), "", np.asarray(names, dtype=object)), layout.holds_labels(key)
            columns.append(Coded.of(_text(name, is_label) for name in names)[codes])
            if all(isinstance(name, str) for name in names):
                typed_text.add(key)
    table = Table(source, layout, list(data), columns, first_row=1)
    table.typed_text = typed_text
    return table


def _text(cell: Any, is_label: bool) -> str:
    """A typed cell as text. Among numbers, the exponent keeps a true 1.234 from being taken for thousands."""
    if isinstance(cell, float) and not is_label:
        return f"{cell:.17e}"
    return cell.decode(errors="replace") if isinstance(cell, bytes) else label(cell)


def _read_workbook(path: Path, layout: Layout) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    with open_archive(path) as archive, reported(path):
        _require_modest_sheets(archive, path)
    with reported(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        opened = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
        sheets = {name: sheet.to_python(skip_empty_area=False) for name, sheet in opened.items()}
    headers = {
        name: next((at for at, row in enumerate(rows[:HEADER_ROWS]) if layout.begins(row)), None)
        for name, rows in sheets.items()
    }
    found = {name: at for name, at in headers.items() if at is not None}
    if not found:
        raise layout.no_header((row for rows in sheets.values() for row in rows[:HEADER_ROWS]), path)
    if len(found) > 1:
        raise InputError(f"the sheets {listed(list(found))} all have such a table", "Keep one of them.", file=path)
    name, at = found.popitem()
    if layout.nameless:  # the table need not begin in the first column
        margin = min(next((left for left, cell in enumerate(row) if cell != ""), len(row)) for row in sheets[name][at:])
        sheets[name] = [row[margin:] for row in sheets[name]]
    header, own = header_over(sheets[name][at], sheets[name][:at]) if layout.nameless else (sheets[name][at], True)
    rows = sheets[name][at + own :]
    header = [*header, *(f"column {number + 1}" for number in range(len(header), len(sheets[name][at])))]
    columns: list[Column] = []
    for position, key in enumerate(layout.keys(header)):
        cells, is_label = [row[position] for row in rows], layout.holds_labels(key)
        if not is_label and all(type(cell) in (int, float) or cell == "" for cell in cells):
            columns.append(np.array([np.nan if cell == "" else cell for cell in cells], dtype=float))
        else:
            columns.append(Coded.of(_text(cell, is_label) for cell in cells))
    return Table(f"{path}, sheet {quoted(name)}", layout, header, columns, first_row=at + own + 1)


def _require_modest_sheets(archive: zipfile.ZipFile, path: Path) -> None:
    """The reader allocates the whole rectangle, so one far cell could exhaust the memory."""
    for member in archive.namelist():
        references = re.findall(rb"""\br=["']([A-Za-z]+)(\d{1,18})""", archive.read(member))
        letters = max({column for column, _ in references}, key=lambda column: (len(column), column), default=b"")
        width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper()[:9])))
        cells = width * max((int(row) for _, row in references), default=0)
        limits.require_within(cells, limits.SHEET_CELLS, "cells in a sheet", "Delete the far-off cells.", path)


def number_cells(column: NDArray[Any]) -> list[str]:
    """The shortest text that reads back exactly, many times faster than by repr. NaN is an empty cell."""
    numbers = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
    return numbers[1:-1].decode().replace("null", "").split(",") if len(column) else []


def write_csv(columns: Columns, path: Path) -> None:
    path.write_bytes(csv_bytes(columns))


def csv_bytes(columns: Columns) -> bytes:
    """Each distinct label is escaped once, where the csv module would examine every cell."""

    def cells(column: Coded | NDArray[Any]) -> list[str]:
        if isinstance(column, Coded):
            joined = "\0".join(["", *column.names])
            risky = any(mark in joined for mark in (*'",;\t\r\n', *(f"\0{sign}" for sign in "'=+-@")))
            return (Coded(list(map(_cell, column.names)), column.codes) if risky else column).tolist()
        return number_cells(column)

    rows = map(",".join, zip(*map(cells, columns.values()), strict=True))
    text = "\n".join([",".join(map(_cell, columns)), *rows, ""])
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark


def _cell(text: str) -> str:
    """Text that stays text in a spreadsheet."""
    if FORMULA.match(text) and not re.fullmatch(r"-\d+(\.\d+)?", text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;\t\r\n]', text) else text


def write_arrays(columns: Columns, path: Path) -> None:
    arrays: dict[str, Any] = {
        name: np.array(column.names)[column.codes] if isinstance(column, Coded) else column
        for name, column in columns.items()
    }
    np.savez(path, **arrays)
