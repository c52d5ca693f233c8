"""The floor that interval arithmetic derives: its value where that is plain, and that no path ever goes below it."""

import numpy as np
import pytest

import optdeceive as od
from optdeceive.dynamics.compiler.operations import IN_C
from optdeceive.dynamics.compiler.tracing import trace
from optdeceive.dynamics.floor import cost_floor
from tests.simulators import model, walk

TABLE = np.array([4.0, -2.0, 7.0])
FLOORS = {
    "a square": (lambda x: 0.5 * x * x + 1, 1),
    "a distance and a step": (lambda x: np.sqrt((x - 6) ** 2) + 30 * (abs(x - 6) > 0.5), 0),
    "a well": (lambda x: 5 - 25 * np.exp(-((x - 3) ** 2)), -20),
    "a hinge": (lambda x: np.maximum(x, 2), 2),
    "a hinge, the other way round": (lambda x: np.maximum(2, x), 2),
    "a clip": (lambda x: -np.clip(x, -1, 3), -3),
    "a wall": (lambda x: np.where(x > 2, np.inf, np.cos(x)), -1),
    "a table": (lambda x: TABLE[np.clip(x, 0, 2).astype(int)], -2),
    "a bump": (lambda x: -3 / (1 + x**2), -3),
    "a comparison with NaN": (lambda x: np.where(np.sqrt(x) >= 0, 5, 1), 1),
    "a slope": (lambda x: 0.3 * x, None),
    "a pole": (lambda x: -1 / abs(x - 0.1), None),
    "a logarithm": (lambda x: np.log(x**2), None),
}


def derived(simulator):
    return cost_floor(trace(simulator), simulator.start)


@pytest.mark.parametrize("name", FLOORS)
def test_floors_of_a_gaussian_walk(name):
    of_place, floor = FLOORS[name]
    assert derived(walk(3, cost=None, final_cost=lambda x: of_place(x[:, 0]))) == floor


def test_bounded_noise_bounds_the_states_at_each_step():
    prices = [1, 1, 1, 1, 2]
    simulator = walk(5, cost=lambda t, x, u: prices[t] * x[:, 0], reference=lambda t, x: od.Uniform(-1, 2))
    assert derived(simulator) == -(1 + 2 + 3 + 2 * 4)
    assert (
        derived(walk(5, cost=lambda t, x, u: t * u[:, 0], reference=lambda t, x: od.Categorical([0.5] * 2, [3, 7])))
        == 30
    )


def test_the_higher_of_the_declared_and_the_derived_floor_counts():
    assert walk(cost=lambda t, x, u: 1 + u[:, 0] ** 2, min_cost=0).compile().floor == 5
    assert walk(cost=lambda t, x, u: x[:, 0] ** 2 - 2 * x[:, 0] + 1, min_cost=0).compile().floor == 0
    assert walk(cost=lambda t, x, u: np.sort(x)[:, 0] ** 2).compile().floor is None
    assert model("quadrotor").compile().floor == pytest.approx(-58, abs=2)


OPERATIONS = [name for name in IN_C if hasattr(np, name)]
OPERATIONS += ["divide", "multiply", "power", "remainder", "floor_divide", "logaddexp", "sign", "heaviside"]
OPERATIONS += ["maximum", "minimum", "fmax", "fmin", "equal", "not_equal", "less_equal", "logical_xor"]


@pytest.mark.parametrize("name", OPERATIONS)
@np.errstate(all="ignore")
def test_no_value_of_an_operation_lies_below_the_floor(name):
    random = np.random.default_rng(0)
    operation = getattr(np, name)
    for _ in range(12):
        low, high = np.sort(random.integers(-4, 5, (2, 2)) / 2, axis=0)
        sign, otherwise = random.choice([-1, 1]), random.choice([-50, 50])

        def final_cost(x, sign=sign, otherwise=otherwise):
            value = sign * operation(*(x[:, 0], x[:, 1])[: operation.nin])
            return np.where(abs(value) < 1e9, value, otherwise)

        law = od.Uniform(low, high)
        simulator = walk(1, start=[0, 0], cost=None, final_cost=final_cost, reference=lambda t, x, law=law: law)
        grid = np.stack(np.meshgrid(*np.linspace(low, high, 49).T), axis=-1).reshape(-1, 2)
        floor = derived(simulator)
        assert floor is None or floor <= final_cost(grid).min() + 1e-9, (low, high, sign)
