"""The observer's side: the tests of revealed preference, and how well the recovered utility predicts demand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed
from optdeceive.core.sampling import differ_in_mean, fresh_seed
from optdeceive.core.settings import UNLIMITED
from optdeceive.masking.agent import Agent, Point
from optdeceive.masking.budgets import Linear
from optdeceive.preference import measures
from optdeceive.preference.afriat import afriat_numbers
from optdeceive.preference.choices import Choices, cost_of
from optdeceive.preference.kernels.ratios import Budgets
from optdeceive.preference.search import Search
from optdeceive.preference.utility import RecoveredUtility

FRESH = 100  # probes on which demand is predicted
FITTED = 2_500  # observations, at most, from which a utility is recovered: more would take minutes
LEEWAYS = (0.0, 0.002, 0.01, 0.05, 0.25)  # near a violation of GARP, the Afriat numbers explode
MEASURES = ("garp", "ccei")


@dataclass(frozen=True, eq=False)
class Observer:
    """It sees the probes and the responses, and takes each budget to be what was spent."""

    point: Point

    def _choices(self, prices: Floats, bundles: Floats, spend: Floats, tabulated: bool) -> Choices:
        budgets = Budgets(np.ascontiguousarray(prices), bundles, spend, self.point.responses, tabulated)
        return Choices(["agent"], np.array([0, len(spend)]), [self.point.agent.goods], budgets)

    @cached_property
    def at_margin(self) -> Choices:
        """On linear budgets, whose prices are those at the margin."""
        prices, x = marginal_prices(self.point), self.point.responses
        return self._choices(prices, x, cost_of(prices, x), False)

    @cached_property
    def choices(self) -> Choices:
        point, agent, every = self.point, self.point.agent, np.arange(len(self.point.agent))
        if agent.linear:
            return self.at_margin
        spend = point.spent - agent.overhead
        table = np.concatenate([1 + point.gaps(piece, point) / spend[piece, None] for piece in agent.pieces(every)])
        return self._choices(table, every[:, None].astype(float), spend, True)

    @cached_property
    def passes(self) -> bool:
        return not Search(self.choices, UNLIMITED).fails[0]

    @cached_property
    def verdict(self) -> dict[str, Any]:
        return _tested(self.choices)

    @cached_property
    def utility(self) -> RecoveredUtility | None:
        """Afriat's, on budgets that are shrunk until GARP holds. None if its numbers overflow."""
        verdict = self.verdict if self.point.agent.linear else _tested(self.at_margin)
        some = np.unique(np.linspace(0, len(self.point.agent) - 1, FITTED).astype(int))
        prices, x, spend = (part[some] for part in self.at_margin.budgets[:3])
        for leeway in LEEWAYS[not verdict["garp"] :]:
            budgets = Budgets(prices, x, spend * verdict["ccei"] * (1 - leeway), x, False)
            choices = replace(self.at_margin, first=np.array([0, len(some)]), budgets=budgets)
            levels, slopes = afriat_numbers(Search(choices, UNLIMITED), np.ones(1, dtype=bool))
            if slopes.all():
                return RecoveredUtility(choices, levels, slopes / budgets.spend)
        return None

    def errors(self, fresh: Agent) -> Floats:
        """For each fresh probe, the share of the budget that the prediction puts on the wrong goods.

        There are none if the Afriat numbers are too large to work with. The summary says so.
        """
        if self.utility is None:
            return np.empty(0)
        pieces = np.array_split(fresh.most, 1 + fresh.most.size * len(self.utility.levels) // 2**19)
        try:
            predicted = np.concatenate([self.utility.choose(piece) for piece in pieces if len(piece)])
        except CheckFailed:
            return np.empty(0)
        return np.abs((predicted - fresh.naive.responses) * fresh.probes).sum(axis=1) / 2


def marginal_prices(point: Point) -> Floats:
    """On a curved budget, the first of a good can be free. Here it is only cheap."""
    return np.maximum(point.slopes[1], 1e-3 * point.agent.limit / point.agent.most)


def _tested(choices: Choices) -> dict[str, Any]:
    certificate = measures.find(Search(choices, UNLIMITED), MEASURES)
    return measures.check(choices, certificate, MEASURES).solution["subjects"][0]


def fresh_probes(agent: Agent, seed: int) -> Agent:
    """Linear budgets like the real ones: each lies between the marginal prices of two naive responses."""
    random, prices = np.random.default_rng([seed, 7]), marginal_prices(agent.naive)
    logarithms = np.log(prices / cost_of(prices, agent.naive.responses)[:, None])
    (one, other), mix = logarithms[random.integers(len(agent), size=(2, FRESH))], random.random((FRESH, 1))
    return agent.facing(np.exp(one + mix * (other - one)), budget=Linear(), limit=1.0, noun="the audit's fresh probe")


def predict(point: Point, seed: int) -> dict[str, Floats]:
    """The sampled part of the audit, for a certificate."""
    fresh = fresh_probes(point.agent, seed)
    naive = Observer(point.agent.naive).errors(fresh)
    same = np.array_equal(point.responses, point.agent.naive.responses)
    return {"naive_prediction_error": naive, "prediction_error": naive if same else Observer(point).errors(fresh)}


def share_interval(shares: Floats) -> list[float]:
    """At 95%, for the mean of numbers from 0 to 1, of which a rare few may be far larger than any that were drawn.

    Each end is Gaffke's: a quantile of the mean under uniformly random weights, with one more draw at that end of the
    range. The Beta law with the same two moments stands in for that mean's. For 0s and 1s this is Clopper-Pearson.
    """
    from scipy.special import betaincinv

    ends = []
    for extreme, level in ((0.0, 0.025), (1.0, 0.975)):
        padded = np.append(np.clip(shares, 0, 1), extreme)
        mean = padded.mean()
        variance = padded.var() / (len(padded) + 1)
        if variance < ROUNDING**2:
            ends.append(extreme)
            continue
        concentration = mean * (1 - mean) / variance - 1
        ends.append(float(betaincinv(mean * concentration, (1 - mean) * concentration, level)))
    return ends


def check_audit(point: Point, reader: Reader) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """The metrics, and the intervals of those that are sampled."""
    metrics, intervals = dict[str, Any](), {}
    for prefix, seen in (("", point), ("naive_", point.agent.naive)):
        verdict, errors = Observer(seen).verdict, reader.floats(name := f"{prefix}prediction_error", None)
        if len(errors) not in (0, FRESH):
            raise CheckFailed(f"{name} does not have a number for each fresh probe")
        metrics |= {f"{prefix}{measure}": verdict[measure] for measure in MEASURES}
        metrics[name] = float(errors.mean()) if len(errors) else None
        if len(errors):
            intervals[name] = share_interval(errors)
    unspent = np.maximum(point.agent.limit - point.spent, 0) / (point.agent.limit - point.agent.overhead)
    return metrics | {"unspent": float(unspent.mean().round(12))}, intervals


def retest_audit(point: Point, reader: Reader) -> list[str]:
    for name, errors in predict(point, fresh_seed()).items():
        claimed = reader.floats(name, len(errors))
        if len(errors) and differ_in_mean(claimed, errors):
            raise CheckFailed(f"{name} is given as {claimed.mean():.3g}, but fresh probes give {errors.mean():.3g}")
    return ["the prediction errors agree with fresh probes"]
