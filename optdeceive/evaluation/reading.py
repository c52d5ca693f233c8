"""From the keys to one of three cases: labelled logs, logs with features, or logs with continuous actions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from optdeceive.core.arrays import Floats, scatter, sums
from optdeceive.core.errors import InputError, listed, quoted, under
from optdeceive.core.labels import Coded, column_key
from optdeceive.evaluation.candidates import Candidates, read_candidates
from optdeceive.evaluation.columns import action_labels, in_one_spelling
from optdeceive.evaluation.continuous import policies as numeric_policies
from optdeceive.evaluation.continuous.case import Numeric
from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.continuous.logs import Steps, components
from optdeceive.evaluation.episodes import Episodes, layout, missing_column, read_episodes, require_chances
from optdeceive.evaluation.featured.case import Featured
from optdeceive.evaluation.featured.features import Features
from optdeceive.evaluation.featured.policies import Policy as PolicyByRow
from optdeceive.evaluation.featured.reading import SUM_TOLERANCE, PolicyReader
from optdeceive.evaluation.probabilities import fault_in
from optdeceive.evaluation.tabular import candidates as tabular_policies
from optdeceive.evaluation.tabular.case import Labelled
from optdeceive.evaluation.tabular.logs import Logs
from optdeceive.evaluation.unused import clusters_of, possible_confounders, require_columns
from optdeceive.evaluation.weights import BY_WEIGHTS
from optdeceive.io.table import Column, Layout, Table
from optdeceive.io.tables import read_table

Case: TypeAlias = Labelled | Featured | Numeric

TRIAL_ROWS = 1_000  # which show whether the actions are continuous
REPEATS = 2  # fractions that are logged fewer times than this on average are continuous
ROUNDING = 1e-9  # of a policy's probabilities


@dataclass(frozen=True, eq=False)
class LogKeys:
    """The keys of `evaluate` that say how to read its logs and its policies."""

    logs: Any
    policies: Any
    discount: float
    horizon: int | None
    estimators: tuple[str, ...]
    stationary: bool | None
    states: tuple[str, ...]
    actions: tuple[str, ...]
    columns: Mapping[str, str]
    ignore: tuple[str, ...]
    cluster: str | None
    feedback: str | None
    training: Learning

    @property
    def action_column(self) -> str:
        return self.actions[0] if self.actions else "action"

    def require_consistent(self) -> None:
        if len(set(map(column_key, self.columns.values()))) < len(self.columns):
            raise InputError("two names have the same heading", "Give each its own column.", key=("columns",))
        afterwards = [*(self.actions or [self.columns.get("action", "action")]), self.columns.get("reward", "reward")]
        for name in self.states:
            if column_key(name) in map(column_key, afterwards):
                raise InputError(f"{quoted(name)} is not known before the action", "Remove it.", key=("states",))


def read_case(keys: LogKeys, continuous: bool = False) -> Case:
    """With `continuous`, numeric actions are never taken for labels."""
    keys.require_consistent()
    with under("logs"):
        table = read_table(keys.logs, layout(keys.states, keys.actions, keys.columns))
        episodes = read_episodes(table, keys.horizon, keys.discount, bool(keys.feedback))
    require_columns(table, keys.ignore, "ignore")
    require_columns(table, filter(None, [keys.cluster]), "cluster")
    episodes = replace(episodes, clusters=clusters_of(table, episodes, keys.cluster, keys.ignore))
    with under("policies"):
        candidates = read_candidates(keys.policies, _policy_layout(keys, table))
        continuous = continuous or _continuous(keys, table, candidates)
    if continuous:
        return _numeric(keys, table, episodes, candidates)
    with under("logs"):
        require_chances(table)
    if "state" in table and not (keys.states or keys.actions) and tabular_policies.listed_by_state(candidates):
        with under("logs"):
            logs = Logs.of(table, episodes)
        logs = replace(logs, episodes=_with_tested_probabilities(episodes, logs.actions[logs.pairs]))
        with under("policies"):
            policies = tabular_policies.read_policies(logs, candidates)
        return _labelled(keys, table, logs, policies)
    return _featured(keys, table, episodes, candidates)


def _policy_layout(keys: LogKeys, logs: Table) -> Layout:
    """A policy's table may head its actions and its states as the logs do."""
    aliases = {logs.headings[column_key(keys.action_column)]: "action"}
    if "state" in logs and not keys.states:
        aliases[logs.headings["state"]] = "state"
    return Layout(("action",), (), ("policy", "state", "step"), ("probability",), aliases)


def _continuous(keys: LogKeys, table: Table, candidates: Candidates) -> bool:
    """One column of numbers holds labels, such as numbered arms or a few prices, unless the policies say otherwise."""
    if len(keys.actions) != 1:
        return bool(keys.actions)
    actions = table.numbers_or_text(keys.action_column)
    if isinstance(actions, Coded):
        return False
    trial = actions[:TRIAL_ROWS]
    if (trial != trial.round()).any() and len(np.unique(trial)) * REPEATS > len(trial):
        return True
    states = [table.numbers_or_text(name)[:TRIAL_ROWS] for name in keys.states]
    numbers = [column for column in states if not isinstance(column, Coded)]
    if isinstance(candidates, Table) or not states or len(numbers) < len(states):
        return False
    return numeric_policies.acts_continuously(candidates, np.column_stack(numbers), actions)


