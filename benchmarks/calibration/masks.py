"""The intervals of `mask` and `mask-decoy`: the audit's prediction errors, and the failure chance under noisy probes.

A prediction error is a mean over fresh probes, given the responses. So each family has a few instances, each solved
once, and a run audits one of them with its own seed. The truth is the mean over many more probes, which are drawn here
and held against demand in closed form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm, qmc

import optdeceive as od
from benchmarks.calibration.claims import Case, Interval
from optdeceive.core.problem import Candidate
from optdeceive.masking.audit import Observer, predict

INSTANCES = 4
TRUTH_PROBES = 8_000  # a truth's own error is a ninth of a run's
WEIGHTS = np.array([1.0, 1.4, 0.8, 1.1])


def corner_shares(weights, exponent, prices):
    """A linear or convex power utility spends all on one good."""
    return np.eye(len(weights))[(weights / prices**exponent).argmax(axis=1)]


def ces_shares(weights, exponent, prices):
    """With the exponent 0, those of Cobb-Douglas."""
    spending = prices * (weights / prices) ** (1 / (1 - exponent))
    return spending / spending.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Family:
    name: str
    make: Callable
    utility: str
    exponent: float
    probes: int
    goods: int
    budget: str = "linear"

    def problem(self, instance):
        random = np.random.default_rng([31, instance])
        probes = random.lognormal(0, 0.6, (self.probes, self.goods))
        utility = {"family": self.utility, "weights": WEIGHTS[: self.goods].tolist()}
        if self.utility in ("power", "ces"):
            utility["exponent"] = self.exponent
        return self.make(probes, utility, budget=self.budget)

    def true_shares(self, prices):
        shares = corner_shares if self.exponent >= 1 else ces_shares
        return shares(WEIGHTS[: self.goods], self.exponent, prices)


def many_fresh_prices(probes, naive_responses, budget):
    """Geometric mixes of two budgets' prices at the margin, each scaled so that the naive response costs 1."""
    prices = probes if budget == "linear" else probes**2 * naive_responses
    prices = prices / (prices * naive_responses).sum(axis=1, keepdims=True)
    random = np.random.default_rng(32)
    one, other = prices[random.integers(len(prices), size=(2, TRUTH_PROBES))]
    mix = random.random((TRUTH_PROBES, 1))
    return one**mix * other ** (1 - mix)


@cache
def solved(family, instance):
    """The result, and the true value of each prediction error."""
    result = od.solve(family.problem(instance))
    agent = result.problem.agent
    prices = many_fresh_prices(agent.probes, result.solution["naive_responses"], family.budget)
    truths = {}
    for figure, part in (("prediction_error", "responses"), ("naive_prediction_error", "naive_responses")):
        recovered = Observer(agent.at(result.solution[part])).utility
        predicted = np.concatenate([recovered.choose(1 / piece) for piece in np.array_split(prices, 20)])
        truths[figure] = float(np.abs(predicted * prices - family.true_shares(prices)).sum(axis=1).mean() / 2)
    return result, truths


def audited(family, seed):
    result, truths = solved(family, seed % INSTANCES)
    problem = result.problem
    audit = predict(problem.sent(result.solution), seed)
    intervals = problem.check(Candidate(result.solution, audit)).intervals
    return [Interval(figure, *intervals[figure], truth) for figure, truth in truths.items()]


NOISE = 0.05
DRAWS = 400


def two_probes(seed):
    random = np.random.default_rng([33, seed])
    return np.array([[0.7, 1.8], [1.9, 0.8]]) * random.lognormal(0, 0.15, (2, 2))


def root_slacks(probes, own, other, multipliers):
    """For u = Σ √β, on any number of probes."""
    return np.sqrt(own).sum() - np.sqrt(other).sum() + multipliers * (probes @ (other - own))


def fitted_multipliers(probes, response):
    return probes @ (0.5 / np.sqrt(response)) / (probes**2).sum(axis=-1)


