"""Candidate policies for logs with features: functions, arrays, tables, and columns of the logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError, listed, quoted, suggestion, under
from optdeceive.core.labels import Coded, Lookup, column_key, fold, label
from optdeceive.evaluation.candidates import Candidates, answer_of, is_uniform, policy_owners, shares_within
from optdeceive.evaluation.columns import action_labels, as_labels, combinations
from optdeceive.evaluation.featured.features import Features
from optdeceive.evaluation.featured.policies import Policy
from optdeceive.io.table import Table
from optdeceive.markov.policies import policy_table

SUM_TOLERANCE = 1e-5  # a network's probabilities are often in float32
NOTES = "note", "remark", "comment", "description"
OUTCOMES = "reward", "return"
SAME_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}
SHAPES = "Give an action for each row, or a data frame with a column of probabilities for each action."


def _require_index(given: Any, index: Any, remedy: str) -> None:
    """Rows are matched by position, so an index that says otherwise is ambiguous. None stands for 0, 1, 2, ..."""
    own: Any = getattr(given, "index", None)
    if hasattr(own, "equals") and not np.array_equal(own, range(len(given)) if index is None else index):
        raise InputError("its index does not follow the logged rows", remedy)


@dataclass(frozen=True, eq=False)
class PolicyReader:
    logs: Table
    rows: Ints | slice  # the table's rows, in the order of the episodes
    index: Any  # the logs' own, if they are a data frame
    features: Features  # in the table's order
    actions: Coded

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.actions.names)

    @property
    def _never_logged(self) -> int:
        return len(self.actions.names)

    @property
    def _state_column(self) -> str | None:
        """The logs' column that a policy means by `state`."""
        if "state" in self.logs:
            return "state"
        return next(iter(self.features.columns)) if len(self.features.columns) == 1 else None

    def read(self, given: Candidates) -> list[Policy]:
        if isinstance(given, Table):
            return self._from_table(given, policy_owners(given))
        found = []
        for name, own in given.items():
            with under(name):
                found.append(self._one(name, own))
        return found

    def _one(self, name: str, given: Any) -> Policy:
        if callable(given):
            answer = answer_of(given, self.features.for_function())
            _require_index(answer, None, "Keep the states' order, or restore it with `sort_index()`.")
            return self._from_rows(name, answer)
        if is_uniform(given):
            return self._constant(name, dict.fromkeys(self.actions.names, 1 / len(self.actions.names)))
        if isinstance(given, Mapping):
            return self._from_mapping(name, given)
        if isinstance(given, Table):
            return self._from_own_table(name, given)
        _require_index(
            given, self.index, "Give it the logs' index, or use `to_numpy()` if its rows are in their order."
        )
        return self._from_rows(name, given)

    def _from_mapping(self, name: str, given: Mapping[Any, Any]) -> Policy:
        if list(given) == ["column"]:
            return self._choosing(name, action_labels(self.logs, label(given["column"]))[self.rows])
        if list(given) == ["action"]:
            return self._constant(name, {given["action"]: 1.0})
        if all(isinstance(chance, Real) for chance in given.values()) and not self._keyed_by_state(given):
            return self._constant(name, given)
        if self._state_column is None:
            remedy = "Give {action: NAME}, {column: NAME}, each action's probability, a table or a function."
            raise InputError("a mapping by state needs a column `state`, or one column in `states`", remedy)
        return self._from_own_table(name, policy_table(given))

    def _from_own_table(self, name: str, table: Table) -> Policy:
        return self._from_table(table, Coded([name], np.zeros(len(table), dtype=int)))[0]

    def _constant(self, name: str, chances: Mapping[Any, float]) -> Policy:
        """The policy that has these probabilities in every state."""
        everywhere = np.zeros(len(self.actions), dtype=np.int32)
        return self._drawing(name, list(map(label, chances)), np.array([list(chances.values())], float), everywhere)

    def _keyed_by_state(self, given: Mapping[Any, Any]) -> bool:
        """Whether a mapping to numbers gives each state's action, rather than each action's probability."""
        if self._state_column is None:
            return False
        states = Lookup(as_labels(self.logs.numbers_or_text(self._state_column)).names)
        names = list(map(label, given))
        among_states = (states.positions(names) >= 0).all()
        if among_states and (self._lookup.positions(names) >= 0).all():
            raise InputError("its keys could be states or actions", "Give it as a table.")
        return bool(among_states)

    def _from_rows(self, name: str, given: Any) -> Policy:
        """From an action, or the actions' probabilities, for each row."""
        values = np.asarray(given)
        count = len(self.logs)
        if values.ndim not in (1, 2) or len(values) != count:
            raise InputError(f"it has the shape {values.shape}, for {count:,} rows", SHAPES)
        headings = list(map(label, getattr(given, "columns", ())))
        if values.size == count and not set(headings) & set(self.actions.names):
            return self._choosing(name, self._labels_of(values.reshape(count)[self.rows]))
        names = headings or self._numbered(values.shape[1])
        if values.dtype.kind not in "biuf":
            raise InputError("its probabilities are not numbers", SHAPES)
        return self._drawing(name, names, values, np.arange(count, dtype=np.int32)[self.rows])

    def _labels_of(self, actions: Any) -> Coded:
        if actions.dtype.kind in "iuf":
            return as_labels(actions)
        import pandas as pd

        codes, names = pd.factorize(actions, use_na_sentinel=False)
        return Coded(list(map(label, names)), codes)

    def _numbered(self, width: int) -> list[str]:
        """The actions of an array's columns. Text has no order that a user could rely on."""
        try:
            in_order = sorted(self.actions.names, key=float)
        except ValueError:
            raise InputError("an array does not say which column is which action", SHAPES) from None
        from_zero = list(map(str, range(width)))
        if width == len(in_order):
            return in_order
        if in_order[0] == "0" and set(in_order) <= set(from_zero):
            return from_zero
        raise InputError(f"it has {width} columns, and the logs have the actions {listed(in_order)}", SHAPES)

    def _positions(self, names: Sequence[str]) -> Ints:
        positions = self._lookup.positions(names)
        respelt = self._lookup.positions([SAME_TRUTH.get(fold(name), name) for name in names])
        positions = np.where(positions < 0, respelt, positions)
        return np.where(positions < 0, self._never_logged, positions)

    def _example(self, names: Sequence[str], positions: Ints) -> str | None:
        strange = np.flatnonzero(positions == self._never_logged)
        return f"the logs never take its action {quoted(names[strange[0]])}" if len(strange) else None

    def _choosing(self, name: str, choices: Coded) -> Policy:
        positions = self._positions(choices.names)
        return Policy(name, positions.take(choices.codes), unknown=self._example(choices.names, positions))

    def _drawing(self, name: str, names: Sequence[str], probabilities: Floats, entries: Ints) -> Policy:
        totals = np.einsum("ra->r", probabilities, dtype=float)
        if not (probabilities.min() >= 0 and 1 - SUM_TOLERANCE <= totals.min() <= totals.max() <= 1 + SUM_TOLERANCE):
            row = int(np.argmin((np.abs(totals - 1) <= SUM_TOLERANCE) & (probabilities >= 0).all(axis=1)))
            cause = f"the probabilities {listed(probabilities[row].tolist(), 4)} add up to {totals[row]:.7g}"
            raise InputError(cause, "Give probabilities from 0 to 1 that add up to 1.")
        positions = self._positions(names)
        if not np.array_equal(positions, range(self._never_logged)):
            probabilities = probabilities @ np.equal.outer(positions, range(self._never_logged + 1)).astype(float)
        return Policy(name, entries, np.ascontiguousarray(probabilities, dtype=float), self._example(names, positions))

    def _keys(self, table: Table) -> list[tuple[str, str]]:
        """The table's columns that say where a row applies, each with the logs' column of that meaning."""
        in_logs = {key: key for key in self.logs.headings}
        in_logs |= {column_key(heading): key for key, heading in self.logs.headings.items()}
        if self._state_column:
            in_logs["state"] = self._state_column
        found = []
        for key, heading in table.headings.items():
            if key in ("policy", "action", "probability") or key.removesuffix("s") in NOTES:
                continue
            if key not in in_logs or in_logs[key] in OUTCOMES:
                remedy = f"Delete it, or rename it. {suggestion(heading, self.logs.headings.values())}"
                raise InputError(f"the logs' states have no column {quoted(heading)}", remedy, file=table.source)
            found.append((key, in_logs[key]))
        return found

    def _from_table(self, table: Table, owners: Coded) -> list[Policy]:
        """A row applies wherever the logs agree with it in all its further columns."""
        both = []
        for key, logs_key in self._keys(table):
            in_logs = self.logs.numbers_or_text(logs_key)
            logged = as_labels(in_logs)[self.rows]
            own = as_labels(table.numbers_or_text(key, as_text=isinstance(in_logs, Coded)))
            matches = Lookup(logged.names).positions(own.names)
            codes = np.where(matches < 0, len(logged.names) + np.arange(len(matches)), matches)[own.codes]
            both.append(Coded([*logged.names, *own.names], np.concatenate([logged.codes, codes])))
        situations = combinations(both, len(self.actions) + len(table))
        entries, listed_in = np.split(situations, [len(self.actions)])
        chances = shares_within(table, owners.codes, listed_in, lambda _: "this row's state")
        choices = action_labels(table, "action")
        actions = self._positions(choices.names)[choices.codes]
        shape = int(situations.max()) + 1, self._never_logged + 1
        numbers = len(owners.names) * shape[0] * shape[1]
        limits.require_within(numbers, limits.LEARNED_NUMBERS, "policies × states × actions", "Use {column: NAME}.")
        found = []
        for owner, name in enumerate(owners.names):
            own_rows = np.flatnonzero((owners.codes == owner) & (chances > 0))
            probabilities = np.zeros(shape)
            np.add.at(probabilities, (listed_in[own_rows], actions[own_rows]), chances[own_rows])
            unlisted = probabilities.sum(axis=1) == 0
            probabilities[unlisted, self._never_logged] = 1
            unknown = self._example(choices[own_rows].tolist(), actions[own_rows])
            if (lacking := unlisted[entries]).any():
                example = ", ".join(column.at(int(lacking.argmax())) for column in both)
                unknown = f"it has no action in {quoted(example)}"
            found.append(Policy(name, entries, probabilities, unknown, lacking))
        return found
