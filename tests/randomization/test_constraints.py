import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from benchmarks.families import random_sparse
from optdeceive.randomization import exact
from tests.oracle import SORTS, bandit, random_mdp, table


def fuel_limited(sort, seed, **floor):
    """A limit halfway between the least fuel and that of the best policy, so that it binds."""
    dense = random_mdp(sort, seed)
    whole, best = dense.unrolled(), od.solve(od.Randomize(dense.mdp(), keep=1))
    used = (whole.flows(dense.policy_of(best)) * whole.fuel).sum()
    frugal = type(whole)(**vars(whole) | {"R": -whole.fuel})
    limit = (used - frugal.best()) / 2
    return (
        whole,
        limit,
        od.Randomize(dense.mdp(), constraints=[{"name": "fuel", "column": "fuel", "max": limit}], **floor),
    )


@pytest.mark.parametrize("sort", SORTS)
def test_a_binding_limit(sort, backend):
    whole, limit, problem = fuel_limited(sort, 3, keep=1)
    best, at_best = whole.best(limit), od.solve(problem)
    assert (at_best.status, at_best.metrics["best_reward"]) == ("optimal", approx(best, rel=1e-7, abs=0))
    floor = best - 0.05 * np.ptp(whole.R)
    result = od.solve(problem.replace(min_reward=floor))
    assert (result.status, result.objective) == ("optimal", approx(whole.most_entropy(floor, limit), rel=1e-5))
    assert result.solution["constraints"][0]["total"] <= limit * (1 + 1e-8)
    beta = od.solve(problem.replace(min_reward=floor), "brlp").metrics["beta"]
    assert whole.best(limit, beta - 1e-5) > floor > whole.best(limit, beta + 1e-5)


@pytest.mark.parametrize("entropy", ["weighted", "additive"])
def test_prices_are_derivatives(entropy):
    def solve(floor=5.0, fuel=3.9, visits=3.0):
        limits = [{"name": "fuel", "column": "fuel", "max": fuel}, {"name": "home", "visits": [0], "min": visits}]
        return od.solve(od.Randomize(mdp, min_reward=floor, constraints=limits, entropy=entropy))

    mdp, step = random_mdp("discounted", 4).mdp(), 1e-3
    result = solve()
    prices = [result.metrics["floor_price"], *(row["price"] for row in result.solution["constraints"])]
    for price, (key, value) in zip(prices, {"floor": 5.0, "fuel": 3.9, "visits": 3.0}.items(), strict=True):
        slope = (solve(**{key: value + step}).objective - solve(**{key: value - step}).objective) / (2 * step)
        assert price == approx(slope, rel=1e-2, abs=1e-4)
    assert prices[1] > 0 > prices[2]


def test_many_limits_take_the_iterative_route(monkeypatch, backend):
    dense = random_mdp("ties", 0, states=12)
    problem = od.Randomize(dense.mdp(), keep=0.5, constraints=[{"name": "cover", "visits": "each", "min": 0.5}])
    direct = od.solve(problem)
    monkeypatch.setattr(exact, "DENSE_ROWS", 1)
    result = od.solve(problem)
    assert (result.status, result.objective) == ("optimal", approx(direct.objective, rel=1e-7))
    assert dense.flows(dense.policy_of(result)).sum(axis=1).min() == approx(0.5)
    assert result.table("constraints")["name"].tolist() == [f"cover.{state}" for state in range(12)]


def test_constraints_that_cannot_hold_say_what_is_attainable(backend):
    mdp = bandit([1, 2], columns={"fuel": [[5, 7]]})
    result = od.solve(od.Randomize(mdp, keep=0.5, constraints=[{"name": "fuel", "column": "fuel", "max": 4}]))
    assert result.status == "infeasible" and "nearest has 'fuel' at 5" in result.message


