"""The order of an array's axes: [state, action, ...] as in QuantEcon, or [action][state, ...] as in pymdptoolbox.

The shape tells them apart, unless there are as many actions as states.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.markov.assembly import SUM_TOLERANCE

Layout = Literal["state_first", "action_first"]


def number_array(given: Any, name: str) -> Any:
    """A sparse matrix stays one."""
    try:
        values = given if sparse.issparse(given) else np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if not values.ndim or not all(values.shape):
        raise InputError("this is not an array of numbers", "Give one with no empty axis.", key=(name,) * bool(name))
    return values


@dataclass(frozen=True, eq=False)
class GivenArray:
    """One array, or a sequence of matrices. Sparse ones are kept one under another, with the shape that they make."""

    name: str
    values: Any
    shape: tuple[int, ...]
    sparse_sequence: bool = False
    vector_sequence: bool = False  # separate one-dimensional arrays, unlike one table or its rows as plain lists

    @classmethod
    def read(cls, given: Any, name: str) -> "GivenArray":
        if isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1:
            given = list(given)
        if not (isinstance(given, list | tuple) and any(map(sparse.issparse, given))):
            values = number_array(given, name)
            separate = isinstance(given, list | tuple) and values.ndim == 2 and hasattr(given[0], "shape")
            return cls(name, values, values.shape, vector_sequence=separate)
        matrices = [sparse.csr_array(number_array(matrix, name)) for matrix in given]
        if len({matrix.shape for matrix in matrices}) > 1 or matrices[0].ndim != 2:
            raise InputError("these are not matrices of one shape", "Give one for each action.", key=(name,))
        return cls(name, sparse.vstack(matrices, "csr"), (len(matrices), *matrices[0].shape), sparse_sequence=True)

    def swapped(self, outer: int) -> Any:
        """With the first two axes exchanged. Where they share one axis, `outer` is the length of the first."""
        if self.values.ndim == 3 and not sparse.issparse(self.values):
            return self.values.swapaxes(0, 1)
        rows = self.values
        if sparse.issparse(rows):
            rows = sparse.csr_array(rows.reshape(-1, self.shape[-1]) if rows.ndim == 3 else rows)
        return rows[np.arange(rows.shape[0]).reshape(outer, -1).T.ravel()]

    @property
    def reads_alike(self) -> bool:
        """Whether a square array's two layouts say the same."""
        if sparse.issparse(self.values):
            return False
        return np.array_equal(self.values, self.values.swapaxes(0, 1), equal_nan=True)


