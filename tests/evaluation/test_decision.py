"""The intervals beside exact ones, the choice of estimator, and the advice."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import optdeceive as od
from tests.bandits import own_states
from tests.logged import as_table, random_task


def by_policy(result):
    return result.table("policies").set_index("policy")


def logged_interval(rewards):
    logs = pd.DataFrame({"action": "only", "reward": rewards, "probability": 1.0})
    return od.solve(od.Evaluate(logs, {"same": "uniform"}, horizon=1)).intervals["logged_return"]


@pytest.mark.parametrize("clicks", [0, 1, 5, 46])
def test_a_click_rates_interval_is_nearly_the_exact_one(clicks):
    exact = stats.binomtest(clicks, 10_000).proportion_ci()
    low, high = logged_interval(1.0 * (np.arange(10_000) < clicks))
    assert high == approx(exact.high, rel=0.01)
    assert 0 <= low <= exact.low
    assert low == approx(exact.low, abs=1.2e-4)


def test_the_interval_of_many_normal_rewards_is_nearly_students():
    rewards = np.random.default_rng(0).normal(size=50_000)
    student = stats.ttest_1samp(rewards, 0).confidence_interval()
    assert logged_interval(rewards) == approx(student, abs=0.02 * (student.high - student.low))


@pytest.mark.parametrize("seed", range(10))
def test_rows_that_are_each_their_own_state(seed):
    result = od.solve(od.Evaluate(**own_states(seed).keys))
    good = by_policy(result).loc["good"]
    assert result.metrics["deploy"] == "good"
    assert good.value == approx(0.8, abs=0.04)
    assert good.high - good.low < 0.08
    assert by_policy(result).value["bad"] == approx(0.2, abs=0.04)


@pytest.mark.parametrize(("rows", "arms"), [(100, 4), (300, 40), (3_000, 500)])
def test_what_known_probabilities_cover_is_never_refused(rows, arms):
    for seed in range(10):
        study = own_states(seed, rows, arms)
        policies = by_policy(od.solve(od.Evaluate(**study.keys)))
        assert policies.refusal.isna().all()
        assert policies.low.min() >= 0
        assert policies.high.max() <= 1


def test_an_action_that_the_logger_withholds_in_some_states_is_refused():
    """Every row is a state of its own, so only the weights can show it."""
    rng = np.random.default_rng(0)
    allowed = rng.random(5_000) < 0.7
    action = allowed * rng.integers(2, size=5_000)
    logs = pd.DataFrame({"state": range(5_000), "action": action, "reward": action, "probability": 1 - allowed / 2})
    policy = by_policy(od.solve(od.Evaluate(logs, {"always": {"action": 1}}, horizon=1))).loc["always"]
    assert policy.uncovered == approx(0.3, abs=0.04)
    assert "with probability 1" in policy.refusal


def calls(seed, chance_of_call, rows=2_000):
    """A call beats a letter, except for the oldest 7%, for whom it earns nothing. So calling everybody is worse."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 90, rows)
    chance = chance_of_call(age)
    called = rng.random(rows) < chance
    logs = pd.DataFrame({"age": age, "action": np.where(called, "call", rng.choice(["letter", "email"], rows))})
    logs["reward"] = 1.0 * (rng.random(rows) < np.where(called, 0.9 * (age < 85), 0.85))
    return logs.assign(probability=np.where(called, chance, (1 - chance) / 2))


@pytest.mark.parametrize("others", [1, 2])
@pytest.mark.parametrize(
    "chance_of_call",
    [lambda age: 0.3 * (age < 85), lambda age: 0.5 * stats.logistic.sf(age, 78, 1)],
    ids=["a rule", "a steep fall"],
)
def test_customers_who_are_never_called_are_allowed_for(chance_of_call, others):
    misses = 0
    for seed in range(30):
        logs = calls(seed, chance_of_call)
        if others == 1:
            written = logs.action != "call"
            logs.loc[written, "action"] = "letter"
            logs.loc[written, "probability"] *= 2
        result = od.solve(od.Evaluate(logs, {"all": {"action": "call"}}, states="age", horizon=1))
        assert result.metrics["deploy"] is None
        misses += by_policy(result).low["all"] > 0.9 * 65 / 70
    assert misses <= 2


def test_unbounded_rewards_where_the_logs_are_blind_have_no_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3_000)
    chance = stats.logistic.cdf(4 * x)
    treated = rng.random(3_000) < chance
    logs = pd.DataFrame({"action": treated, "reward": treated * (1 - 2 * np.minimum(x, 0) ** 2)})
    logs["probability"] = np.where(treated, chance, 1 - chance)
    policy = by_policy(od.solve(od.Evaluate(logs, {"all": {"action": 1}}, horizon=1))).loc["all"]
    assert "almost never logged" in policy.doubt
    assert np.isnan(policy.low)


