import json
import time

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import rel_entr

import optdeceive as od
from optdeceive.core.problem import Candidate
from tests.edits import edited
from tests.teams import model_of, random_arrays


def scaled(after, before, dynamics):
    """Textbook Sinkhorn scaling."""
    joint = before[:, None] * dynamics
    for _ in range(3000):
        joint *= after / np.maximum(joint.sum(axis=0), 1e-300)
        if np.abs(joint.sum(axis=1) - before).max() < 1e-13:
            break
        joint *= (before / np.maximum(joint.sum(axis=1), 1e-300))[:, None]
    return np.where(before[:, None] > 0, joint / np.maximum(before, 1e-300)[:, None], dynamics)


def divergence(after, before, target, estimate=None):
    return before @ rel_entr(scaled(after, before, target if estimate is None else estimate), target).sum(axis=1)


def small(seed, zeros=0.0, count=1):
    rng = np.random.default_rng(seed)
    arrays, targets = random_arrays(rng, (3,), (2,), 4, zeros), rng.dirichlet(np.ones(4), (count, 4))
    return arrays, targets, 0.9 * targets + 0.1 / 4


@pytest.mark.parametrize("seed", range(6))
def test_greedy_emt_step_by_step(seed):
    """With positive beliefs, against the literal recursion on the estimate."""
    (moves, sensing, _, start), targets, smooth = small(seed, zeros=seed % 2 * 0.6, count=3)
    weights = np.array([0.7, 0.2, -0.3])
    given = [{"dynamics": target, "weight": weight} for target, weight in zip(targets, weights, strict=True)]
    problem = od.Track(od.POMDP.from_arrays(moves, sensing, start=start), given, smoothing=0.1, steps=8, episodes=2)
    for row in od.solve(problem, seed=seed).table("episodes").itertuples():
        if row.step == 0:
            belief, estimates = start, smooth
        found = np.array(
            [
                [divergence(belief @ moves[:, a], belief, *pair) for pair in zip(smooth, estimates, strict=True)]
                for a in range(3)
            ]
        )
        scores, action = found / found.sum(axis=0) @ weights, int(row.action)
        assert scores[action] <= scores.min() + 1e-5
        after = belief @ moves[:, action] * sensing[:, action, int(row.observation)]
        after /= after.sum()
        each = [divergence(after, belief, *pair) for pair in zip(smooth, estimates, strict=True)]
        assert row.divergence == approx(np.average(each, weights=np.maximum(weights, 0)), abs=1e-9)
        belief, estimates = after, smooth if seed % 2 else [scaled(after, belief, estimate) for estimate in estimates]


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_the_threshold_rule_equals_a_plain_search(seed, depth):
    arrays, (target,), (smooth,) = small(seed, zeros=0.4)

    def risks(belief, left):
        found = np.zeros(3)
        for action, seen in np.ndindex(3, 2):
            if chance := (after := belief @ arrays[0][:, action] * arrays[1][:, action, seen]).sum():
                later = risks(after / chance, left - 1).min() if left > 1 else 0
                found[action] += chance * ((divergence(after / chance, belief, smooth) > 0.4) + later)
        return found

    controller = od.Track(model_of(arrays), target, smoothing=0.1, threshold=0.4, depth=depth).controller("threshold")
    for belief in np.random.default_rng(seed).dirichlet(np.ones(4), 3):
        controller.reset(belief)
        expected = risks(belief, depth)
        assert expected[int(controller.act())] == approx(expected.min())


@pytest.mark.parametrize("name", ["balancing", "springed-bar"])
def test_far_closer_than_random_actions(name, work):
    metrics = od.solve(od.load(f"{name}.yaml", {"episodes": 30})).metrics
    assert metrics["divergence"] < metrics["random_divergence"] / 2
    assert metrics["actual_divergence"] < metrics["random_actual_divergence"] / 4


def test_tag(work):
    result = od.solve(od.load("tag.yaml"))
    assert (
        result.metrics["episodes"] == 1000 and result.intervals["ended"][0] > 0.95 > 2 * result.metrics["random_ended"]
    )


def test_the_threshold_rule_looks_first(work):
    problem = od.load("two-doors.yaml")
    greedy, threshold = od.solve(problem), od.solve(problem, "threshold")
    assert threshold.intervals["divergence"][1] < 0.6 * greedy.intervals["divergence"][0]
    assert threshold.metrics["actual_divergence"] < greedy.metrics["actual_divergence"] / 3
    assert set(threshold.table("episodes").query("state == 'prize' and step < 58").action) == {"look"}
    assert set(greedy.table("episodes").query("state == 'prize'").action) == set(problem.model.actions[0])
    moves = problem.model.mdp.transitions.toarray().reshape(4, 4, 4)
    assert (moves[:, 1] == moves[:, 0]).all()  # looking changes the world no more than waiting does