@dataclass(frozen=True)
class Axes:
    """The counts that the transitions fix, and what is known of the layout."""

    states: int
    actions: int
    declared: Layout | None
    surely_state_first: bool  # the transitions show it, so it is presumed of the other arrays
    sparse_by_action: bool = False  # the transitions are a sparse matrix for each action

    @classmethod
    def of(cls, transitions: GivenArray, rewards: GivenArray | None, layout: Layout | None) -> "Axes":
        if layout is not None and layout not in get_args(Layout):
            raise InputError(f"{quoted(layout)} is not known", suggestion(layout, get_args(Layout)), key=("layout",))
        *leading, states = transitions.shape
        if len(leading) == 1 and leading[0] % states == 0:
            actions = leading[0] // states
            if layout is None and rewards is not None and _looks_stacked_by_action(transitions, rewards, actions):
                cause = "the rewards suggest that its rows are stacked action by action"
                remedy = "Add layout='action_first' if they are, or layout='state_first' if they go state by state."
                raise InputError(cause, remedy, key=("transitions",))
            return cls(states, actions, layout, surely_state_first=True)
        if len(leading) != 2 or states not in leading:
            remedy = (
                "Give (states, actions, states), (actions, states, states) or (states × actions, states)."
                " With rows for only some pairs, add `s_indices` and `a_indices`."
            )
            raise InputError("the shape is not that of an MDP's transitions", remedy, key=("transitions",))
        actions = leading[0] * leading[1] // states
        marked = layout is None and states == actions and _marked_as_state_first(transitions, rewards)
        return cls(states, actions, layout, surely_state_first=marked, sparse_by_action=transitions.sparse_sequence)

    def state_first(self, array: GivenArray) -> Any:
        """By [state, action, ...], or with a row for each pair in that order. Any other shape is left as it is."""
        if array.vector_sequence and self.states > 1 and array.shape == (self.actions, self.states):
            return array.values.T if self._has_a_vector_for_each_action(array) else array.values
        if len(array.shape) == 3 and sorted(array.shape[:2]) == sorted((self.states, self.actions)):
            action_first = self._layout_of(array) == "action_first"
        else:
            by_pair = len(array.shape) < 3 and array.shape[0] == self.states * self.actions
            action_first = by_pair and self.declared == "action_first"
        return array.swapped(self.actions) if action_first else array.values

    def _has_a_vector_for_each_action(self, array: GivenArray) -> bool:
        if self.states != self.actions or self.declared == "action_first":
            return True
        if self.sparse_by_action and not array.reads_alike:
            cause = f"with {self.states} states and {self.actions} actions, there may be a vector for each of either"
            remedy = "Add layout='action_first' if each is an action's. If each is a state's, make one array of them."
            raise InputError(cause, remedy, key=(array.name,))
        return False

    def _layout_of(self, array: GivenArray) -> Layout:
        if self.states != self.actions:
            found: Layout = "state_first" if array.shape[0] == self.states else "action_first"
            if self.declared not in (None, found):
                cause = f"the shape {array.shape} is not that of the layout {quoted(self.declared)}"
                raise InputError(cause, "Correct the layout, or leave it out.", key=(array.name,))
            return found
        if array.sparse_sequence and self.declared == "state_first":
            cause = "with as many actions as states, a list of sparse matrices has one for each action"
            raise InputError(
                cause, "Give every such array the action first, and say so in `layout`.", key=(array.name,)
            )
        if self.declared:
            return self.declared
        if array.sparse_sequence:
            return "action_first"
        if self.surely_state_first or array.reads_alike:
            return "state_first"
        cause = f"with {self.states} states and {self.actions} actions, its first axis may be either"
        remedy = (
            "Add layout='state_first' for [state, action, ...], as in QuantEcon,"
            " or layout='action_first' for a matrix for each action, as in pymdptoolbox."
        )
        if self.sparse_by_action:
            remedy = (
                "Add layout='action_first' if it has a matrix for each action, as the transitions do."
                " If it is by [state, action, ...], also exchange its first two axes, with `swapaxes(0, 1)`."
            )
        raise InputError(cause, remedy, key=(array.name,))


def _looks_stacked_by_action(transitions: GivenArray, rewards: GivenArray, actions: int) -> bool:
    """The rows make an MDP in either order, so only the rewards can tell: by their form, or by where they are −inf."""
    states = transitions.shape[1]
    if 1 in (states, actions):
        return False
    if rewards.sparse_sequence and rewards.shape[0] == actions:
        return True
    if states != actions and rewards.shape[:2] == (actions, states):
        return len(rewards.shape) == 3 or rewards.vector_sequence
    if rewards.shape != (states, actions) or sparse.issparse(rewards.values):
        return False
    unavailable = rewards.values == -np.inf
    if not unavailable.any():
        return False
    empty = np.asarray(transitions.values.sum(axis=1)).ravel() == 0
    return np.array_equal(empty, unavailable.T.ravel()) and not np.array_equal(empty, unavailable.ravel())


def _marked_as_state_first(transitions: GivenArray, rewards: GivenArray | None) -> bool:
    """Whether the rows that are no distributions are those of pairs with the reward −inf, in that layout alone."""
    if rewards is None or rewards.shape != transitions.shape[:2]:
        return False
    if sparse.issparse(transitions.values) or sparse.issparse(rewards.values):
        return False
    improper = ~(np.abs(transitions.values.sum(axis=2) - 1) <= SUM_TOLERANCE)
    available = rewards.values != -np.inf
    return not (improper & available).any() and bool((improper.T & available).any())
