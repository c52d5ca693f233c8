"""The noisy detector: its statistic, the simulated law of the noise's part in it, and the check.

This is the test of Krishnamurthy and Hoiles, but studentised. Theirs compares savings in money, so the rows with the
largest prices set the threshold for all. Here each saving is divided by its own standard deviation.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import OutOfTime
from optdeceive.core.labels import Coded
from optdeceive.core.problem import Status, Verdict
from optdeceive.core.records import Records
from optdeceive.core.sampling import chance_interval, disagree
from optdeceive.core.settings import Settings
from optdeceive.preference.choices import Choices, cost_of
from optdeceive.preference.evidence import Evidence
from optdeceive.preference.kernels.ratios import TIE, Budgets
from optdeceive.preference.kernels.simulation import count_rejections, noise_extremes
from optdeceive.preference.search import Certificate, Search
from optdeceive.preference.worst_cycles import find_bottlenecks

CELLS = 2**21  # random numbers at a time
HELD = 2**24  # draws of L at a time
TAIL = 0.025  # the chance of missing, at each end of an interval
RATES = ("size", "power")
HEADLINES = ("rejected", "statistic", "threshold", "p_value", *RATES)
LEAST_DEVIATION = 1e-9  # as a share of the expenditure: keeps finite the savings that the noise does not touch
CRITICAL_VALUES = ("critical_values", "critical_values_low", "critical_values_high")


def saving_deviations(prices: Floats, bundles: Floats, root: Floats) -> Floats:
    """For each t, the standard deviation of p_t · (w_t − w_s), which is the same for every other s."""
    deviations = math.sqrt(2) * np.hypot.reduce(prices @ root, axis=1, initial=0.0)
    return np.maximum(deviations, LEAST_DEVIATION * cost_of(prices, np.abs(bundles)))


def studentised(choices: Choices, root: Floats) -> Choices:
    """The same budgets, with each row's prices scaled so that its savings have a standard deviation of 1."""
    budgets = choices.budgets
    deviations = saving_deviations(budgets.prices, budgets.bundles, root)
    scaled = budgets._replace(prices=budgets.prices / deviations[:, None], spend=budgets.spend / deviations)
    return replace(choices, budgets=scaled)


