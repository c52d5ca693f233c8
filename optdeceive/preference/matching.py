"""Numbers that carry labels, such as a pandas Series. They are matched by those labels or refused.

The labels 0, 1, 2, … that pandas gives by default name nothing, so such numbers may go by position.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from optdeceive.core.errors import InputError, Key, listed, quoted
from optdeceive.core.labels import Lookup, label
from optdeceive.io.tables import require_same_rows

Headings = Sequence[Sequence[str]]
"""Each way of naming the goods, such as by the columns of quantities and by those of prices. Empty if unnamed."""


class Labelled(list[Any]):
    """A key's values, with the labels that they came under."""

    def __init__(self, values: Iterable[Any], labels: Sequence[str]) -> None:
        super().__init__(values)
        self.labels = labels


def _is_numbering(labels: Sequence[str]) -> bool:
    return all(name == str(position) for position, name in enumerate(labels))


def labels_of(given: Any) -> Sequence[str] | None:
    """The keys of a mapping, the index of a Series or the columns of a data frame."""
    if isinstance(given, Labelled):
        return given.labels
    if hasattr(given, "columns"):
        return list(map(label, given.columns))
    return list(map(label, given.keys())) if hasattr(given, "keys") else None


def names_of(given: Any) -> Sequence[str] | None:
    """Its labels, unless they are only pandas' numbering."""
    labels = labels_of(given)
    return labels if labels and (isinstance(given, Mapping) or not _is_numbering(labels)) else None


def _values(given: Any) -> list[Any]:
    """One for each label."""
    if hasattr(given, "items"):
        return [value for _, value in given.items()]
    return [given[name] for name in given.columns] if hasattr(given, "columns") else list(given)


def keep_labels(given: Any, as_list: Any) -> Any:
    """A pydantic wrap validator for a list by good, whose labels must last until the goods are known."""
    if (labels := labels_of(given)) is None:
        return as_list(given.tolist() if isinstance(given, np.ndarray) else given)
    return Labelled(as_list(_values(given)), labels)


def positions(given: Any, headings: Headings, key: Key, others: bool = False) -> list[int] | None:
    """Where each good stands among the labels, or None if they name nothing. With `others`, some may be no goods."""
    if (labels := labels_of(given)) is None:
        return None
    if len(set(labels)) < len(labels):
        repeated = next(name for name in labels if labels.count(name) > 1)
        raise InputError(f"the label {quoted(repeated)} appears twice", "Give each good once.", key=key)
    for names in headings:
        found = Lookup(labels).positions(names).tolist()
        if min(found) >= 0 and len(set(found)) == len(names) and (others or len(labels) == len(names)):
            return list(found)
    if names_of(given) is None:
        return None
    if not headings:
        remedy = "Name the goods too, or give a plain list in their order."
        raise InputError(f"this has the labels {listed(labels)}, but the goods have no names", remedy, key=key)
    raise InputError(
        f"the labels {listed(labels)} are not the goods",
        f"Label it {listed(headings[0])}, or give a plain list in that order.",
        key=key,
    )


def by_good(given: Any, headings: Headings, key: Key, others: bool = False) -> Any:
    """Labelled values as a list in the order of the goods. Anything else is returned as it is."""
    if labels_of(given) is None:
        return given
    values = _values(given)
    order = positions(given, headings, key, others)
    return values if order is None else [values[position] for position in order]


def _is_plain(row: Sequence[Any]) -> bool:
    """Whether a list holds numbers, and so no parts with labels."""
    return not row or isinstance(row[0], float | int)


def array_by_good(given: Any, headings: Headings, key: Key, others: bool = False) -> Any:
    """The same for bundles, which have the goods on their last axis: one, a table of them, or a list of either."""
    if isinstance(given, list | tuple):
        return given if _is_plain(given) else [array_by_good(part, headings, key, others) for part in given]
    if labels_of(given) is None:
        return given
    values = by_good(given, headings, key, others)
    if len({np.shape(value) for value in values}) != 1:
        raise InputError("the goods do not have equally many numbers", "Give as many for each.", key=key)
    require_same_rows({str(at): value for at, value in enumerate(values)}, key)
    return np.stack(values, axis=-1) if np.ndim(values[0]) else values


def first_names(given: Any) -> Sequence[str] | None:
    """The goods as a table names them, or else as the first labelled part of a list does."""
    if not isinstance(given, list | tuple):
        return names_of(given)
    return None if _is_plain(given) else next(filter(None, map(first_names, given)), None)
