"""The classical estimators of one policy's return."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats, dot, sums
from optdeceive.core.errors import quoted
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads
from optdeceive.evaluation import kernels
from optdeceive.evaluation.candidates import Policy
from optdeceive.evaluation.decision import Assessment
from optdeceive.evaluation.estimates import Estimate, effective
from optdeceive.evaluation.logs import Logs
from optdeceive.evaluation.model import Model

BY_WEIGHTS = "doubly_robust", "per_decision", "weighted", "ordinary"
BY_MODEL = "fitted_q", "dice"


class Tabular:
    def __init__(self, logs: Logs, discount: float) -> None:
        self.logs, self.discount, self.episodes = logs, discount, logs.episodes
        steps = min(self.episodes.horizon, 40 / (1 - discount) if discount < 1 else np.inf)
        remedy = "Give a shorter `horizon`, or group the states into fewer."
        limits.require_within(steps * len(logs.edge_pairs), limits.BACKUPS, "steps × distinct transitions", remedy)

    def _run(self, kernel: compiled.Kernel, *arguments: object) -> Floats:
        chosen = compiled.fitting(kernel, 10 * len(self.logs.edges))
        return chosen(self.episodes.bounds, self.logs.edges, self.episodes.rewards, *arguments)

    @cached_property
    def _tallies(self) -> tuple[Floats, Floats, Floats]:
        totals, returns = np.zeros((2, len(self.logs.edge_pairs), 2)), np.empty(len(self.episodes))
        return totals, returns, self._run(kernels.tally, self.discount, totals, returns)

    @property
    def logged(self) -> Estimate:
        return Estimate.mean(self._tallies[1], len(self.episodes))

    @cached_property
    def model(self) -> Model:
        return Model(self.logs, self._tallies[0].sum(axis=0), self.discount)

    @cached_property
    def _halves(self) -> list[Model]:
        return [Model(self.logs, totals, self.discount) for totals in self._tallies[0]]

    def assess_all(
        self, policies: Sequence[Policy], names: Sequence[str], settings: Settings
    ) -> list[tuple[Assessment, Floats]]:
        """Each with its flows. Fitted Q is always among the estimates, since it measures the coverage."""

        def assess(policy: Policy) -> tuple[Assessment, Floats]:
            found, flows = self._fitted(policy, settings)
            if self.episodes.probabilities is not None:
                found = self._weighted(policy, found, "doubly_robust" in names, settings)
            return found, flows

        return in_threads(assess, policies, lambda done: settings.report(f"evaluating: {done}"))

    def _fitted(self, policy: Policy, settings: Settings) -> tuple[Assessment, Floats]:
        """Its influences are the delta method's. Flow that leaves the logs may earn any return that they show."""
        logs, model, horizon, (lowest, highest) = self.logs, self.model, self.episodes.horizon, self._tallies[2]
        chances, missing = model.completed(policy.chances)
        values = [np.zeros(logs.size + 2), *(np.append(own, [0, 0]) for _, own in model.backups(chances, settings))]
        blind, sources = model.by_state(chances * (model.moved == 0)), model.state[logs.edge_pairs]
        total, ahead, lost, worth = np.zeros(logs.size), np.zeros(len(sources)), np.zeros(logs.size), 0.0
        for step, visits in enumerate(model.visits(chances, settings)):
            now, then = (values[min(horizon - step - later, len(values) - 1)] for later in (0, 1))
            leaving = visits * np.minimum(missing + blind * (step < horizon - 1), 1)
            total, lost, worth = total + visits, lost + leaving, worth + dot(leaving, now[:-2])
            ahead += visits.take(sources) * then.take(logs.edge_targets)
        flows, pairs, count = chances * total[model.state], logs.edge_pairs, len(self.episodes)
        ahead *= self.discount / np.maximum(total, 1e-300)[sources]  # the mean value after each edge
        surprises = (ahead - sums(model.edge_chances * ahead, pairs, len(flows))[pairs]) * (model.edge_chances > 0)
        ratios = flows / model.counts
        offsets = surprises * (model.counts / np.maximum(model.moved, 1))[pairs] - model.rewards[pairs]
        found = np.empty((2, count))
        squares = float(self._run(kernels.influences, np.column_stack([ratios[pairs], offsets]), found))
        starts = values[-1][logs.starts]
        # A pair's own steps understate its spread, most of all if it has one. So each gets one more, of the usual size.
        freedom = (model.counts - 1)[flows > 0].sum()
        usual = ((squares + (highest - lowest) ** 2) / (freedom + 1)) ** 0.5
        influences = np.append(found[0] + (starts - starts.mean()) / count, ratios * usual)
        uncovered = float(lost.sum())
        below, above = max(worth - uncovered * lowest, 0), max(uncovered * highest - worth, 0)
        estimate = Estimate(float(starts.mean()), influences, count, effective(found[1]), below, above)
        going = dot(chances * visits[model.state], model.moves.sum(axis=1)) if step == horizon - 1 else 0.0
        return Assessment({"fitted_q": estimate}, min(uncovered, 1.0), self._gap(policy, lost), going), flows

    def _gap(self, policy: Policy, lost: Floats) -> str | None:
        if not lost.any():
            return None
        name = quoted(self.logs.states.names[state := int(lost.argmax())])
        return f"the logs lack its action in {name}" if policy.listed[state] else f"it has no action in {name}"

    def _baselines(self, policy: Policy, settings: Settings) -> tuple[Floats, Floats]:
        """Worths and values from each half, for the other. A value is the mean of the worths to be subtracted."""
        both = []
        for model in self._halves:
            worths, values = map(
                np.array, zip(*model.backups(model.completed(policy.chances)[0], settings), strict=True)
            )
            both.append((np.where(model.counts > 0, worths, values[:, model.state]), values))
        steps = np.arange(max(len(values) for _, values in both))
        worths, values = (
            np.array([own.take(steps, 0, mode="clip") for own in part]) for part in zip(*both, strict=True)
        )
        # Where half the logs lack an action, it is worth the state's value, and so the mean moves a little.
        unknown = 1 - self.model.by_state(policy.chances)
        shares = (policy.chances, self.model.state, np.arange(len(policy.chances) + 1))
        means = worths.reshape(-1, len(policy.chances)) @ sparse.csr_array(
            shares, (len(policy.chances), self.logs.size)
        )
        return worths, means.reshape(values.shape) + unknown * values

    def _weighted(self, policy: Policy, modelled: Assessment, robust: bool, settings: Settings) -> Assessment:
        """The weights should average 1. What they lack may earn any return that the logs show.

        Where they surely lack little, the actions that the logs miss are only rare, and not ruled out.
        """
        logs, (_, returns, (lowest, highest)), found = self.logs, self._tallies, np.empty((4, len(self.episodes)))
        baselines = self._baselines(policy, settings) if robust else (np.empty((2, 0, 0)),) * 2
        places = np.column_stack([logs.edge_pairs, self.model.state[logs.edge_pairs]])
        given = self.episodes.probabilities, places, policy.chances, self.discount, self.episodes.horizon
        self._run(kernels.weigh, *given, *baselines, found)
        (weights, means, plain, corrected), fitted = found, modelled.estimates["fitted_q"]
        uncovered = min(modelled.uncovered, max(1 - Estimate.mean(means, 0).interval[0], 0))
        share = uncovered / (modelled.uncovered or 1)

        def unbiased(terms: Floats, own: Floats) -> Estimate:
            lacking = max(1 - float(own.mean()), uncovered)
            return Estimate.mean(terms, effective(own), lacking * max(-lowest, 0), lacking * max(highest, 0))

        shares, count = weights / (weights.sum() or 1), len(weights)
        value, lacking = dot(shares, returns), max(1 - float(weights.mean()), uncovered)
        bias = lacking * max(value - returns.min(), 0), lacking * max(returns.max() - value, 0)
        estimates = {
            "fitted_q": fitted,
            "ordinary": unbiased(weights * returns, weights),
            "weighted": Estimate(value, shares * (returns - value), count, effective(weights), *bias),
            "per_decision": unbiased(plain, means),
            "doubly_robust": Estimate.mean(corrected, effective(means), share * fitted.below, share * fitted.above),
        }
        return replace(modelled, estimates=estimates, uncovered=uncovered)
