"""The columns that no key names. They may hold confounders, or say which episodes belong to one person."""

import re
from collections.abc import Iterable

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.labels import Coded, column_key
from optdeceive.evaluation.columns import as_labels
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Clusters
from optdeceive.io.table import Column, Table

ROW_ORDER = "row order"
AFTERWARDS = "done", "terminal", "terminated", "truncated", "timeout", "return", "reward", "next_obs", "next_action"
PERSON = re.compile(
    r"(user|customer|client|patient|subject|participant|person|member|student|visitor|account|household|u)"
    r"(id|no|number|key|hash)|user|customer|patient|subject|participant"
)
FEWEST_CLUSTERS = 2


def require_columns(table: Table, names: Iterable[str], key: str) -> None:
    headings = [*table.headings.values(), ROW_ORDER]
    for name in names:
        if column_key(name) not in map(column_key, headings):
            raise InputError(f"there is no column {quoted(name)}", suggestion(name, headings), key=(key,))


def possible_confounders(table: Table, episodes: Episodes, used: Iterable[str]) -> dict[str, Column]:
    """All but those that are used, or that are known to arise after the action."""
    skipped = set(map(column_key, (*used, *AFTERWARDS)))
    skipped |= {f"next{key}" for key in skipped}
    found = {
        heading: _carried(table.numbers_or_text(heading if key in table.repeated else key)[episodes.rows], episodes)
        for key, heading in table.headings.items()
        if not {key, column_key(heading)} & skipped
    }
    if column_key(ROW_ORDER) not in skipped:
        found[ROW_ORDER] = _order_in_time(table, episodes)
    return found


def _carried(column: Column, episodes: Episodes) -> Column:
    """An empty cell takes the last value of its episode, since what is known at the start is often logged once."""
    empty = np.equal(column.names, "")[column.codes] if isinstance(column, Coded) else np.isnan(column)
    empty[episodes.bounds[:-1]] = False
    return column[np.maximum.accumulate(np.where(empty, 0, np.arange(len(column))))]


def _order_in_time(table: Table, episodes: Episodes) -> Floats:
    """Each row's rank: by its episode's number if that is one, and otherwise by its place in the table."""
    order = np.arange(len(episodes.rewards))
    if "episode" in table:
        names = table.labels("episode")
        if all(map(str.isdecimal, names.names)):
            numbers = np.array(names.names, dtype=float).repeat(episodes.lengths)
            order = np.argsort(np.argsort(numbers, kind="stable"))
    return order.astype(float)


def clusters_of(table: Table, episodes: Episodes, named: str | None, ignored: Iterable[str]) -> Clusters | None:
    """By the named column, or else by one that is headed as a person's id, if any episodes share a value."""
    skipped = set(map(column_key, ignored))
    people = (key for key in table.headings if PERSON.fullmatch(key) and key not in skipped)
    if (key := column_key(named) if named else next(people, None)) is None:
        return None
    labels = as_labels(table.column(key)[episodes.rows][episodes.bounds[:-1]])
    anonymous = np.isin(labels.names, ["", "nan"])[labels.codes]
    codes = np.unique(np.where(anonymous, -1 - np.arange(len(labels)), labels.codes), return_inverse=True)[1]
    count = int(codes.max()) + 1
    return Clusters(table.headings[key], codes, count) if FEWEST_CLUSTERS <= count < len(episodes) else None