@pytest.mark.parametrize("method", ["emt", "threshold"])
def test_a_negative_target_is_avoided(method, work):
    """The pole should seem to idle, but not on the left. It starts elsewhere in the episodes that count."""
    idle, left = {"name": "idle", "action": "hold", "weight": 0.5}, ["at-6", "at-5", "at-4", "at-3", "at-2", "at-1"]
    problem = od.Track("balancing.pomdp", [idle], episodes=60, depth=1, threshold=3)
    wary = problem.replace(targets=[idle, {"name": "left", "towards": left, "weight": -1}])

    def share_on_the_left(problem):
        steps = od.solve(problem, method).table("episodes")
        return steps[~steps.groupby("episode").state.transform("first").isin(left)].state.isin(left).mean()

    assert share_on_the_left(wary) < share_on_the_left(problem) / 5


def test_a_negative_target_alone_keeps_the_pole_up(work):
    model = od.POMDP.from_file("balancing.pomdp")
    tilts = model.mdp.transitions.toarray().reshape(13, 3, 13)
    falling = tilts[range(13), 1 + np.sign(np.arange(13) - 6)]
    result = od.solve(od.Track(model, {"dynamics": falling, "weight": -1}, episodes=20))
    fallen = result.table("visits").iloc[[0, -1], 1:].sum()
    assert fallen.share < fallen.random_share / 20 and result.objective > 1.4 * result.metrics["random_divergence"]


def test_intervals_cover_a_known_mean():
    """One action and a visible state: the divergence is −log q of the step taken."""
    moves, target = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.6, 0.4], [0.2, 0.8]])
    model = od.POMDP.from_arrays(moves[:, None], np.eye(2)[:, None], start="0")
    visits = np.mean([np.linalg.matrix_power(moves, step)[0] for step in range(10)], axis=0)
    true = {
        "divergence": visits @ (moves * -np.log(target)).sum(axis=1),
        "actual_divergence": visits @ rel_entr(moves, target).sum(axis=1),
    }
    problem = od.Track(model, target, steps=10, episodes=40, smoothing=1e-9)
    results = [od.solve(problem, seed=seed) for seed in range(200)]
    for name, value in true.items():
        assert 180 <= sum(low <= value <= high for low, high in (result.intervals[name] for result in results)) <= 199


def test_ones_own_estimator_and_divergence():
    arrays, (target,), _ = small(0)
    problem = od.Track(model_of(arrays), target, steps=10, episodes=3)
    usual = od.solve(problem)
    assert od.solve(problem.replace(estimator=od.emt_update)).objective == approx(usual.objective)
    assert od.solve(problem.replace(steps=2, episodes=1), solver="clarabel").objective == approx(
        od.solve(problem.replace(steps=2, episodes=1)).objective
    )
    doubled = problem.replace(divergence=lambda found, target, belief: 2 * belief @ rel_entr(found, target).sum(axis=1))
    assert (result := od.solve(doubled)).objective == approx(2 * usual.objective) and od.verify(doubled, result)
    slow = problem.replace(estimator=lambda after, before, old: 0.5 * old + 0.5 * after)
    controller, estimate = slow.controller("threshold"), slow.scene.ideals[0].dense
    for observation in "010":
        controller.act()
        controller.observe(observation)
        estimate = 0.5 * estimate + 0.5 * np.asarray(controller.belief)
    assert controller.estimates["0"] == approx(estimate)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"estimator": lambda after, before, old: after}, "estimator: it gives .* a matrix of shape"),
        ({"estimator": lambda after, before, old: 2 * old}, "does not add up to 1"),
        ({"divergence": lambda *_: np.nan}, "divergence: it gives .*nan"),
        ({"divergence": lambda *_: 1 / 0}, "divergence: it raised ZeroDivisionError"),
        ({"estimator": od.emt_update}, "estimator: the zeros in the dynamics"),
    ],
)
def test_faults_of_ones_own_functions(keys, message, work):
    with pytest.raises(od.InputError, match=message):
        od.solve(od.load("two-doors.yaml").replace(**keys))


def test_stepping_a_controller_repeats_an_episode(work):
    problem = od.load("balancing.yaml", {"episodes": 1, "steps": 30})
    controller = problem.controller()
    for row in od.solve(problem).table("episodes").itertuples():
        before = np.asarray(controller.belief)
        assert controller.observe(row.observation.upper(), row.action) == approx(row.divergence)
    assert before @ controller.estimates["0"] == approx(np.asarray(controller.belief)) and controller.step == 30


