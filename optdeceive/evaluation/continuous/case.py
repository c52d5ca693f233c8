"""The evaluation of numeric logs. The learned models' rollouts are its certificate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import orjson

from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import InputError
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.evaluation.continuous.fitted import FittedQ
from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.continuous.logs import Steps
from optdeceive.evaluation.continuous.policies import Policy
from optdeceive.evaluation.decision import Assessment
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate
from optdeceive.evaluation.weights import BY_WEIGHTS, NO_BASELINES, weighed
from optdeceive.learn.keys import require_extra

LEARNED = "dynamics", "vlbm"
ROLLOUTS = 256
LEAST_DOUBT = 0.2  # of the distance from the logs' return to a model's estimate
GAP = "its steps lie far from any that were logged"
NO_PROGRAM = "numeric logs have no program", "Solve them without a solver."


@dataclass(frozen=True, eq=False)
class Numeric:
    steps: Steps
    policies: Sequence[Policy]
    chosen: tuple[str, ...]
    learning: Learning
    _known: list[Assessment] = field(default_factory=list, init=False)

    method: ClassVar = "continuous"
    stationary: ClassVar = True
    usual: ClassVar = "vlbm", *BY_WEIGHTS[1:]
    offered: ClassVar = *LEARNED, "fitted_q", *BY_WEIGHTS

    @property
    def episodes(self) -> Episodes:
        return self.steps.episodes

    def rewarded(self, rewards: Floats) -> "Numeric":
        return replace(self, steps=replace(self.steps, episodes=replace(self.episodes, rewards=rewards)))

    def design(self) -> Floats:
        return self.steps.features(self.steps.own)

    def inputs(self) -> tuple[Floats, Floats]:
        return self.steps.own[:, : (size := self.steps.states.shape[1])], self.steps.own[:, size:]

    def content(self) -> Iterator[Any]:
        yield self.episodes.identity(self.steps.states, self.steps.actions)
        for policy in self.policies:
            yield orjson.dumps(policy.name)
            yield np.array(policy.law(self.steps.states[:: len(self.steps.states) // 50 + 1]), dtype="<f4")

    def _doubted(self, estimate: Estimate, bias: float, share: float) -> Estimate:
        """A model errs most on the policies that earn least like the logs."""
        doubt = abs(bias) + max(share, LEAST_DOUBT) * abs(estimate.value - self.episodes.logged.value)
        return replace(estimate, below=doubt, above=doubt)

    def _assessed(self, settings: Settings) -> list[Assessment]:
        """By the estimators that are formulas of the data. Coverage is that of its actions in logged states."""
        steps, episodes, fitter, rows = (
            self.steps,
            self.episodes,
            FittedQ(self.steps),
            np.arange(len(self.steps.states)),
        )
        noise = np.random.default_rng(0).standard_normal(steps.actions.shape)
        for policy in self.policies[len(self._known) :]:
            settings.tick(f"evaluating {policy.name}")
            acted, estimates, baselines = (
                steps.standard(steps.states, policy.act(steps.states, noise)),
                {},
                NO_BASELINES,
            )
            unfinished = None
            if {"fitted_q", "doubly_robust"} & set(self.chosen):
                fitted, baselines, unfinished = fitter.estimate(policy, settings)
                estimates["fitted_q"] = self._doubted(fitted, 0.0, 0.0)
            found = Assessment(estimates, steps.remote_share(acted, episodes.discounts), GAP, unfinished)
            if episodes.probabilities is not None:
                lookup = (
                    rows.astype(np.int32),
                    np.column_stack([rows, rows]),
                    policy.densities(steps.states, steps.actions),
                )
                found = weighed(episodes, lookup, baselines, found, False)
            self._known.append(found)
        return self._known

    def run(self, settings: Settings) -> Candidate:
        if settings.solver:
            raise InputError(*NO_PROGRAM)
        proof, backend = {}, "numpy"
        for name in filter(LEARNED.__contains__, self.chosen):
            require_extra("learn", f"the estimator {name}")
            from optdeceive.evaluation.continuous.rollouts import Learned
            from optdeceive.learn import loop

            unweighted = replace(self.episodes, discount=1.0, probabilities=None)  # a model serves for any of those
            identity = unweighted.identity(self.steps.states, self.steps.actions)
            proof[name] = Learned(self.steps, name, self.learning, identity, settings).evaluate(self.policies, ROLLOUTS)
            backend = loop.backend()
        self._assessed(settings)
        return Candidate({}, proof, backend=backend, seed=(settings.seed or 0) if proof else None)

    def assessments(self, certificate: Mapping[str, Any]) -> dict[str, Assessment]:
        """The first learned model also says where a policy goes, and so whether the logs cover it."""
        found, count = list(self._assessed(UNLIMITED)), len(self.episodes)
        for name in filter(LEARNED.__contains__, reversed(self.chosen)):
            numbers = Reader(certificate).floats(name, len(found) * (ROLLOUTS + 2) + 2)
            for at, (*returns, uncovered, unfinished) in enumerate(numbers[:-2].reshape(len(found), -1).tolist()):
                estimate = self._doubted(Estimate.mean(np.array(returns), count, 0.0), *numbers[-2:])
                estimate = replace(estimate, influences=estimate.influences * max(ROLLOUTS / count, 1) ** 0.5)
                found[at] = Assessment({**found[at].estimates, name: estimate}, uncovered, GAP, unfinished)
        return {policy.name: own for policy, own in zip(self.policies, found, strict=True)}
