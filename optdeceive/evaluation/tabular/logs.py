"""Logs of labelled states and actions, as counts of their distinct pairs and transitions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, largest, scatter
from optdeceive.core.labels import Coded, Labels, Lookup
from optdeceive.evaluation.columns import distinct, in_one_spelling, whole_labels
from optdeceive.evaluation.episodes import Episodes
from optdeceive.io.table import Table

STEADY = 0.02  # logged probabilities that differ by less than this share are one, rounded
SMALLER = "Give a shorter `horizon`, or group the states into fewer."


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
        state, action = (
            in_one_spelling(table, name, whole_labels(table, name))[episodes.rows] for name in ("state", "action")
        )
        return cls.of_rows(episodes, state, action)

    @classmethod
    def of_rows(cls, episodes: Episodes, state: Coded, action: Coded, remedy: str = SMALLER) -> "Logs":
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
    def pairs(self) -> Ints:
        """Of each row."""
        return self.edge_pairs.take(self.edges)

    @cached_property
    def steady_probabilities(self) -> Floats | None:
        """Each pair's logged probability, or None if there are none, or if they vary within a pair."""
        if (given := self.episodes.probabilities) is None:
            return None
        of_pairs = scatter(given, self.pairs, len(self.states))
        return of_pairs if largest(of_pairs.take(self.pairs) / given - 1) <= STEADY else None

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
