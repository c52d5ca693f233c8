"""The candidate policies, as probabilities for the logged pairs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Mask, sums
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import label
from optdeceive.evaluation.tabular.logs import Logs, whole_labels
from optdeceive.io.table import Layout, Table
from optdeceive.io.tables import read_table
from optdeceive.markov.assembly import SUM_TOLERANCE
from optdeceive.markov.policies import policy_table

LAYOUT = Layout(labels=("state", "action"), optional_labels=("policy", "step"), optional_numbers=("probability",))


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    chances: Floats  # of each logged pair
    listed: Mask  # the logged states for which it has any action


def read_policies(logs: Logs, given: Any) -> list[Policy]:
    if isinstance(given, Mapping) and given:
        limits.require_within(len(given), limits.POLICIES, "policies", "Evaluate them in parts.")
        return [_named(logs, label(name), own) for name, own in given.items()]
    if not isinstance(given, str | os.PathLike) and not hasattr(given, "columns"):
        remedy = (
            "Give a table with the columns policy, state, action and probability, or a mapping of names to policies."
        )
        raise InputError(f"{quoted(given)} holds no policies", remedy)
    table = read_table(given, LAYOUT)
    if "policy" not in table:
        return _policies(logs, table, ["policy"], np.zeros(len(table), dtype=int))
    names = table.labels("policy")
    table.owner = "policy", names
    limits.require_within(len(names.names), limits.POLICIES, "policies", "Evaluate them in parts.")
    return _policies(logs, table, names.names, names.codes)


def _named(logs: Logs, name: str, given: Any) -> Policy:
    try:
        table = policy_table(given)
        return _policies(logs, table, [name], np.zeros(len(table), dtype=int))[0]
    except InputError as error:
        if not isinstance(given, str | os.PathLike):  # the rows are ours, and mean nothing to the user
            error.file, error.place, error.key = None, "", (name,)
        raise


def _policies(logs: Logs, table: Table, names: Any, owners: Any) -> list[Policy]:
    if "step" in table:
        raise InputError("the policy has steps", "Put the step into the states' labels, here and in the logs.")
    state, action, chance = (
        whole_labels(table, "state"),
        whole_labels(table, "action"),
        table.numbers("probability", 1.0),
    )
    _, groups = np.unique(owners.astype(np.int64) * len(state.names) + state.codes, return_inverse=True)
    totals = np.bincount(groups, chance)[groups]
    for row in np.flatnonzero((chance < 0) | (np.abs(totals - 1) > SUM_TOLERANCE))[:1].tolist():
        cause = f"the probabilities in state {quoted(state.at(row))} add up to {totals[row]:.7g}"
        remedy = "Give probabilities that add up to 1. Without a column `probability`, each row has 1."
        raise table.error(row, "state", "the probability is negative" if chance[row] < 0 else cause, remedy)
    states, actions = (
        known.positions(own.names)[own.codes] for known, own in zip(logs.lookups, (state, action), strict=True)
    )
    pairs, order, found = logs.pairs_of(states, actions), np.argsort(owners, kind="stable"), []
    for name, rows in zip(names, np.split(order, np.cumsum(np.bincount(owners))[:-1]), strict=True):
        seen, listed = rows[pairs[rows] >= 0], np.bincount(states[rows] + 1, minlength=logs.size + 1)[1:] > 0
        found.append(Policy(name, sums(chance[seen] / totals[seen], pairs[seen], len(logs.states)), listed))
    return found
