import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import optdeceive as od
from tests.logged import as_table, gymnasium_task, random_task

UNIFORM = np.full((5, 3), 1 / 3)


def candidates(seed):
    return {f"p{at}": np.random.default_rng([seed, at]).dirichlet([3, 3, 3], 5) for at in range(3)}


def estimates(result, column="value"):
    return result.table("estimates").pivot(index="policy", columns="estimator", values=column)


def fitted(logs, policy, horizon, discount):
    """Fitted Q as regressions on the rows, with a table for each step."""
    following, worths, values = logs.groupby("episode").state.shift(-1), [], np.zeros(5)
    known = logs.step < horizon - 1
    for _ in range(horizon):
        ahead = following.map(dict(enumerate(values))).fillna(0)[known].groupby([logs.state, logs.action]).mean()
        worths.insert(0, (logs.groupby(["state", "action"]).reward.mean() + discount * ahead).unstack().to_numpy())
        values = (policy * worths[0]).sum(axis=1)
    return np.array(worths)


@pytest.mark.parametrize("discount", [0.9, 1.0])
@pytest.mark.parametrize("seed", range(2))
def test_each_estimator_beside_its_formula(seed, discount, kernels):
    logs = random_task(seed).logs(UNIFORM, 600, seed)
    result = od.solve(od.Evaluate(logs, as_table(policies := candidates(seed)), discount=discount))
    for name, policy in policies.items():
        ratio, factor = pd.Series(3 * policy[logs.state, logs.action]), discount**logs.step
        weight = ratio.groupby(logs.episode).cumprod()
        whole, returns = weight.groupby(logs.episode).last(), (factor * logs.reward).groupby(logs.episode).sum()
        own = (np.random.default_rng(0).permutation(600) % 2)[logs.episode]
        halves = np.array([fitted(logs[own != half], policy, 6, discount) for half in (0, 1)])
        worths = halves[own, logs.step, logs.state]
        surprise = logs.reward - worths[logs.index, logs.action]
        robust = factor * weight * (surprise + (policy[logs.state] * worths).sum(axis=1) / ratio)
        model = (policy * fitted(logs, policy, 6, discount)[0]).sum(axis=1)[logs.state[logs.step == 0]].mean()
        expected = {"ordinary": (whole * returns).mean(), "weighted": (whole * returns).sum() / whole.sum()}
        expected |= {"per_decision": (factor * weight * logs.reward).sum() / 600, "doubly_robust": robust.sum() / 600}
        assert estimates(result).loc[name].to_dict() == approx(expected | {"fitted_q": model, "dice": model})
        assert estimates(result, "effective_samples").loc[name, "weighted"] == approx(
            whole.sum() ** 2 / (whole**2).sum()
        )
    assert result.metrics["logged_return"] == approx(returns.mean())


@pytest.mark.parametrize("name", ["random", "FrozenLake-v1"])
def test_the_default_intervals_cover_and_are_not_idle(name):
    task = random_task(1) if name == "random" else gymnasium_task(name, 40, 0.99)
    uniform = np.full(task.moves.shape[:2], 1 / task.moves.shape[1])
    behaviour, policy = (0.6 * task.greedy() + 0.4 * uniform), 0.9 * task.greedy() + 0.1 * uniform
    keys = {
        "policies": as_table({"p": policy}),
        "discount": task.discount,
        "horizon": task.horizon,
        "estimators": "fqe",
    }
    results = [od.solve(od.Evaluate(task.logs(behaviour, 300, seed), **keys)) for seed in range(200)]
    low, high = np.transpose([result.intervals["best_value"] for result in results])
    errors = np.array([result.metrics["best_value"] for result in results]) - (truth := task.true_return(policy))
    assert ((low <= truth) & (truth <= high)).sum() >= 181 and (high - low).mean() < 6 * errors.std()


