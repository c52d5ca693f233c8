"""A sparse array filled as model files fill theirs: with wildcards, and later entries overwriting earlier ones."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints

ANY = -1
Rules: TypeAlias = tuple[Ints, Floats, Ints]  # for each rule: its index or ANY on every axis, its value, its line


class Entries:
    """The rules are kept as written, and never expanded into a dense array."""

    def __init__(self, *shape: int, expands: bool = True) -> None:
        """If it `expands`, all entries other than 0 will be listed, and their number is limited."""
        limits.require_within(math.prod(shape), 2**62, "combinations of indices", "Use a coarser model.")
        self.shape, self.expands = shape, expands
        self._batches: list[Rules] = []
        self._singles: list[tuple[float, ...]] = []
        self._count = 0

    def set(self, index: Sequence[int], value: float, line: int) -> None:
        """Set the entries under an index, whose missing last axes are wildcards."""
        if value and (ANY in index or len(index) < len(self.shape)):
            filled = math.prod(size for size, at in zip_longest(self.shape, index, fillvalue=ANY) if at == ANY)
            limits.require_within(
                filled * self.expands, limits.TRANSITIONS, "entries", "Use a sparser model.", place=f"line {line}"
            )
        self._singles.append((*index, *[ANY] * (len(self.shape) - len(index)), value, line))

    def replace(self, index: Sequence[int], rest: Sequence[Ints], values: Floats, line: int) -> None:
        """Clear everything under an index, then set the values at the given indices on the remaining axes."""
        self.set(index, 0.0, line)
        indices = np.column_stack([*(np.full(len(values), at) for at in index), *rest])
        self.extend(indices, values, np.full(len(values), line))

    def extend(self, indices: Ints, values: Floats, lines: Ints) -> None:
        """Add rules that have an index on every axis."""
        self._flush()
        self._count += len(values)
        limits.require_within(self._count, limits.TRANSITIONS, "entries", "Use a coarser model.")
        self._batches.append((indices, values, lines))

    def _flush(self) -> None:
        singles = np.array(self._singles, dtype=float).reshape(-1, len(self.shape) + 2)
        self._batches.append((singles[:, :-2].astype(int), singles[:, -2], singles[:, -1].astype(int)))
        self._singles = []

    def rules(self) -> Rules:
        self._flush()
        indices, values, lines = (np.concatenate(parts) for parts in zip(*self._batches, strict=True))
        self._batches = [(indices, values, lines)]
        return indices, values, lines

    def _patterns(self, indices: Ints) -> Iterator[tuple[Ints, Ints]]:
        """For each pattern of wildcards: its rules, and the strides that number entries by the other axes."""
        strides = np.array([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))])
        patterns = (indices == ANY) @ (1 << np.arange(len(self.shape)))
        for pattern in np.unique(patterns):
            rules = np.flatnonzero(patterns == pattern)
            yield rules, np.where(indices[rules[0]] == ANY, 0, strides)

    def at(self, *coordinates: Ints) -> tuple[Floats, Ints]:
        """The value at each place, and the line that set it (0 if none did)."""
        indices, values, lines = self.rules()
        latest = np.full(len(coordinates[0]), -1)
        for rules, strides in self._patterns(indices):
            keys, last = np.unique((indices[rules] @ strides)[::-1], return_index=True)
            wanted = sum(axis * stride for axis, stride in zip(coordinates, strides, strict=True))
            found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            latest = np.maximum(latest, np.where(keys[found] == wanted, rules[::-1][last[found]], -1))
        return np.append(values, 0.0)[latest], np.append(lines, 0)[latest]

    def nonzero(self) -> tuple[list[Ints], Floats, Ints]:
        """The places with a value other than 0, in order, with their values and lines."""
        indices, values, _ = self.rules()
        indices, places, count = indices[values != 0], [np.empty(0, dtype=int)], 0
        for rules, strides in self._patterns(indices):
            keys, free = np.unique(indices[rules] @ strides), np.flatnonzero(strides == 0)
            count += len(keys) * math.prod(self.shape[axis] for axis in free)
            limits.require_within(count, limits.TRANSITIONS, "entries, with wildcards filled,", "Use a sparser model.")
            for axis in free:
                keys = np.add.outer(keys, np.arange(self.shape[axis]) * math.prod(self.shape[axis + 1 :])).ravel()
            places.append(keys)
        coordinates = np.unravel_index(np.unique(np.concatenate(places)), self.shape)
        values, lines = self.at(*coordinates)
        return [axis[values != 0] for axis in coordinates], values[values != 0], lines[values != 0]
