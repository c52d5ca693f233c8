"""Tests of what a model of the logs assumes: that the state holds all that drove the action and the outcome."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import listed
from optdeceive.evaluation.tabular.association import Association, Stratified
from optdeceive.evaluation.tabular.covariates import joint_scores, views
from optdeceive.evaluation.tabular.logs import Logs
from optdeceive.evaluation.unused import ROW_ORDER
from optdeceive.io.table import Column

FALSE_ALARMS = 1e-3  # of each test, over all that it tries
SUSPICIOUS = 0.05  # a chance that counts, once a column is known to go with the action or with the outcome
INSEPARABLE = 0.5  # a column that explains this share of the actions cannot be told apart from them
COMMON_ACTIONS = 8  # each gets a test of its own, and the others share one
JOINT_ACTIONS = 3  # the commonest, which all the columns together are asked to predict
TOGETHER = ""  # stands for all the unused columns, and can be no heading
FEWEST_ROWS = 20  # of a pair, for the test of history, since one long stay in a state resembles a memory

HISTORY = "what follows a state seems to depend on the {} before it, so the states may hide something that matters"
VARYING = "the logged probabilities vary within a state, so the logging policy knew something that the states lack"
CONFOUNDED = "the unused {} may have driven both the actions and their outcomes"


class ColumnTest(NamedTuple):
    """How an unused column goes with the action, given the state, and with the outcome, given both."""

    action: Association
    outcome: Association
    levels: Ints  # the view of the column that tells most about the outcome


@dataclass(frozen=True, eq=False)
class Assumptions:
    logs: Logs
    unused: Mapping[str, Column]

    @cached_property
    def doubt(self) -> str | None:
        """Why the model's estimates cannot have an interval, if the logs show a reason."""
        if self.confounders:
            return CONFOUNDED.format(listed(self.confounders))
        return VARYING if self._informed_logger() else self._history()

    @cached_property
    def _column_tests(self) -> dict[str, ColumnTest]:
        if not self.unused:
            return {}
        on_action = Stratified(self.logs.states.codes[self.logs.pairs], list(self._action_marks()))
        columns = dict(self.unused)
        if self._sorted_by_reward():
            columns.pop(ROW_ORDER, None)
        groupings = {name: views(column) for name, column in columns.items()}
        columns.pop(ROW_ORDER, None)
        scores = (
            score for own in on_action.responses[:JOINT_ACTIONS] for score in joint_scores(columns, own.residuals)
        )
        groupings[TOGETHER] = [view for score in scores for view in views(score)]
        return {
            name: ColumnTest(_strongest(on_action, own)[0], *_strongest(self._on_outcome, own))
            for name, own in groupings.items()
            if own
        }

    def _sorted_by_reward(self) -> bool:
        """Within each pair. The rows' order is then no order in time."""
        order = np.argsort(self.logs.pairs, kind="stable")
        changes = np.diff(self.logs.episodes.rewards[order])[np.diff(self.logs.pairs[order]) == 0]
        return bool((changes >= 0).all() or (changes <= 0).all())

    @cached_property
    def confounders(self) -> list[str]:
        tests = self._column_tests
        telling = {
            name: test
            for name, test in tests.items()
            if min(test.action.chance, test.outcome.chance) <= FALSE_ALARMS / len(tests)
        }
        found = []
        for name, (action, outcome, _) in telling.items():
            both = max(action.chance, outcome.chance) <= SUSPICIOUS / len(telling)
            # Tables are often sorted by their actions, so there the order must also show in the outcomes.
            if both or (action.explained >= INSEPARABLE and name != ROW_ORDER):
                found.append(name)
        if found == [TOGETHER]:
            return [name for name in self.unused if name != ROW_ORDER]
        return [name for name in found if name != TOGETHER]

    @cached_property
    def imbalance(self) -> Floats:
        """How much of each pair's mean reward is owed to its rows differing from its state's in the unused columns.

        A confounder that is too weak for the test to name still shifts the estimates by this much.
        """
        logs = self.logs
        pairs = logs.pairs
        states = logs.states.codes
        shifts = np.zeros(len(states))
        for name, (action, outcome, levels) in self._column_tests.items():
            if name != TOGETHER and min(action.chance, outcome.chance) <= SUSPICIOUS:
                residuals = logs.episodes.rewards - _means(logs.episodes.rewards, pairs)[pairs]
                # The pairs' means have already taken up the share of the effect that goes with the action.
                effects = _means(residuals, levels)[levels] / (1 - min(action.explained, INSEPARABLE))
                shifts += _means(effects, pairs) - _means(effects, states[pairs])[states]
        return shifts

    def _informed_logger(self) -> bool:
        """Weights serve a bandit well. Episodes need the model, so it stays unless the outcomes vary too."""
        episodes = self.logs.episodes
        if episodes.probabilities is None or self.logs.steady_probabilities is not None:
            return False
        if episodes.horizon == 1:
            return True
        excess = episodes.probabilities / _means(episodes.probabilities, self.logs.pairs)[self.logs.pairs]
        return _strongest(self._on_outcome, views(excess))[0].chance <= SUSPICIOUS

    def _history(self) -> str | None:
        """The Markov property: the earlier action and the earlier state tell nothing more about the outcome."""
        logs = self.logs
        rows = np.flatnonzero((logs.episodes.steps > 0) & (np.bincount(logs.pairs) >= FEWEST_ROWS).take(logs.pairs))
        if not len(rows):
            return None
        on_outcome = Stratified(logs.pairs[rows], [outcome[rows] for outcome in self._outcomes])
        earlier = logs.pairs[rows - 1]
        parts = {"action": logs.actions, "state": logs.states}
        for name, part in parts.items():
            if on_outcome.association(part.codes.take(earlier)).chance <= FALSE_ALARMS / len(parts):
                return HISTORY.format(name)
        return None

    @cached_property
    def _on_outcome(self) -> Stratified:
        return Stratified(self.logs.pairs, self._outcomes)

    @cached_property
    def _outcomes(self) -> list[Floats]:
        """The reward, and a random number for each next state. Where that is unknown, the pair's mean stands in."""
        logs = self.logs
        if logs.episodes.horizon == 1:
            return [logs.episodes.rewards]
        followed = np.bincount(logs.edges) * (logs.edge_targets <= logs.size)
        moves = np.maximum(np.bincount(logs.edge_pairs, followed), 1)
        found = [logs.episodes.rewards]
        for marks in np.random.default_rng(0).standard_normal((2, logs.size + 2)):
            of_edges = marks[logs.edge_targets]
            means = np.bincount(logs.edge_pairs, followed * of_edges) / moves
            found.append(np.where(followed > 0, of_edges, means[logs.edge_pairs]).take(logs.edges))
        return found

    def _action_marks(self) -> Iterator[Floats]:
        actions = self.logs.actions.codes[self.logs.pairs]
        common = np.argsort(-np.bincount(actions), kind="stable")
        for action in common[: 1 if len(common) == 2 else COMMON_ACTIONS]:
            yield 1.0 * (actions == action)
        if len(common) > COMMON_ACTIONS:
            yield np.random.default_rng(0).standard_normal(len(common))[actions]


def _strongest(responses: Stratified, groupings: list[Ints]) -> tuple[Association, Ints]:
    """The association of the most telling view, allowing for the choice, and that view."""
    found = [responses.association(levels) for levels in groupings]
    best = int(np.argmin([own.chance for own in found]))
    return Association(len(groupings) * found[best].chance, max(own.explained for own in found)), groupings[best]


def _means(values: Floats, groups: Ints) -> Floats:
    return np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
