"""Transitions from NumPy or SciPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Coded, label
from optdeceive.markov.assembly import SUM_TOLERANCE, Transitions
from optdeceive.markov.layouts import Axes, GivenArray, Layout
from optdeceive.markov.layouts import number_array as number_array


@dataclass(frozen=True, eq=False)
class Pairs:
    """A matrix of probabilities with a row for each (state, action) pair, and the pair that each row stands for."""

    matrix: Sparse
    state: Ints
    action: Coded
    axes: Axes | None  # None if the user listed the pairs

    @classmethod
    def every(cls, transitions: Any, axes: Axes, actions: Sequence[Any] | None) -> "Pairs":
        """From transitions whose first axis is the state."""
        state, action = np.divmod(np.arange(axes.states * axes.actions, dtype=np.int32), axes.actions)
        names = distinct_names(actions, axes.actions, "actions")
        return cls(sparse.csr_array(transitions.reshape(-1, axes.states)), state, Coded(names, action), axes)

    @classmethod
    def listed(cls, transitions: GivenArray, s_indices: Any, a_indices: Any, actions: Sequence[Any] | None) -> "Pairs":
        if len(transitions.shape) != 2:
            cause = f"the shape {transitions.shape} does not go with `s_indices` and `a_indices`"
            raise InputError(cause, "Give a row for each pair, and a column for each state.", key=("transitions",))
        rows, states = transitions.shape
        state = _indices(s_indices, rows, states, "s_indices")
        action = _indices(a_indices, rows, np.iinfo(np.int32).max if actions is None else len(actions), "a_indices")
        used, codes = np.unique(action, return_inverse=True)
        keys = np.sort(state * len(used) + codes)
        for repeated in keys[1:][keys[1:] == keys[:-1]][:1]:
            cause = f"action {used[repeated % len(used)]} in state {repeated // len(used)} has more than one row"
            raise InputError(cause, "List each pair once.", key=("a_indices",))
        if actions is None:
            named = Coded(list(map(str, used.tolist())), codes)
        else:
            named = Coded(distinct_names(actions, len(actions), "actions"), action)
        return cls(sparse.csr_array(transitions.values), state, named, None)

    def spread(self, amounts: GivenArray, row: Ints, successor: Ints) -> Floats:
        """The amount of each of these transitions."""
        rows, states = self.matrix.shape
        values = self.axes.state_first(amounts) if self.axes else amounts.values
        by_pair = (states, self.axes.actions) if self.axes else (rows,)
        if values.shape in ((rows,), by_pair):
            return _dense(values).ravel()[row]
        if values.shape == (states,):
            return _dense(values)[self.state[row]]
        if values.shape in ((rows, states), (*by_pair, states)):
            matrix = values.reshape(rows, states)
            return _dense((sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix)[row, successor])
        remedy = f"Give the shape ({states},), {by_pair} or {(*by_pair, states)}"
        remedy += ", or a square matrix for each action." if self.axes else "."
        raise InputError(f"the shape {amounts.shape} does not fit the transitions", remedy, key=(amounts.name,))

    def transitions(self, rewards: GivenArray, states: Sequence[Any] | None, columns: Mapping[str, Any]) -> Transitions:
        entries = self.matrix.tocoo()
        row, successor = entries.row, entries.col
        probability = entries.data.astype(float)
        reward = self.spread(rewards, row, successor)
        available = (reward != -np.inf) & (probability != 0)
        if not available.all():
            row, successor, probability, reward = (part[available] for part in (row, successor, probability, reward))
        further = {name: self.spread(GivenArray.read(given, name), row, successor) for name, given in columns.items()}
        return Transitions(
            states=distinct_names(states, self.matrix.shape[1], "states"),
            state=self.state[row],
            action=self.action[row],
            next_state=successor,
            probability=probability,
            reward=reward,
            further={name: partial(np.asarray, amounts) for name, amounts in further.items()},
        )


def read_pairs(
    transitions: GivenArray,
    rewards: GivenArray,
    layout: Layout | None,
    s_indices: Any,
    a_indices: Any,
    actions: Sequence[Any] | None,
) -> Pairs:
    if s_indices is None and a_indices is None:
        axes = Axes.of(transitions, rewards, layout)
        return Pairs.every(axes.state_first(transitions), axes, actions)
    if layout is not None:
        raise InputError("`s_indices` and `a_indices` already give the order", "Remove it.", key=("layout",))
    return Pairs.listed(transitions, s_indices, a_indices, actions)


def _dense(values: Any) -> Floats:
    return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)


def _indices(given: Any, count: int, limit: int, name: str) -> Ints:
    if given is None:
        raise InputError("this key is missing", "Give both `s_indices` and `a_indices`.", key=(name,))
    values = _dense(number_array(given, name))
    if values.shape != (count,) or not ((values >= 0) & (values < limit) & (values == values.round())).all():
        remedy = f"Give a whole number from 0 to {limit - 1:,} for each of the {count:,} rows."
        raise InputError("these do not fit the transitions", remedy, key=(name,))
    return values.astype(np.int64)


def stochastic(matrix: Sparse, row_name: Callable[[int], str]) -> Sparse:
    """The matrix with its rows renormalised, each of which must be a distribution."""
    totals = matrix.sum(axis=1)
    if (faulty := ~(np.abs(totals - 1) <= SUM_TOLERANCE) | (matrix.min(axis=1).toarray().ravel() < 0)).any():
        row = int(np.argmax(faulty))
        cause = f"the probabilities {row_name(row)} add up to {totals[row]:.7g}"
        raise InputError(cause, "Make them add up to 1, with none below 0.")
    return (sparse.diags_array(1 / totals) @ matrix).tocsr().sorted_indices()


def distinct_names(given: Sequence[Any] | None, count: int, what: str) -> list[str]:
    if given is None:
        return list(map(str, range(count)))
    names = list(map(label, given))
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"the transitions have {count} {what}", "Give that many different labels.", key=(what,))
    return names
