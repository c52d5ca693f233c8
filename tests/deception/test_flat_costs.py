"""Rare goals to which the cost gives no slope, and what is said when the optimum is not pinned down."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import optdeceive as od
from optdeceive.deception.sampled import sampling
from optdeceive.deception.sampled.rare import table
from tests.simulators import walk

WALLS = np.array(
    [[mark == "#" for mark in row] for row in ("........", "#######.", "........", ".#######", "........")]
)
MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
CODE = np.random.default_rng(0).integers(0, 4, 14)
DOUBT = "This may be far from the optimum"


def maze_step(t, x, u):
    after = np.clip(x + u, 0, np.array([4, 7]))
    blocked = WALLS.astype(float)[after[..., 0].astype(int), after[..., 1].astype(int)]
    return np.where(blocked[..., None] > 0, x, after)


def maze(steps):
    """The simulator, and its value from the reference's chance of ending in the far corner."""
    cells = np.indices(WALLS.shape).reshape(2, -1).T
    chances = np.zeros(WALLS.shape)
    chances[0, 0] = 1
    for t in range(steps):
        before = chances.ravel()
        chances = np.zeros(WALLS.shape)
        for move in MOVES:
            np.add.at(chances, tuple(maze_step(t, cells, move).T), before / 4)

    def final_cost(x):
        return 50.0 * ((x[..., 0] != 4) | (x[..., 1] != 7))

    law = od.Categorical([0.25] * 4, MOVES)
    return od.Simulator([0, 0], steps, maze_step, None, final_cost, lambda t, x: law), -np.log(chances[4, 7])


def lock():
    law = od.Categorical([0.25] * 4)
    simulator = od.Simulator(
        [0], 14, lambda t, x, u: x + (u == CODE[t]), None, lambda x: 40.0 * (x[..., 0] < 14), lambda t, x: law
    )
    return simulator, 14 * np.log(4)


def rare_option():
    law = od.Categorical([0.5, 1e-8, 0.5 - 1e-8, 0], [0, 0.1, 0, 0.1])
    simulator = walk(10, cost=None, final_cost=lambda x: 60.0 * (x[..., 0] < 0.05), reference=lambda t, x: law)
    return simulator, -np.log(stats.binom.sf(0, 10, 1e-8))


def tiny_steps():
    law = od.Categorical([0.5, 0.5], [-1e-11, 1e-11])
    simulator = walk(30, cost=None, final_cost=lambda x: 40.0 * (x[..., 0] < 27e-11), reference=lambda t, x: law)
    return simulator, -stats.binom.logsf(28, 30, 0.5)


def map_cell():
    """Only a far half-plane is allowed, and one cell of a map, which is much likelier."""
    tolls = np.full((200, 200), np.inf)
    tolls[160, 100] = 0

    def final_cost(x):
        cell = np.clip(np.floor(x * 20) + 100, 0, 199).astype(int)
        return np.where(x[..., 0] < -6.5, 0, tolls[cell[..., 0], cell[..., 1]])

    simulator = od.Simulator([0, 0], 4, lambda t, x, u: x + u, None, final_cost, lambda t, x: od.Gaussian([0, 0], 0.5))
    below = stats.norm.cdf
    return simulator, -np.log((below(3.05) - below(3)) * (below(0.05) - 0.5) + below(-6.5))


def far_step(beyond=40.0):
    """Six deviations out, which takes 20.74 nats."""
    return walk(4, cost=None, final_cost=lambda x: np.where(x[:, 0] < 12, beyond, 0))


@pytest.mark.parametrize("make", [lambda: maze(50), lambda: maze(60), lock, rare_option, tiny_steps])
def test_few_states_are_solved_by_the_recursion(make):
    simulator, exact = make()
    result = od.solve(od.Deceive(simulator, weight=1, samples=2000, episodes=5))
    low, high = result.intervals["achieved_value"]
    assert low <= exact <= high < low + 0.02
    low, high = result.intervals["reference_zero_cost_probability"]
    assert low <= np.exp(-exact) <= high