def _estimators(keys: LogKeys, sort: type[Case], episodes: Episodes) -> tuple[str, ...]:
    weighable = episodes.probabilities is not None
    chosen = tuple(dict.fromkeys(keys.estimators or sort.usual(weighable)))
    for name in chosen:
        if name not in sort.offered:
            cause = f"{name} does not apply to {sort.logs_name}"
            raise InputError(cause, f"Choose from {listed(sort.offered, 8)}.", key=("estimators",))
        if name in BY_WEIGHTS and not weighable:
            remedy = "Add the column `probability`, or use fitted_q."
            raise InputError(f"{name} needs the logging policy's probabilities", remedy, key=("estimators",))
    return chosen


def _numeric(keys: LogKeys, table: Table, episodes: Episodes, candidates: Candidates) -> Numeric:
    if not keys.states:
        raise InputError("this key is missing", "Continuous actions need numeric states.", key=("states",))
    if keys.stationary is False:
        raise InputError("numeric logs have one model", "Add the step to the `states`.", key=("stationary",))
    with under("logs"):
        states = components(table, keys.states)[episodes.rows]
        steps = Steps(episodes, states, components(table, keys.actions)[episodes.rows])
    chosen = _estimators(keys, Numeric, episodes)
    with under("policies"):
        policies = numeric_policies.read_policies(candidates, len(keys.states), len(keys.actions))
    return Numeric(steps, policies, chosen, keys.training)


def _labelled(keys: LogKeys, table: Table, logs: Logs, policies: list[tabular_policies.Policy]) -> Labelled:
    unused = _unused_columns(keys, table, logs.episodes)
    return Labelled.of(logs, policies, _estimators(keys, Labelled, logs.episodes), keys.stationary, unused)


def _featured(keys: LogKeys, table: Table, episodes: Episodes, candidates: Candidates) -> Featured | Labelled:
    names = keys.states or (("state",) if "state" in table else ())
    if not names and isinstance(candidates, Table) and "state" in candidates:
        raise missing_column(table, "state", "Name it so, or in `columns`, or list its features as `states`.")
    with under("logs"):
        as_saved = Features.of({name: table.numbers_or_text(name) for name in names}, len(table))
        features = as_saved[episodes.rows]
        actions = in_one_spelling(table, keys.action_column, action_labels(table, keys.action_column))[episodes.rows]
    episodes = _with_tested_probabilities(episodes, actions)
    index = keys.logs.index if hasattr(keys.logs, "iloc") else None
    reader = PolicyReader(table, episodes.rows, index, as_saved, actions)
    with under("policies"):
        policies = reader.read(candidates)
    # Weights alone serve a bandit. Episodes, and logs without probabilities, gain much from a model in a table.
    wants_table = episodes.horizon > 1 or episodes.probabilities is None or "dice" in keys.estimators
    if wants_table and (states := features.as_states()) is not None:
        logs = Logs.of_rows(episodes, states, actions)
        by_state = [_by_state(logs, policy) for policy in policies]
        if None not in by_state:
            return _labelled(keys, table, logs, list(filter(None, by_state)))
    return Featured(episodes, features, actions, policies, _estimators(keys, Featured, episodes))


def _by_state(logs: Logs, policy: PolicyByRow) -> tabular_policies.Policy | None:
    """The policy on the logs' pairs, or None if it acts on something beyond the state."""
    states = logs.states.codes[logs.pairs]
    of_rows: Floats = policy.chances(logs.actions.codes[logs.pairs])
    chances = scatter(of_rows, logs.pairs, len(logs.states))
    if np.abs(chances[logs.pairs] - of_rows).max() > ROUNDING:
        return None
    if sums(chances, logs.states.codes, logs.size).max() > 1 + SUM_TOLERANCE:
        return None
    novel = scatter(policy.novel(len(logs.actions.names)), states, logs.size)
    unlisted = scatter(policy.unlisted(), states, logs.size)
    return tabular_policies.Policy(policy.name, chances, unlisted == 0, novel)


def _unused_columns(keys: LogKeys, table: Table, episodes: Episodes) -> dict[str, Column]:
    """Those that may be confounders. True probabilities account for whatever the logging policy acted on."""
    if episodes.hidden or (episodes.probabilities is not None and not episodes.probability_fault):
        return {}
    used = {*(keys.states or ("state",)), keys.action_column, "probability", *keys.ignore}
    if "episode" in table:
        used |= {"episode", "step"}
    if isinstance(keys.policies, Mapping):
        used |= {own["column"] for own in keys.policies.values() if isinstance(own, Mapping) and "column" in own}
    with under("logs"):
        return possible_confounders(table, episodes, used)


def _with_tested_probabilities(episodes: Episodes, actions: Coded) -> Episodes:
    if episodes.probabilities is None:
        return episodes
    return replace(episodes, probability_fault=fault_in(episodes.probabilities, actions))
