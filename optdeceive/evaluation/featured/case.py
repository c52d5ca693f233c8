"""The evaluation of logs with features and labelled actions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import orjson
from scipy import sparse

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats, Ints, Sparse, dot
from optdeceive.core.labels import Coded
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.threads import in_threads
from optdeceive.evaluation.candidates import shows_every_action
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate, Gap
from optdeceive.evaluation.featured.features import Features
from optdeceive.evaluation.featured.policies import Policy
from optdeceive.evaluation.featured.regression import CrossFit
from optdeceive.evaluation.probabilities import local_shortfall
from optdeceive.evaluation.support import Assessment
from optdeceive.evaluation.weights import BY_WEIGHTS, NO_BASELINE, Baseline, weighed_labels

REGRESSION = "a regression's bias cannot be bounded from the logs"
SEARCHED_ROWS = 20_000  # for regions that the weights lack; in longer logs their mean shows the small ones
HELD_PREDICTIONS = 20_000_000  # rows × policies whose predictions are held at once


@dataclass(frozen=True, eq=False)
class Featured:
    episodes: Episodes
    features: Features
    actions: Coded
    policies: Sequence[Policy]
    chosen: tuple[str, ...]
    _known: list[Assessment] = field(default_factory=list, init=False)

    method: ClassVar = "features"
    logs_name: ClassVar = "logs with features"
    stationary: ClassVar = False  # each step has a regression of its own
    offered: ClassVar = *BY_WEIGHTS, "fitted_q"

    def __post_init__(self) -> None:
        numbers = len(self.actions.names) * self.features.width**2
        limits.require_within(numbers, limits.REGRESSION, "actions × regressors²", "List fewer `states`.")

    @staticmethod
    def usual(weighable: bool) -> tuple[str, ...]:
        return BY_WEIGHTS if weighable else ("fitted_q",)

    def rewarded(self, rewards: Floats) -> "Featured":
        return replace(self, episodes=replace(self.episodes, rewards=rewards))

    def inputs(self) -> tuple[Floats, Floats]:
        """Each row's regressors and action, for a model of the rewards."""
        rows = len(self.actions)
        numbers = rows * (self.features.width + len(self.actions.names))
        limits.require_within(numbers, limits.LEARNED_NUMBERS, "steps × features", "Use a sample of the episodes.")
        taken = np.equal.outer(self.actions.codes, range(len(self.actions.names)))
        return self.features.design(np.arange(rows)), taken.astype(float)

    def design(self) -> Sparse:
        """The regressors, in columns of their own for each action."""
        regressors = self.inputs()[0]
        rows, width = regressors.shape
        columns = self.actions.codes[:, None] * width + np.arange(width)
        return sparse.csr_array((regressors.ravel(), columns.ravel(), np.arange(rows + 1) * width))

    def content(self) -> Iterator[Any]:
        yield from self.episodes.content()
        yield from self.features.content()
        yield orjson.dumps(self.actions.names)
        yield np.ascontiguousarray(self.actions.codes, dtype="<i4")
        for policy in self.policies:
            yield orjson.dumps(policy.name)
            yield np.ascontiguousarray(policy.entries, dtype="<i4")
            if policy.probabilities is not None:  # rounded, since a function's last digits differ between machines
                yield np.ascontiguousarray(policy.probabilities, dtype="<f4")

    @cached_property
    def _shows_every_action(self) -> bool:
        return shows_every_action(np.bincount(self.actions.codes))

    @cached_property
    def _cells(self) -> tuple[Ints, list[Ints]]:
        """Some rows, and for each feature the cell of its values that they fall in."""
        rows = np.arange(0, len(self.actions), len(self.actions) // SEARCHED_ROWS + 1)
        return rows, self.features.cells(rows)

    def _gap(self, policy: Policy) -> Gap:
        """What is plain without weights: actions that were never logged, and states that the policy does not list."""
        if policy.unknown is None:
            return Gap()
        missing_by_chance = self.episodes.probabilities is not None and not self._shows_every_action
        lost = policy.unlisted() if missing_by_chance else policy.novel(len(self.actions.names))
        return Gap(min(dot(lost, self.episodes.discounts) / len(self.episodes), 1.0), policy.unknown)

    def _assess(self, searched: tuple[Ints, list[Ints]], given: tuple[Policy, Baseline]) -> Assessment:
        policy, baseline = given
        episodes = self.episodes
        gap = self._gap(policy)
        estimates = {}
        if "fitted_q" in self.chosen:
            value = float(baseline.state_values[episodes.bounds[:-1]].mean())
            estimates["fitted_q"] = Estimate(value, len(episodes), doubt=REGRESSION, gap=gap)
        if episodes.probabilities is not None:
            chances = policy.chances(self.actions.codes)
            rows, cells = searched
            shortfall = local_shortfall(chances[rows] / episodes.probabilities[rows], cells)
            estimates |= weighed_labels(episodes, chances, baseline, gap, shortfall * len(chances) / len(episodes))
        return Assessment(estimates)

    def _assessed(self, settings: Settings) -> list[Assessment]:
        batch = max(HELD_PREDICTIONS // len(self.actions), 1)
        while policies := self.policies[len(self._known) : len(self._known) + batch]:
            settings.tick(f"evaluating {policies[0].name}")
            baselines = [NO_BASELINE] * len(policies)
            if {"fitted_q", "doubly_robust"} & set(self.chosen):
                baselines = CrossFit(self.episodes, self.features, self.actions, policies).baselines(settings)
            assess = partial(self._assess, self._cells)
            self._known.extend(in_threads(assess, list(zip(policies, baselines, strict=True))))
        return self._known

    def run(self, settings: Settings) -> Candidate:
        self._assessed(settings)
        return Candidate(backend=compiled.backend())

    def diagnostics(self, certificate: Mapping[str, Any]) -> dict[str, Any]:
        return {"actions": len(self.actions.names), "features": len(self.features.columns)}

    def assessments(self, certificate: Mapping[str, Any]) -> dict[str, Assessment]:
        """They are formulas of the data, and need no certificate."""
        return {policy.name: own for policy, own in zip(self.policies, self._assessed(UNLIMITED), strict=True)}
