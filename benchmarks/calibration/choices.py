"""`preference`, `detect` and `mask-noisy`, against closed forms and plain simulations that share no code with them."""

from functools import cache, partial

import numpy as np
from scipy.stats import norm

import optdeceive as od
from benchmarks.calibration.claims import Case, Error, Interval

DESIGNS = 10  # sets of budgets whose truths are simulated once, and which the seeds take in turn
TRUE_DRAWS = 200_000
SIGNIFICANCE = 0.05


def savings(prices, bundles):
    """[..., t, s]: how much less than its own bundle observation t would have paid for bundle s."""
    costs = prices @ np.swapaxes(bundles, -1, -2)
    gaps = np.einsum("...tt->...t", costs)[..., None] - costs
    return np.where(np.eye(len(prices), dtype=bool), -np.inf, gaps)


def worst_cycle(gaps):
    """The largest, over cycles, of the least entry on the cycle, by Floyd and Warshall."""
    for via in range(gaps.shape[-1]):
        gaps = np.maximum(gaps, np.minimum(gaps[..., :, via, None], gaps[..., None, via, :]))
    return np.einsum("...tt->...t", gaps).max(axis=-1)


def deviations(prices, covariance):
    """Of each row's savings, as a column."""
    return np.sqrt(2 * np.einsum("ti,ij,tj->t", prices, covariance, prices))[:, None]


def random_covariance(goods, scale, random):
    root = random.normal(0, scale, (goods, goods))
    return root @ root.T


def noise(covariance, shape, random):
    return random.multivariate_normal(np.zeros(len(covariance)), covariance, shape)


def random_bundles(prices, spend, choosers, random):
    return random.dirichlet(np.ones(prices.shape[1]), (choosers, len(prices))) * spend[:, None] / prices


def in_mixed_units(prices, random):
    return prices * 10 ** random.uniform(-2, 2, (len(prices), 1))


def crossing_pairs(seed):
    """Two budgets that cross. A random chooser fails if each choice lies inside the other budget."""
    random = np.random.default_rng(seed)
    wide, tall = random.uniform(1.05, 4, (2, 6))  # the budgets' intercepts are (wide, 1) and (1, tall)
    prices = np.array([[[1 / x, 1], [1, 1 / y]] for x, y in zip(wide, tall, strict=True)])
    truths = (tall - 1) * (wide - 1) / (wide * tall - 1) ** 2
    result = od.solve(od.Preference(prices=prices, quantities=0.5 / prices, measures="power"), seed=seed)
    record = result.solution["subjects"][0]
    yield Interval("power", record["power_low"], record["power_high"], float(truths[0]))
    yield Interval("mean_power", *result.intervals["mean_power"], float(truths.mean()))


@cache
def bronars_design(number):
    random = np.random.default_rng([1, number])
    prices = random.lognormal(0, 0.5, (7, 3))
    spend = random.uniform(0.8, 1.2, 7)
    failures = worst_cycle(savings(prices, random_bundles(prices, spend, TRUE_DRAWS, random))) > 0
    return prices, random_bundles(prices, spend, 1, random)[0], failures.mean()


def bronars(seed):
    prices, quantities, truth = bronars_design(seed % DESIGNS)
    record = od.solve(od.Preference(prices=prices, quantities=quantities, measures="power"), seed=seed).subject()
    yield Interval("power", record["power_low"], record["power_high"], float(truth))


@cache
def detector_design(number, scale):
    """A random chooser's noisy data, its statistic, and draws of L and of the statistic for both simulated choosers."""
    random = np.random.default_rng([2, number])
    prices = random.lognormal(0, 0.3, (6, 2))
    covariance = random_covariance(2, scale, random)
    seen = random_bundles(prices, np.ones(6), 1, random)[0] + 0.1
    prices = in_mixed_units(prices, random)
    spend = (prices * seen).sum(axis=1)
    shares = (prices * seen / spend[:, None]).mean(axis=0)
    scaled = prices / deviations(prices, covariance)
    errors = noise(covariance, (TRUE_DRAWS, 6), random)
    laws = {
        "extreme": savings(scaled, errors).max(axis=(1, 2)),
        "size": worst_cycle(savings(scaled, shares * spend[:, None] / prices + errors)),
        "power": worst_cycle(savings(scaled, random_bundles(prices, spend, TRUE_DRAWS, random) + errors)),
    }
    keys = {"prices": prices, "quantities": seen, "noise": {"covariance": covariance}}
    return keys, worst_cycle(savings(scaled, seen)), laws


def detector_intervals(seed, scale=0.04, significance=SIGNIFICANCE, samples=None):
    keys, statistic, laws = detector_design(seed % DESIGNS, scale)
    result = od.solve(od.Detect(**keys, significance=significance, samples=samples), seed=seed)
    truths = {
        "threshold": np.quantile(laws["extreme"], 1 - significance),
        "p_value": np.mean(laws["extreme"] >= statistic),
        "size": np.mean(laws["size"] > result.metrics["threshold"]),
        "power": np.mean(laws["power"] > result.metrics["threshold"]),
    }
    for name, truth in truths.items():
        yield Interval(name, *result.intervals[name], float(truth))


