"""A default mask meets its target by moving the responses, and never by a trace that only changes a multiplier."""

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from tests.slacks import LINEAR, SQUARED, least_distance_on_a_grid, multipliers, probes, slacks

TWO = np.array([[0.4, 2.0], [1.8, 0.7]])
# Utilities whose naive responses lie at or near a corner: the keys, the value and the gradient.
CORNERED = {
    "linear": ("linear", np.sum, np.ones_like),
    "quadratic": ("quadratic", lambda b: b @ b, lambda b: 2 * b),
    "convex ces": ({"family": "ces", "exponent": 2}, np.linalg.norm, lambda b: b / np.linalg.norm(b)),
    "shifted log": ({"family": "log", "shift": 2}, lambda b: np.log(b + 2).sum(), lambda b: 1 / (b + 2)),
    "nearly linear": ({"family": "power", "exponent": 0.9}, lambda b: (b**0.9).sum(), lambda b: 0.9 * b**-0.1),
    "own": (
        od.Utility(lambda b: np.expm1(b / 3).sum(-1)),
        lambda b: np.expm1(b / 3).sum(),
        lambda b: np.exp(b / 3) / 3,
    ),
}
CONCAVE = (lambda a, b: 2 * np.log1p(a * b).sum(-1), lambda a, b: 2 * a / (1 + a * b))


def largest_share_moved(given, result):
    moves = result.solution["responses"] - result.solution["naive_responses"]
    return np.abs(given * moves).sum(axis=1).max()


@pytest.mark.parametrize(
    ("name", "budget", "functions"),
    [
        *((name, "linear", LINEAR) for name in CORNERED),
        ("quadratic", {"family": "power", "exponent": 1}, LINEAR),
        ("linear", od.Budget(CONCAVE[0]), CONCAVE),
    ],
)
@pytest.mark.parametrize("fraction", [0.6, 0.2])
def test_the_mask_is_the_nearest_on_a_grid(name, budget, functions, fraction):
    keys, *utility = CORNERED[name]
    result = od.solve(od.Mask(TWO, keys, margin_fraction=fraction, budget=budget))
    naive = result.solution["naive_responses"]
    kept = multipliers(TWO, naive, utility, functions)
    target = fraction * slacks(TWO, naive, utility, functions).max()
    nearest = least_distance_on_a_grid(TWO, naive, target, utility[0], kept, functions)
    assert slacks(TWO, result.solution["responses"], utility, functions, kept).max() <= target * (1 + 1e-6)
    assert 0.85 * nearest <= result.objective <= nearest * (1 + 1e-5)
    assert (result.bound or 0) <= nearest
    assert "kept from the naive response" in result.message


def test_corners_on_a_curved_budget():
    utility = (lambda b: (b**3).sum(), lambda b: 3 * b**2)
    result = od.solve(od.Mask(TWO, {"family": "power", "exponent": 3}, margin_fraction=0.5, budget="power"))
    naive = result.solution["naive_responses"]
    kept = multipliers(TWO, naive, utility, SQUARED)
    nearest = least_distance_on_a_grid(TWO, naive, result.metrics["target"], utility[0], kept, SQUARED)
    assert 0.85 * nearest <= result.objective <= nearest * (1 + 1e-5)


@pytest.mark.parametrize("name", CORNERED)
@pytest.mark.parametrize("keys", [{}, {"cost": "utility"}, {"slack": "average"}, {"budget": "riccati"}])
def test_the_move_grows_with_the_cut(name, keys):
    given = probes(10, 2)
    cuts = (0.1, 0.5)
    light, deep = (od.solve(od.Mask(given, CORNERED[name][0], margin_fraction=1 - cut, **keys)) for cut in cuts)
    assert largest_share_moved(given, light) > 0.05 * cuts[0]
    assert largest_share_moved(given, deep) > 0.05 * cuts[1]
    assert deep.objective > 3 * light.objective


@pytest.mark.parametrize("name", ["linear", "quadratic"])
def test_a_deep_mask_misleads_the_observer(name):
    result = od.solve(mask := od.Mask(probes(40, 3), name, margin_fraction=0.1))
    assert result.intervals["prediction_error"][0] > result.intervals["naive_prediction_error"][1]
    assert result.bound > 0.99 * result.objective
    assert od.verify(mask, result)


def test_no_trace_of_a_good_is_left_over():
    responses = od.solve(od.Mask(probes(20, 3), "linear", margin_fraction=0.5)).solution["responses"]
    assert responses[responses > 0].min() > 1e-4


