"""Bad simulators get errors that name the function and the step."""

import random

import numpy as np
import pytest
from scipy.integrate import odeint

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
    r"`cost` gives two answers .* at step 3": {"cost": lambda t, x, u: np.random.default_rng().random() * (t == 3)},
    r"`step` draws its own noise at step 0": {"step": lambda t, x, u: x + u + (RANDOM.random(x.shape) < 1e-9)},
    r"`cost` draws its own noise at step 2": {"cost": lambda t, x, u: t == 2 and random.random() < 1e-9},
    r"`final_cost` draws its own noise": {"final_cost": lambda x: np.random.rand() < 1e-9},  # noqa: NPY002
    r"`final_cost` gives two answers .* at step 5": {"final_cost": lambda x: x[:, 0] + 1e-9 * RANDOM.random()},
    r"`reference` gives two answers .* at step 0": {"reference": lambda t, x: od.Gaussian(RANDOM.random(), 1)},
    r"`cost` mixes the rollouts at step 1": {"cost": lambda t, x, u: np.sum(x**2)},
    r"`step` raised IndexError.* on line \d+ of test_simulator.py at step 0": {"step": lambda t, x, u: x[:, 4]},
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


def test_a_branch_on_the_whole_batch_is_found_even_in_rare_states():
    with pytest.raises(od.InputError, match="`cost` mixes the rollouts"):
        od.solve(od.Deceive(walk(10, cost=lambda t, x, u: 5.0 if np.any(x > 10) else 0.0), weight=1))


def test_an_adaptive_integrator_may_couple_the_rollouts_slightly():
    def step(t, x, u):
        return odeint(lambda y, _: u.ravel() - np.sin(y), x.ravel(), [0, 0.3], ml=0, mu=0)[-1].reshape(x.shape)

    problem = od.Deceive(walk(3, step=step), weight=1, samples=1000)
    assert od.verify(problem, od.solve(problem))


def test_a_loaded_model_can_import_its_neighbours(cli, work):
    (work / "lab").mkdir()
    (work / "lab" / "motion.py").write_text(
        "from numpy import array\ndef move(x, u): return array([x[:, 0] + u[:, 0]]).T"
    )
    lines = "import motion", "from tests.simulators import walk", "own = walk(step=lambda t, x, u: motion.move(x, u))"
    (work / "lab" / "model.py").write_text("\n".join(lines))
    assert "(llvm" in cli(["solve", "unicycle.yaml", "--set", "simulator={python: own}", "--load", "lab/model.py"])