def test_a_teams_controllers_each_play_their_part(work):
    problem = od.load("springed-bar.yaml", {"episodes": 1, "steps": 20})
    controllers = {agent: problem.controller(agent=agent) for agent in "ab"}
    for _, row in od.solve(problem).table("episodes").iterrows():
        assert [own.act() for own in controllers.values()] == [row.action_a, row.action_b]
        found = [own.observe(row[f"observation_{agent}"]) for agent, own in controllers.items()]
        assert np.mean(found) == approx(row.divergence)
    assert controllers["a"].observe("at+0", action="hold") > 0
    with pytest.raises(od.InputError, match="several agents"):
        problem.controller()


@pytest.mark.parametrize("seed", range(8))
def test_a_teammates_surprise_never_leaves_an_agent_without_a_belief(seed):
    arrays = random_arrays(rng := np.random.default_rng(seed), (2, 3, 2), (3, 2, 2), 5, zeros=0.9)
    problem = od.Track(model_of(arrays), rng.dirichlet(np.ones(5), 5), steps=20, episodes=10, depth=1)
    assert od.verify(problem, od.solve(problem, problem.methods[seed % 2]))


def test_an_impossible_observation_changes_nothing(work):
    controller = od.load("two-doors.yaml").controller()
    with pytest.raises(od.InputError, match=r"Call act\(\) first"):
        controller.observe("nothing")
    with pytest.raises(od.InputError, match="the observation 'prize' is impossible under the belief, after 'wait'"):
        controller.observe("prize", "wait")
    with pytest.raises(od.InputError, match="Did you mean 'prize'"):
        controller.observe("price", "wait")
    assert controller.belief.to_dict() == {"left": 0.5, "right": 0.5, "prize": 0, "pit": 0}


def test_ties_are_broken_afresh_unless_seeded(work):
    def actions(seed):
        controller = od.load("two-doors.yaml").controller(seed=seed)
        return [controller.act() for _ in range(60)]

    assert actions(1) == actions(1) and actions(None) != actions(None) and set(actions(None)) == {"wait", "look"}


def test_a_seed_gives_one_answer_at_any_number_of_threads(work):
    problem = od.load("springed-bar.yaml", {"episodes": 40, "steps": 10})
    one, two, other = (od.solve(problem, threads=threads, seed=seed) for threads, seed in ((1, None), (2, 0), (2, 1)))
    assert one.metrics == two.metrics != other.metrics and one.seed == 0
    assert len(one.sample()) == 10 and not one.sample().equals(one.sample())


def test_every_form_of_a_target_gives_one_problem(work):
    problem, table = od.load("balancing.yaml"), pd.read_csv("balancing-target.csv")
    nested = {
        state: dict(zip(rows.next_state, rows.probability, strict=True)) for state, rows in table.groupby("state")
    }
    matrix = table.pivot(index="state", columns="next_state").probability.loc[
        problem.model.states, problem.model.states
    ]
    table.rename(columns=str.upper).assign(STATE=table.state.str.upper())[::-1].to_csv(
        "other.csv", sep=";", decimal=","
    )
    for targets in (
        table,
        ["other.csv"],
        {"dynamics": nested},
        matrix.fillna(0)[::-1],
        matrix.fillna(0).to_numpy(),
        matrix.fillna(0).to_numpy().tolist(),
    ):
        assert od.Track(problem.model, targets).fingerprint == problem.fingerprint
    weights = {"at+0": 3, "at+1": 1}
    forms = (
        {"towards": weights},
        {"dynamics": weights},
        pd.Series(weights),
        pd.DataFrame({"next_state": weights.keys(), "weight": weights.values()}),
        np.bincount([6, 6, 6, 7], None, 13),
    )
    assert len({od.Track(problem.model, form).fingerprint for form in forms}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("targets.dynamics.left.prize=0.7", "targets[0].dynamics: the probabilities from 'left' add up to 0.9"),
        ("targets.dynamics.left.price=0", "there is no state 'price'. Did you mean 'prize'"),
        ("targets={dynamics: {left: {left: 1}}}", "from 'right' add up to 0"),
        ("targets=[[1, 0], [0, 1]]", "the shape (2, 2) does not fit the model"),
        ("targets={towards: {left: 0}}", "all 0"),
        ("targets={towards: []}", "no state is named"),
        ("targets={towards: [0, 0, 1, 0]}", "one is repeated"),
        ("targets={dynamics: {}}", "the mapping is empty"),
        ("targets={action: peek}", "there is no action 'peek'"),
        ("targets={action: look, towards: left}", "exclude each other"),
        ("targets={action: look, weight: 0}", "every weight is 0"),
        ("targets=[{action: look, name: a}, {action: wait, name: a}]", "two are named 'a'"),
        ("targets=[]", "targets"),
        ("targets=balancing-target.csv", "balancing-target.csv, row 2, column 'next_state': there is no state"),
        ("terminal=end", "terminal: there is no state 'end'"),
        ("episodes=1e9", "steps to track are over the limit"),
        ("depth=9", "Lower `depth`"),
        ("smoothing=0", "smoothing"),
    ],
)
def test_bad_input(change, message, cli):
    assert message in cli(["solve", "two-doors.yaml", "--method", "threshold", "--set", change], 2)


