"""Logs of labelled states and actions, as counts of their distinct pairs and transitions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from optdeceive.core import limits
from optdeceive.core.arrays import Ints
from optdeceive.core.errors import quoted
from optdeceive.core.labels import Coded, Labels, Lookup, fold
from optdeceive.evaluation.episodes import Episodes
from optdeceive.io.table import Table


def distinct(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """As np.unique with the inverse, but without sorting where a table of all possible keys is small."""
    if size > 16 * len(keys):
        found, inverse = np.unique(keys, return_inverse=True)
        return found, inverse.astype(np.int32)
    present, numbers = np.zeros(size, dtype=bool), np.empty(size, dtype=np.int32)
    present[keys] = True
    found = np.flatnonzero(present)
    numbers[found] = np.arange(len(found))
    return found, numbers.take(keys)


@dataclass(frozen=True, eq=False)
class Logs:
    """An edge is a pair and what followed: a state, the end, or the unknown that lies past the horizon."""

    episodes: Episodes
    states: Coded  # of each pair
    actions: Coded
    edge_pairs: Ints
    edge_targets: Ints
    edges: Ints  # of each row

    @classmethod
    def of(cls, table: Table, episodes: Episodes) -> "Logs":
        state, action = (_one_spelling(table, name)[episodes.rows] for name in ("state", "action"))
        return cls.of_rows(episodes, state, action, "Give a shorter `horizon`, or group the states into fewer.")

    @classmethod
    def of_rows(cls, episodes: Episodes, state: Coded, action: Coded, remedy: str) -> "Logs":
        """The remedy is for logs that are too large."""
        size, width = len(state.names), len(action.names)
        keys, pairs = distinct(state.codes.astype(np.int64) * width + action.codes, size * width)
        following = pairs.astype(np.int64) * (size + 2)
        following[:-1] += state.codes[1:]
        lasts = episodes.lasts
        following[lasts] = pairs[lasts].astype(np.int64) * (size + 2) + size + (episodes.lengths == episodes.horizon)
        edge_keys, edges = distinct(following, len(keys) * (size + 2))
        steps = min(episodes.horizon, 40 / (1 - episodes.discount + 1e-12))
        limits.require_within(steps * len(edge_keys), limits.BACKUPS, "steps × distinct transitions", remedy)
        parts = Coded(state.names, keys // width), Coded(action.names, keys % width)
        return cls(episodes, *parts, *np.divmod(edge_keys, size + 2), edges)

    @property
    def size(self) -> int:
        """The number of states, which also stands for the end."""
        return len(self.states.names)

    @property
    def labels(self) -> Labels:
        return Labels({"state": self.states, "action": self.actions})

    @cached_property
    def lookups(self) -> tuple[Lookup, Lookup]:
        return Lookup(self.states.names), Lookup(self.actions.names)

    @cached_property
    def starts(self) -> Ints:
        return self.states.codes[self.edge_pairs[self.edges[self.episodes.bounds[:-1]]]]

    def pairs_of(self, states: Ints, actions: Ints) -> Ints:
        """Their numbers, or −1 for those that were never logged."""
        width = len(self.actions.names)
        keys, wanted = self.states.codes * width + self.actions.codes, states.astype(np.int64) * width + actions
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where((keys[found] == wanted) & (states >= 0) & (actions >= 0), found, -1)

    def content(self) -> Iterator[Any]:
        yield orjson.dumps([self.states.names, self.actions.names])
        yield from self.episodes.content()
        for part in (self.states.codes, self.actions.codes, self.edge_pairs, self.edges):
            yield np.ascontiguousarray(part, dtype="<i4")


def whole_labels(table: Table, column: str) -> Coded:
    """A data frame with a gap in a column saves its 2 as 2.0."""
    names = table.labels(column)
    if ".0\n" not in "\n".join([*names.names, ""]):
        return names
    return Coded.of(re.sub(r"^(-?\d+)\.0$", r"\1", name) for name in names.names)[names.codes]


def _one_spelling(table: Table, column: str) -> Coded:
    names, first = whole_labels(table, column), dict[str, str]()
    letters = "".join(names.names)
    for code, name in enumerate(names.names if letters != fold(letters) or "." in letters else ()):
        if (usual := first.setdefault(fold(name).rstrip(".") or name, name)) != name:
            cause = (
                f"{quoted(name)} and {quoted(usual)} differ only in letter case or a full stop, and may be one {column}"
            )
            raise table.error(int(np.argmax(names.codes == code)), column, cause, "Spell them alike, or rename one.")
    return names
