"""Goals that the reference almost never reaches, against quadrature; and the two claims about them."""

import json

import numpy as np
import pytest
from scipy import interpolate, stats

import optdeceive as od
from benchmarks import goal_families as families
from benchmarks.rare_goals import NAMED
from optdeceive.deception.sampled import sampling
from optdeceive.deception.sampled.rare.denoising import denoised
from tests.simulators import errors_away, linear_quadratic, walk

FAR_DISC = families.radial([6, 0], 25, 0.2, lambda d: d + 30 * (d > 0.5))
SHORT = families.line(4, 1, lambda x: 40.0 * (abs(x - 11) > 0.5))
FIGURES = ("value", "expected_cost", "kl")


@pytest.mark.parametrize(("method", "precision"), [("smc", "float64"), ("batch", "float32")])
def test_a_walk_to_a_far_disc(method, precision):
    problem = od.Deceive(FAR_DISC.simulator, weight=1, precision=precision)
    result = od.solve(problem, method)
    exact = FAR_DISC.figures(1)
    assert result.objective == pytest.approx(19.56, abs=0.03)
    assert max(errors_away(result, name, exact[name]) for name in FIGURES) < 4
    assert (families.distance(result.solution["paths"][:, -1], [6, 0]) <= 0.5).all()
    assert od.verify(problem, result)


@pytest.mark.parametrize(
    "name",
    [
        "a ball in 6, no slope",
        "one step, 8 deviations",
        "all else forbidden",
        "two smooth wells",
        "three equal discs",
        "out, and back past the start",
        "a lattice",
        "uniform steps, uncompiled",
    ],
)
def test_rare_goals(name):
    weight, make = NAMED[name]
    goal = make()
    result = od.solve(od.Deceive(goal.simulator, weight=weight, samples=30_000, episodes=2))
    exact = goal.figures(weight)["value"]
    assert result.objective == pytest.approx(exact, rel=0.01)
    assert errors_away(result, "achieved_value", exact) < 4


@pytest.mark.parametrize("weight", [0.06, 1.94])
def test_a_budget_buys_the_far_disc_always_or_part_of_the_time(weight):
    exact = FAR_DISC.figures(weight)
    result = od.solve(od.Deceive(FAR_DISC.simulator, max_kl=exact["kl"], samples=30_000))
    assert result.objective == pytest.approx(exact["expected_cost"], rel=0.03)
    assert result.bound <= exact["expected_cost"]


@pytest.mark.parametrize("weight", [1.5, 2.6])
def test_a_budget_finds_a_goal_where_all_plain_rollouts_cost_the_same(weight):
    exact = SHORT.figures(weight)
    result = od.solve(od.Deceive(SHORT.simulator, max_kl=exact["kl"], samples=30_000))
    assert result.objective == pytest.approx(exact["expected_cost"], abs=0.5)


def test_a_reward_that_outgrows_every_divergence_is_no_answer():
    result = od.solve(
        od.Deceive(walk(5, cost=None, final_cost=lambda x: -np.exp(x[:, 0] / 2) / 100), weight=1, samples=500)
    )
    assert result.status == "failed"


def test_a_model_too_large_to_search_says_so():
    noise = od.Gaussian(np.zeros(101), 1)
    simulator = walk(1, step=lambda t, x, u: x + u[:, :1], final_cost=lambda x: x[:, 0], reference=lambda t, x: noise)
    result = od.solve(od.Deceive(simulator, weight=2, samples=5000))
    assert "too large to be searched" in result.message
    assert result.bound is None


def test_a_frontier_holds_the_rare_goal_at_every_point():
    weights = [0.5, 2, 4]
    frontier = od.frontier(od.Deceive(SHORT.simulator, weight=1, samples=20_000), vary={"weight": weights})
    exact = [SHORT.figures(weight)["value"] for weight in weights]
    assert [point["objective"] for point in frontier.points] == pytest.approx(exact, rel=0.01)


def test_online_reaches_the_goal():
    problem = od.Deceive(SHORT.simulator, weight=1, samples=500, episodes=200)
    result = od.solve(problem, "online")
    assert result.metrics["zero_cost_probability"] == 1
    assert result.solution["actions"][:, 0].mean() == pytest.approx(10.7 / 4, abs=0.25)
    assert "achieved_value" not in result.metrics


def test_the_controller_reaches_the_goal_and_follows_it_when_it_moves():
    goal = [11.0]
    simulator = walk(4, cost=None, final_cost=lambda x: 40 * (abs(x[:, 0] - goal[0]) > 0.5))
    controller = od.Controller(simulator, weight=1, samples=2000, seed=0)
    for goal[0] in (11.0, -12.0):
        x = np.zeros(1)
        for t in range(4):
            x += controller.act(t, x)
        assert abs(x[0] - goal[0]) <= 0.5


