"""Models as people write them compile, and give NumPy's answers. Those that cannot say why."""

import math
from functools import partial

import numpy as np
import pytest

import optdeceive as od
from optdeceive.dynamics.compiler import cpu
from optdeceive.dynamics.rollouts import Interpreted
from tests.simulators import model, walk

GAINS, FLOOR = np.linspace(1, 2, 5), np.arange(12.0).reshape(3, 4)
MOVES, WALLS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]]), FLOOR % 5 == 4


def in_numpy(simulator, count, precision="float64"):
    rollouts = simulator.compile(precision)
    rollouts.engine, rollouts.backend = Interpreted(simulator, rollouts.dtype), "numpy"
    return rollouts.costs(count, seed=3)


def filled(t, x, u):
    out = np.zeros((len(x), 2))
    out[:, 0], out[:, 1] = x[:, 1], np.asarray(u, dtype=float)[:, 0]
    return out


def in_place(t, x, u):
    x[..., 0] += u[..., 0]
    x *= 0.9
    return x


def accumulated(t, x, u):
    total = np.zeros(len(x))
    total += x[:, 0] > 0
    total[x[:, 1] > 0] = 3
    return total


def masked(t, x, u):
    x = x + u
    hit = x[:, 0] > 1
    x[hit, 1] *= -0.8
    x[hit] = x[hit] / 2
    x[x < -2] += 1
    x[~hit, :1] = 0.25
    return x


def through_a_view(x):
    costs = np.zeros_like(x)
    costs[:, 0][x[:, 0] > 5] = -10
    costs[:, 1] = x[:, 1] > 0
    return costs[:, 0] + (costs[:, 1] + costs[:, 1])


def added_by_a_helper(x):
    def add(total):
        total += x[:, 0] > 5

    add(total := np.zeros(len(x)))
    return total


def cell(x):
    return x[..., 0].astype(int), x[..., 1].astype(int)


class World:
    def __init__(self):
        self.floor = FLOOR

    def look(self, x):
        return self.floor[cell(x)]

    def cost(self, t, x, u):
        return self.look(x)


GRID = {
    "step": lambda t, x, u: np.clip(x + MOVES[u[..., 0]], 0, [2, 3]),
    "reference": lambda t, x: od.Categorical([0.4, 0.3, 0.2, 0.1]),
}
COMPILED = {
    "t in arithmetic": {"cost": lambda t, x, u: x[:, 0] * np.sin(t / 3) + (t % 2) * x[:, 1] + (t >= 3)},
    "t in a branch": {"cost": lambda t, x, u: x[:, 0] ** 2 if t < 2 else np.abs(x[:, 1]) if t % 2 else 0},
    "t as an index": {"step": lambda t, x, u: x + GAINS[t] * u * [1, 2, 3, 4, 5][t] * math.cos(t)},
    "a new array": {"step": filled},
    "a list of rows": {"step": lambda t, x, u: np.array([x[:, 1], u[:, 0] + x.T[0]]).T},
    "masks": {"step": masked},
    "a write through a view": {"final_cost": through_a_view},
    "a write by a helper": {"final_cost": added_by_a_helper},
    "truths beside numbers": {"final_cost": lambda x: np.sum((y := np.stack([x[:, 0] > 0, x[:, 1]], 1)) + y, axis=1)},
    "columns": {"step": lambda t, x, u: np.c_[x[:, 1], u]},
    "a table in a dictionary": GRID | {"cost": lambda t, x, u, known={"maps": [FLOOR]}: known["maps"][0][cell(x)]},
    "in place": {"step": in_place},
    "a running total": {"cost": accumulated},
    "constants": {"cost": lambda t, x, u: 2, "final_cost": lambda x: np.ones(x.shape[:-1])},
    "a uniform law": {"reference": lambda t, x: od.Uniform(-1 - np.abs(x), [1, 2])},
    "a full covariance": {"reference": lambda t, x: od.Gaussian(-0.1 * x, covariance=[[2, 1], [1, 1]])},
    "a varying spread": {"reference": lambda t, x: od.Gaussian([0, x[:, 0]], variance=1 + np.tanh(x) ** 2)},
    "tables": GRID | {"cost": lambda t, x, u: FLOOR[cell(x)] + np.take(GAINS, -1 - u[:, 0])},
    "walls": GRID | {"cost": lambda t, x, u: np.where(WALLS[cell(x)], np.inf, 1)},
    "a method's tables": GRID | {"cost": World().cost},
    "a partial's tables": GRID | {"cost": partial(lambda table, t, x, u: table[cell(x)], FLOOR)},
    "a table by like": GRID | {"cost": lambda t, x, u: np.asarray([1, 5, 2, 0], like=x)[u[:, 0]]},
    "a step off the table": {
        "step": lambda t, x, u: x + MOVES[u[..., 0]],
        "cost": lambda t, x, u: np.where((np.abs(x + MOVES[u[..., 0]] - 1) > 1).any(-1), np.inf, FLOOR[cell(x)]),
        "reference": GRID["reference"],
    },
}


