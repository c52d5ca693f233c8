"""Noisy responses and noisy probes, against plain simulations."""

from itertools import pairwise

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

import optdeceive as od
from optdeceive.core.problem import Candidate
from tests.slacks import multipliers, probes, slacks

GIVEN = probes(50, 2)


def noisy(method=None, given=GIVEN, **keys):
    return od.solve(od.MaskNoisy(given, "power", **{"noise": {"std": 0.05}, "weight": 1, **keys}), method)


@pytest.mark.parametrize("noise", [{"std": 0.05}, {"covariance": [[0.004, 0.002], [0.002, 0.002]]}])
@pytest.mark.parametrize("method", ["gradient", "spsa"])
def test_the_estimates_by_their_definitions(noise, method):
    result = noisy(method, given := probes(12, 2), noise=noise, weight=1.5, spsa={"steps": 300})
    random, covariance = np.random.default_rng(5), noise.get("covariance", 0.0025 * np.eye(2))
    costs = np.einsum("ti,nsi->nts", given, random.multivariate_normal([0, 0], covariance, (20_000, 12)))
    gaps, others = np.einsum("ntt->nt", costs)[..., None] - costs, ~np.eye(12, dtype=bool)
    spreads = np.sqrt(2 * np.einsum("ti,ij,tj->t", given, covariance, given))[:, None]
    assert result.metrics["threshold"] == approx(np.quantile((gaps / spreads)[:, others].max(axis=1), 0.95), rel=0.02)
    for prefix in ("", "naive_"):
        x = result.solution[f"{prefix}responses"]
        statistics = ((gaps - slacks(given, x).data / multipliers(given, x)[:, None]) / spreads)[:, others].max(axis=1)
        assert result.metrics[f"{prefix}confusion"] == approx(
            (statistics > result.metrics["threshold"]).mean(), abs=0.015
        )
    assert result.metrics["confusion"] > 0.7 and result.metrics["smallest_slack"] < 0 and result.status == "estimate"
    assert result.objective == approx(result.metrics["utility_loss"] - 1.5 * result.metrics["confusion"])


def test_the_shape_of_the_trade_off():
    curve = [noisy(weight=weight).metrics for weight in (0, 0.3, 1, 10)]
    for less, more in pairwise(curve):
        assert less["utility_loss"] < more["utility_loss"] and less["confusion"] < more["confusion"]
    assert curve[0]["utility_loss"] == 0 and curve[0]["confusion"] <= 0.05
    assert curve[1]["confusion"] > 0.85 and curve[1]["utility_loss"] < 0.004 * curve[1]["naive_utility"]
    losses = [noisy(significance=significance).metrics["utility_loss"] for significance in (0.01, 0.05, 0.2)]
    assert losses == sorted(losses, reverse=True) and curve[2]["rejection_rate"] < 0.05


def test_the_rejection_rate_is_the_detectors():
    result = noisy(given=(given := probes(6, 2)), noise={"std": 0.01}, weight=1000, significance=0.6)
    seen = result.solution["responses"] + np.random.default_rng(1).normal(0, 0.01, (400, 6, 2))
    keys = {"noise": {"std": 0.01}, "significance": 0.6, "trials": 0}
    rejections = od.solve(od.Detect(prices=[given] * 400, quantities=list(seen), **keys)).metrics["rejections"]
    assert result.metrics["rejection_rate"] == approx(rejections / 400, abs=0.1)


def test_the_threshold_is_the_detectors_at_any_scale_of_the_prices():
    result = noisy(given=(given := probes(6, 2)), weight=0)
    prices = given * np.geomspace(0.01, 100, 6)[:, None]
    detected = od.solve(od.Detect(prices=prices, quantities=result.solution["responses"], noise={"std": 0.05}))
    assert result.metrics["threshold"] == approx(detected.metrics["threshold"])


def test_estimates_without_a_critical_value_are_drawn_afresh():
    result = noisy(given=probes(6, 2))
    saved = result.to_dict()
    del saved["certificate"]["critical_value"]
    saved["certificate"]["confusion"] = [0]
    assert result.problem.check(Candidate(saved["solution"], saved["certificate"], seed=0)).metrics == result.metrics