@dataclass(frozen=True, eq=False)
class Detector:
    choices: Choices  # studentised
    root: Floats  # noise = root @ standard normals
    significance: float
    samples: int
    trials: int

    def _with(self, prices: Floats, bundles: Floats, spend: Floats) -> Choices:
        return replace(self.choices, budgets=Budgets(prices, bundles, spend, self.choices.budgets.quantities, False))

    @cached_property
    def gaps(self) -> Choices:
        """The choices with a further good that subtracts the expenditure, so that a "ratio" is p_t · (q_s − q_t)."""
        prices, bundles, spend = self.choices.budgets[:3]
        return self._with(np.c_[prices, -spend], np.c_[bundles, np.ones(len(spend))], np.ones(len(spend)))

    @property
    def rank(self) -> int:
        """The test rejects if fewer than this many draws of L reach the statistic: exactly when p ≤ significance."""
        return math.floor(self.significance * (self.samples + 1) + 1e-9)

    def _blocks(self, count: int, seed: int, stream: int, size: int) -> Iterator[tuple[slice, np.random.Generator]]:
        step = max(CELLS // (size * len(self.root)), 1)
        for begin in range(0, count, step):
            yield slice(begin, min(begin + step, count)), np.random.default_rng([seed, stream, begin])

    def extremes(self, settings: Settings) -> Iterator[tuple[Ints, Floats]]:
        """Some subjects at a time, and their sorted draws of L. Subjects of one size share the noise."""
        whitened = self.choices.budgets.prices @ self.root
        white = self._with(whitened, whitened, np.ones(len(whitened)))
        groups = replace(self.choices.by_budget, choices=white)
        for subjects in self._batches(HELD // self.samples):
            size, rows = int(white.sizes[subjects[0]]), np.zeros(len(white), dtype=int)
            rows[groups.leaders[subjects]] = np.arange(len(subjects))
            parts = []
            for span, random in self._blocks(self.samples, settings.seed or 0, 0, size):
                settings.tick(f"simulating noise: {span.start:,} of {self.samples:,} draws")
                noise = random.standard_normal((span.stop - span.start, len(self.root), size))
                parts.append(np.empty((len(subjects), len(noise))))
                groups[subjects].run(noise_extremes, noise, rows, parts[-1], passes=len(noise) * 5 / size)
            yield subjects, np.sort(np.hstack(parts), axis=1) + self.ties[subjects, None]

    def _batches(self, most: int) -> Iterator[Ints]:
        sizes = self.choices.sizes
        for size in np.unique(sizes[sizes > 1]):
            alike = np.flatnonzero(sizes == size)
            yield from np.array_split(alike, -(-len(alike) // max(most, 1)))

    @cached_property
    def ties(self) -> Floats:
        """For each subject, a saving that is only rounding. It is added to L."""
        prices, bundles = self.choices.budgets[:2]
        return TIE * self.choices.reduce(np.maximum, cost_of(prices, np.abs(bundles)))

    @cached_property
    def maximisers(self) -> Choices:
        """Cobb-Douglas, with each subject's mean budget shares. That has no demand for a free good, so a subject who
        meets one buys its mean bundle in fixed proportions."""
        choices, (prices, bundles, spend) = self.choices, self.choices.budgets[:3]
        bundles, spend, owners = np.maximum(bundles, 0) + 1e-150, np.maximum(spend, 0), choices.owners
        shares = choices.reduce(np.add, prices * bundles / cost_of(prices, bundles)[:, None])[owners]
        priced = (choices.reduce(np.minimum, prices.min(axis=1)) > 0)[owners, None]
        mix = np.divide(shares, prices, out=choices.reduce(np.add, bundles)[owners], where=priced)
        return self._with(prices, mix * (spend / cost_of(prices, mix))[:, None], spend)

    def rejections(self, thresholds: Floats, rational: bool, settings: Settings, of: Floats | None = None) -> Ints:
        """Of maximisers (or `of` other bundles), or of uniformly random choosers, seen through the noise."""
        choices, goods, name = self.choices, len(self.root), "size" if rational else "power"
        prices = choices.budgets.prices
        choosers = self.maximisers if of is None else self._with(prices, of, cost_of(prices, of))
        groups = replace(choices.by_budget, choices=choosers)
        counts = np.zeros(len(choices), dtype=int)
        for subjects in self._batches(len(choices)):
            size = int(choices.sizes[subjects[0]])
            for span, random in self._blocks(self.trials, settings.seed or 0, 1 + rational, size):
                settings.tick(f"simulating the {name}: {span.start:,} of {self.trials:,} trials")
                noise = self.root @ random.standard_normal((span.stop - span.start, goods, size))
                weights = random.standard_exponential((size, 0 if rational else len(noise), goods))
                arguments = weights, noise, thresholds[choices.owners], counts
                groups[subjects].run(count_rejections, *arguments, passes=2 * len(noise))
        return counts[groups.leaders]

    def statistics(self, evidence: Evidence) -> tuple[Floats, Any]:
        """φ is the least saving on the cycle, and the ranks show that no cycle has a greater one."""
        cycles, gaps = evidence.cycles("cycles"), self.gaps.budgets
        evidence.require(cycles.present == (self.choices.sizes > 1), "the statistic has no cycle")
        worst = cycles.reduce(np.maximum, cost_of(gaps.prices[cycles.nodes], gaps.bundles[cycles.successors]), np.nan)
        proved = self.choices.reduce(np.minimum, evidence.ranking("ranks", cycles.present).not_downwards)
        evidence.require(~(proved < worst), "the ranks allow a worse cycle than that of the statistic")
        return 0.0 - worst, cycles.listed

    def _critical_values(self, subjects: Ints, draws: Floats) -> tuple[Floats, Floats, Floats]:
        """The quantile of L among sorted draws, and the order statistics that hold the true one at 95%.

        Too few draws leave an end without such a statistic. One pair's normal law then bounds the quantile from below,
        and Bonferroni's inequality over all pairs from above.
        """
        from scipy.special import bdtrik, ndtri

        quantile = draws[:, -min(self.rank, self.samples)]
        few, many = (bdtrik(chance, self.samples, self.significance) for chance in (TAIL, 1 - TAIL))
        if (1 - self.significance) ** self.samples < TAIL:
            high = draws[:, -max(math.floor(few), 1)]
        else:
            sizes = self.choices.sizes[subjects]
            high = self.ties[subjects] - ndtri(self.significance / (sizes * (sizes - 1)))
        if self.significance**self.samples < TAIL:
            low = draws[:, -min(math.ceil(many) + 1, self.samples)]
        else:
            low = np.minimum(-ndtri(self.significance), 0.0)
        return quantile, np.minimum(low, quantile), np.maximum(high, quantile)

    def run(self, settings: Settings) -> Certificate:
        count = len(self.choices.subjects)
        ranks, cycles = find_bottlenecks(Search(self.gaps, settings), self.gaps.by_subject, np.inf, "the statistic")
        certificate: Certificate = {"ranks": ranks, "cycles": cycles}
        statistics = self.statistics(Evidence(self.gaps, certificate))[0]
        thresholds, reached = np.zeros((3, count)), np.full(count, self.samples)
        for subjects, draws in self.extremes(settings):
            thresholds[:, subjects] = self._critical_values(subjects, draws)
            reached[subjects] = (draws >= statistics[subjects, None]).sum(axis=1)
        certificate |= dict(zip(CRITICAL_VALUES, thresholds, strict=True))
        certificate |= {"reached": reached, "trials": np.zeros(1, dtype=int)}
        with suppress(OutOfTime):  # the verdict stands without them
            rates = {f"{name}_rejections": self.rejections(thresholds[0], name == "size", settings) for name in RATES}
            certificate |= rates | {"trials": np.array([self.trials])}
        return certificate

    def _trials_run(self, evidence: Evidence) -> int:
        return self.trials if evidence.numbers("trials", 1)[0] else 0

    def check(self, certificate: Mapping[str, Any]) -> Verdict:
        evidence, count = Evidence(self.gaps, certificate), len(self.choices.subjects)
        statistics, cycles = self.statistics(evidence)
        reached, tested = evidence.indices("reached", count, self.samples + 1), self.choices.sizes > 1
        threshold, low, high = (np.where(tested, evidence.floats(name, count), np.nan) for name in CRITICAL_VALUES)
        rejected = statistics > threshold
        evidence.require(
            (rejected == (reached < self.rank)) & ~(low > threshold) & ~(threshold > high),
            "the threshold and the p-value disagree",
        )
        p_values = (reached + 1) / (self.samples + 1)
        p_low, p_high = chance_interval(reached, self.samples)
        estimates: dict[str, tuple[Any, ...]] = {
            "threshold": (threshold, low, high),
            "p_value": (p_values, p_low, np.maximum(p_high, p_values)),
        }
        trials = self._trials_run(evidence)
        for name in RATES:
            estimates[name] = (np.full(count, np.nan),) * 3
            if trials:
                hits = evidence.indices(f"{name}_rejections", count, trials + 1)
                estimates[name] = (hits / trials, *chance_interval(hits, trials))
        fields = {"subject": Coded.distinct(self.choices.subjects), "observations": self.choices.sizes}
        fields |= {"rejected": rejected, "statistic": statistics, "cycle": cycles}
        for name, columns in estimates.items():
            fields |= dict(zip((name, f"{name}_low", f"{name}_high"), columns, strict=True))
        subjects = Records(fields)
        record = subjects[0] if count == 1 else {}
        metrics = {name: record.get(name) for name in HEADLINES}
        metrics |= {
            "subjects": count,
            "rejections": int(rejected.sum()),
            "samples": self.samples,
            "trials": trials,
        }
        intervals = {
            name: [record[f"{name}_low"], record[f"{name}_high"]] for name in estimates if record.get(name) is not None
        }
        return Verdict(Status.ESTIMATE, metrics=metrics, solution={"subjects": subjects}, intervals=intervals)

    def retest(self, certificate: Mapping[str, Any], settings: Settings) -> None:
        """Each count must agree with a fresh one. For the threshold, that is how many draws reach it."""
        evidence, count = Evidence(self.gaps, certificate), len(self.choices.subjects)
        thresholds, statistics = evidence.floats("critical_values", count), self.statistics(evidence)[0]
        reached = evidence.numbers("reached", count)
        fresh, above, at_least = reached.copy(), np.full(count, self.rank), np.full(count, self.rank)
        for subjects, draws in self.extremes(settings):
            fresh[subjects] = (draws >= statistics[subjects, None]).sum(axis=1)
            above[subjects], at_least[subjects] = (
                (test(draws, thresholds[subjects, None])).sum(axis=1) for test in (np.greater, np.greater_equal)
            )
        counts: dict[str, tuple[Any, Any, int]] = {
            "p-value": (reached, fresh, self.samples),
            "threshold": (self.rank, np.clip(self.rank, above, at_least), self.samples),
        }
        for name in RATES if self._trials_run(evidence) else ():
            claimed = evidence.numbers(f"{name}_rejections", count)
            counts[name] = claimed, self.rejections(thresholds, name == "size", settings), self.trials
        for name, (claimed, found, total) in counts.items():
            evidence.require(
                ~disagree(claimed, total, found, total, 10 * count), f"the {name} does not agree with fresh draws"
            )