def ces_maximiser(random):
    prices = random.lognormal(0, 0.4, (25, 3))
    demand = random.dirichlet(np.ones(3)) / prices ** random.uniform(0.1, 3)
    return prices, demand / (demand * prices).sum(axis=1, keepdims=True)


def borderline_maximiser(random):
    """Half of the time it buys one bundle, when the other is a hair too dear. Otherwise it buys the other, though the
    first is far cheaper. The least noise then closes a cycle, so this is about the worst case for false alarms."""
    halves = random.integers(1, 13)
    return np.repeat([[1.0, 1.0], [1.0, 5.0]], halves, axis=0), np.repeat([[2, 1], [1, 2 + 1e-9]], halves, axis=0)


def false_alarm(maximiser, seed):
    random = np.random.default_rng([3, seed])
    prices, quantities = maximiser(random)
    covariance = random_covariance(prices.shape[1], 0.05, random)
    seen = quantities + noise(covariance, len(prices), random)
    keys = {"noise": {"covariance": covariance}, "trials": 0, "samples": 999}
    result = od.solve(od.Detect(prices=in_mixed_units(prices, random), quantities=seen, **keys), seed=seed)
    yield Error("a maximiser is rejected", result.metrics["rejected"], SIGNIFICANCE)


def true_utility_statistics(probes, responses, covariance, errors):
    """What an observer who tests the utility Σ √β finds, for each draw of the errors."""
    levels = np.sqrt(responses).sum(axis=1)
    multipliers = (probes / (2 * np.sqrt(responses))).sum(axis=1) / (probes**2).sum(axis=1)
    allowed = (levels[:, None] - levels) / multipliers[:, None]
    return ((savings(probes, responses + errors) - allowed) / deviations(probes, covariance)).max(axis=(1, 2))


def noisy_mask(seed, scale=0.04, significance=SIGNIFICANCE):
    random = np.random.default_rng([4, seed])
    probes = random.lognormal(0, 0.5, (6, 2))
    covariance = random_covariance(2, scale, random)
    keys = {"noise": {"covariance": covariance}, "weight": 10 ** random.uniform(-0.5, 1), "samples": 1999}
    result = od.solve(od.MaskNoisy(probes, "power", significance=significance, **keys), seed=seed)
    threshold = result.metrics["threshold"]
    errors = noise(covariance, (50_000, 6), random)
    for prefix in ("", "naive_"):
        responses = np.array(result.solution[f"{prefix}responses"])
        rejected = true_utility_statistics(probes, responses, covariance, errors) > threshold
        yield Interval(f"{prefix}confusion", *result.intervals[f"{prefix}confusion"], float(rejected.mean()))
    yield Error("the naive agent's true utility is rejected", bool(rejected[0]), significance)
    seen = np.array(result.solution["responses"]) + errors
    truth = np.mean(worst_cycle(savings(probes / deviations(probes, covariance), seen)) > threshold)
    yield Interval("rejection_rate", *result.intervals["rejection_rate"], float(truth))


def noisy_probes(seed):
    """With two probes, each has one Gaussian slack, so the chance of missing the target has a closed form."""
    random = np.random.default_rng([5, seed])
    probes = random.lognormal(0, 0.5, (2, 2))
    std = random.uniform(0.05, 0.3)
    keys = {"margin_fraction": 0.4, "probe_noise": {"std": std}}
    result = od.solve(od.Mask(probes, "power", **keys), seed=seed)
    responses = np.array(result.solution["responses"])
    levels = np.sqrt(responses).sum(axis=1)
    multipliers = (probes / (2 * np.sqrt(responses))).sum(axis=1) / (probes**2).sum(axis=1)
    slacks = levels - levels[::-1] + multipliers * (probes * (responses[::-1] - responses)).sum(axis=1)
    spreads = std * multipliers * np.linalg.norm(responses[0] - responses[1])
    truth = 1 - norm.cdf((result.metrics["target"] - slacks) / spreads).prod()
    yield Interval("failure_chance", *result.intervals["failure_chance"], float(truth))


CASES = [
    Case("preference, two crossing budgets", crossing_pairs),
    Case("preference, 7 budgets of 3 goods", bronars),
    Case("detect, rows in mixed units", detector_intervals),
    # Only with much noise and a lax test are the size and the rejection rate ever above 0.
    Case("detect, much noise, significance 0.9", partial(detector_intervals, scale=0.5, significance=0.9)),
    Case("detect, 19 samples", partial(detector_intervals, samples=19)),
    Case("detect, CES maximisers", partial(false_alarm, ces_maximiser), seeds=1000),
    Case("detect, borderline maximisers", partial(false_alarm, borderline_maximiser), seeds=1000),
    Case("mask-noisy, correlated noise", noisy_mask),
    Case("mask-noisy, much noise, significance 0.9", partial(noisy_mask, scale=0.5, significance=0.9)),
    Case("mask, two noisy probes", noisy_probes),
]
