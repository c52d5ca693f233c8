"""What the readers of candidate policies share: their names, and tables of their probabilities."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError, quoted, under
from optdeceive.core.labels import Coded, LabelledArray, label
from optdeceive.dynamics.own_code import own_line
from optdeceive.io.table import Layout, Table
from optdeceive.io.tables import read_table
from optdeceive.markov.assembly import SUM_TOLERANCE

Candidates: TypeAlias = Table | dict[str, Any]  # one table of them all, or each by its name
UNIFORM = "uniform"  # the policy that takes each logged action equally often
RARE_ACTIONS = 5  # if so many actions were logged just once, then others may be missing by chance


def read_candidates(given: Any, layout: Layout) -> Candidates:
    if isinstance(given, Mapping) and given:
        limits.require_within(len(given), limits.POLICIES, "policies", "Evaluate them in parts.")
        named = {}
        for name, own in given.items():
            with under(label(name)):
                named[label(name)] = read_table(own, layout) if _is_table(own, layout) else own
        return named
    if isinstance(given, str | os.PathLike) or hasattr(given, "columns"):
        return read_table(given, layout)
    remedy = "Give a table with the columns policy, state, action and probability, or a mapping of names to policies."
    raise InputError(f"{quoted(given)} holds no policies", remedy)


def _is_table(given: Any, layout: Layout) -> bool:
    """A file, or a data frame with a column of actions. Another data frame has a column for each action."""
    if isinstance(given, str | os.PathLike):
        return not is_uniform(given)
    headings = getattr(given, "column_names", getattr(given, "columns", ()))
    return not isinstance(given, LabelledArray) and "action" in layout.keys(headings)


def is_uniform(given: Any) -> bool:
    return isinstance(given, str) and given == UNIFORM


def answer_of(function: Callable[[Any], Any], states: Any) -> Any:
    try:
        return function(states)
    except Exception as error:
        remedy = "It gets many states at once: a read-only array, or a data frame if any feature is text."
        raise InputError(f"it raised {error!r:.200}{own_line(error)}", remedy) from error


def policy_owners(table: Table) -> Coded:
    """The policy of each row."""
    if "policy" not in table:
        return Coded(["policy"], np.zeros(len(table), dtype=int))
    owners = table.labels("policy")
    limits.require_within(len(owners.names), limits.POLICIES, "policies", "Evaluate them in parts.")
    table.owner = "policy", owners
    return owners


def shares_within(table: Table, owners: Ints, states: Ints, state_of: Callable[[int], str]) -> Floats:
    """Each row's probability. Those of one policy in one state must add up to 1."""
    chances = table.numbers("probability", 1.0)
    groups = np.unique(owners.astype(np.int64) * (int(states.max()) + 1) + states, return_inverse=True)[1]
    totals = np.bincount(groups, chances)[groups]
    wrong = (chances < 0) | (np.abs(totals - 1) > SUM_TOLERANCE)
    if wrong.any():
        row = int(wrong.argmax())
        cause = f"the probabilities in {state_of(row)} add up to {totals[row]:.7g}"
        remedy = "Give probabilities that add up to 1. Without a column `probability`, each row has 1."
        column = "probability" if "probability" in table else "action"
        raise table.error(row, column, "the probability is negative" if chances[row] < 0 else cause, remedy)
    return chances / totals


def shows_every_action(counts: Ints | Floats) -> bool:
    """Whether an action that the logs lack is one that the logging policy never takes, by Good and Turing's rule."""
    return int(np.count_nonzero(counts == 1)) < RARE_ACTIONS
