"""Logs with features and labelled actions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import optdeceive as od
from tests.bandits import Contextual, Stock
from tests.logged import as_table, random_task

ARMS = np.array(["sms", "call", "email"])
contextual = cache(Contextual)


def values(result, estimator):
    table = result.table("estimates")
    return table[table.estimator == estimator].set_index("policy").value.to_dict()


def assert_covers(result, truths, widest):
    for policy in result.solution["policies"]:
        assert policy["low"] < truths[policy["policy"]] < policy["high"]
        assert policy["high"] - policy["low"] < widest


def test_numbered_arms_are_labels():
    study = contextual(1).study(0, 20_000)
    result = od.solve(problem := od.Evaluate(**study.keys))
    assert_covers(result, study.truths, widest=0.3)
    assert result.metrics["deploy"] == "greedy"
    assert od.verify(problem.replace(), result.to_dict())
    assert result.plot()


def test_episodes_with_features():
    study = Stock(5).study(0, 4_000)
    result = od.solve(od.Evaluate(**study.keys))
    assert_covers(result, study.truths, widest=1.5)
    assert result.metrics["deploy"] == "careful"


def offers(rows=600):
    """The reward is exactly linear in the age and the region, for each arm."""
    rng = np.random.default_rng(0)
    logs = pd.DataFrame({"id": range(rows), "age": rng.uniform(20, 70, rows).round(3)})
    logs["region"] = rng.choice(["north", "south"], rows)
    means = np.column_stack([1 - logs.age / 50, logs.age / 100, 1.0 * (logs.region == "north") - 0.5])
    action = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    logs = logs.assign(
        arm=ARMS[action], reward=means[range(rows), action], probability=np.array([0.5, 0.3, 0.2])[action]
    )
    return logs, means


def solved(logs, policies, **keys):
    return od.solve(od.Evaluate(logs, policies, **{"states": ["age", "region"], "actions": "arm", "horizon": 1} | keys))


def test_each_estimator_beside_its_formula(kernels):
    logs, means = offers()
    chances = np.random.default_rng(1).dirichlet([2, 2, 2], len(logs))
    result = solved(logs, {"mixed": pd.DataFrame(chances, columns=ARMS)}, estimators=["dr", "wis", "is", "fqe"])
    weights = chances[logs.arm.to_numpy()[:, None] == ARMS] / logs.probability
    assert values(result, "ordinary")["mixed"] == approx((weights * logs.reward).mean())
    assert values(result, "weighted")["mixed"] == approx((weights * logs.reward).sum() / weights.sum())
    assert values(result, "doubly_robust")["mixed"] == approx((chances * means).sum(axis=1).mean(), abs=3e-4)
    assert values(result, "fitted_q")["mixed"] == approx((chances * means).sum(axis=1).mean(), abs=1e-3)


def test_a_linear_model_of_episodes_is_exact(kernels):
    """Each push adds to the position, which is also the reward."""
    rng = np.random.default_rng(0)
    push = rng.integers(2, size=(800, 3))
    position = rng.normal(size=(800, 1)) + push.cumsum(axis=1) - push
    episode, step = np.indices(push.shape).reshape(2, -1)
    rows = {"x": position.ravel(), "action": push.ravel(), "reward": position.ravel(), "probability": 0.5}
    logs = pd.DataFrame({"episode": episode, "step": step, **rows})
    result = od.solve(od.Evaluate(logs, {"push": {"action": 1}}, states="x", discount=0.5))
    assert values(result, "doubly_robust")["push"] == approx(1.75 * position[:, 0].mean() + 1, abs=0.01)


def test_the_regression_never_sees_the_row_that_it_predicts():
    """With more regressors than rows for each arm, a fit on the same rows would repeat their noise."""
    errors = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        logs = pd.DataFrame(rng.normal(size=(120, 60))).add_prefix("x")
        names = list(logs)
        logs = logs.assign(action=rng.integers(2, size=120), reward=rng.normal(size=120), probability=0.5)
        policy = od.solve(od.Evaluate(logs, {"one": {"action": 1}}, states=names, horizon=1, estimators="dr"))
        errors.append(policy.metrics["best_value"])
    assert np.mean(errors) == approx(0, abs=0.07)
    assert np.std(errors) < 0.2


def test_every_form_of_a_policy_gives_one_answer(tmp_path):
    logs, _ = offers()
    logs["proposed"] = np.where(logs.region == "north", "email", "call")
    by_region = pd.DataFrame({"Region": ["North", "south"], "arm": ["email", "call"], "Notes": "new"})
    by_region.to_csv(tmp_path / "policy.csv", index=False, sep=";")
    policies = {
        "function": lambda x: np.where(x.region == "north", "email", "call"),
        "probabilities": lambda x: pd.DataFrame({"email": x.region == "north", "call": x.region != "north"}) * 1.0,
        "array": logs.proposed.to_numpy(),
        "column": {"column": "proposed"},
        "table": by_region,
        "file": tmp_path / "policy.csv",
        "table of rows": logs[["id", "proposed"]].rename(columns={"proposed": "action"})[::-1],
    }
    found = values(solved(logs, policies), "doubly_robust")
    found |= values(solved(logs, by_region.assign(policy="all in one")), "doubly_robust")
    assert list(found.values()) == approx([found["function"]] * 8)


def test_an_array_follows_the_tables_rows_when_the_episodes_are_shuffled():
    keys = Stock(3).study(0, 300).keys
    keys["logs"] = keys["logs"].sample(frac=1, random_state=0)
    careful = keys["policies"]["careful"]
    by_row = careful(keys["logs"][keys["states"]].to_numpy())
    with pytest.raises(od.InputError, match="its index does not follow"):
        od.Evaluate(**keys | {"policies": {"array": by_row}})
    keys["policies"] = {"function": careful, "array": by_row.set_index(keys["logs"].index)}
    found = values(od.solve(od.Evaluate(**keys)), "doubly_robust")
    assert found["array"] == approx(found["function"])


def test_constant_policies_and_a_copy_of_the_problem():
    logs, means = offers()
    policies = {"any": "uniform", "call": {"action": "call"}, "split": {"sms": 0.25, "email": 0.75}}
    result = od.solve(solved(logs, policies).problem.replace())
    expected = means.mean(axis=0) @ np.transpose([[1 / 3] * 3, [0, 1, 0], [0.25, 0, 0.75]])
    assert list(values(result, "doubly_robust").values()) == approx(expected, abs=2e-3)


def test_a_few_prices_are_labels_and_empty_features_are_allowed(tmp_path):
    logs, means = offers()
    logs["arm"] = logs.arm.map({"sms": "9.90", "call": "14.50", "email": "20.00"})
    logs.loc[::50, "age"] = np.nan
    logs.to_csv(tmp_path / "logs.csv", index=False)
    result = solved(tmp_path / "logs.csv", {"middle": lambda x: np.full(len(x), 14.5)}, states="age")
    assert result.metrics["best_value"] == approx(means[:, 1].mean(), abs=0.01)


def test_an_action_that_was_never_logged_and_a_missing_row_are_refused():
    logs, _ = offers()
    policies = {"typo": {"action": "emial"}, "partial": pd.DataFrame({"region": ["north"], "action": ["sms"]})}
    refusals = solved(logs, policies).table("policies").set_index("policy").refusal
    assert "never take its action 'emial'" in refusals["typo"]
    assert "no action in 'south'" in refusals["partial"]


def test_without_probabilities_a_regression_decides_nothing():
    logs, means = offers()
    result = solved(logs.drop(columns="probability"), {"call": {"action": "call"}})
    assert result.metrics["best_value"] == approx(means[:, 1].mean(), abs=0.01)
    assert "best_value" not in result.intervals
    assert result.metrics["deploy"] is None


def test_features_with_few_values_are_labelled_states():
    task = random_task(0, states=6)
    logs = task.logs(np.full((6, 3), 1 / 3), 500, 0)
    policy = np.random.default_rng(0).dirichlet([3] * 3, 6)
    labelled = od.solve(od.Evaluate(logs, as_table({"p": policy})))
    split = logs.assign(row=logs.state // 3, column=logs.state % 3).drop(columns="state")
    functions = {"p": lambda x: policy[(3 * x[:, 0] + x[:, 1]).astype(int)]}
    featured = od.solve(od.Evaluate(split, functions, states=["row", "column"]))
    assert values(featured, "fitted_q") == approx(values(labelled, "fitted_q"))


def test_returns_only():
    study = Stock(3).study(0, 3_000)
    logs = study.keys["logs"]
    logs["return"] = logs.pop("reward").groupby(logs.episode).transform("sum")
    assert_covers(od.solve(od.Evaluate(**study.keys)), study.truths, widest=1.5)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda x: np.full((len(x), 3), 1 / 3), "does not say which column is which action"),
        (lambda x: pd.DataFrame({"sms": x.age}), "add up to"),
        (lambda x: pd.DataFrame({"sms": x.age, "call": 0}), "add up to"),
        (lambda x: ["sms"], "the shape"),
        (lambda x: x.region.sort_values(), "its index does not follow"),
        (lambda x: x.height, "it raised AttributeError"),
        ({"sms": 0.5}, "add up to 0.5"),
        ({"north": "sms"}, "a mapping by state needs"),
        (pd.DataFrame({"county": ["x"], "action": ["sms"]}), "no column 'county'"),
        (pd.DataFrame({"reward": [1], "action": ["sms"]}), "no column 'reward'"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(od.InputError, match=message):
        solved(offers()[0], {"bad": policy})


def test_text_stays_text_and_missing_numbers_stay_numbers(tmp_path):
    logs, _ = offers()
    logs["region"] = logs.region.map({"north": "01", "south": "2"})
    seen = []
    policies = {"spy": lambda x: seen.append(x) or np.full(len(x), "sms")}
    solved(logs, policies)
    assert set(seen[-1].region) == {"01", "2"}
    logs.assign(age=logs.age.mask(logs.id == 3)).to_csv(tmp_path / "logs.csv", na_rep="N/A")
    solved(tmp_path / "logs.csv", policies, states="age")
    assert np.isnan(seen[-1][:, 0]).nonzero()[0].tolist() == [3]


def test_an_arm_in_two_spellings_is_refused():
    logs, _ = offers()
    logs.loc[5, "arm"] = "SMS"
    with pytest.raises(od.InputError, match="differ only in letter case"):
        solved(logs, {"any": "uniform"})


def test_an_outcome_is_no_feature():
    with pytest.raises(od.InputError, match="'arm' is not known before the action"):
        solved(offers()[0], {"any": "uniform"}, states=["age", "arm"])


def test_columns_maps_the_users_headings():
    logs, _ = offers()
    own = logs.rename(columns={"reward": "Margin ($)", "probability": "p"}).assign(reward=7.0, action="decoy")
    keys = {"columns": {"Reward": "margin", "probability": "P", "action": "arm"}, "actions": []}
    policies = {"call": {"action": "call"}}
    assert solved(own, policies, **keys).problem.fingerprint == solved(logs, policies).problem.fingerprint
    with pytest.raises(od.InputError, match="lacks 'chance'"):
        solved(logs, policies, columns={"probability": "chance"})
    with pytest.raises(od.InputError, match="Did you mean 'reward'"):
        solved(logs, policies, columns={"rewards": "margin"})


@pytest.mark.parametrize("states", [[], ["position", "user_feature_0", "user_feature_3", "user-item_affinity_7"]])
def test_the_open_bandit_logs(states, public_data):
    """The uniform policy's own log has a click rate of 0.0046."""
    columns = {"action": "item_id", "reward": "click", "probability": "propensity_score"}
    keys = {"policies": {"random": "uniform"}, "columns": columns, "states": states, "horizon": 1}
    result = od.solve(od.Evaluate(public_data / "logs" / "obd-bts-men.csv.gz", **keys))
    low, high = result.intervals["best_value"]
    assert values(result, "ordinary")["random"] == approx(0.003009, abs=5e-7)
    assert 0 <= low < 0.0046 < high < 0.011
    assert result.metrics["deploy"] is None
    own = od.solve(od.Evaluate(public_data / "logs" / "obd-random-men.csv.gz", **keys))
    assert own.intervals["best_value"] == approx([0.0034, 0.0061], abs=3e-4)
