"""The evaluation of numeric logs. The learned models' rollouts are its certificate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import orjson

from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.evaluation.continuous.fitted import FittedQ
from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.continuous.logs import Steps
from optdeceive.evaluation.continuous.policies import Policy
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate, Gap
from optdeceive.evaluation.support import Assessment
from optdeceive.evaluation.weights import BY_WEIGHTS, NO_BASELINE, UNBOUNDED, Baseline, weighed
from optdeceive.learn.keys import require_extra

LEARNED = "dynamics", "vlbm"
ROLLOUTS = 256
UNKNOWN_BIAS = "a fitted model's bias cannot be bounded from the logs"
MOST_BEYOND = 0.005  # of a policy's actions
BEYOND = "its actions lie beyond any that were logged"
NOISELESS = "it has no noise, so no logged action matches it, and weights cannot judge it"
GAP = "its steps lie far from any that were logged"


@dataclass(frozen=True, eq=False)
class Numeric:
    steps: Steps
    policies: Sequence[Policy]
    chosen: tuple[str, ...]
    learning: Learning
    _known: list[Assessment] = field(default_factory=list, init=False)

    method: ClassVar = "continuous"
    stationary: ClassVar = True
    logs_name: ClassVar = "numeric logs"
    offered: ClassVar = *LEARNED, "fitted_q", *BY_WEIGHTS

    @staticmethod
    def usual(weighable: bool) -> tuple[str, ...]:
        return ("vlbm", "per_decision", "weighted", "ordinary") if weighable else ("vlbm",)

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

    def _assess(self, policy: Policy, fitter: FittedQ, settings: Settings) -> Assessment:
        """By the estimators that are formulas of the data."""
        steps = self.steps
        episodes = self.episodes
        noise = np.random.default_rng(0).standard_normal(steps.actions.shape)
        acted = steps.standard(steps.states, policy.act(steps.states, noise))
        estimates = {}
        baseline = NO_BASELINE
        unfinished = None
        if {"fitted_q", "doubly_robust"} & set(self.chosen):
            fit = fitter.fit(policy, settings)
            baseline = fit.baseline
            unfinished = fit.unfinished
            gap = Gap(steps.remote_share(acted, episodes.discounts), GAP)
            fault = "the iteration diverged" if fit.diverged else None
            estimates["fitted_q"] = Estimate(fit.value, len(episodes), doubt=UNKNOWN_BIAS, gap=gap, fault=fault)
        if episodes.probabilities is not None:
            estimates |= self._weighed(policy, baseline, steps.beyond_share(acted))
        return Assessment(estimates, unfinished)

    def _weighed(self, policy: Policy, baseline: Baseline, beyond: float) -> dict[str, Estimate]:
        """Past the logged actions, a reward often falls without limit. So even a small share there is too much."""
        steps = self.steps
        episodes = self.episodes
        unseen = min(beyond * len(steps.actions) / len(episodes), 1.0)
        densities = policy.densities(steps.states, steps.actions)
        estimates = weighed(episodes, densities, baseline, Gap(beyond, BEYOND), unseen)
        _, spreads = policy.law(steps.states)
        if not spreads.all():
            return {name: replace(own, gap=Gap(), fault=NOISELESS) for name, own in estimates.items()}
        if beyond > MOST_BEYOND and not episodes.has_reward_scale:
            return {name: own.doubted(UNBOUNDED.format(beyond)) for name, own in estimates.items()}
        return estimates

    def _assessed(self, settings: Settings) -> list[Assessment]:
        fitter = FittedQ(self.steps)
        for policy in self.policies[len(self._known) :]:
            settings.tick(f"evaluating {policy.name}")
            self._known.append(self._assess(policy, fitter, settings))
        return self._known

    def run(self, settings: Settings) -> Candidate:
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

    def _rollouts(self, certificate: Mapping[str, Any], name: str) -> tuple[Floats, Floats]:
        """A row for each policy, and the model's errors on the held-out episodes."""
        numbers = Reader(certificate).floats(name, len(self.policies) * (ROLLOUTS + 2) + 2)
        return numbers[:-2].reshape(len(self.policies), -1), numbers[-2:]

    def diagnostics(self, certificate: Mapping[str, Any]) -> dict[str, float]:
        """The first learned model's errors on the held-out episodes."""
        learned = [name for name in self.chosen if name in LEARNED]
        if not learned:
            return {}
        in_mean, in_spread = self._rollouts(certificate, learned[0])[1].tolist()
        return {"held_out_error": in_mean, "held_out_unexplained": in_spread}

    def assessments(self, certificate: Mapping[str, Any]) -> dict[str, Assessment]:
        """The first learned model also says whether a policy outlasts the horizon."""
        found = list(self._assessed(UNLIMITED))
        for name in filter(LEARNED.__contains__, reversed(self.chosen)):
            for at, (*returns, remote, unfinished) in enumerate(self._rollouts(certificate, name)[0].tolist()):
                value = float(np.mean(returns))
                estimate = Estimate(value, len(self.episodes), doubt=UNKNOWN_BIAS, gap=Gap(remote, GAP))
                found[at] = Assessment({**found[at].estimates, name: estimate}, unfinished)
        return {policy.name: own for policy, own in zip(self.policies, found, strict=True)}