def test_the_starter_finds_the_truly_best_rule_and_refuses_what_was_never_tried(work):
    model = runpy.run_path(str(Path(__file__).parents[2] / "models" / "maintenance.py"))
    truths = {name: model["true_return"](choices) for name, choices in model["POLICIES"].items()}
    result = od.solve(od.load("maintenance.yaml"))
    *covered, refused = result.solution["policies"]
    assert all(own["low"] < truths[own["policy"]] < own["high"] for own in covered)
    assert result.metrics["deploy"] == max(truths, key=truths.get) and result.metrics["beats_logged"]
    assert (
        "the logs lack its action in 'worn'" in refused["refusal"]
        and estimates(result).loc[refused["policy"]].isna().all()
    )


def test_equal_policies_cannot_be_told_apart_and_small_true_gaps_can():
    task = random_task(2)
    logs, policy = task.logs(UNIFORM, 2000, 0), UNIFORM
    same = od.solve(od.Evaluate(logs, {"a": UNIFORM, "b": UNIFORM}))
    assert same.metrics["deploy"] is None and "cannot tell which is best of 'a', 'b'" in str(same)
    near = od.solve(od.Evaluate(logs, {"a": policy, "b": 0.98 * policy + 0.02 * task.greedy()}))
    first, second = near.solution["policies"]
    assert near.metrics["deploy"] == "b" and first["low"] < second["value"]


def test_a_time_limit_is_no_ending():
    """One state earns 1 for ever. A second action ends the episode, and the logs are cut at 5 steps."""
    rows = [(e, t, "s", "stop" if t == e else "go", 1.0) for e in range(60) for t in range(min(e + 1, 5))]
    logs = pd.DataFrame(rows, columns=["episode", "step", "state", "action", "reward"])
    result = od.solve(problem := od.Evaluate(logs, {"go": {"s": "go"}}))
    assert (
        result.metrics["best_value"] == approx(5)
        and "first 5 steps" in str(result)
        and list(estimates(result)) == ["dice", "fitted_q"]
    )
    assert od.solve(problem.replace(horizon=3)).metrics["best_value"] == approx(3)


def test_logs_that_cover_nothing_give_no_number(cli, work):
    (work / "typo.csv").write_text("state,action\ngod,run\n")
    summary = cli("solve maintenance.yaml --set policies=typo.csv --out out", 1)
    assert "Every policy is refused" in summary and "it has no action in 'worn'" in summary
    assert pd.read_csv("out/estimates.csv").value.isna().all()


def test_any_order_of_rows_and_steps_from_1(work):
    logs, clean = pd.read_csv("maintenance-logs.csv"), od.solve(problem := od.load("maintenance.yaml"))
    logs = (
        logs.assign(step=logs.step + 1)
        .sample(frac=1, random_state=0)
        .rename(columns={"probability": "Behavior Probability"})
    )
    assert estimates(od.solve(problem.replace(logs=logs))).fitted_q.tolist() == approx(
        estimates(clean).fitted_q.tolist(), nan_ok=True
    )