def test_the_controller_finds_its_way_from_a_state_that_the_model_never_reaches():
    simulator = maze(32)[0]
    controller = od.Controller(simulator, weight=1, samples=50, seed=0)
    x = np.array([0.0, 3.0])
    for t in range(32):
        x = maze_step(t, x, controller.act(t, x))
    assert list(x) == [4, 7]


@pytest.mark.parametrize("make", [lock, rare_option, map_cell])
def test_exploring_meets_goals_where_there_is_no_table(make, monkeypatch):
    monkeypatch.setattr(table, "MOST_MOVES", 0)
    simulator, exact = make()
    assert od.solve(od.Deceive(simulator, weight=1, episodes=5)).objective == pytest.approx(exact, abs=0.05)


def test_a_lucky_rollout_leads_to_a_route(monkeypatch):
    monkeypatch.setattr(sampling, "explore", lambda *_: [])
    simulator, exact = map_cell()
    result = od.solve(od.Deceive(simulator, weight=1, samples=1_500_000, episodes=5))
    assert result.objective == pytest.approx(exact, abs=0.05)
    assert result.metrics["samples"] == 1_500_000


@pytest.mark.parametrize(("budget", "status"), [(5, "infeasible"), (15, "failed"), (21, "estimate")])
def test_infeasible_is_said_only_where_the_sample_proves_it(budget, status):
    result = od.solve(od.Deceive(far_step(np.inf), max_kl=budget, samples=10_000))
    assert result.status == status
    assert ("No feasible policy was found" in result.message) == (status == "failed")


@pytest.mark.parametrize(
    ("simulator", "keys", "doubted"),
    [
        (far_step(), {"weight": 1}, True),
        (far_step(), {"max_kl": 10}, True),
        (far_step(), {"max_kl": 25}, False),  # the floor itself is achieved
        (far_step(), {"weight": 20}, False),
        (walk(4, cost=None, final_cost=lambda x: x[:, 0]), {"weight": 4}, True),  # it has no floor
    ],
)
def test_an_optimum_that_is_not_pinned_down_heads_the_summary_and_the_plot(simulator, keys, doubted):
    problem = od.Deceive(simulator, samples=10_000, episodes=5, **keys)
    result = od.solve(problem)
    figure = Figure()
    problem.draw(result, figure)
    assert str(result).splitlines()[1].startswith(DOUBT) == doubted
    assert figure.get_suptitle().startswith(DOUBT) == doubted
    assert "add up to 0 " not in figure.axes[-1].get_title()


def test_verify_refuses_an_answer_when_a_collapsed_sample_met_cheaper_paths(monkeypatch):
    problem = od.Deceive(far_step(), weight=1, samples=500)
    with monkeypatch.context() as patch:
        patch.setattr(sampling.Sampler, "_pilot", lambda *_: None)
        blind = od.solve(problem, "batch")
    monkeypatch.setattr(sampling, "HOPELESS", np.inf)
    assert od.solve(problem, "batch").status == "failed"
    assert "fresh rollouts met paths that matter" in od.verify(problem, blind).failures[0]


def test_a_cost_that_is_unbounded_below_is_named_and_a_cap_cures_it():
    def growth(lowest):
        def final_cost(x):
            return np.maximum(-x[:, 0], lowest)

        simulator = od.Simulator(
            [1], 50, lambda t, x, u: x * np.exp(u), None, final_cost, lambda t, x: od.Gaussian([0], 0.01)
        )
        return od.solve(od.Deceive(simulator, weight=1, samples=10_000))

    assert "looks unbounded below" in growth(-np.inf).message
    assert growth(-5).objective == pytest.approx(-1.005, abs=0.005)


def test_online_keeps_to_the_floor_and_claims_no_value_for_its_policy():
    result = od.solve(od.Deceive(far_step(), weight=1, samples=500, episodes=10), "online")
    assert result.intervals["expected_cost"][0] == 0
    assert "this policy achieves" not in str(result)
