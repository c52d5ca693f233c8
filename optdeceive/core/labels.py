"""Users' labels, kept as codes so that millions of rows cost little."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import Any, Self, TypeAlias
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import CheckFailed, InputError, Key, quoted, suggestion


def label(value: object) -> str:
    """Any value as a label. Spreadsheets turn 7 into 7.0, which is turned back."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return normalize("NFC", str(value).strip())


def fold(name: str) -> str:
    """A label without its letter case or width."""
    return normalize("NFKC", name).casefold()


def column_key(heading: object) -> str:
    """A heading without its case, spaces or punctuation: `Next State` is `next_state`."""
    return re.sub(r"[\W_]", "", fold(str(heading)))


class Lookup:
    """Finds names. One in another letter case is found too, if it can mean only one name."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact = dict(zip(names, range(len(names)), strict=True))

    @cached_property
    def folded(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for position, name in enumerate(self.names):
            key = fold(name)
            found[key] = -1 if key in found else position
        return found

    def positions(self, names: Sequence[str]) -> Ints:
        """The position of each name, or -1."""
        found = np.fromiter(map(self.exact.get, names, repeat(-1)), dtype=np.int32, count=len(names))
        for at in np.flatnonzero(found < 0).tolist():
            found[at] = self.folded.get(fold(names[at]), -1)
        return found

    def require(self, names: Sequence[str], noun: str, key: Key = ()) -> Ints:
        """The position of each name, or an error that suggests the nearest."""
        if ((found := self.positions(names)) < 0).any():
            unknown = names[int(np.argmin(found))]
            raise InputError(f"there is no {noun} {quoted(unknown)}", suggestion(unknown, self.names), key=key)
        return found


@dataclass(frozen=True, eq=False)
class Coded:
    """A column of text: row i holds names[codes[i]]."""

    names: Sequence[str]
    codes: Ints

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        """Code the cells in order of first appearance."""
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(cell, len(seen)) for cell in cells], dtype=np.int32)
        return cls(list(seen), codes)

    @classmethod
    def distinct(cls, names: Sequence[str]) -> Self:
        return cls(names, np.arange(len(names), dtype=np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.names, self.codes[rows])

    def at(self, row: int) -> str:
        return self.names[self.codes[row]]

    def tolist(self) -> list[str]:
        return list(map(self.names.__getitem__, self.codes.tolist()))


Columns: TypeAlias = Mapping[str, Coded | NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Labels:
    """One label for each row, made of named parts such as (state, action). Rows with a common prefix are adjacent."""

    parts: Mapping[str, Coded]

    @classmethod
    def product(cls, **parts: Iterable[Any]) -> Self:
        """Every combination of these names, with the last part changing fastest."""
        names = [list(map(str, part)) for part in parts.values()]
        codes = np.indices(tuple(map(len, names)), dtype=np.int32).reshape(len(names), -1)
        return cls(dict(zip(parts, map(Coded, names, codes), strict=True)))

    def __len__(self) -> int:
        return len(next(iter(self.parts.values()))) if self.parts else 1

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return zip(*(part.tolist() for part in self.parts.values()), strict=True) if self.parts else iter([()])

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels({name: part[rows] for name, part in self.parts.items()})

    def by_step(self, steps: int) -> "Labels":
        """These labels once for each step, counted from 0."""
        numbers = Coded(list(map(str, range(steps))), np.arange(steps, dtype=np.int32).repeat(len(self)))
        tiled = {name: Coded(part.names, np.tile(part.codes, steps)) for name, part in self.parts.items()}
        return Labels({"step": numbers, **tiled})

    def at(self, row: int) -> tuple[str, ...]:
        return tuple(part.at(row) for part in self.parts.values())

    def nest(self, values: list[Any]) -> Any:
        """The values in nested dictionaries, one level for each part."""
        parts = list(self.parts.values())
        while parts:
            keys = parts.pop().tolist()
            differs = np.zeros(len(keys), dtype=bool)
            differs[:1] = True
            for part in parts:
                differs[1:] |= part.codes[1:] != part.codes[:-1]
            begins = np.flatnonzero(differs)
            items = zip(keys, values, strict=True)
            values = [dict(islice(items, size)) for size in np.diff(begins, append=len(keys)).tolist()]
            parts = [part[begins] for part in parts]
        return values[0] if values else {}

    def read(self, saved: Any, what: str) -> Floats:
        """The finite numbers that a result holds under exactly these labels, in this order."""
        if isinstance(saved, LabelledArray):
            values = saved.values if saved.labels is self else self._flatten(saved.to_dict(), what)
        elif isinstance(saved, Mapping) and isinstance(saved.get(next(iter(self.parts))), np.ndarray):
            values = self._match(saved, what)
        else:
            values = self._flatten(saved, what)
        if not np.isfinite(values).all():
            raise CheckFailed(f"{what} holds a value that is not a finite number")
        return values

    def _flatten(self, nested: Any, what: str) -> Floats:
        values, level = [], [nested]
        try:
            for row in self:
                value = nested
                for key in row:
                    value = value[key]
                values.append(value if type(value) in (int, float) else np.nan)
        except (KeyError, TypeError):
            raise CheckFailed(f"{what} has no entry for {quoted(' / '.join(row))}") from None
        for _ in self.parts:
            level = [child for node in level if isinstance(node, Mapping) for child in node.values()]
        if len(level) != len(values):
            raise CheckFailed(f"{what} has entries under labels that the instance lacks")
        return np.array(values, dtype=float)

    def _match(self, columns: Mapping[str, NDArray[Any]], what: str) -> Floats:
        numbers = [column for name, column in columns.items() if name not in self.parts]
        same = all(np.array_equal(columns.get(n, ()), np.array(p.names)[p.codes]) for n, p in self.parts.items())
        if not same or len(numbers) != 1 or numbers[0].shape != (len(self),) or numbers[0].dtype != float:
            raise CheckFailed(f"the table of {what} does not have the instance's labels and one column of numbers")
        return numbers[0]


@dataclass(frozen=True, eq=False)
class LabelledArray:
    """Numbers under labels: `policy["base", "north"]` is a number, and `policy["base"]` a dictionary."""

    labels: Labels
    values: Floats
    name: str = "value"

    @cached_property
    def _nested(self) -> Any:
        return self.to_dict()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Any:
        found = self._nested
        for part in key if isinstance(key, tuple) else (key,):
            found = found[label(part)]
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._nested)

    def keys(self) -> list[str]:
        return list(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<{self.name} by {', '.join(self.labels.parts)}: {len(self):,} rows>"

    @property
    def columns(self) -> Columns:
        return {**self.labels.parts, self.name: self.values}

    def to_dict(self) -> Any:
        return self.labels.nest(self.values.tolist())


def frame(columns: Columns) -> Any:
    """The columns as a pandas data frame."""
    import pandas as pd

    return pd.DataFrame({name: part.tolist() if isinstance(part, Coded) else part for name, part in columns.items()})
