"""Results that a release saved open whole, whatever has changed since."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import optdeceive as od
from optdeceive.io import results

SAVED = Path(__file__).parents[1] / "saved"
FOLDERS = SAVED / "format-1" / "folders"
READ_DIFFERENTLY = ("one-good", "time-limit")
LONE_RESULTS = sorted(SAVED.glob("*/*.json"))
RESULT_FOLDERS = sorted(SAVED.glob("*/folders/*"))


def saved_figure(saved, name):
    """The headline figure of a given name, such as `metrics.power` or `intervals.power[0]`."""
    field, _, key = name.partition(".")
    key, _, position = key.removesuffix("]").partition("[")
    figure = saved[field][key] if key else saved[field]
    return figure[int(position)] if position else figure


def assert_opens_whole(instance, path):
    saved = json.loads(path.read_text())
    problem = od.load(instance, saved["overrides"])
    verification = od.verify(problem, path)
    if problem.revision == saved.get("revision", 1) or verification:
        assert verification.failures == ()
        assert verification.result.objective == pytest.approx(saved["objective"])
        assert "taken on trust" in str(verification)
        return
    result = verification.outdated
    assert result, str(verification)
    assert result.to_dict() == {name: value for name, value in saved.items() if name != "files"}
    assert (result.status, result.objective, result.metrics) == (saved["status"], saved["objective"], saved["metrics"])
    assert str(result).startswith(f"{problem.kind}: outdated")
    assert "Outdated" in result.plot().get_supxlabel()
    assert all(len(result.table(name)) for name in result.tables())
    assert set(result.tables()) >= set(results.listed_tables(saved))
    changes = {change.name: change for change in result.changes}
    assert all(str(change) in str(verification) for change in changes.values())
    for name, change in changes.items():
        if not name.startswith("solution"):
            assert change.saved == saved_figure(saved, name)
    today = result.current.metrics if result.current else {}
    for name, value in saved["metrics"].items():
        present = today.get(name)
        stands = value == (pytest.approx(present, rel=1e-8, abs=1e-14) if isinstance(present, float) else present)
        assert stands != any(key.partition("[")[0] == f"metrics.{name}" for key in changes), name


@pytest.mark.parametrize("path", LONE_RESULTS, ids=lambda path: path.name)
def test_a_result_of_each_kind_opens_whole(path):
    instance = od.KINDS[json.loads(path.read_text())["kind"]].starter[0]
    assert_opens_whole(path.with_name(instance), path)


@pytest.mark.parametrize("name", [folder.name for folder in RESULT_FOLDERS if folder.name not in READ_DIFFERENTLY])
def test_a_result_opens_whole_with_its_tables(name):
    assert_opens_whole(FOLDERS / name / "instance.yaml", FOLDERS / name / "result.json")


@pytest.mark.parametrize("path", LONE_RESULTS + [folder / "result.json" for folder in RESULT_FOLDERS], ids=str)
def test_every_result_opens_without_its_instance(path):
    saved = json.loads(path.read_text())
    result = od.open_result(path)
    assert result.to_dict() == {name: value for name, value in saved.items() if name != "files"}
    assert "not checked" in str(result).splitlines()[0]
    for name in results.listed_tables(saved):
        if (file := path.with_name(f"{name}.csv")).exists():
            numbers = pd.read_csv(file).select_dtypes("float").dropna(axis=1, how="all")
            pd.testing.assert_frame_equal(result.table(name)[list(numbers)], numbers, check_dtype=False)


def test_a_result_whose_instance_is_now_refused_says_how_to_open_it(cli):
    folder = FOLDERS / "one-good"
    assert "optdeceive show" in cli(["verify", str(folder / "instance.yaml"), str(folder / "result.json")], 2)
    assert "garp_passes   1" in cli(["show", str(folder / "result.json")])
    with pytest.raises(od.InputError, match="without its instance cannot be plotted"):
        od.open_result(folder / "result.json").plot()


def test_a_result_whose_instance_is_now_read_differently_opens_whole(cli):
    line = ["verify", str(FOLDERS / "time-limit" / "instance.yaml"), str(FOLDERS / "time-limit" / "result.json")]
    report = cli(line, 1)
    assert "it ignores the environment's time limit of 100 steps" in report
    assert "metrics.best_reward" in report
    with pytest.warns(UserWarning, match="outdated"):
        result = od.load_result(od.load(line[1]), line[2])
    assert result.metrics == json.loads(Path(line[2]).read_text())["metrics"]
    assert list(result.table("policy")) == ["state", "action", "probability"]
    assert result.plot()
    assert "verified: optimal" in cli([*line, "--set", "time_limit=false"])


def test_a_result_that_took_numbered_arms_for_continuous_actions_opens_whole():
    policies = {"by sign": lambda x: 1 + np.sign(x[:, 0])}
    keys = {"states": "x", "actions": "arm", "horizon": 1, "estimators": "fitted_q"}
    problem = od.Evaluate(SAVED / "format-1" / "arms" / "logs.csv", policies, **keys)
    path = SAVED / "format-1" / "arms" / "result.json"
    with pytest.warns(UserWarning, match="numbered actions"):
        result = od.load_result(problem, path)
    change = next(change for change in result.changes if change.name == "metrics.best_value")
    assert change.saved == json.loads(path.read_text())["metrics"]["best_value"]
    assert change.present == pytest.approx(1, abs=0.1)
    assert len(result.table("estimates")) == 1


class Released:
    """A copy of a released result of `randomize`, which a test changes into what an old rule might have saved."""

    def __init__(self, work):
        shutil.copytree(FOLDERS / "randomize", folder := work / "folders" / "randomize")
        self.instance = folder / "instance.yaml"
        self.path = folder / "result.json"
        self.saved = json.loads(self.path.read_text())
        self.problem = od.load(self.instance)

    def verify(self):
        self.path.write_text(json.dumps(self.saved))
        return od.verify(self.problem, self.path)


@pytest.fixture
def released(work):
    return Released(work)


@pytest.fixture
def revised(released, monkeypatch):
    monkeypatch.setattr(od.Randomize, "revision", 2)
    return released


def test_without_digests_a_message_is_named_as_trusted(released):
    released.saved["message"] = "Deploy run to failure"
    verification = released.verify()
    assert "on trust, since the result was saved without digests: the message 'Deploy run" in str(verification)
    assert "taken on trust: Deploy run to failure" in str(verification.result)


def test_without_digests_edited_figures_and_checks_still_fail(released):
    released.saved["checks"]["gap"] = 0.5
    released.saved["metrics"]["reward"] = 99.0
    assert len(released.verify().failures) == 2
    with pytest.raises(od.CheckFailed, match="reward is given as 99"):
        od.load_result(released.problem, released.path)


def test_a_figure_that_is_only_new_is_no_failure(revised):
    del revised.saved["metrics"]["guess_probability"]
    verification = revised.verify()
    assert "new since the result was saved: metrics.guess_probability" in verification.notes
    with warnings.catch_warnings(action="error"):
        assert "guess_probability" in od.load_result(revised.problem, revised.path).metrics


def test_each_changed_figure_is_named_with_both_values(revised, cli):
    reward = revised.saved["metrics"]["reward"]
    revised.saved["message"] = "Old advice."
    revised.saved["metrics"] |= {"reward": 99.0, "old_figure": 3}
    revised.saved["solution"]["visits"] = dict.fromkeys(revised.saved["solution"]["visits"], 5.0)
    revised.path.with_name("visits.csv").unlink()
    failures = revised.verify().failures
    assert f"metrics.reward was saved as 99, and is now {reward:.10g}" in failures
    assert "metrics.old_figure was saved as 3, and has no value now" in failures
    assert len(failures) == 2 + len(revised.saved["solution"]["visits"])
    printed = cli(["verify", str(revised.instance), str(revised.path)], 1)
    assert all(failure in printed for failure in failures)

    with pytest.warns(UserWarning, match="outdated"):
        result = od.load_result(revised.problem, revised.path)
    assert result.metrics["reward"] == 99
    assert result.solution["visits"]["base"] == 5
    assert set(result.table("visits")["visits"]) == {5}
    assert result.current.metrics["reward"] == pytest.approx(reward)
    assert "Old advice" not in result.message
    assert result.current.message is None
    assert len(result.sample(steps=4)) == 4
    assert od.verify(revised.problem, od.save_result(result, "again")).failures == failures


def test_an_answer_that_is_now_rejected_opens_but_is_not_sampled(revised):
    revised.saved["certificate"] = {}
    result = revised.verify().outdated
    assert result.current is None
    assert "today's check rejects its answer" in result.message
    assert {"status", "objective", "metrics.reward"} <= {change.name for change in result.changes}
    assert result.solution["policy"]["base", "north"] == revised.saved["solution"]["policy"]["base"]["north"]
    assert list(result.table("policy")) == ["state", "action", "probability"]
    assert "none of it stands" in result.plot().get_supxlabel()
    with pytest.raises(od.CheckFailed, match="No schedule is drawn"):
        result.sample(steps=4)


@pytest.mark.parametrize("reward", [None, 99.0])
def test_an_edited_table_does_not_pass_for_an_outdated_one(revised, reward):
    revised.saved["metrics"]["reward"] = reward or revised.saved["metrics"]["reward"]
    policy = revised.path.with_name("policy.csv")
    policy.write_text(policy.read_text().replace("base,north,0.7", "base,north,0.1"))
    revised.verify()
    with pytest.raises(od.CheckFailed, match=r"policy\.csv, row 2"):
        od.load_result(revised.problem, revised.path)


@pytest.mark.parametrize(("field", "value"), [("objective", 9.0), ("message", "Deploy")])
def test_digests_tell_an_edit_from_an_older_revision(released, monkeypatch, field, value):
    released.saved = od.solve(released.problem).to_dict()
    monkeypatch.setattr(od.Randomize, "revision", 2)
    assert released.verify()
    released.saved[field] = value
    verification = released.verify()
    assert verification.failures == (f"{field} has been edited since the result was saved",)
    assert verification.outdated is None
    assert f"{field} has been edited" in od.open_result(released.path).message


def test_npz_tables_open_without_the_instance(released, monkeypatch):
    monkeypatch.setattr(results, "INLINE_ROWS", 10)
    result = od.solve(released.problem)
    path = od.save_result(result, "large")
    assert od.open_result(path).table("policy").equals(result.table("policy"))
    with path.with_name("policy.npz").open("ab") as stream:
        stream.write(b"\0")
    assert "policy.npz has changed" in od.open_result(path).message