def test_a_limit_of_zero_is_met_exactly():
    rows = [("a", "stay", "a", 1, 1), ("a", "rest", "a", 1, 0), ("a", "go", "b", 1, 9), ("b", "on", "c", 1, 9)]
    mdp = table(*rows, ("c", "back", "a", 1, 9), discount=0.9, start="a")
    problem = od.Randomize(mdp, min_reward=6, constraints=[{"name": "no-fly", "visits": "c", "max": 0}])
    result = od.solve(problem)
    assert (result.status, result.metrics["best_reward"]) == ("optimal", approx(10))
    assert result.solution["policy"]["a"] == {"stay": approx(0.6), "rest": approx(0.4), "go": 0}
    with pytest.raises(od.InputError, match="a constraint forbids"):
        od.solve(problem, "brlp")


def test_visits_to_a_terminal_state_are_the_chance_of_ending_there():
    rows = [("air", "dive", "crashed", 0.5, 4), ("air", "dive", "landed", 0.5, 4), ("air", "glide", "landed", 1, 0)]
    mdp = table(*rows, terminal=["crashed", "landed"])
    result = od.solve(od.Randomize(mdp, min_reward=0, constraints=[{"name": "risk", "visits": "crashed", "max": 0.1}]))
    assert result.solution["policy"]["air", "dive"] == approx(0.2)


@pytest.mark.parametrize("seed", range(4))
def test_a_huge_penalty_does_not_drown_the_rewards(seed):
    (matrix, rewards), rng = random_sparse(300, seed), np.random.default_rng(seed)
    fuel, banned = rng.random(rewards.shape), (rng.random(rewards.shape) < 0.2) & (np.arange(4) > 1)
    found = []
    for penalty in (-1e6, -np.inf):
        mdp = od.MDP.from_arrays(matrix, np.where(banned, penalty, rewards), columns={"fuel": fuel}, discount=0.95)
        limits = [{"name": "fuel", "column": "fuel", "max": 8}]
        found.append(od.solve(od.Randomize(mdp, reward_fraction=0.9, constraints=limits)))
    assert [result.status for result in found] == ["optimal"] * 2
    assert found[0].objective == approx(found[1].objective)


@pytest.mark.parametrize("seed", range(30))
def test_an_equality_close_to_the_best_reward(seed, backend):
    rng = np.random.default_rng(seed)
    rewards, fuel = rng.normal(size=(2, 4))
    limits = [{"name": "fuel", "column": "fuel", "min": fuel.mean(), "max": fuel.mean()}]
    result = od.solve(od.Randomize(bandit(rewards, columns={"fuel": [fuel]}), keep=0.9999, constraints=limits))
    assert (result.status, np.asarray(result.solution["policy"]) @ fuel) == ("optimal", approx(fuel.mean()))


def test_crlp_refuses_constraints():
    with pytest.raises(od.InputError, match="cannot honour"):
        od.solve(fuel_limited("discounted", 0, keep=1)[2], "crlp")


def test_the_airport_roster(work):
    result = od.solve(od.load("airport-roster.yaml"))
    totals = result.table("constraints").set_index("name")
    assert result.status == "optimal" and len(totals) == 42
    assert totals.loc["fuel", "total"] == approx(45) and totals["total"].min() == approx(0.4)
    assert result.table("visits")["visits"].sum() == approx(48)


def test_a_reference_that_earns_more_by_breaking_a_limit_sets_no_impossible_floor():
    """Acting at random earns 4, mostly by a move that is forbidden. The two other moves earn 1 each."""
    moves = [("home", move, move, 1, reward) for move, reward in (("rich", 10), ("left", 1), ("right", 1))]
    mdp = table(*moves, discount=1, start="home", terminal=["rich", "left", "right"])
    result = od.solve(od.Randomize(mdp, keep=0.8, constraints=[{"name": "ban", "visits": "rich", "max": 0}]))
    assert result.status == "optimal"
    assert result.metrics["min_reward"] == approx(1)
    assert result.objective == approx(np.log(2))
