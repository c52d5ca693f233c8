from itertools import combinations

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.stealth import authentication
from tests.plants import dense_errors, random_plant


def subsets(items):
    return (some for size in range(len(items) + 1) for some in combinations(items, size))


@pytest.mark.parametrize("seed", range(8))
def test_the_sensors_that_end_attackability_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    growth, outputs = rng.choice([0.5, 1, 1, 1.2, 1.2], 5), rng.integers(-1, 2, (7, 5)) * (rng.random((7, 5)) < 0.6)
    outputs, costs = np.vstack([outputs, np.eye(5)[:3], [0, 0, 0, 1, 1], [0, 0, 0, 1, -1]]), rng.integers(1, 9, 12)

    def safe(kept):
        return all(
            np.linalg.matrix_rank(outputs[list(kept)][:, growth == at]) == (growth == at).sum()
            for at in set(growth) - {0.5}
        )

    problem = od.Stealth(np.diag(growth), outputs, process_noise=1, sensor_noise=1, epsilon=0.1, horizon=5)
    result = od.solve(problem.replace(protect={"costs": costs.tolist()}))
    assert result.status == "optimal" and safe(result.solution["protected"])
    assert result.metrics["protection_cost"] == min(
        costs[list(kept)].sum() for kept in subsets(range(12)) if kept and safe(kept)
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_sensors_that_limit_the_error_by_brute_force(seed):
    plant, costs, forged = random_plant(seed, 3, 6, 1.1), np.random.default_rng(seed).uniform(1, 5, 6), {0, 1, 2, 4, 5}
    errors = {kept: dense_errors(plant, sorted(forged - set(kept)), 0.2, 6) for kept in subsets(sorted(forged))}
    limit = 1.001 * np.quantile(list(errors.values()), 0.15 * (seed + 1))
    protect = {"costs": costs.tolist(), "max_error": limit}
    result = od.solve(od.Stealth(**plant, compromised=sorted(forged), epsilon=0.2, horizon=6, protect=protect))
    assert result.status == "optimal"
    assert result.metrics["protection_cost"] == approx(
        min(costs[list(kept)].sum() for kept in errors if errors[kept] <= limit)
    )
    assert result.metrics["protected_max_error"] == approx(errors[tuple(result.solution["protected"])])


@pytest.mark.parametrize("seed", range(6))
def test_the_sparsest_schedule_by_brute_force(seed):
    plant, forged = random_plant(seed, 3, 2, 1.1 + 0.1 * seed), [0, 1][: 1 + seed % 2]
    errors = {steps: dense_errors(plant, forged, 0.2, 8, steps, every_step=True) for steps in subsets(range(1, 9))}
    for limit in 1.0001 * np.quantile(list(errors.values()), [0.02, 0.1, 0.3, 0.6, 0.9, 1]):
        result = od.solve(
            od.Stealth(**plant, compromised=forged, epsilon=0.2, horizon=8, authenticate={"max_error": limit})
        )
        assert result.status == "optimal"
        assert result.metrics["authenticated_steps"] == min(len(steps) for steps in errors if errors[steps] <= limit)
        assert result.metrics["authenticated_max_error"] == approx(errors[tuple(result.solution["authenticated"])])


def test_a_search_that_is_cut_short_is_safe_and_not_called_optimal(monkeypatch):
    problem = od.Stealth(**random_plant(3, 3, 1, 1.4), epsilon=0.2, horizon=200, authenticate={"max_error": 1.5})
    whole, late = od.solve(problem), od.solve(problem.replace(protect=True), time_limit=1e-6)
    monkeypatch.setattr(authentication, "EFFORT", 0)
    for result in (od.solve(problem), late):
        assert result.status == "feasible" and result.metrics["authenticated_max_error"] <= 1.5
        assert (
            result.metrics["authenticated_bound"]
            < whole.metrics["authenticated_steps"]
            <= result.metrics["authenticated_steps"]
        )


def test_a_prohibitive_cost_does_not_drown_the_others():
    keys = {"process_noise": 1, "sensor_noise": 1, "epsilon": 0.1, "horizon": 5, "protect": {"costs": [3, 1, 1e20]}}
    assert od.solve(od.Stealth([[1.1]], [[1], [1], [1]], **keys)).solution["protected"].tolist() == [1]