def chance_within(model, probe, own, other, target):
    """That one slack stays within the target: Gaussian if λ is kept, and else over a fine grid of the noise."""
    if model == "kept":
        multiplier = fitted_multipliers(probe, own)
        deviation = NOISE * multiplier * np.linalg.norm(other - own)
        return norm.cdf((target - root_slacks(probe, own, other, multiplier)) / deviation)
    quantiles = NOISE * norm.ppf((np.arange(300) + 0.5) / 300)
    true_probes = probe - np.stack(np.meshgrid(quantiles, quantiles), axis=-1)
    return (root_slacks(true_probes, own, other, fitted_multipliers(true_probes, own)) <= target).mean()


def noisy_probes(model, seed):
    """With two probes there are two slacks, and they are independent."""
    probes = two_probes(seed)
    keys = {"probe_noise": {"std": NOISE}, "noise_model": model, "samples": DRAWS}
    most = (None, 0.2, 0.01)[seed % 3]
    result = od.solve(od.Mask(probes, "power", margin_fraction=0.6, max_failure=most, **keys), seed=seed)
    responses = result.solution["responses"]
    target = result.metrics["target"]
    within = [chance_within(model, probes[k], responses[k], responses[1 - k], target) for k in (0, 1)]
    return [Interval("failure_chance", *result.intervals["failure_chance"], float(1 - np.prod(within)))]


RECOMPUTED_MARGIN = 0.25


def both_slacks(probes, responses):
    pairs = zip(probes, responses, responses[::-1], strict=True)
    return np.array([root_slacks(probe, own, other, fitted_multipliers(probe, own)) for probe, own, other in pairs])


def masked_by_slsqp(probes):
    naive = ces_shares(np.ones(2), 0.5, probes) / probes

    def room(flat):
        responses = flat.reshape(2, 2)
        return np.r_[RECOMPUTED_MARGIN - both_slacks(probes, responses), 1 - (probes * responses).sum(axis=1)]

    def distance(flat):
        return ((flat - naive.ravel()) ** 2).sum()

    keys = {"constraints": {"type": "ineq", "fun": room}, "bounds": [(1e-6, None)] * 4, "tol": 1e-10}
    return minimize(distance, naive.ravel(), method="SLSQP", **keys).x.reshape(2, 2)


@cache
def recomputed_chance():
    probes = two_probes(0)
    views = probes + NOISE * norm.ppf(qmc.Sobol(4, seed=0).random(1024)).reshape(-1, 2, 2)
    return float(np.mean([both_slacks(probes, masked_by_slsqp(view)).max() > RECOMPUTED_MARGIN for view in views]))


def recomputed(seed):
    keys = {"probe_noise": {"std": NOISE}, "noise_model": "recomputed", "samples": 25}
    result = od.solve(od.Mask(two_probes(0), "power", margin=RECOMPUTED_MARGIN, **keys), seed=seed)
    return [Interval("failure_chance", *result.intervals["failure_chance"], recomputed_chance())]


def mask(fraction, **keys):
    return partial(od.Mask, margin_fraction=fraction, **keys)


def decoy(shift):
    return partial(od.MaskDecoy, share_shift=shift)


FAMILIES = [
    Family("mask, Cobb-Douglas, 25 probes of 3 goods", mask(0.3), "cobb-douglas", 0, 25, 3),
    Family("mask, CES, power budget, 12 probes", mask(0.2, keep_garp=True), "ces", -2, 12, 2, "power"),
    Family("mask, linear, 8 probes of 4 goods", mask(0.4), "linear", 1, 8, 4),
    Family("mask, quadratic, 150 probes", mask(0.7), "quadratic", 2, 150, 2),
    Family("mask, power 0.97, 80 probes", mask(0.6), "power", 0.97, 80, 2),
    Family("mask-decoy, CES, 20 probes of 3 goods", decoy(0.15), "ces", 0.3, 20, 3),
    Family("mask-decoy, linear, 200 probes", decoy(0.02), "linear", 1, 200, 2),
]
CASES = [Case(family.name, partial(audited, family)) for family in FAMILIES]
CASES += [Case(f"mask, noisy probes, {model}", partial(noisy_probes, model)) for model in ("kept", "refitted")]
CASES += [Case("mask, noisy probes, recomputed", recomputed, seeds=50)]