def test_steering_gives_one_answer_at_any_threads():
    problem = od.Deceive(SHORT.simulator, weight=1, episodes=5)
    one, two = (od.solve(problem, threads=threads).to_dict() for threads in (1, 2))
    assert "route_noise" in one["certificate"]
    assert json.dumps([one["metrics"], one["solution"]]) == json.dumps([two["metrics"], two["solution"]])


def hidden_needle(**changes):
    """An uncompiled cost that is 0 only within 5e-9 of one place."""
    return walk(1, cost=None, final_cost=lambda x: 30.0 * (np.abs(np.sort(x)[:, 0] - 0.3) > 5e-9), **changes)


def test_without_a_floor_the_optimum_s_interval_is_open():
    problem = od.Deceive(hidden_needle(), weight=1, samples=10_000)
    result = od.solve(problem)
    assert result.intervals["achieved_value"] == pytest.approx([30, 30], abs=1e-3)
    assert result.intervals["value"] == [None, pytest.approx(30, abs=1e-3)]
    assert result.bound is None
    assert "is at most 30" in str(result)
    assert "no lower bound" in str(result)
    assert od.verify(problem, json.loads(json.dumps(result.to_dict(), allow_nan=False)))


def test_a_floor_bounds_the_optimum_below_a_needle_that_nothing_finds():
    result = od.solve(od.Deceive(hidden_needle(min_cost=0), weight=1, samples=10_000))
    optimum = -np.log(1e-8 * stats.norm.pdf(0.3) + np.exp(-30))
    assert result.intervals["value"][0] == result.bound == pytest.approx(-np.log(3 / 10_000))
    assert result.bound < optimum < result.intervals["achieved_value"][0]


def test_verify_refuses_an_answer_that_missed_the_goal(monkeypatch):
    problem = od.Deceive(FAR_DISC.simulator, weight=1, samples=10_000)
    with monkeypatch.context() as patch:
        patch.setattr(sampling.Sampler, "_pilot", lambda *_: None)
        blind = od.solve(problem)
    assert blind.objective == pytest.approx(35.6, abs=0.05)
    assert blind.bound < 19.56
    assert "fresh rollouts give 19.5" in str(od.verify(problem, blind))


def test_a_goal_that_is_found_but_cannot_be_sampled_is_no_answer(monkeypatch):
    monkeypatch.setattr(sampling, "HOPELESS", np.inf)
    result = od.solve(od.Deceive(SHORT.simulator, weight=1, samples=500), "batch")
    assert result.status == "failed"
    assert "A search found paths that matter" in result.message


def test_resampling_looks_ahead_where_no_route_serves(monkeypatch):
    monkeypatch.setattr(sampling.Sampler, "_pilot", lambda *_: None)
    one, none = np.eye(1), np.zeros((1, 1))
    simulator, exact = linear_quadratic(one, one, none, one, none, one / 2, np.array([-26.0]), 20, 1)
    assert errors_away(od.solve(od.Deceive(simulator, weight=1)), "value", exact["value"]) < 4


@pytest.mark.parametrize("compiled", [True, False])
def test_the_search_may_go_where_the_model_is_not_defined(compiled):
    lookup = interpolate.RegularGridInterpolator([[-13, 13]], np.array([-13.0, 13.0]))
    defined = (lambda x: x[:, 0] + 0 * np.sqrt(169 - x[:, 0] ** 2)) if compiled else lookup
    result = od.solve(od.Deceive(walk(4, cost=None, final_cost=lambda x: defined(x) / 4), weight=1, samples=20_000))
    assert errors_away(result, "value", -1 / 8) < 4


def test_a_fault_beside_the_goal_is_reported():
    def final_cost(x):
        return 40 * (abs(x[:, 0] - 11) > 0.5) + 0 * np.sqrt(12 - x[:, 0])

    with pytest.raises(od.InputError, match="`final_cost` gives NaN") as raised:
        od.solve(od.Deceive(walk(4, cost=None, final_cost=final_cost), weight=1))
    assert "Cheap paths lead near there" in raised.value.remedy


def test_denoising_keeps_a_slow_change_and_a_last_spike():
    signal = np.r_[np.full(40, 0.1), np.full(36, -0.1), 3]
    noisy = signal + np.random.default_rng(0).normal(0, 0.1, len(signal))
    assert denoised(noisy, 0.0) == pytest.approx(noisy)
    assert np.square(denoised(noisy, 0.1) - signal).sum() < np.square(noisy - signal).sum() / 2