@pytest.mark.parametrize("solver", ["highs", "clarabel"])
def test_the_flow_lp(solver, work):
    own = od.solve(problem := od.load("maintenance.yaml"))
    assert estimates(od.solve(problem, solver=solver)).dice.dropna().tolist() == approx(
        estimates(own).fitted_q.dropna().tolist()
    )
    (highs := (program := problem.program(policy="service late")).to_highs()).run()
    assert highs.getObjectiveValue() == approx(estimates(own).fitted_q["service late"])
    assert program.result(highs).status == "estimate"
    saved = own.to_dict()
    saved["certificate"]["flows"][0] += 1
    assert "fitted Q gives" in str(od.verify(problem, saved))
    saved = od.solve(problem).to_dict()
    saved["solution"]["policies"][0]["low"] += 1
    assert "policies[0].low is given as" in str(od.verify(problem.replace(), saved))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda logs: logs.drop(15), "episode '2': step 3 is missing"),
        (lambda logs: logs.drop(12), "episode '2': step 0 is missing"),
        (lambda logs: pd.concat([logs, logs.loc[[15]]]), "episode '2': step 3 appears twice"),
        (lambda logs: logs.assign(step=logs.step.mask(logs.index == 15, 2)), "episode '2': step 2 appears twice"),
        (lambda logs: logs.assign(step=logs.step.mask(logs.index == 15, 2.5)), "episode '2': this is not a step"),
        (
            lambda logs: logs.assign(probability=logs.probability.mask(logs.index == 15, 0)),
            "episode '2': the behaviour probability is not above 0",
        ),
        (
            lambda logs: logs.assign(probability=100 * logs.probability),
            "episode '0': the behaviour probability is above 1",
        ),
        (lambda logs: logs.assign(reward=logs.reward.mask(logs.index == 15)), "episode '2': the cell is empty"),
        (lambda logs: logs.assign(state=logs.state.mask(logs.index == 15, "Good")), "differ only in letter case"),
        (lambda logs: logs[:6], "only one episode"),
        (lambda logs: logs.drop(columns="reward"), "no column 'reward'"),
        (lambda logs: logs.drop(columns="probability"), "ordinary needs the logging policy's probabilities"),
    ],
)
def test_bad_logs(change, message, work):
    with pytest.raises(od.InputError, match=message):
        od.Evaluate(change(pd.read_csv("maintenance-logs.csv")), "maintenance-policies.csv", estimators=["IS"])


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"a": {"good": {"run": 0.5}}}, "policies.a: the probabilities in state 'good' add up to 0.5"),
        ({"a": {"good": {"run": 1.5, "service": -0.5}}}, "negative"),
        ({"a": {0: {"good": {"run": 1}}}}, "the policy has steps"),
        ({}, "holds no policies"),
    ],
)
def test_bad_policies(policies, message, work):
    with pytest.raises(od.InputError, match=message):
        od.Evaluate("maintenance-logs.csv", policies)


def bandit(actions, rewards, chances, policies, **keys):
    logs = pd.DataFrame({"state": "s", "action": actions, "reward": rewards, "propensity": chances})
    return od.solve(od.Evaluate(logs, policies, horizon=1, **keys))


def test_rare_rewards_of_a_rare_action_are_seldom_ruled_out():
    wrong = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        rare = rng.random(5000) < 0.01
        policies = {"a": {"s": "False"}, "b": {"s": "True"}}
        result = bandit(rare, rng.random(5000) < 0.02 + 0.01 * rare, np.where(rare, 0.01, 0.99), policies)
        wrong += result.metrics["deploy"] == "a"
        assert estimates(result, "high").loc["b"].min() > 0
    assert wrong <= 5


def test_one_lucky_step_decides_nothing():
    rows = [
        (e, t, "start" if not t else "good" if e % 2 else "bad", "old" if e != 1 or t else "new")
        for e in range(200)
        for t in range(9)
    ]
    logs = pd.DataFrame(rows, columns=["episode", "step", "state", "action"]).assign(
        reward=lambda own: own.state == "good"
    )
    result = od.solve(od.Evaluate(logs, {"new": {"start": "new", "good": "old", "bad": "old"}}))
    assert "worth only 1 of" in result.solution["policies"][0]["refusal"]


def test_filtered_logs_and_false_probabilities_are_refused():
    actions = np.tile(["a", "b"], 500)
    filtered = bandit(actions, 1.0 * (actions == "a"), 1 / 3, {"mixed": {"s": {"b": 2 / 3, "c": 1 / 3}}})
    assert filtered.status == "failed" and filtered.solution["policies"][0]["uncovered"] == approx(1 / 3)
    assert (
        "weights average 2"
        in bandit(actions, 1.0, 0.25, {"a": {"s": "a"}}, estimators="wis").solution["policies"][0]["refusal"]
    )


def test_alternating_arms_and_a_candidate_that_is_worse_than_the_logs():
    actions = np.tile([2.0, 3.0], 500).astype(str)
    result = bandit(actions, 10.0 * (actions == "2.0"), 0.5, {"poor": {"s": 3}})
    assert estimates(result).doubly_robust.item() == approx(0) and result.metrics["deploy"] is None
    assert "Keep the policy that made the logs" in str(result)