def test_verify_finds_each_edit(work):
    problem = od.load("two-doors.yaml", {"episodes": 40, "steps": 10})
    saved = json.loads(json.dumps(od.solve(problem, "threshold").to_dict()))
    assert "agree with fresh episodes" in str(od.verify(problem, saved))
    for path, value, message in [
        (["certificate", "starts", 0], 2, "the model rules out"),
        (["certificate", "observations", 3], 99, "out of range"),
        (["certificate", "lengths"], [10] * 39 + [9, 1], "too many"),
        (["metrics", "divergence"], 0.1, "divergence is given as 0.1"),
        (["solution", "divergences", 5], 0.0, r"divergences\[5\]"),
        (["method"], "emt", "not one that the method takes"),
    ]:
        with pytest.raises(od.CheckFailed, match=message):
            od.verify(problem, edited(saved, path, value)).require()


def test_verify_finds_episodes_that_were_picked(work):
    problem = od.load("balancing.yaml", {"episodes": 100, "steps": 30})
    result = od.solve(problem)
    luckiest = result.table("episodes").groupby("episode").divergence.mean().argmin()
    parts = {name: part.reshape(100, -1) for name, part in result.certificate.items()}
    picked = {name: (part if "random" in name else part[[luckiest] * 100]).ravel() for name, part in parts.items()}
    forged = problem.judge(Candidate({}, picked), "emt", 0)
    assert "but fresh episodes give" in str(od.verify(problem, forged))


def test_the_time_limit_leaves_whole_episodes(work, monkeypatch):
    problem, now, seen = od.load("balancing.yaml"), time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: now() + 1e6 * (len(seen) > 1))
    result = od.solve(problem, time_limit=1e5, progress=seen.append)
    assert result.message == "The time limit passed after 10 of the 100 episodes." and od.verify(problem, result)


def test_the_first_update_can_be_exported(cli, work):
    cli("export balancing.yaml update.cbf")
    assert "EXP" in (work / "update.cbf").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_a_divergence_that_meets_the_threshold_exactly_verifies(seed):
    arrays = random_arrays(np.random.default_rng(seed), (3,), (3,), 20, 0)
    arrays[1][:, 0] = 1 / 3
    problem = od.Track(model_of(arrays), {"action": 0}, steps=10, episodes=25, threshold=0, smoothing=1e-9)
    assert od.verify(problem, od.solve(problem, "threshold"))


def test_a_short_episode_has_no_interval(work):
    short, long = (od.solve(od.load("two-doors.yaml", {"episodes": 1, "steps": steps})) for steps in (2, 100))
    assert "divergence" not in short.intervals and np.ptp(long.intervals["divergence"]) > 0.1 and "-" in str(short)


def visible(moves):
    return od.POMDP.from_arrays(moves, np.broadcast_to(np.eye(len(moves))[:, None], moves.shape), start="0")


def test_few_steps_for_each_state_do_not_inflate_the_true_divergence():
    """Random actions go round a ring by 1 to 8 states, which is just what the target asks: the KL is 0."""
    ring = np.eye(200)
    moves = np.stack([(np.roll(ring, 2 * a + 1, axis=1) + np.roll(ring, 2 * a + 2, axis=1)) / 2 for a in range(4)], 1)
    result = od.solve(od.Track(visible(moves), moves.mean(axis=1), steps=40, episodes=30, smoothing=1e-9))
    assert result.intervals["random_actual_divergence"][0] == 0
    assert result.metrics["random_actual_divergence"] < 0.1


@pytest.mark.parametrize(("episodes", "can_tell"), [(1, False), (10, False), (30, True)])
def test_a_few_episodes_that_may_have_missed_a_trap_get_the_whole_range(episodes, can_tell):
    moves = np.array([[0.5, 0.498, 0.002], [0.498, 0.5, 0.002], [0, 0, 1]])
    result = od.solve(od.Track(visible(moves[:, None]), {"towards": "0"}, steps=100, episodes=episodes))
    assert (result.intervals["divergence"] == approx([0, -np.log(0.001 / 3)])) != can_tell
    assert ("may not be typical" in str(result)) != can_tell
