"""Inverse reinforcement learning, against dense linear algebra."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.core.problem import Candidate

STATES, ACTIONS = 7, 3
SHAPES = {"states": (STATES,), "arrivals": (STATES,), "actions": (STATES, ACTIONS)}


def model(seed):
    random = np.random.default_rng(seed)
    transitions = random.dirichlet(np.full(STATES, 0.2), (STATES, ACTIONS))
    rewards = random.normal(size=STATES)
    mdp = od.MDP.from_arrays(transitions, rewards, discount=0.9, start="0")
    return transitions, mdp, action_values(transitions, rewards[:, None]).argmax(axis=1)


def action_values(transitions, rewards, discount=0.9, steps=400):
    values = np.zeros((STATES, ACTIONS))
    for _ in range(steps):
        values = rewards + discount * transitions @ values.max(axis=1)
    return values


def ng_russell(transitions, chosen, penalty, basis):
    """The LP without the values, which are eliminated by an inverse."""
    reward = cp.Variable(SHAPES[basis])
    by_action = [
        {"states": reward, "arrivals": transitions[:, a] @ reward}[basis] if basis != "actions" else reward[:, a]
        for a in range(ACTIONS)
    ]
    earned = cp.hstack([by_action[a][s] for s, a in enumerate(chosen)])
    values = np.linalg.inv(np.eye(STATES) - 0.9 * transitions[range(STATES), chosen]) @ earned
    losses = [values - by_action[a] - 0.9 * transitions[:, a] @ values for a in range(ACTIONS)]
    gaps = cp.hstack([cp.minimum(*(losses[a][s] for a in range(ACTIONS) if a != chosen[s])) for s in range(STATES)])
    goal = cp.Maximize(cp.sum(gaps) - penalty * cp.sum(cp.abs(reward)))
    return cp.Problem(goal, [gaps >= 0, cp.abs(reward) <= 1]).solve(cp.HIGHS)


@pytest.mark.parametrize("basis", SHAPES)
@pytest.mark.parametrize("seed", range(6))
def test_the_reward_is_the_best_and_makes_the_policy_optimal(seed, basis, backend):
    (transitions, mdp, chosen), penalty, size = model(seed), seed % 3 * 0.2, 10.0 ** (3 * seed - 6)
    problem = od.Irl(mdp, dict(enumerate(chosen)), penalty=penalty, max_reward=size, rewards_for=basis)
    result = od.solve(problem)
    rewards = np.asarray(result.solution["rewards"]).reshape(SHAPES[basis]) / size
    values = action_values(transitions, transitions @ rewards if basis == "arrivals" else rewards.reshape(STATES, -1))
    assert result.status == "optimal" and np.abs(rewards).max() <= 1
    assert values[range(STATES), chosen] == approx(values.max(axis=1), abs=1e-8)
    assert result.metrics["action_gap"] / size == approx(np.diff(np.sort(values))[:, -1].sum(), abs=1e-7)
    assert result.objective / size == approx(ng_russell(transitions, chosen, penalty, basis), abs=1e-6)
    assert problem.membership(result.solution["rewards"]).optimal and od.verify(problem, result.to_dict())


@pytest.mark.parametrize("seed", range(5))
def test_membership(seed):
    transitions, mdp, chosen = model(seed)
    values = action_values(transitions, mdp.reward.expected.reshape(STATES, ACTIONS))
    gaps = np.diff(np.sort(values))[:, -1]
    found = od.Irl(mdp, dict(enumerate(chosen))).membership()
    assert (found.optimal, found.margin, found.state) == (True, approx(gaps.min()), str(gaps.argmin()))
    chosen[2] = (chosen[2] + 1) % ACTIONS
    problem = od.Irl(mdp, dict(enumerate(chosen)))
    metrics = od.solve(problem).metrics
    assert not metrics["policy_is_optimal"] and metrics["margin"] < 0
    assert problem.membership(np.ones(STATES)).margin == 0


def test_all_actions_of_a_mixed_policy_are_optimal():
    transitions, mdp, chosen = model(1)
    policy = {state: {action: 1} for state, action in enumerate(chosen)} | {3: {0: 0.25, 1: 0.75}}
    result = od.solve(od.Irl(mdp, policy, rewards_for="actions"))
    values = action_values(transitions, np.asarray(result.solution["rewards"]).reshape(STATES, ACTIONS))
    assert result.status == "optimal" and result.objective > 0.1 and not result.metrics["policy_is_optimal"]
    assert values[3, :2] == approx([values[3].max()] * 2)


def test_a_horizon():
    transitions, _, _ = model(2)
    mdp = od.MDP.from_arrays(transitions, np.arange(STATES) % 3, horizon=4)
    policy = od.best_reward(mdp).policy
    result = od.solve(od.Irl(mdp, policy))
    chosen, rewards = (
        np.asarray(policy).reshape(4, STATES, ACTIONS).argmax(axis=2),
        np.asarray(result.solution["rewards"]),
    )
    assert result.status == "optimal" and result.objective > 0.1
    for step in range(4):
        values = action_values(transitions, rewards[:, None], 1, 4 - step)
        assert values[range(STATES), chosen[step]] == approx(values.max(axis=1))


def test_terminal_states_and_a_table_without_rewards():
    rows = [
        ("a", "left", "pit"),
        ("a", "right", "b"),
        ("b", "left", "a"),
        ("b", "right", "goal"),
        ("c", "left", "pit"),
        ("c", "right", "goal"),
    ]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state"]).assign(probability=1)
    mdp = {"file": table, "terminal": ["pit", "goal"], "start": "a"}
    result = od.solve(od.Irl(mdp, dict.fromkeys("abc", "right"), rewards_for="arrivals", penalty=0.1))
    assert (result.solution["rewards"]["goal"], result.solution["rewards"]["pit"]) == (1, -1)
    assert result.solution["gaps"]["c"] == 2 and "MDP's own" not in str(result)
    with pytest.raises(
        od.InputError, match="policy: with discount 1 the policy must end, but it never does from 'a', 'b'"
    ):
        od.Irl(mdp, {"a": "right", "b": "left"})


@pytest.mark.parametrize("solver", ["clarabel", "scs", "pyomo:highs", "pounce"])
def test_every_solver(solver, work):
    problem = od.load("courier.yaml")
    result = od.solve(problem, solver=solver)
    assert result.status == "optimal" and result.objective == approx(od.solve(problem).objective)


def test_a_larger_model_goes_to_clarabel(public_models):
    mdp = od.MDP.from_cassandra(public_models / "tag_avoid.pomdp")
    result = od.solve(od.Irl(mdp, od.best_reward(mdp).policy, rewards_for="actions", penalty=0.5))
    assert (result.status, result.solver) == ("optimal", "clarabel") and result.metrics["policy_is_optimal"]


def test_embedding_and_the_check(work):
    problem = od.load("courier.yaml", {"max_reward": 5})
    program, best = problem.program(), od.solve(problem)
    (highs := program.to_highs()).run()
    assert program.result(highs).status == "optimal" and highs.getObjectiveValue() == approx(best.objective)

    def judged(factor, certificate=best.certificate):
        rewards = {state: factor * best.solution["rewards"][state] for state in best.solution["rewards"]}
        return problem.judge(Candidate({"rewards": rewards}, certificate), "lp", 0)

    assert judged(0.5).status == "feasible" and judged(0.5).bound == approx(best.objective)
    assert "beyond max_reward" in judged(1.1).message and "not optimal" in judged(-1).message
    late = od.solve(problem, time_limit=1e-9)
    assert (late.status, late.objective) == ("feasible", 0) and late.bound > best.objective


def test_a_policy_must_cover_the_states(cli, work):
    policy = work / "courier-policy.csv"
    policy.write_text(policy.read_text().replace("mill,south\n", ""))
    assert "courier-policy.csv: the policy has no action in 'mill'" in cli("solve courier.yaml", 2)


def test_cones_without_an_interior():
    for seed in range(12):
        random = np.random.default_rng(seed)
        mdp = od.MDP.from_arrays(random.dirichlet(np.full(20, 0.1), (20, 3)), np.zeros(20), discount=0.9)
        assert od.solve(od.Irl(mdp, random.integers(0, 3, 20))).status.answered


def test_when_nothing_explains_the_policy_the_reward_is_zero(work):
    result = od.solve(od.load("courier.yaml", {"penalty": 0, "discount": 0}))
    assert (result.status, result.metrics["nonzero_rewards"]) == ("optimal", 0) and "penalty" not in str(result)


def test_policies_as_arrays():
    _, mdp, chosen = model(0)
    forms = chosen, chosen.tolist(), np.eye(ACTIONS)[chosen], pd.Series(chosen), dict(enumerate(chosen))
    assert len({od.Irl(mdp, form).fingerprint for form in forms}) == 1
