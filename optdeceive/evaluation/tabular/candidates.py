"""The candidate policies, as probabilities for the logged pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Mask, offsets, sums
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import Coded
from optdeceive.evaluation.candidates import Candidates, is_uniform, policy_owners, shares_within
from optdeceive.evaluation.columns import whole_labels
from optdeceive.evaluation.tabular.logs import Logs
from optdeceive.io.table import Table
from optdeceive.markov.policies import policy_table


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    chances: Floats  # of each logged pair
    listed: Mask  # the logged states for which it has any action
    novel: Floats  # in each logged state, its chance of an action that the logs show nowhere


def listed_by_state(given: Candidates) -> bool:
    """Whether every policy gives its actions state by state."""
    return all(map(_by_state, [given] if isinstance(given, Table) else given.values()))


def _by_state(given: Any) -> bool:
    if isinstance(given, Table):
        return "state" in given
    if isinstance(given, Mapping):
        return list(given) not in (["column"], ["action"])
    return not (callable(given) or is_uniform(given))


def read_policies(logs: Logs, given: Candidates) -> list[Policy]:
    if isinstance(given, Table):
        return _policies(logs, given, policy_owners(given))
    return [_named(logs, name, own) for name, own in given.items()]


def _named(logs: Logs, name: str, given: Any) -> Policy:
    try:
        table = given if isinstance(given, Table) else policy_table(given)
        return _policies(logs, table, Coded([name], np.zeros(len(table), dtype=int)))[0]
    except InputError as error:
        if not isinstance(given, Table):  # the rows are ours, and mean nothing to the user
            error.file, error.place, error.key = None, "", (name,)
        raise


def _policies(logs: Logs, table: Table, owners: Coded) -> list[Policy]:
    if "step" in table:
        raise InputError("the policy has steps", "Put the step into the states' labels, here and in the logs.")
    state = whole_labels(table, "state")
    action = whole_labels(table, "action")
    chances = shares_within(table, owners.codes, state.codes, lambda row: f"state {quoted(state.at(row))}")
    state_lookup, action_lookup = logs.lookups
    states = state_lookup.positions(state.names)[state.codes]
    actions = action_lookup.positions(action.names)[action.codes]
    pairs = logs.pairs_of(states, actions)
    by_owner = np.split(np.argsort(owners.codes, kind="stable"), offsets(np.bincount(owners.codes))[1:-1])
    found = []
    for name, rows in zip(owners.names, by_owner, strict=True):
        rows = rows[states[rows] >= 0]
        logged = rows[pairs[rows] >= 0]
        novel = rows[actions[rows] < 0]
        of_pairs = sums(chances[logged], pairs[logged], len(logs.states))
        listed = np.bincount(states[rows], minlength=logs.size) > 0
        found.append(Policy(name, of_pairs, listed, sums(chances[novel], states[novel], logs.size)))
    return found