def test_the_episodes_of_one_user_count_as_one():
    misses = np.zeros(3)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        user = rng.integers(40, size=4_000)
        action = rng.integers(2, size=4_000)
        reward = rng.normal(size=40)[user] * action + rng.normal(size=4_000)
        logs = pd.DataFrame({"User ID": user, "shop": user, "action": action, "reward": reward, "probability": 0.5})
        problem = od.Evaluate(logs, {"one": {"action": 1}}, horizon=1)
        forms = problem, problem.replace(cluster="shop", ignore="user id"), problem.replace(ignore="user id")
        misses += [np.prod(od.solve(form).intervals["best_value"]) > 0 for form in forms]
    assert misses[0] == misses[1] <= 3
    assert misses[2] >= 12


def test_a_worse_policy_is_not_deployed_from_few_episodes():
    task = random_task(4)
    logger, worse = (share * task.greedy() + (1 - share) / 3 for share in (0.5, 0.4))
    assert task.true_return(worse) < task.true_return(logger)
    results = [od.solve(od.Evaluate(task.logs(logger, 30, seed), as_table({"worse": worse}))) for seed in range(60)]
    assert sum(result.metrics["deploy"] is not None for result in results) <= 1
    assert "Keep the policy that made the logs" in str(results[0])


def test_two_equal_improvements_are_both_named():
    action = np.arange(3_000) % 3
    reward = (action > 0) + np.random.default_rng(0).normal(size=3_000)
    logs = pd.DataFrame({"action": action, "reward": reward, "probability": 1 / 3})
    result = od.solve(od.Evaluate(logs, {"one": {"action": 1}, "two": {"action": 2}}, horizon=1))
    assert result.metrics["deploy"] is None
    assert by_policy(result).beats_logged.all()
    assert "Shown to beat the policy that made them" in str(result)


def test_the_best_of_many_equal_policies_is_not_overrated():
    covered = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        logs = pd.DataFrame({"action": rng.integers(40, size=8_000), "reward": rng.normal(size=8_000)})
        policies = {arm: {"action": arm} for arm in range(40)}
        problem = od.Evaluate(logs.assign(probability=1 / 40), policies, horizon=1, estimators="weighted")
        covered += od.solve(problem).intervals["best_value"][0] <= 0
    assert covered >= 28


@pytest.mark.parametrize(("logger", "mean", "std"), [(stats.uniform(-1, 2), 0.5, 0.4), (stats.norm(), 1, 1.5)])
def test_continuous_actions_beyond_the_logged_ones_decide_nothing(logger, mean, std):
    """The reward rises over the logged actions, and falls steeply past them."""
    edge = min(logger.support()[1], 3)
    for seed in range(10):
        u = logger.rvs(1_000, random_state=seed)
        reward = u - 100 * np.maximum(u - edge, 0) ** 2
        logs = pd.DataFrame({"x": np.arange(1_000) % 7, "u": u, "reward": reward, "probability": logger.pdf(u)})
        keys = {"states": "x", "actions": "u", "horizon": 1, "estimators": ["dr", "wis"]}
        result = od.solve(od.Evaluate(logs, {"more": {"gains": [0, mean], "std": std}}, **keys))
        assert result.metrics["deploy"] is None
        assert "best_value" not in result.intervals


def test_weights_that_underflow_give_the_whole_range():
    rng = np.random.default_rng(0)
    episode, step = np.indices((30, 2_000)).reshape(2, -1)
    rows = {"x": rng.normal(size=len(step)), "action": rng.integers(2, size=len(step)), "probability": 0.5}
    logs = pd.DataFrame({"episode": episode, "step": step, "reward": rows["action"], **rows})
    result = od.solve(od.Evaluate(logs, {"mostly": {1: 0.8, 0: 0.2}}, states="x", estimators="wis"))
    assert result.intervals["best_value"] == [0, 2_000]


def costly_walks(rewards):
    """Each step is paid for, until `go` reaches the goal, which it does half the time."""
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(1_000):
        arrived = False
        while not arrived:
            action = rng.choice(["go", "wait"])
            arrived = action == "go" and rng.random() < 0.5
            rows.append((episode, "road", action, rewards[int(arrived)], 0.5))
    return pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "probability"])


def test_a_policy_that_only_runs_up_costs_blocks_no_other():
    policies = {"go": pd.DataFrame({"action": ["go"]}), "wait": {"action": "wait"}}
    result = od.solve(od.Evaluate(costly_walks([-1, -1]), policies))
    assert "give a `horizon`" in by_policy(result).refusal["wait"]
    assert result.metrics["deploy"] == "go"
    assert result.metrics["best_value"] == approx(-2, abs=0.15)


def test_a_chance_of_success_stays_below_1():
    result = od.solve(od.Evaluate(costly_walks([0, 1]), {"go": {"road": "go"}}, horizon=6))
    assert result.table("estimates").high.max() <= 1
