"""What the logs leave unsaid: their episodes, their horizon, and whether the step matters."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import optdeceive as od
from tests.logged import as_table, gymnasium_task, random_task

TREATMENTS = {"treat": {"ill": "treat", "well": "wait"}, "wait": {"ill": "wait", "well": "wait"}}


def row_of(result, policy):
    return result.table("policies").set_index("policy").loc[policy]


def test_episodes_under_another_heading_are_not_taken_for_a_bandit(work):
    logs, policies = pd.read_csv("maintenance-logs.csv"), "maintenance-policies.csv"
    plain = od.Evaluate(logs, policies).fingerprint
    assert od.Evaluate(logs.set_index(["episode", "step"]), policies).fingerprint == plain
    assert od.Evaluate(logs.rename(columns={"episode": "Episode No", "step": "Step No"}), policies).fingerprint == plain
    assert od.Evaluate(logs.drop(columns="step"), policies).fingerprint == plain
    with pytest.raises(od.InputError, match="no column 'step', and it may be among 'week'"):
        od.Evaluate(logs.rename(columns={"step": "week"}), policies)
    with pytest.raises(od.InputError, match="no column 'episode', and it may be among 'visit', 'week'"):
        od.Evaluate(logs := logs.rename(columns={"episode": "visit", "step": "week"}), policies)
    with pytest.raises(od.InputError, match="no column 'episode'"):
        od.Evaluate(logs.set_index(["visit", "week"]), policies, horizon=6)
    assert "Each episode is one step" in str(od.solve(od.Evaluate(logs.assign(time="noon"), policies, horizon=1)))
    assert od.solve(od.Evaluate(logs.assign(episode=logs.index), policies)).metrics["horizon"] == 1


def test_a_policy_that_outlasts_episodes_which_ended_by_themselves_needs_a_horizon():
    rng, rows = np.random.default_rng(0), []
    for episode in range(2_000):
        while rng.random() < 0.5:
            rows.append((episode, "broken", "wait", -1.0))
        rows.append((episode, "broken", "fix", -20.0))
    logs = pd.DataFrame(rows, columns=["episode", "state", "action", "reward"])
    policies = {name: {"broken": name} for name in ("wait", "fix")}
    result = od.solve(od.Evaluate(logs, policies))
    assert result.metrics["best"] == "fix" and "give a `horizon`" in row_of(result, "wait").refusal
    assert result.metrics["deploy"] is None and "cannot tell without a `horizon`" in str(result)
    assert row_of(od.solve(od.Evaluate(logs, policies, horizon=100)), "wait").value == approx(-100)


def treated(seed, cures, rewards, episodes=5_000):
    """The logs of random treatment, and the true return of treating the ill."""
    rng, well, parts, ill, truth = np.random.default_rng(seed), np.zeros(episodes, dtype=bool), [], 1.0, 0.0
    for step, (cure, reward) in enumerate(zip(cures, rewards, strict=True)):
        treats = rng.random(episodes) < 0.5
        own = {"state": np.where(well, "well", "ill"), "action": np.where(treats, "treat", "wait")}
        well = well | (treats & (rng.random(episodes) < cure))
        parts.append(pd.DataFrame({"episode": range(episodes), "step": step, **own, "reward": reward * well - treats}))
        truth, ill = truth - ill + reward * (1 - ill * (1 - cure)), ill * (1 - cure)
    return pd.concat(parts), truth


@pytest.mark.parametrize(
    ("cures", "rewards"),
    [([0.1] * 12, [0] * 11 + [10]), (np.linspace(0.4, 0, 12), [1] * 12)],
    ids=["a final outcome", "a cure that fades"],
)
def test_each_step_gets_a_model_if_the_step_matters(cures, rewards):
    covered = np.zeros(2)
    for seed in range(10):
        logs, truth = treated(seed, cures, rewards)
        results = [od.solve(od.Evaluate(logs, TREATMENTS, stationary=given)) for given in (None, True)]
        covered += [(own := row_of(result, "treat")).low <= truth <= own.high for result in results]
    assert covered[0] >= 9 and covered[1] <= 3 and "a model of its own" in str(results[0])
    problem = results[0].problem
    assert od.verify(problem, od.solve(problem, solver="highs").to_dict())


def test_stationary_logs_are_left_pooled():
    for task in (random_task(0), random_task(1, 40, 30), gymnasium_task("FrozenLake-v1", 100, 0.99)):
        uniform = np.full(task.moves.shape[:2], 1 / task.moves.shape[1])
        for seed, episodes in enumerate([20, 200, 2_000] * 5):
            problem = od.Evaluate(task.logs(uniform, episodes, seed), as_table({"same": uniform}), horizon=task.horizon)
            assert problem.fingerprint == problem.replace(stationary=True).fingerprint


@pytest.mark.parametrize("states", range(1, 5))
def test_a_chance_of_ending_that_jumps_is_seen(states):
    rng = np.random.default_rng(0)
    lengths = 8 + rng.geometric(0.5, 1_000)
    episode = np.arange(1_000).repeat(lengths)
    rows = {"state": rng.integers(states, size=len(episode)), "action": "go", "reward": rng.normal(size=len(episode))}
    policy = {"go": dict.fromkeys(range(states), "go")}
    assert not od.solve(od.Evaluate(pd.DataFrame({"episode": episode, **rows}), policy)).metrics["stationary"]


def test_effects_that_cancel_over_the_actions_and_have_no_trend_are_seen():
    rng, worth = np.random.default_rng(0), np.array([-1, 1, 1, 1, -1]) * 0.3
    episode, step = np.indices((2_000, 5)).reshape(2, -1)
    signs = rng.choice([-1, 1], len(step))
    rows = {"state": "s", "action": signs, "reward": signs * worth[step] + rng.normal(size=len(step))}
    result = od.solve(od.Evaluate(pd.DataFrame({"episode": episode, **rows}), {"up": {"s": 1}}))
    assert not result.metrics["stationary"] and result.metrics["best_value"] == approx(worth.sum(), abs=0.2)


def test_returns_that_are_no_sums_decide_nothing_unless_whole_episodes_confirm_them():
    """The return peaks at six uses in ten. A sum of rewards would say that more is always better."""
    uses = np.random.default_rng(0).random((5_000, 10)) < 0.5
    episode, step = np.indices(uses.shape).reshape(2, -1)
    rows = {"episode": episode, "step": step, "state": "s", "action": 1 * uses.ravel(), "probability": 0.5}
    logs = pd.DataFrame(rows | {"return": (10 - (uses.sum(axis=1) - 6.0) ** 2)[episode]})
    result = od.solve(od.Evaluate(logs, {"always": {"s": 1}, "mostly": {"s": {1: 0.6, 0: 0.4}}}))
    assert result.metrics["best"] == "always" and result.metrics["deploy"] is None
