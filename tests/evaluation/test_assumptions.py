"""What the logs leave unsaid: their episodes, their horizon, whether the step matters, and what the states hide."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit

import optdeceive as od
from tests.bandits import confounded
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
    assert result.metrics["deploy"] == "mostly"
    assert row_of(result, "mostly").low < 7.6 < row_of(result, "mostly").high
    assert "inferred rewards" in row_of(result, "always").doubt
    assert np.isnan(row_of(result, "always").low)


def forgetful_logs():
    """The first action decides the second reward, but the logged state forgets it."""
    first, second = np.random.default_rng(0).integers(2, size=(2, 2000))
    steps = [
        {"step": 0, "state": "a", "action": first, "reward": 0},
        {"step": 1, "state": "b", "action": second, "reward": first},
    ]
    return pd.concat(pd.DataFrame(own | {"episode": range(2000), "probability": 0.5}) for own in steps)


def test_weights_take_over_where_the_state_forgets_something():
    result = od.solve(od.Evaluate(forgetful_logs(), {"ones": {"a": 1, "b": 1}}))
    assert row_of(result, "ones").value == approx(1, abs=0.02)
    assert result.metrics["deploy"] == "ones"


def test_a_state_that_forgets_decides_nothing_without_weights():
    result = od.solve(od.Evaluate(forgetful_logs().drop(columns="probability"), {"ones": {"a": 1, "b": 1}}))
    assert "depend on the action before it" in str(result)
    assert "best_value" not in result.intervals


def test_false_probabilities_are_set_aside():
    """Both arms are said to be equally likely, though the poor one was pulled four times in five."""
    good = np.random.default_rng(0).random(2_000) < 0.2
    logs = pd.DataFrame({"state": "s", "action": 1 * good, "reward": 1.0 * good, "probability": 0.5})
    result = od.solve(od.Evaluate(logs, {"even": {"s": {0: 0.5, 1: 0.5}}}, horizon=1))
    assert "'0' is taken more often than its probabilities say" in str(result)
    assert result.metrics["best_value"] == approx(0.5)


@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_a_column_of_the_chances_of_treatment_is_refused(offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3_000)
    treated = rng.random(3_000) < (chance := expit(x + offset))
    logs = pd.DataFrame({"x": x, "action": treated, "reward": x + rng.normal(size=3_000), "propensity": chance})
    result = od.solve(od.Evaluate(logs, {"high": lambda x: 1 * (x[:, 0] > 0)}, states="x", horizon=1))
    assert result.status == "failed"
    assert "the chance of the action that was taken" in result.message


def test_estimators_that_disagree_decide_nothing():
    """The rewards rise with the step, and the user has said that one model serves all steps."""
    rng = np.random.default_rng(0)
    episode, step = np.indices((4_000, 2)).reshape(2, -1)
    action = rng.random(len(step)) < 0.5
    lasts = (step == 0) | action[2 * episode]
    logs = pd.DataFrame({"episode": episode, "step": step, "state": "s", "action": 1 * action, "reward": 1.0 * step})
    problem = od.Evaluate(logs[lasts].assign(probability=0.5), {"on": {"s": 1}}, stationary=True)
    result = od.solve(problem)
    assert "do not meet" in result.message
    assert result.metrics["deploy"] is None
    assert "best_value" not in result.intervals


def severity_as(form, logs):
    """The confounder as a number, as a word, as one of many wards, or as the date."""
    rank = logs.severity.rank(pct=True)
    wards = np.random.default_rng(0).permutation(101)
    return {
        "number": logs.severity,
        "word": np.where(logs.severity > 0, "high", "low"),
        "ward": [f"ward {ward}" for ward in wards[(100 * rank).astype(int)]],
        "date": (pd.Timestamp("2026-01-01") + pd.to_timedelta(rank * 300, unit="D")).astype(str),
    }[form]


@pytest.mark.parametrize("form", ["number", "word", "ward", "date"])
def test_an_unused_confounder_stops_the_deployment(form):
    keys = confounded(0).keys
    keys["logs"]["severity"] = severity_as(form, keys["logs"])
    result = od.solve(od.Evaluate(**keys))
    assert result.metrics["confounders"] == ["severity"]
    assert result.metrics["deploy"] is None
    assert result.table("policies").low.isna().all()
    assert "'severity' may have driven both" in str(result)


def hiding_places(rng, rows):
    """For each: the unused columns, and which rows are the hard cases."""
    x, z = rng.normal(size=(2, rows))
    times = pd.date_range("2026-01-01", periods=rows, freq="173min")[rng.permutation(rows)]
    return {
        "a product": ({"x": x, "z": z}, x * z > 0),
        "a difference": ({"before": x, "after": x + z / 10}, z > 0),
        "the night": ({"admitted": times}, times.hour < 12),
        "the weekend": ({"admitted": times.strftime("%d/%m/%Y %H:%M")}, times.day_of_week > 4),
        "the order": ({}, np.arange(rows) > rows / 2),
        "a heading like an outcome's": ({"next_of_kin": x > 0}, x > 0),
    }


@pytest.mark.parametrize("place", hiding_places(np.random.default_rng(0), 2))
def test_a_confounder_is_found_where_it_hides(place):
    rng = np.random.default_rng(0)
    columns, hard = hiding_places(rng, 3_000)[place]
    treated = rng.random(3_000) < np.where(hard, 0.2, 0.8)
    logs = pd.DataFrame({"action": 1 * treated, "reward": rng.normal(size=3_000) - hard, **columns})
    result = od.solve(od.Evaluate(logs, {"treat": {"action": 1}}, horizon=1))
    assert result.metrics["confounders"] == (list(columns) or ["row order"])
    assert result.metrics["deploy"] is None


@pytest.mark.parametrize("order", [["action"], ["reward"], ["action", "reward"]])
def test_a_sorted_table_is_no_trend(order):
    keys = confounded(1, on_action=0, on_reward=0).keys
    keys["logs"] = keys["logs"].sort_values(order, kind="stable")
    assert od.solve(od.Evaluate(**keys)).metrics["deploy"] == "drug"


def test_a_confounder_that_settles_the_action_is_found():
    keys = confounded(0, on_action=1e6).keys
    keys["logs"]["severity"] = keys["logs"].severity > 0
    assert od.solve(od.Evaluate(**keys)).metrics["confounders"] == ["severity"]


def test_a_confounder_of_the_next_state_is_found():
    rng = np.random.default_rng(0)
    frail = rng.random(3_000) < 0.5
    treated = rng.random(3_000) < 0.2 + 0.6 * frail
    cured = rng.random(3_000) < 0.7 - 0.6 * frail + 0.2 * treated
    first = {"step": 0, "state": "ill", "action": 1 * treated, "reward": 0}
    second = {"step": 1, "state": np.where(cured, "well", "worse"), "action": 0, "reward": 1 * cured}
    logs = pd.concat(pd.DataFrame(own | {"episode": range(3_000), "frail": frail}) for own in (first, second))
    result = od.solve(od.Evaluate(logs, {"never": {"ill": 0, "well": 0, "worse": 0}}))
    assert result.metrics["confounders"] == ["frail"]
    assert result.metrics["deploy"] is None


def test_the_confounder_among_the_states_gives_the_right_advice():
    rng = np.random.default_rng(0)
    severe = rng.random(4_000) < 0.5
    treated = rng.random(4_000) < 0.1 + 0.8 * severe
    logs = pd.DataFrame({"state": "ill", "severe": severe, "action": np.where(treated, "drug", "none")})
    logs["reward"] = treated - 3.0 * severe + rng.normal(size=4_000)
    problem = od.Evaluate(logs, {"drug": {"ill": "drug"}, "none": {"ill": "none"}}, horizon=1)
    assert od.solve(problem.replace(ignore="severe")).metrics["deploy"] == "none"
    result = od.solve(problem.replace(states=["state", "severe"]))
    assert result.metrics["deploy"] == "drug"
    assert result.metrics["best_value"] == approx(-0.5, abs=0.15)


@pytest.mark.parametrize(("on_action", "on_reward"), [(0, 1), (1, 0), (0, 0)])
def test_harmless_columns_seldom_stop_a_deployment(on_action, on_reward):
    deployed = []
    for seed in range(20):
        keys = confounded(seed, on_action=on_action, on_reward=on_reward).keys
        keys["logs"] = keys["logs"].assign(id=range(4_000), note="fine", next_state=keys["logs"].reward > 0)
        deployed.append(od.solve(od.Evaluate(**keys)).metrics["deploy"])
    assert deployed.count("drug") >= 18
    assert "none" not in deployed


def test_logged_probabilities_make_up_for_a_confounder():
    keys = confounded(0, rows=20_000).keys
    chance = expit(2 * keys["logs"].severity)
    keys["logs"]["probability"] = np.where(keys["logs"].action == "drug", chance, 1 - chance)
    result = od.solve(od.Evaluate(**keys))
    assert row_of(result, "drug").low < 0.5 < row_of(result, "drug").high
    assert result.metrics["best"] == "drug"
