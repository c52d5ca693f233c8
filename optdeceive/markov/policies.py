"""A policy that the user supplies: a table, nested mappings, or an earlier answer."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, ValidationInfo
from scipy import sparse

from optdeceive.core.arrays import Floats, sums
from optdeceive.core.errors import CheckFailed, InputError, quoted, suggestion
from optdeceive.core.labels import Coded, LabelledArray, Lookup, label
from optdeceive.io.table import Layout, Table
from optdeceive.io.tables import read_table
from optdeceive.markov.assembly import SUM_TOLERANCE
from optdeceive.markov.mdp import MDP

LAYOUT = Layout(labels=("state", "action"), optional_labels=("step",), optional_numbers=("probability",))


def read_policy(mdp: MDP, given: Any) -> LabelledArray:
    """Probabilities for all of the MDP's choices. Every state that can be reached must be covered."""
    return _read(mdp, given, False)[1]


def read_observed_policy(mdp: MDP, given: Any) -> tuple[MDP, LabelledArray]:
    """The same, and an MDP that can also start in every state that the policy lists, so that all of them count."""
    return _read(mdp, given, not mdp.horizon)


def _read_reference(given: Any, info: ValidationInfo) -> LabelledArray | None:
    if "mdp" not in info.data or (isinstance(given, str) and given == "uniform"):
        return None
    return read_policy(info.data["mdp"], given)


Reference = Annotated[
    LabelledArray | None, PlainValidator(_read_reference, json_schema_input_type=str | dict[str, Any])
]


def reference_policy(mdp: MDP, given: LabelledArray | None) -> Floats:
    """For all of the MDP's choices. The default is uniform."""
    return np.tile(1 / np.diff(mdp.first)[mdp.pair_states], mdp.steps) if given is None else given.values


def saved_policy(mdp: MDP, saved: Any) -> Floats:
    """A result's policy, which must be a distribution in every state."""
    policy = mdp.choices.read(saved, "the policy")
    by_step = policy.reshape(mdp.steps, -1)
    wrong = np.abs(np.add.reduceat(by_step, mdp.first[:-1], axis=1) - 1) > 1e-9
    if wrong.any() or policy.min() < 0:
        row = np.argmax(wrong | (np.minimum.reduceat(by_step, mdp.first[:-1], axis=1) < 0))
        raise CheckFailed(f"the policy in {quoted(' / '.join(mdp.points.at(int(row))))} is not a distribution")
    return policy


def policy_table(given: Any) -> Table:
    if isinstance(given, np.ndarray | list):  # for states and actions that are numbered
        given = {state: dict(enumerate(row)) if np.ndim(row) else row for state, row in enumerate(given)}
    elif getattr(given, "ndim", None) == 1 and hasattr(given, "to_dict"):
        given = given.to_dict()
    if isinstance(given, LabelledArray):
        return Table(None, LAYOUT, list(given.columns), list(given.columns.values()), first_row=1)
    return _from_mapping(given) if isinstance(given, Mapping) else read_table(given, LAYOUT)


def _read(mdp: MDP, given: Any, widen: bool) -> tuple[MDP, LabelledArray]:
    table = policy_table(given)
    try:
        if widen:
            starts, listed = mdp.start > 0, mdp.lookup.positions(table.labels("state").names)
            starts[listed[listed >= 0]] = True
            mdp = replace(mdp, start=starts / starts.sum())
        return mdp, LabelledArray(mdp.choices, _probabilities(mdp, table), "probability")
    except InputError as error:
        if table.source is None:  # the rows are ours, and mean nothing to the user
            error.file, error.place = None, ""
        elif isinstance(given, str | os.PathLike):
            error.file = table.source
        raise


def _from_mapping(given: Mapping[Any, Any]) -> Table:
    def rows(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if isinstance(node, Mapping):
            yield from (row for key, child in node.items() for row in rows(child, (*path, label(key))))
        else:
            yield (*path, label(node), "1") if len(path) == 1 else (*path, label(node))

    found = list(rows(given, ()))
    if {len(row) for row in found} not in ({3}, {4}):
        remedy = "Map each state to an action, or to its actions' probabilities. Steps may be a level above."
        raise InputError("this is not a policy", remedy)
    header = ["step", "state", "action", "probability"][-len(found[0]) :]
    return Table(None, LAYOUT, header, [Coded.of(column) for column in zip(*found, strict=True)], first_row=1)


def _probabilities(mdp: MDP, table: Table) -> Floats:
    def find(column: str, names: Any) -> Any:
        cells = table.labels(column)
        positions = Lookup(names).positions(cells.names)[cells.codes]
        if (positions < 0).any():
            name = cells.at(row := int(np.argmin(positions)))
            raise table.error(row, column, f"there is no {column} {quoted(name)}", suggestion(name, names))
        return positions

    state, action, chance = (
        find("state", mdp.states),
        find("action", mdp.actions.names),
        table.numbers("probability", 1.0),
    )
    pairs = len(mdp.actions)
    numbering = (np.arange(pairs) + 1, (mdp.pair_states, mdp.actions.codes))
    pair = sparse.csr_array(numbering, shape=(len(mdp.states), len(mdp.actions.names)))[state, action] - 1
    if len(wrong := np.flatnonzero((chance < 0) | ((pair < 0) & (chance > 0) & (state < mdp.deciding)))):
        row = wrong[0]
        cause = f"{quoted(mdp.actions.names[action[row]])} has probability {chance[row]:g} in state"
        remedy = "Give probabilities from 0 to 1, and only to available actions."
        raise table.error(row, "probability", f"{cause} {quoted(mdp.states[state[row]])}", remedy)
    known = pair >= 0
    if "step" in table:
        if not mdp.horizon:
            raise InputError("the policy has steps, but the MDP has no horizon", "Remove the steps, or add a horizon.")
        pair = pair + pairs * find("step", mdp.points.parts["step"].names)
        policy = sums(chance[known], pair[known], len(mdp.choices))
    else:
        policy = np.tile(sums(chance[known], pair[known], pairs), mdp.steps)
    process = mdp.process
    totals = process.total(policy := policy[process.choices])
    if len(wrong := np.flatnonzero(np.abs(totals - 1) > SUM_TOLERANCE)):
        point = quoted(" / ".join(mdp.points.at(process.points[wrong[0]])))
        cause = f"the policy's probabilities in {point} add up to {totals[wrong[0]]:.7g}"
        cause = cause if totals[wrong[0]] else f"the policy has no action in {point}"
        remedy = "Give probabilities that add up to 1 in every state that can be reached."
        raise InputError(
            cause, remedy if "probability" in table else f"{remedy} Without a column `probability`, each row has 1."
        )
    return process.full_policy(policy / process.spread(totals))
