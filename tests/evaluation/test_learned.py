import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import optdeceive as od
from tests.logged import as_table, random_task

TANK = runpy.run_path(str(Path(__file__).parents[2] / "models" / "tank.py"))
TRUTHS = {name: TANK["true_return"](name) for name in ("slack", "firm")}
SMALL = {"hidden": 16, "latent": 4, "branches": 3, "learning_rate": 0.01}


@pytest.mark.parametrize(
    ("estimator", "training"), [("dynamics", {"steps": 600}), ("vlbm", SMALL | {"steps": 500}), ("fitted_q", {})]
)
def test_the_tanks_policies_are_ranked_and_the_flood_refused(estimator, training, work):
    result = od.solve(problem := od.load("tank.yaml", {"estimators": estimator, "training": training}))
    firm, slack, flooding = result.solution["policies"]
    assert {own["policy"]: own["value"] for own in (firm, slack)} == approx(TRUTHS, rel=0.3)
    assert firm["low"] is None and "bias cannot be bounded" in firm["doubt"]
    assert result.metrics["deploy"] is None
    assert result.metrics["best"] == "firm" and flooding["value"] is None and "far from any" in flooding["refusal"]
    assert od.verify(problem, result.to_dict()) and str(result) and result.plot()


def test_weights_and_doubly_robust_on_densities():
    policy = [-0.45, 0.8], 0.38
    truth, logs = TANK["logs"](*policy, 40_000, 0).reward.sum() / 40_000, TANK["logs"](*TANK["LOGGER"], 1_500, 1)
    keys = {"states": "level", "actions": "pump", "estimators": ["dr", "pdis", "wis", "is"]}
    policies = {"gains": {"gains": policy[0], "std": 0.38}, "function": lambda x: od.Gaussian(0.8 - 0.45 * x, 0.38)}
    table = od.solve(od.Evaluate(logs, policies, **keys)).table("estimates")
    assert (
        (table.low < truth).all()
        and (table.high > truth).all()
        and table.value[:4].tolist() == approx(table.value[4:].tolist())
    )
    assert table.value[0] == approx(truth, rel=0.02)


@pytest.mark.parametrize("estimator", ["dynamics", "fitted_q"])
def test_a_model_learns_where_episodes_end(estimator):
    """Each step earns 1, and a positive action ends the episode."""
    pushes = np.random.default_rng(0).normal(-1, 1, (400, 20))
    episode, step = np.nonzero(np.cumsum(pushes > 0, axis=1) - (pushes > 0) == 0)
    logs = pd.DataFrame({"episode": episode, "step": step, "x": step, "u": pushes[episode, step], "reward": 1.0})
    keys = {"states": "x", "actions": "u", "estimators": estimator, "training": {"steps": 600}}
    policies = {"even": {"gains": [0, 0], "std": 0.7}, "wary": {"gains": [0, -2], "std": 0.1}}
    even, wary = od.solve(od.Evaluate(logs, policies, **keys)).solution["policies"]
    assert even["value"] == approx(2, abs=0.25) and wary["unfinished"] > 0.5 and wary["refusal"]


def with_returns(logs, discount, last_only=False):
    returns = (logs.reward * discount**logs.step).groupby(logs.episode).transform("sum")
    return logs.drop(columns="reward").assign(
        **{"return": returns.mask(last_only & logs.episode.duplicated(keep="last"))}
    )


@pytest.mark.parametrize(("feedback", "least"), [("least_squares", 0.9999), ("opehf", 0.85)])
def test_hidden_rewards_are_recovered(feedback, least, tmp_path):
    task, uniform = random_task(3), np.full((5, 3), 1 / 3)
    task = task._replace(rewards=task.rewards[..., :1].repeat(6, axis=2))
    logs, policies = task.logs(uniform, 1500, 0), {"best": 0.5 * task.greedy() + 0.5 * uniform, "logger": uniform}
    with_returns(logs, 0.9, last_only=True).to_csv(tmp_path / "logs.csv", index=False)
    keys = {"discount": 0.9, "feedback": feedback, "training": SMALL | {"steps": 300}}
    result = od.solve(problem := od.Evaluate(tmp_path / "logs.csv", as_table(policies), **keys))
    assert np.corrcoef(result.table("rewards").reward, logs.reward)[0, 1] > least
    low, high = result.intervals["best_value"]
    assert low < task.true_return(policies["best"]) < high and result.metrics["deploy"] == "best"
    saved = result.to_dict()
    assert od.verify(problem, saved) and "inferred" in str(result)
    saved["solution"]["rewards"][0] += 1
    assert "do not add up" in str(od.verify(problem, saved))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: given.mask(given.index == 15, 99), "episode '2': the episode has two different returns"),
        (lambda given: given.mask(given.index // 6 == 2), "episode '2': the episode has no return"),
    ],
)
def test_bad_returns(change, message, work):
    logs = with_returns(pd.read_csv("maintenance-logs.csv"), 1)
    with pytest.raises(od.InputError, match=message):
        od.Evaluate(logs.assign(**{"return": change(logs["return"])}), "maintenance-policies.csv")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policies": {"a": {"gains": [1, 2, 3]}}}, "policies.a: the gains have the shape"),
        ({"policies": {"a": {"gains": [1, 2], "std": -1}}}, "policies.a: .*a negative spread or NaN"),
        ({"policies": {"a": lambda x: x * np.nan}}, "policies.a: .*NaN"),
        ({"policies": {"a": lambda x: 1 / 0}}, "policies.a: it raised ZeroDivisionError"),
        ({"states": "levle"}, "lacks 'levle'"),
        ({"states": []}, "states: this key is missing"),
        ({"estimators": "dice"}, "dice does not apply to numeric logs"),
    ],
)
def test_bad_input(keys, message, work):
    with pytest.raises(od.InputError, match=message):
        od.load("tank.yaml", keys)


def test_idle_components_do_not_hide_an_action_that_the_logs_lack():
    logs, idle = TANK["logs"](*TANK["LOGGER"], 100, 1), [f"idle{at}" for at in range(12)]
    logs[idle] = np.random.default_rng(0).normal(size=(len(logs), 12))
    policies = {
        name: {"gains": [-0.4, *[0] * 12, constant], "std": 0.1} for name, constant in (("usual", 0.75), ("wild", 2.5))
    }
    result = od.solve(od.Evaluate(logs, policies, states=["level", *idle], actions="pump", estimators="fqe"))
    assert [own["uncovered"] > 0.05 for own in result.solution["policies"]] == [False, True]


def test_a_wild_value_is_named(work):
    logs = pd.read_csv("tank-logs.csv")
    logs.loc[40, "level"] = -9999
    with pytest.raises(od.InputError, match="row 41, column 'level', episode '2': -9999 is far outside the usual"):
        od.load("tank.yaml").replace(logs=logs)


def test_rare_huge_losses_are_not_ignored():
    rng, (episode, step) = np.random.default_rng(0), np.indices((1_000, 10)).reshape(2, -1)
    logs = pd.DataFrame(rng.normal(size=(len(step), 2)), columns=["x", "u"]).assign(episode=episode, step=step)
    logs["reward"] = 1 - 100.0 * (rng.random(len(step)) < 0.008)
    keys = {"states": "x", "actions": "u", "estimators": "dynamics", "training": {"steps": 600}}
    result = od.solve(od.Evaluate(logs, {"same": {"gains": [0, 0], "std": 1}}, **keys))
    assert result.metrics["best_value"] == approx(2, abs=3)  # 10 without the losses
