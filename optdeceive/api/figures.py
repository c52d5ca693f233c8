"""A saved result's figures, held against those that the check gives."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from optdeceive.core.digest import FIGURE_FIELDS
from optdeceive.core.errors import CheckFailed
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import AGREEMENT, GAP_TOLERANCE
from optdeceive.core.records import Records
from optdeceive.core.result import Result
from optdeceive.core.saved import Change

NEGLIGIBLE = 1e-14


@dataclass
class Comparison:
    """What differs. With `by_label`, records are paired by their labels, since a release may rank them anew."""

    by_label: bool
    changes: list[Change] = field(default_factory=list)
    new: list[str] = field(default_factory=list)  # the figures that only the check has
    dropped: list[Change] = field(default_factory=list)  # those that only the saved result has

    def compare_result(self, saved: Mapping[str, Any], checked: Result) -> None:
        for name in (*FIGURE_FIELDS, "solution"):
            self._compare(name, saved.get(name), getattr(checked, name), NEGLIGIBLE)
        # Residuals and gaps are mostly rounding errors, of the size of the figures that they are about.
        sizes = [abs(value) for value in (checked.objective, *checked.metrics.values()) if isinstance(value, float)]
        self._compare("checks", saved.get("checks"), checked.checks, GAP_TOLERANCE * max([1, *sizes]))

    def new_names(self) -> list[str]:
        """A field that is new in every record is named once."""
        return list(dict.fromkeys(re.sub(r"\[.*\](?=\.\w+$)", "[...]", name) for name in self.new))

    def _compare(self, name: str, saved: Any, found: Any, negligible: float) -> None:
        if isinstance(found, LabelledArray):
            self._compare_labelled(name, saved, found)
            return
        saved = _listed(saved)
        found = _listed(found)
        if isinstance(found, Mapping) and isinstance(saved, Mapping):
            self._compare_entries({key: f"{name}.{key}" for key in (*found, *saved)}, saved, found, negligible)
        elif isinstance(found, list) and isinstance(saved, list):
            self._compare_lists(name, saved, found, negligible)
        elif isinstance(found, float) and isinstance(saved, int | float) and not isinstance(saved, bool):
            if not math.isclose(saved, found, rel_tol=AGREEMENT, abs_tol=negligible):
                self.changes.append(Change(name, saved, found))
        elif saved != found:
            self.changes.append(Change(name, saved, found))

    def _compare_entries(
        self, names: Mapping[Any, str], saved: Mapping[Any, Any], found: Mapping[Any, Any], negligible: float
    ) -> None:
        for key, name in names.items():
            if key in saved and key in found:
                self._compare(name, saved[key], found[key], negligible)
            elif found.get(key) is not None:
                self.new.append(name)
            elif saved.get(key) is not None:
                self.dropped += withdrawn(name, saved[key])

    def _compare_lists(self, name: str, saved: list[Any], found: list[Any], negligible: float) -> None:
        if saved == found:
            return
        if self.by_label and (before := _by_label(saved)) and (after := _by_label(found)):
            names = {key: f"{name}[{key}]" for key in (*after, *before)}
            self._compare_entries(names, before, after, negligible)
        elif len(saved) != len(found):
            self.changes.append(Change(name, saved, found))
        else:
            for position, (given, value) in enumerate(zip(saved, found, strict=True)):
                if given != value:
                    self._compare(f"{name}[{position}]", given, value, negligible)

    def _compare_labelled(self, name: str, saved: Any, found: LabelledArray) -> None:
        try:
            values = found.labels.read(saved, name)
        except CheckFailed:
            if not self.by_label:
                raise
            self._compare(name, saved, found.to_dict(), NEGLIGIBLE)
            return
        tolerance = AGREEMENT * np.abs(found.values).max(initial=0)
        for row in np.flatnonzero(np.abs(values - found.values) > tolerance).tolist():
            entry = f"{name}[{', '.join(map(repr, found.labels.at(row)))}]"
            self.changes.append(Change(entry, float(values[row]), float(found.values[row])))


def withdrawn(name: str, saved: Any) -> list[Change]:
    """Each of the saved figures under a name, for which the check now has no value."""
    if isinstance(saved, Mapping):
        return [change for key, part in saved.items() for change in withdrawn(f"{name}.{key}", part)]
    return [] if saved is None else [Change(name, saved, None)]


def _listed(part: Any) -> Any:
    if isinstance(part, tuple):
        return list(part)
    return part.tolist() if isinstance(part, Records | np.ndarray) else part


def _by_label(records: Sequence[Any]) -> dict[str, Any] | None:
    """Records under the fewest leading labels that tell them apart, if there are such."""
    if not records or not all(isinstance(record, Mapping) for record in records):
        return None
    labels = [list(takewhile(lambda value: isinstance(value, str), record.values())) for record in records]
    for count in range(1, min(map(len, labels)) + 1):
        keyed = {", ".join(map(repr, own[:count])): record for own, record in zip(labels, records, strict=True)}
        if len(keyed) == len(records):
            return keyed
    return None
