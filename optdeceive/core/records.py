"""A list of records that is kept as columns, so that a large panel costs little until it is read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optdeceive.core.arrays import Ints, Mask
from optdeceive.core.labels import Coded, Columns


@dataclass(frozen=True, eq=False)
class Lists:
    """A column of lists: row i holds values[bounds[i]:bounds[i + 1]]."""

    values: NDArray[Any]
    bounds: Ints

    def tolist(self) -> list[list[Any]]:
        values = self.values.tolist()
        return [values[begin:end] for begin, end in pairwise(self.bounds.tolist())]


def _cells(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype == float:
        column = np.where(np.isnan(column), None, column)  # type: ignore[call-overload]
    return column.tolist()


def record_columns(records: Sequence[Mapping[str, Any]]) -> Columns:
    """Records with a label, and then numbers or None, as a table."""
    first, *others = records[0]
    numbers = {key: np.array([record[key] for record in records], dtype=float) for key in others}
    return {first: Coded.distinct([record[first] for record in records]), **numbers}


def mixed_column(cells: Sequence[Any]) -> Coded | NDArray[Any]:
    """Numbers, or else text. None is an empty cell."""
    if all(cell is None or isinstance(cell, Real) for cell in cells):
        return np.array(cells, dtype=None if all(type(cell) is int for cell in cells) else float)
    return Coded.of("" if cell is None else str(cell) for cell in cells)


def table_of(records: Sequence[Mapping[str, Any]]) -> Columns:
    """Records with the same keys, whose values are numbers, text or None."""
    return {key: mixed_column([record[key] for record in records]) for key in records[0]}


class Records(Sequence[Any]):
    """Dictionaries with the same keys. NaN reads as None, and so does a whole record that is not `present`."""

    def __init__(self, fields: Mapping[str, Any], present: Mask | None = None) -> None:
        self.fields, self.present = fields, present

    @cached_property
    def _records(self) -> list[Any]:
        return self.tolist()

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, position: Any) -> Any:
        return self._records[position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._records)

    def __repr__(self) -> str:
        return f"<{len(self):,} records of {', '.join(self.fields)}>"

    def tolist(self) -> list[Any]:
        names, rows = list(self.fields), zip(*map(_cells, self.fields.values()), strict=True)
        records = list(map(dict, map(zip, repeat(names), rows)))
        if self.present is None:
            return records
        return [record if present else None for record, present in zip(records, self.present.tolist(), strict=True)]

    @property
    def columns(self) -> Columns:
        """The fields that fit a table's cell. A list of whole numbers becomes text, with spaces between them."""
        columns: dict[str, Coded | NDArray[Any]] = {}
        for name, field in self.fields.items():
            if isinstance(field, Coded | np.ndarray):
                columns[name] = field
            elif isinstance(field, Lists) and field.values.dtype.kind == "i":
                columns[name] = Coded.of(" ".join(map(str, cell)) for cell in field.tolist())
        return columns


class SavedRecords(list[Any]):
    """Records that were read from JSON. It does not say if they were a list or `Records`, so they serve as both."""

    @cached_property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name in self[0]:
            cells = [record.get(name) for record in self]
            if all(isinstance(cell, list) for cell in cells):
                values = [value for cell in cells for value in cell]
                bounds = np.cumsum([0, *map(len, cells)])
                fields[name] = Lists(np.array(values, dtype=None if values else int), bounds)
            elif all(isinstance(cell, bool) for cell in cells):
                fields[name] = np.array(cells)
            elif not any(isinstance(cell, Mapping | list) for cell in cells):
                fields[name] = mixed_column(cells)
        return fields

    @property
    def columns(self) -> Columns:
        return Records(self.fields).columns
