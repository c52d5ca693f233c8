"""The noisy detector."""

from itertools import permutations

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import stats
from scipy.optimize import linprog

import optdeceive as od
from benchmarks.calibration.choices import borderline_maximiser
from optdeceive.core.problem import Candidate
from tests.choices import all_cycles, random_choices, rational


def detect(prices, quantities, std=0.05, seed=None, **keys):
    keys = {"noise": {"std": std}, "trials": 0} | keys
    return od.solve(od.Detect(prices=prices, quantities=quantities, **keys), seed=seed)


def solvable(savings, allowance):
    size, rows = len(savings), []
    for t, s in permutations(range(size), 2):
        rows.append(row := np.zeros(2 * size))
        row[[s, t, size + t]] = 1, -1, savings[t, s] - allowance
    return linprog(
        np.zeros(2 * size), rows, np.zeros(len(rows)), bounds=[(None, None)] * size + [(1, None)] * size
    ).success


@pytest.mark.parametrize("seed", range(10))
def test_the_statistic(seed, kernels):
    prices, quantities = random_choices(2 + seed % 5, seed, 3)
    quantities += np.random.default_rng(seed).normal(0, 0.4, quantities.shape)
    savings = (prices * quantities).sum(axis=1)[:, None] - prices @ quantities.T
    savings /= 0.05 * np.sqrt(2) * np.linalg.norm(prices, axis=1, keepdims=True)
    statistic = detect(prices, quantities, samples=19, trials=2).metrics["statistic"]
    assert statistic == approx(max(min(savings[edge] for edge in cycle) for cycle in all_cycles(len(prices))))
    assert solvable(savings, statistic + 1e-3) and not solvable(savings, statistic - 1e-3)


def test_the_threshold_in_closed_form():
    """With two observations at the same prices, L is the size of one standard normal number."""
    prices, covariance = np.array([[1.0, 2.0]] * 2), np.array([[0.04, -0.01], [-0.01, 0.09]])
    exact = stats.norm.isf(0.05)
    results = [
        detect(prices, prices, seed=seed, noise={"covariance": covariance}, significance=0.1, samples=999)
        for seed in range(200)
    ]
    assert np.mean([result.metrics["threshold"] for result in results]) == approx(exact, rel=0.01)
    assert sum(low <= exact <= high for low, high in (result.intervals["threshold"] for result in results)) >= 181


def test_the_threshold_and_p_value_against_plain_sampling():
    prices, quantities = random_choices(30, 1, 3)
    std = np.array([0.02, 0.08, 0.04])
    scaled = prices / np.sqrt(2 * prices**2 @ std**2)[:, None]
    costs = np.einsum("tg,nsg->nts", scaled, np.random.default_rng(0).normal(0, std, (10_000, 30, 3)))
    extremes = (np.einsum("ntt->nt", costs)[:, :, None] - costs).max(axis=(1, 2))
    metrics = detect(prices, quantities, std).metrics
    assert metrics["threshold"] == approx(np.quantile(extremes, 0.95), rel=0.02)
    assert metrics["p_value"] == approx((extremes >= metrics["statistic"]).mean(), abs=0.02)


@pytest.mark.parametrize("std", [0.01, 0.1, 1])
def test_size_and_power(std):
    random = np.random.default_rng(0)
    prices, quantities = map(np.array, zip(*(rational(20, seed, 2) for seed in range(1000)), strict=True))
    noise = random.normal(0, std, quantities.shape)
    assert detect(prices, quantities + noise, std, samples=199).metrics["rejections"] <= 50
    spend = (prices[0] * quantities[0]).sum(axis=1, keepdims=True)
    careless = random.dirichlet([1, 1], (1000, 20)) * spend / prices[0]
    power = detect([prices[0]] * 1000, careless + noise, std, samples=1999).metrics["rejections"] / 1000
    simulated = detect(prices[0], quantities[0], std, samples=1999, trials=2000).metrics
    assert simulated["size"] <= 0.05 and simulated["power"] == approx(power, abs=0.06)
    assert power > 0.8 or std > 0.01


def test_one_seed_gives_one_answer_in_any_units_and_order():
    prices, quantities = random_choices(25, 0, 2)
    first = detect(prices, quantities, [0.002, 0.004], trials=200)
    again = detect(prices[::-1] * [1e3, 1e-3], quantities[::-1] * [1, 1e6], [0.002, 4e3], trials=200)
    assert again.metrics == approx(first.metrics) and first.metrics["rejected"] is True
    assert od.solve(first.problem, threads=1).metrics == first.metrics != od.solve(first.problem, seed=1).metrics


