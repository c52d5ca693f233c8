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
    assert "Each episode is one step" in str(od.solve(od.Evaluate(logs, policies, horizon=1)))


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