def test_a_greater_weight_never_gets_a_worse_answer():
    light, heavy = (noisy(given=probes(20, 2, 2), weight=weight) for weight in (1, 10))
    assert heavy.objective < light.metrics["utility_loss"] - 10 * light.metrics["confusion"]


def test_large_noise_needs_several_responses():
    assert noisy(noise={"std": 0.2}, weight=100).metrics["confusion"] > 0.3


def test_false_counts_are_found_on_fresh_noise():
    result = noisy(weight=0.3)
    saved, mask = result.to_dict(), result.problem
    saved["certificate"]["confusion"] = [mask.detector.samples]
    verdict = mask.check(Candidate(saved["solution"], saved["certificate"]))
    saved |= {"metrics": verdict.metrics, "intervals": verdict.intervals, "objective": verdict.objective}
    assert od.verify(mask, result) and "fresh draws give" in str(od.verify(mask, saved))


@pytest.mark.parametrize("method", ["gradient", "spsa"])
def test_the_time_limit_leaves_an_answer(method):
    result = od.solve(od.MaskNoisy(GIVEN, "power", noise={"std": 0.05}, weight=1), method, time_limit=1e-6)
    assert result.status == "estimate" and "time limit" in result.message


def under_noise(given, **keys):
    return od.solve(od.Mask(given, "power", **{"margin_fraction": 0.4, **keys}))


def test_two_probes_have_a_closed_form():
    """Each probe has one row, so the bound is exact."""
    result = under_noise(given := probes(2, 2), probe_noise={"std": 0.3}, max_failure=0.2, samples=100_000)
    x, rows = result.solution["responses"], ~np.eye(2, dtype=bool)
    spreads = 0.3 * multipliers(given, x) * np.linalg.norm(x[0] - x[1])
    chance = 1 - norm.cdf((result.metrics["target"] - slacks(given, x).data[rows]) / spreads).prod()
    assert result.metrics["failure_bound"] == approx(chance, rel=1e-6) and 0.195 < chance <= 0.2
    assert result.metrics["failure_chance"] == approx(chance, abs=0.005)


@pytest.mark.parametrize("seed", range(12))
def test_simulation_never_contradicts_the_bound(seed):
    random = np.random.default_rng(seed)
    root, most = random.normal(0, 10 ** random.uniform(-2.5, -1), (3, 3)), float(random.choice([0.01, 0.1, 0.4]))
    keys = {"probe_noise": {"covariance": root @ root.T}, "max_failure": most, "keep_garp": seed % 3 == 0}
    result = under_noise(probes(random.integers(3, 25), 3, seed), **keys)
    assert 0.9 * most < result.metrics["failure_bound"] <= most and result.status == "feasible"
    assert result.metrics["failure_chance"] <= result.metrics["failure_bound"] + 4 * (most / 10_000) ** 0.5


@pytest.mark.parametrize("model", ["kept", "refitted"])
def test_the_failure_chance_by_its_definition(model):
    result = under_noise(given := probes(5, 2), probe_noise={"std": 0.05}, max_failure=0.4, noise_model=model)
    x, noise = result.solution["responses"], np.random.default_rng(2).normal(0, 0.05, (2000, 5, 2))
    kept = multipliers(given, x) if model == "kept" else None
    failures = [slacks(given - draw, x, kept=kept).max() > result.metrics["target"] for draw in noise]
    assert result.metrics["failure_chance"] == approx(np.mean(failures), abs=0.04) and od.verify(result.problem, result)


def test_masking_anew_for_each_draw():
    keys = {"probe_noise": {"std": 0.01}, "noise_model": "recomputed", "samples": 15}
    tight, safe = (under_noise(probes(6, 2), **keys, max_failure=most).metrics for most in (None, 1e-6))
    assert tight["failure_chance"] > 0.3 and safe["failure_chance"] == 0