@pytest.mark.parametrize("std", [0.01, [0.02, 0.0], 0.0])
def test_the_scale_of_a_row_changes_nothing(std):
    prices, quantities = random_choices(25, 0, 2)
    prices[::5, 0] = 0  # where the second good has no noise, neither have these rows' savings
    scales = 10 ** np.random.default_rng(0).uniform(-6, 6, (25, 1))
    first = detect(prices, quantities, std, trials=100)
    assert first.metrics["rejected"]
    assert detect(prices * scales, quantities, std, trials=100).metrics == approx(first.metrics)


def test_one_dear_row_hides_no_violation():
    """Each of the first two bundles is cheaper by 1 at the other's prices, and the noise on that is 0.05 √10."""
    result = detect([[1, 2], [2, 1], [1000, 1000]], [[1, 2], [2, 1], [5, 5]])
    assert result.metrics["statistic"] == approx(1 / (0.05 * np.sqrt(10)))
    assert result.metrics["rejected"]


def test_the_level_holds_for_a_borderline_maximiser():
    random = np.random.default_rng(0)
    prices, quantities = zip(*(borderline_maximiser(random) for _ in range(2000)), strict=True)
    seen = [bundles + random.normal(0, 0.05, bundles.shape) for bundles in quantities]
    assert 10 < detect(prices, seen, samples=999).metrics["rejections"] <= 0.05 * 2000


@pytest.mark.parametrize(("significance", "samples"), [(0.05, 19), (0.9, 5)])
def test_the_interval_of_the_threshold_covers_with_few_samples(significance, samples):
    prices = [[1, 2], [1, 2]]
    exact = stats.norm.isf(significance / 2)
    results = [detect(prices, prices, seed=seed, significance=significance, samples=samples) for seed in range(100)]
    intervals = np.array([result.intervals["threshold"] for result in results])
    assert np.mean((intervals[:, 0] <= exact) & (exact <= intervals[:, 1])) >= 0.9


def test_a_certificate_without_critical_values_is_made_afresh(work):
    result = od.solve(problem := od.load("noisy-radar.yaml", {"trials": 20}), seed=3)
    assert problem.check(Candidate({}, {"thresholds": [0.25]}, seed=3)).metrics == result.metrics


def test_without_noise_it_tests_garp():
    assert detect(*random_choices(25, 0), 0).metrics["rejected"] and not detect(*rational(25, 0), 0).metrics["rejected"]


def test_a_panel(work):
    data = [random_choices(size, size, 2) for size in (1, 30, 30, 2)]
    result = detect(*zip(*data, strict=True), 0.01, trials=50)
    assert result.table("subjects").rejected.tolist() == [False, True, True, False] and "2 of 4" in str(result)
    assert result.solution["subjects"][0]["statistic"] is None
    assert (
        od.verify(result.problem, od.save_result(result, "out"))
        and "2 of 4" in result.plot(Figure()).axes[0].get_title()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda old: {"cycles": [0, 1]}, "worse cycle"),
        (lambda old: {"reached": [0]}, "disagree"),
        (lambda old: {"reached": old["reached"] // 2}, "p-value does not agree"),
        (lambda old: {name: old[name] * 1.3 for name in old if "critical" in name}, "threshold does not agree"),
        (lambda old: {"size_rejections": [200]}, "size does not agree"),
        (lambda old: {"power_rejections": [1000]}, "power does not agree"),
    ],
)
def test_false_evidence(changes, message, work):
    result = od.solve(problem := od.load("noisy-radar.yaml"))
    forged = problem.judge(Candidate({}, result.certificate | changes(result.certificate)), "simulation", 0)
    assert message in (forged.message or od.verify(problem, forged).failures[0])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("--set noise.std=-1", "noise.std"),
        ("--set noise.std=[1,2,3]", "3 deviations for 2 goods"),
        ("--set noise={covariance:[[1,2],[2,1]]}".replace(":", ":\\ "), "positive semidefinite"),
        ("--set noise={covariance:[[1]]}".replace(":", ":\\ "), "2 by 2"),
        ("--set significance=1", "significance"),
        ("--set samples=10", "at least 20"),
        ("--solver highs", "no program"),
    ],
)
def test_bad_input(keys, message, cli):
    assert message in cli(f"solve noisy-radar.yaml {keys}", 2)


def test_the_simulated_maximiser_is_one_when_goods_are_free():
    prices = random_choices(20, 0, 3)[0]
    prices[::4, 2] = prices[1::4, 0] = 0
    assert detect(prices, np.ones((20, 3)), 0.01, trials=200).metrics["size"] <= 0.05


def test_a_tie_is_no_violation():
    assert not detect([[0.1, 0.3], [0.3, 0.9]], [[3, 0], [0, 1]], 0).metrics["rejected"]
