"""The noisy detector: its statistic, the simulated law of the noise's part in it, and the check."""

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
RATES = ("size", "power")
HEADLINES = ("rejected", "statistic", "threshold", "p_value", *RATES)


@dataclass(frozen=True, eq=False)
class Detector:
    choices: Choices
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

    def rejections(self, thresholds: Floats, rational: bool, settings: Settings, of: Choices | None = None) -> Ints:
        """Of maximisers (or `of` other choices), or of uniformly random choosers, seen through the noise."""
        choices, goods, name = self.choices, len(self.root), "size" if rational else "power"
        groups, counts = replace(choices.by_budget, choices=of or self.maximisers), np.zeros(len(choices), dtype=int)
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

    def run(self, settings: Settings) -> Certificate:
        from scipy.special import bdtrik

        count = len(self.choices.subjects)
        ranks, cycles = find_bottlenecks(Search(self.gaps, settings), self.gaps.by_subject, np.inf, "the statistic")
        certificate: Certificate = {"ranks": ranks, "cycles": cycles}
        statistics = self.statistics(Evidence(self.gaps, certificate))[0]
        few, many = (bdtrik(chance, self.samples, self.significance) for chance in (0.025, 0.975))
        places = self.samples - np.clip([self.rank, math.ceil(many) + 1, math.floor(few)], 1, self.samples)
        thresholds, reached = np.zeros((3, count)), np.full(count, self.samples)
        for subjects, draws in self.extremes(settings):
            thresholds[:, subjects], reached[subjects] = (
                draws[:, places].T,
                (draws >= statistics[subjects, None]).sum(axis=1),
            )
        certificate |= dict(zip(("thresholds", "thresholds_low", "thresholds_high"), thresholds, strict=True))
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
        threshold, low, high = (
            np.where(tested, evidence.floats(f"thresholds{end}", count), np.nan) for end in ("", "_low", "_high")
        )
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
        thresholds, statistics = evidence.floats("thresholds", count), self.statistics(evidence)[0]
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