@pytest.mark.parametrize(
    ("given", "utility"),
    [
        (probes(10, 2), {"family": "cobb-douglas", "weights": [0.9999, 0.0001]}),
        ([[0.01, 30], [20, 0.02], [1, 1]], "power"),
    ],
)
def test_a_smooth_utility_can_be_near_a_corner_too(given, utility):
    result = od.solve(od.Mask(given, utility, margin_fraction=0.5, cost="utility"))
    kept = od.solve(od.Mask(given, utility, margin_fraction=0.5, cost="utility", multipliers="naive"))
    assert result.objective == kept.objective


@pytest.mark.parametrize("utility", ["cobb-douglas", "power", "ces", "log"])
def test_steady_multipliers_stay_fitted(utility):
    result = od.solve(od.Mask(probes(8, 4), utility, margin_fraction=0.5))
    fitted = od.solve(od.Mask(probes(8, 4), utility, margin_fraction=0.5, multipliers="fitted"))
    assert result.objective == fitted.objective
    assert result.message is None


def test_one_response_cannot_cut_the_average_for_all():
    mask = od.Mask(probes(30, 2), "cobb-douglas", margin_fraction=0.9)
    result = od.solve(mask.following(slack="average"))
    moves = np.abs(result.solution["responses"] - result.solution["naive_responses"]).sum(axis=1)
    assert np.median(moves) > 1e-3
    assert result.status == "optimal"


@pytest.mark.parametrize("name", ["linear", "quadratic", "nearly linear"])
def test_a_move_that_is_only_rounding_is_no_success(name):
    result = od.solve(od.Mask(probes(20, 3), CORNERED[name][0], margin_fraction=0.9, multipliers="fitted"))
    assert result.status == "failed"
    assert "Leave out `multipliers`" in result.message


def test_a_saved_trace_is_no_longer_a_mask():
    fitted = od.Mask([[1, 4], [2, 1]], "linear", margin=1.5, multipliers="fitted")
    saved = od.solve(default := fitted.replace(multipliers="auto")).to_dict()
    saved["solution"]["responses"] = [[1 - 4e-6, 1e-6], [0, 1]]
    assert "above the target" in str(od.verify(default, saved))
    assert "but is 'failed'" in str(od.verify(fitted, saved))


def test_fitted_multipliers_at_a_corner_are_warned_of():
    result = od.solve(od.Mask(probes(4, 2), "linear", margin_fraction=0.1, multipliers="fitted"))
    assert result.status.answered
    assert "may hide nothing" in result.message


@pytest.mark.parametrize(
    ("given", "utility"),
    [([[1, 2], [0.5, 3], [2, 2.5]], "linear"), ([[1, 2], [0.5, 3]], "quadratic"), ([[1.1, 0.3]] * 3, "ces")],
)
def test_without_a_margin_no_mask_is_possible(given, utility):
    result = od.solve(od.Mask(given, utility, margin_fraction=0.5))
    assert result.status == "failed"
    assert "No mask is possible" in result.message
    with pytest.raises(od.InputError, match="no mask is possible"):
        od.OnlineMask(utility, margin_fraction=0.5, expected=given)


def test_probes_that_hardly_differ_have_no_mask():
    result = od.solve(od.Mask([[1, 1], [1.00005, 0.99995]], "power", margin_fraction=0.5))
    assert result.status == "failed"
    assert "hides nothing" in result.message


def test_an_online_reply_at_a_corner_is_a_real_move():
    """After (0, 1) with λ = 1, the slacks of a reply (x, y) are x and (1 − y) / 2. The naive reply is (1, 0)."""
    given = [[2.0, 1.0], [1.0, 1.5]]
    online = od.OnlineMask("linear", margin=0.6)
    reply = [online.respond(probe) for probe in given][-1]
    assert reply.met
    assert reply.response == approx([0.6, 0], abs=1e-6)


def test_an_online_trace_does_not_count_as_met():
    online = od.OnlineMask("linear", margin=1.5, multipliers="fitted")
    reply = [online.respond(probe) for probe in ([2.0, 1.0], [1.0, 4.0])][-1]
    assert reply.margin <= 1.5
    assert reply.response == approx(reply.naive_response, abs=1e-5)
    assert not reply.met


@pytest.mark.parametrize("name", CORNERED)
def test_an_online_mask_costs_at_least_the_planned_one(name):
    given = probes(10, 2)
    online = od.OnlineMask(CORNERED[name][0], margin_fraction=0.5, expected=given)
    replies = [online.respond(probe) for probe in given]
    distance = sum(((reply.response - reply.naive_response) ** 2).sum() for reply in replies)
    planned = od.solve(od.Mask(given, CORNERED[name][0], margin_fraction=0.5))
    assert all(reply.met for reply in replies)
    assert 0.9 * planned.objective < distance < 1.5 * planned.objective
