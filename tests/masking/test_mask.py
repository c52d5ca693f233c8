"""Masks against published distances, their definitions, and other solvers."""

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.core.settings import Settings
from tests.slacks import (
    FAMILIES,
    LINEAR,
    SQUARED,
    family,
    least_distance,
    multipliers,
    passes_garp,
    probes,
    slacks,
)

# The best that SLSQP finds with exact Jacobians, at the fractions 0.8, 0.5, 0.1 and 0.02.
REFERENCE = {
    (20, 4): (7.090, 0.009449, 0.669278, 14.254167, 24.032878),
    (50, 2): (5.555, 0.048328, 1.304837, 31.109527, 66.213465),
    (100, 2): (5.636, 0.088374, 2.517109, 48.153568, np.inf),
}


def solved(given, utility="power", method=None, **keys):
    result = od.solve(od.Mask(given, utility, **keys), method)
    return result, result.solution["responses"]


@pytest.mark.parametrize("shape", REFERENCE)
@pytest.mark.parametrize(("column", "fraction"), list(enumerate((0.8, 0.5, 0.1, 0.02), 1)))
def test_reference_cases(shape, column, fraction):
    result, responses = solved(given := probes(*shape), margin_fraction=fraction)
    naive = given**-2 / (1 / given).sum(axis=1, keepdims=True)
    assert result.solution["naive_responses"] == approx(naive, rel=1e-10)
    assert result.metrics["naive_margin"] == approx(REFERENCE[shape][0], abs=5e-4)
    assert slacks(given, responses).max() <= fraction * slacks(given, naive).max() + 1e-12
    assert (given * responses).sum(axis=1).max() <= 1 + 1e-12 and responses.min() > 0.02
    assert result.objective == approx(((responses - naive) ** 2).sum(), rel=1e-8)
    assert 0.9 * result.objective <= result.bound <= result.objective <= 1.0001 * REFERENCE[shape][column]
    assert result.status == ("optimal" if fraction >= 0.5 else "local")


def test_a_margin_of_zero_is_met_without_merging_all_responses():
    result, responses = solved(given := probes(20, 4), margin_fraction=0)
    assert slacks(given, responses).max() <= 1e-7 and responses.min() > 0.02 and np.ptp(responses, axis=0).min() > 0.01
    assert result.bound > 0.6 * result.objective


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("budget", "functions"), [("linear", LINEAR), ("power", SQUARED)])
@pytest.mark.parametrize("cost", ["distance", "utility"])
def test_each_family(name, budget, functions, cost):
    result, responses = solved(given := probes(8, 3), family(name), margin_fraction=0.2, budget=budget, cost=cost)
    utility, naive = FAMILIES[name][1:], result.solution["naive_responses"]
    at_corners = name == "quadratic" or (name in ("linear", "log") and budget == "linear")
    kept = multipliers(given, naive, utility, functions) if at_corners else None
    matrix = slacks(given, responses, utility, functions, kept)
    assert matrix.max() <= 0.2 * slacks(given, naive, utility, functions).max() + 1e-9
    assert max(map(functions[0], given, responses)) <= 1 + 1e-12
    found = [result.metrics[f"{name}_slack"] for name in ("largest", "smallest", "average")]
    assert found == approx([matrix.max(), matrix.min(), matrix.mean()], abs=1e-10)
    assert result.metrics["utility_loss"] == approx(
        sum(map(utility[0], naive)) - sum(map(utility[0], responses)), abs=1e-10
    )
    assert 0 < result.bound <= result.objective


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("slack", "reduce"), [("largest", np.ravel), ("average", np.mean), ("smallest", np.min)])
@pytest.mark.parametrize("rule", ["fitted", "naive"])
def test_each_target_against_slsqp(seed, slack, reduce, rule):
    result, responses = solved(given := probes(3, 2, seed), margin_fraction=0.4, slack=slack, multipliers=rule)
    naive, target = result.solution["naive_responses"], result.metrics["target"]
    kept = multipliers(given, naive) if rule == "naive" else None
    assert np.max(reduce(slacks(given, responses, kept=kept).compressed())) <= target + 1e-12
    peer = least_distance(given, naive, target, 4, reduce, kept)
    assert 0 < result.bound <= peer * (1 + 1e-6) and peer < np.inf
    assert result.objective <= peer * (1.01 if result.status == "feasible" else 1.0001)


def test_the_average_with_naive_multipliers_is_convex_and_so_proved():
    assert solved(probes(30, 3), margin_fraction=0.5, slack="average", multipliers="naive")[0].status == "optimal"


def test_the_smallest_slack_can_be_made_negative():
    _, responses = solved(given := probes(10, 2), margin=-0.05, slack="smallest")
    assert slacks(given, responses).min() == approx(-0.05, abs=1e-7)


def test_a_margin_out_of_reach_says_what_can_be_met():
    result = od.solve(od.Mask(probes(4, 2), "power", margin=-50, multipliers="naive"))
    assert result.status == "failed" and "any margin from 0 up" in result.message


@pytest.mark.parametrize("method", ["convex", "nlp", "global"])
@pytest.mark.parametrize("target", [{"margin": 100}, {"margin_fraction": 1}])
def test_a_target_above_the_naive_margin_returns_the_naive_responses(method, target):
    result, responses = solved(probes(5, 2), method=method, **target)
    assert (result.status, result.objective) == ("optimal", 0) and (
        responses == result.solution["naive_responses"]
    ).all()


