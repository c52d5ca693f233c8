"""Bad simulators get errors that name the function and the step."""

import numpy as np
import pytest

import optdeceive as od
from tests.simulators import walk

RANDOM = np.random.default_rng(0)
FAULTS = {
    r"`step` gives the shape \(13,\) .* at step 0": {"step": lambda t, x, u: x[:, 0]},
    r"`step` gives the shape \(13, 2\) .* at step 3": {"step": lambda t, x, u: x if t < 3 else np.hstack([x, u])},
    r"`step` gives None .* at step 0": {"step": lambda t, x, u: None},
    r"`cost` gives the shape \(13, 1\) .* at step 0": {"cost": lambda t, x, u: x},
    r"`final_cost` gives the shape \(13, 1\) .* at step 5": {"final_cost": lambda x: x},
    r"`cost` gives NaN .* at step 2": {"cost": lambda t, x, u: np.where(t == 2, np.nan, x[:, 0])},
    r"`cost` gives NaN or -inf .* at step 0": {"cost": lambda t, x, u: np.log(x[:, 0])},
    r"`step` gives NaN or an infinity .* at step 4": {"step": lambda t, x, u: x + u / (4 - t)},
    r"`step` gives two answers .* at step 0. Draw no noise": {"step": lambda t, x, u: x + RANDOM.normal(size=x.shape)},
    r"`cost` gives two answers .* at step 3": {"cost": lambda t, x, u: RANDOM.random() * (t == 3)},
    r"`final_cost` gives two answers .* at step 5": {"final_cost": lambda x: x[:, 0] + 1e-9 * RANDOM.random()},
    r"`reference` gives two answers .* at step 0": {"reference": lambda t, x: od.Gaussian(RANDOM.random(), 1)},
    r"`cost` mixes the rollouts at step 1": {"cost": lambda t, x, u: np.sum(x**2)},
    r"`step` raised IndexError.* on line \d+ at step 0": {"step": lambda t, x, u: x[:, 4]},
    r"`reference` gives 0.5 at step 0": {"reference": lambda t, x: 0.5},
    r"`reference` .* rollouts on its last axis": {"reference": lambda t, x: od.Gaussian(-x[:, 0], 1)},
    r"`reference` changes its sort or size at step 1": {
        "reference": lambda t, x: (od.Uniform if t else od.Gaussian)(0, 1)
    },
    r"`reference` gives no valid law .* negative spread": {"reference": lambda t, x: od.Gaussian(0, -1)},
    r"`reference` gives no valid law .* low at most high": {"reference": lambda t, x: od.Uniform(1, 0)},
    r"`reference` gives no valid law .* add up to 1": {"reference": lambda t, x: od.Categorical([0.5, 0.6])},
    r"exactly one of std, variance": {"reference": lambda t, x: od.Gaussian(0)},
    r"2 probabilities, and values": {"reference": lambda t, x: od.Categorical([0.5, 0.5], [1, 2, 3])},
    r"start: .* is not a state": {"start": [0, np.nan]},
    r"start: \[\[0\]\] is not a state": {"start": [[0]]},
    r"steps: 0 is not allowed": {"steps": 0},
    r"steps are over the limit": {"steps": 10**9},
    r"step: 3 is not a function": {"step": 3},
    r"min_cost: nan is not allowed": {"min_cost": np.nan},
    r"state_names: there are 1 components": {"state_names": ["a", "b"]},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_found_when_it_is_made(message):
    with pytest.raises(od.InputError, match=message):
        walk(**FAULTS[message])


def rarely(x):
    return x[..., 0] > 6


RARE = {
    "step": lambda t, x, u: np.where(rarely(x)[:, None], np.nan, x + u),
    "cost": lambda t, x, u: np.where(rarely(x), np.nan, 0),
    "final_cost": lambda x: np.where(rarely(x), -np.inf, 0),
    "reference": lambda t, x: od.Gaussian(0, np.where(rarely(x), -1, 1)[:, None]),
}


@pytest.mark.parametrize("method", ["smc", "batch", "online"])
@pytest.mark.parametrize("name", RARE)
def test_a_rare_fault_is_found_by_the_kernel_even_if_it_costs_nothing(name, method):
    simulator = walk(**{"cost": None, name: RARE[name]})
    with pytest.raises(od.InputError, match=rf"`{name}` gives .* for the state \[[67].* at step [2-5]"):
        od.solve(od.Deceive(simulator, weight=1), method)


def test_an_index_out_of_range_is_a_fault():
    table = np.zeros(7)
    simulator = walk(cost=lambda t, x, u: table[np.abs(x[:, 0]).astype(int)] > 0)
    with pytest.raises(od.InputError, match=r"`cost` raised IndexError.* at step \d"):
        simulator.compile().costs(100_000)


def test_what_follows_an_infinite_cost_is_no_fault():
    cost, step = lambda t, x, u: np.where(x[:, 0] < -1, np.inf, 0), lambda t, x, u: np.sqrt(x + 1) - 1 + u
    problem = od.Deceive(walk(step=step, cost=cost), weight=1, samples=5000)
    assert od.verify(problem, result := od.solve(problem)) and result.metrics["reference_cost"] is None
    assert (result.solution["paths"][:, :-1] >= -1).all() and np.isinf(result.table("reference_paths")["cost"]).any()
