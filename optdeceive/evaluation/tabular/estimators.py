"""The classical estimators of one policy's return."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats, dot, sums
from optdeceive.core.errors import quoted
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads
from optdeceive.evaluation import kernels
from optdeceive.evaluation.candidates import shows_every_action
from optdeceive.evaluation.estimates import Estimate, Gap, Moments, Sides, Uncertainty, effective
from optdeceive.evaluation.support import Assessment
from optdeceive.evaluation.tabular.candidates import Policy
from optdeceive.evaluation.tabular.logs import Logs
from optdeceive.evaluation.tabular.model import Model
from optdeceive.evaluation.weights import NO_BASELINE, Baseline, weighed_labels
from optdeceive.markov.assembly import SUM_TOLERANCE


class Tabular:
    def __init__(self, logs: Logs) -> None:
        self.logs, self.discount, self.episodes = logs, logs.episodes.discount, logs.episodes
        totals = np.zeros((2, len(logs.edge_pairs), 2))
        self.episodes.run(kernels.tally, logs.edges, self.episodes.halves, totals)
        self.model, *self._halves = (Model(logs, own, self.discount) for own in (totals.sum(axis=0), *totals))

    @cached_property
    def _unfiltered(self) -> bool:
        """Whether the pairs that the logs lack are as rare as their single ones imply, by Good and Turing's rule."""
        model = self.model
        chances = np.bincount(self.logs.pairs, self.episodes.probabilities) / model.counts
        expected = dot(model.by_state(model.counts), np.maximum(1 - model.by_state(chances), 0))
        return expected <= 2 * int(np.count_nonzero(model.counts == 1)) + 10

    def assess_all(
        self, policies: Sequence[Policy], robust: bool, settings: Settings
    ) -> list[tuple[Assessment, Floats]]:
        """Each with its flows. Fitted Q is always among the estimates, since it shows where a policy goes."""

        def assess(policy: Policy) -> tuple[Assessment, Floats]:
            found, flows = self._fitted(policy, settings)
            if self.episodes.probabilities is None:
                return found, flows
            baseline = self._baseline(policy, settings) if robust else NO_BASELINE
            gap = self._gap_in_weights(policy, found.estimates["fitted_q"].gap, flows)
            by_weights = weighed_labels(self.episodes, policy.chances.take(self.logs.pairs), baseline, gap)
            return replace(found, estimates={**found.estimates, **by_weights}), flows

        return in_threads(assess, policies, lambda done: settings.report(f"evaluating: {done}"))

    def _fitted(self, policy: Policy, settings: Settings) -> tuple[Assessment, Floats]:
        """Its influences are the delta method's. Flow that leaves the logs may earn any return that they show."""
        logs, model, horizon, (lowest, highest) = self.logs, self.model, self.episodes.horizon, self.episodes.extremes
        chances, missing = model.completed(policy.chances)
        values = [np.zeros(logs.size + 2), *(np.append(own, [0, 0]) for _, own in model.backups(chances, settings))]
        blind, sources = model.by_state(chances * (model.moved == 0)), model.state[logs.edge_pairs]
        total, ahead, lost, worth = np.zeros(logs.size), np.zeros(len(sources)), np.zeros(logs.size), 0.0
        rarity, crowding = model.by_state(chances**2 / model.counts), 0.0
        for step, visits in enumerate(model.visits(chances, settings)):
            now, then = (values[min(horizon - step - later, len(values) - 1)] for later in (0, 1))
            leaving = visits * np.minimum(missing + blind * (step < horizon - 1), 1)
            total, lost, worth = total + visits, lost + leaving, worth + dot(leaving, now[:-2])
            crowding = max(crowding, dot(visits**2, rarity))  # one rare step can decide all that follow
            ahead += visits.take(sources) * then.take(logs.edge_targets)
        flows, pairs, count = chances * total[model.state], logs.edge_pairs, len(self.episodes)
        ahead *= self.discount / np.maximum(total, 1e-300)[sources]  # the mean value after each edge
        surprises = (ahead - sums(model.edge_chances * ahead, pairs, len(flows))[pairs]) * (model.edge_chances > 0)
        ratios = flows / model.counts
        offsets = surprises * (model.counts / np.maximum(model.moved, 1))[pairs] - model.rewards[pairs]
        found = np.empty((2, count))
        squares = float(
            self.episodes.run(kernels.influences, logs.edges, np.column_stack([ratios[pairs], offsets]), found)
        )
        starts = values[-1][logs.starts]
        # A pair's own steps understate its spread, most of all if it has one. So each gets one more, of the usual size.
        freedom = (model.counts - 1)[flows > 0].sum()
        usual = ((squares + (highest - lowest) ** 2) / (freedom + 1)) ** 0.5
        uncovered = float(lost.sum())
        kish = effective(found[1])
        samples = min(kish, 1 / crowding)
        value = float(starts.mean())
        terms = starts + count * found[0]
        noise = ratios * usual
        uncertainty = Uncertainty(
            terms,
            Moments.of_mean(terms, self.episodes.clusters).with_noise(noise),
            weights=found[1],
            leverage=kish / samples / found[1].sum(),
            reach=Sides.within(self.episodes.extremes, value),
            limits=self.episodes.limits,
            clusters=self.episodes.clusters,
            bias=Sides(max(worth - uncovered * lowest, 0), max(uncovered * highest - worth, 0)),
            noise=noise,
        )
        estimate = Estimate(value, samples, uncertainty, gap=self._gap(policy, lost))
        going = dot(chances * visits[model.state], model.moves.sum(axis=1)) if step == horizon - 1 else 0.0
        return Assessment({"fitted_q": estimate}, going), flows

    def _gap(self, policy: Policy, lost: Floats) -> Gap:
        """From the flow that leaves the logs in each state."""
        if not lost.any():
            return Gap()
        state = int(lost.argmax())
        name = quoted(self.logs.states.names[state])
        place = f"the logs lack its action in {name}" if policy.listed[state] else f"it has no action in {name}"
        return Gap(min(float(lost.sum()), 1.0), place)

    def _gap_in_weights(self, policy: Policy, gap_in_model: Gap, flows: Floats) -> Gap:
        """Weights need no example of each pair. They lack only what the logging policy would never do."""
        if not (gap_in_model.share and self._unfiltered):
            return gap_in_model
        model = self.model
        impossible = 1.0 * ~policy.listed
        if shows_every_action(np.bincount(self.logs.actions.codes, model.counts)):
            impossible = np.maximum(impossible, policy.novel)
        if (logged := self.logs.steady_probabilities) is not None:
            all_shown = model.by_state(logged) >= 1 - SUM_TOLERANCE
            impossible = np.maximum(impossible, all_shown * model.completed(policy.chances)[1])
        return self._gap(policy, impossible * model.by_state(flows))

    def _baseline(self, policy: Policy, settings: Settings) -> Baseline:
        episodes = self.episodes
        pairs = self.logs.pairs
        baseline = Baseline(*np.empty((2, len(pairs))))
        look_up = compiled.fitting(kernels.look_up, 2 * len(pairs))
        entries = pairs, self.model.state.take(pairs)
        for own, tables, found in zip(entries, self._tables(policy, settings), baseline, strict=True):
            look_up(episodes.bounds, own, episodes.halves, episodes.horizon, tables, found)
        return baseline

    def _tables(self, policy: Policy, settings: Settings) -> tuple[Floats, Floats]:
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