@pytest.mark.parametrize("name", COMPILED)
def test_idioms_compile(name):
    simulator = walk(start=[0, 1], **COMPILED[name])
    rollouts = simulator.compile()
    assert (rollouts.backend, rollouts.reason) == ("llvm", None)
    assert rollouts.costs(333, seed=3) == pytest.approx(in_numpy(simulator, 333), rel=1e-12, abs=1e-12)
    problem = od.Deceive(simulator, weight=50, samples=4000, precision="float32")
    assert od.verify(problem, od.solve(problem))


@pytest.mark.parametrize("name", ["unicycle", "cart_pole", "quadrotor"])
def test_the_models_agree_with_numpy_in_both_precisions(name):
    exact = in_numpy(simulator := model(name), 500)
    assert simulator.compile().backend == "llvm" and simulator.compile().costs(500, 3) == pytest.approx(exact, rel=1e-9)
    assert np.isclose(simulator.compile("float32").costs(500, 3), exact, rtol=1e-4, atol=1e-4).mean() > 0.99


def branching(t, x, u):
    return np.array([1.0 if row[0] > 0 else 0.0 for row in x])


def masked_table(t, x, u):
    total, near = np.zeros(len(x)), np.abs(x[:, 0]) < 4
    total[near] = GAINS[x[near, 0].astype(int)]
    return total


def forgiving(t, x, u):
    try:
        return np.partition(x, 0)[:, 0] > 9
    except Exception:
        return 0


UNCOMPILED = {
    "branches on a rollout's value": {"cost": branching},
    "uses sort": {"cost": lambda t, x, u: np.sort(x)[:, 0]},
    "both a mask and a table": {"cost": masked_table},
    "uses partition": {"cost": forgiving},
    "plain number": {"cost": lambda t, x, u: np.array([math.sin(row[0]) for row in x])},
    "differs from NumPy": {"cost": lambda t, x, u: x[:, 0] * isinstance(x, np.ndarray)},
    "more than 10,000": {"cost": lambda t, x, u: np.tanh(x @ np.ones((2, 6000))).mean(axis=1)},
}


@pytest.mark.parametrize("reason", UNCOMPILED)
def test_the_rest_run_in_numpy_and_say_why(reason):
    problem = od.Deceive(walk(2, start=[0, 1], **UNCOMPILED[reason]), weight=5, samples=500, episodes=3)
    result = od.solve(problem)
    assert (result.status, result.backend) == ("estimate", "numpy") and reason in result.message
    assert od.verify(problem, result)


def test_the_reason_names_the_function_and_the_line():
    reason = walk(cost=branching).compile().reason
    assert reason.startswith(f"in `cost` on line {branching.__code__.co_firstlineno + 1} of test_tracing.py,")


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("OPTDECEIVE_CACHE", str(tmp_path))
    cpu.kernel.cache_clear()
    made, compile_ = [], cpu._compile
    monkeypatch.setattr(cpu, "_compile", lambda *given: made.append(given) or compile_(*given))
    return made


def test_new_values_do_not_recompile(compilations):
    first = od.Unicycle().simulator().compile().costs(99)
    count, hazards = len(compilations), [[0, 0, 0, 0], [1, 2, 1, 2], [20, 30, -9, 9]]
    other = od.Unicycle(goal=[40, 0], steps=30, variance=1, hazards=hazards).simulator().compile().costs(99)
    assert len(compilations) == count > 0 and (first != other).any()


def test_a_changed_parameter_takes_effect():
    fee = {"now": 1.0}
    simulator = walk(cost=lambda t, x, u: fee["now"] + 0 * x[:, 0])
    assert simulator.compile().costs(1) == 5
    fee["now"] = 2.0
    assert simulator.compile().costs(1) == 10


def test_kernels_come_back_from_disk_unless_damaged(compilations, tmp_path, monkeypatch):
    def again():
        cpu.kernel.cache_clear()
        compilations.clear()
        assert (walk().compile().costs(99) == first).all()
        return len(compilations)

    first = walk().compile().costs(99)
    assert again() == 0
    path = next(tmp_path.glob("*.kernel"))
    path.write_bytes(path.read_bytes()[:-9])
    assert (again(), again()) == (1, 0)
    monkeypatch.setenv("OPTDECEIVE_CACHE", str(path))  # not a folder, so nothing can be saved
    assert again() == 3