@pytest.mark.parametrize("exponent", [0.95, 0.98, 0.999])
@pytest.mark.parametrize(("name", "goods"), [("power", 2), ("ces", 4)])
def test_nearly_linear_utilities(exponent, name, goods):
    result = solved(probes(20, goods), {"family": name, "exponent": exponent}, margin_fraction=0.1)[0]
    merged = result.problem.goal.attempt(result.problem.agent.at(result.problem.goal.common))
    assert result.metrics["margin"] <= result.metrics["target"] and result.objective < 0.7 * merged.cost


def test_a_saddle_is_left():
    keys = {"cost": "utility", "multipliers": "naive", "slack": "smallest", "margin_fraction": 0.5}
    assert solved([[2.35, 1.34], [2.02, 1]], "log", **keys)[0].objective < 0.04  # the saddle costs 0.136


def test_equal_probes_meet_any_margin():
    result = solved([[1.1, 0.3]] * 3, "ces", margin=0)[0]
    assert result.objective == 0
    assert "nothing is hidden" in str(result)


def test_responses_that_no_row_touches_stay_exactly_naive():
    result, responses = solved(probes(50, 2), margin_fraction=0.8)
    assert (responses != result.solution["naive_responses"]).any(axis=1).sum() <= 8


def test_a_good_that_enters_makes_the_multiplier_jump():
    """With u = x + y, the first response is (1, 0) with λ = 1. Any y makes λ 5/17, and its slack 15/17 instead of 3."""
    given, utility = np.array([[1.0, 4.0], [2.0, 1.0]]), (np.sum, np.ones_like)
    assert slacks(given, [[1, 1e-12], [0, 1]], utility).max() == approx(1)  # the other slack
    fitted = od.solve(od.Mask(given, "linear", margin=1.0, multipliers="fitted"))
    assert fitted.status == "failed"
    assert "hides nothing" in fitted.message
    assert fitted.metrics["distance"] < 1e-10
    kept = solved(given, "linear", margin=1.0)[0]
    assert kept.solution["naive_responses"].tolist() == [[1, 0], [0, 1]]
    assert kept.metrics["naive_margin"] == 3
    assert kept.objective == approx(4 / 9 * 17 / 18) and kept.metrics["traces"] == 0  # the slack is 3 (y₂ − y₁)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("cost", ["distance", "utility"])
def test_units_change_nothing(unit, cost):
    usual, expected = solved(given := probes(15, 3), margin_fraction=0.2, cost=cost)
    result, responses = solved(given * unit, {"family": "power", "weights": [unit] * 3}, margin_fraction=0.2, cost=cost)
    assert responses * unit == approx(expected, rel=1e-3) and result.status == usual.status


@pytest.mark.parametrize("fraction", [0.5, 0.1])
def test_keeping_garp(fraction):
    free, responses = solved(given := probes(50, 2), margin_fraction=fraction)
    assert not passes_garp(given, responses) and not free.metrics["garp"] and "fails" in str(free)
    kept, responses = solved(given, margin_fraction=fraction, keep_garp=True)
    assert passes_garp(given, responses) and slacks(given, responses).max() <= kept.metrics["target"]
    assert free.objective < kept.objective < 1.001 * free.objective and kept.status == "local"


@pytest.mark.parametrize("method", ["convex", "nlp", "global"])
def test_the_time_limit_leaves_a_feasible_mask(method):
    result = od.solve(od.Mask(given := probes(40, 3), "power", margin_fraction=0.1), method, time_limit=1e-6)
    assert result.status == "feasible" and "time limit" in result.message and result.bound > 0
    assert slacks(given, result.solution["responses"]).max() <= result.metrics["target"]


def test_a_search_that_is_cut_short_leaves_time_for_the_bound(monkeypatch):
    tick = Settings.tick

    def stop_at_the_sixth(settings, stage=""):
        if stage.startswith("convex program 6"):
            object.__setattr__(settings, "deadline", 0)
        tick(settings, stage)

    monkeypatch.setattr(Settings, "tick", stop_at_the_sixth)
    result = od.solve(od.Mask(probes(50, 2), "power", margin_fraction=0.1), time_limit=100)
    assert "time limit" in result.message and 0.8 * result.objective < result.bound < REFERENCE[50, 2][3]


def test_the_time_limit_leaves_every_constraint_met():
    keys = {"margin_fraction": 0.1, "keep_garp": True, "probe_noise": {"std": 0.02}, "max_failure": 0.01}
    result = od.solve(od.Mask(given := probes(40, 2), "power", **keys), time_limit=1e-6)
    assert passes_garp(given, result.solution["responses"]) and result.metrics["failure_bound"] <= 0.01


def test_pieces_give_the_same_answer(monkeypatch):
    whole = solved(probes(30, 2), margin_fraction=0.2, keep_garp=True)[0]
    monkeypatch.setattr("optdeceive.masking.agent.CELLS", 200)
    pieces = solved(probes(30, 2), margin_fraction=0.2, keep_garp=True)[0]
    assert pieces.metrics == approx(whole.metrics, rel=1e-5)


def test_probes_in_yaml_as_people_write_numbers(tmp_path):
    (path := tmp_path / "mask.yaml").write_text(
        "kind: mask\nprobes: [[1e0, 0.50], [.5, 1]]\nutility: {family: power}\nmargin: 0.1"
    )
    assert od.load(path).fingerprint == od.load(path, {"probes": [[1, 0.5], [0.5, 1]]}).fingerprint
