import json
from dataclasses import replace

import numpy as np
import pytest

import optdeceive as od
from optdeceive.core.problem import Candidate
from optdeceive.io import results
from tests.oracle import table

LIMITS = {"constraints": [{"name": "fuel", "column": "fuel", "max": 38}]}
CASES = {
    "exact": ("exact", {}),
    "best": ("exact", {"keep": 1}),
    "limited": ("exact", LIMITS),
    "horizon": ("exact", {"horizon": 5}),
    "additive": ("local", {"entropy": "additive"} | LIMITS),
    "brlp": ("brlp", {}),
    "crlp": ("crlp", {}),
}


def solved(case):
    method, overrides = CASES[case]
    problem = od.load("uav-patrol.yaml", overrides)
    return od.load("uav-patrol.yaml", overrides), json.loads(
        json.dumps(od.solve(problem, method).to_dict(), allow_nan=False)
    )


def edit(saved, path, change):
    *parents, key = path.split("/")
    for parent in parents:
        saved = saved[int(parent) if isinstance(saved, list) else parent]
    saved[key] = change(saved[key]) if callable(change) else change


def swap(row):
    return dict(zip(row, reversed(row.values()), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_a_result_stands_until_it_is_edited(work, case):
    policy = "solution/policy/" + "0/" * (case == "horizon") + "base"
    edits = {policy: swap, "objective": lambda value: value + 1e-5, "metrics/reward": 1e3, "status": "infeasible"}
    for path, change in edits.items():
        problem, saved = solved(case)
        assert od.verify(problem, saved).result.status == saved["status"]
        edit(saved, path, change)
        assert not od.verify(problem, saved), path


@pytest.mark.parametrize(
    ("case", "path", "change", "message"),
    [
        ("exact", "solution/policy/base/north", 0.9, "policy in 'base' is not a distribution"),
        ("exact", "solution/policy/base", {"north": 1.5, "east": -0.5}, "policy in 'base' is not a distribution"),
        ("exact", "solution/policy/base", {"north": 1}, "no entry for 'base / east'"),
        ("exact", "solution/policy/base", lambda row: row | {"dig": 0}, "labels that the instance lacks"),
        ("exact", "solution/policy/base/north", "0.5", "not a finite number"),
        ("exact", "solution/policy", [1], "no entry"),
        ("exact", "solution/visits/base", 1e300, r"visits\['base'\] is given as 1e\+300|cannot be solved"),
        ("exact", "bound", lambda bound: bound - 0.1, "bound is given as"),
        (
            "exact",
            "certificate/values/depot",
            lambda value: value - 1,
            "status is given as 'optimal', but is 'feasible'",
        ),
        ("exact", "certificate/multipliers", [-0.4], "status is given as 'optimal'"),
        ("exact", "certificate/multipliers", "x", "multipliers is not a list of finite numbers"),
        ("exact", "certificate/best_values", lambda v: {s: x - 5 for s, x in v.items()}, "best reward is only shown"),
        ("exact", "certificate/best_values", lambda v: {s: x + 5 for s, x in v.items()}, "best reward is only shown"),
        ("limited", "certificate/best_flows/base/east", 5.0, "flows behind the best reward are not feasible"),
        ("limited", "solution/constraints/0/price", 9.0, r"constraints\[0\]\.price is given as 9"),
        ("additive", "certificate/multipliers", [0.0, 0.0], "status is given as 'local'"),
        ("brlp", "status", "optimal", "but is 'feasible'"),
        ("brlp", "metrics/beta", 0.01, "beta is given as 0.01, but is 0.258"),
        ("crlp", "certificate/flow_share", 0.1, "do not mix the best ones with a share 0.1"),
        ("exact", "objective", 10**400, "too large"),
        ("crlp", "certificate/flow_share", 0.9, "with a share 0.9"),
    ],
)
def test_edits_are_named(work, case, path, change, message):
    problem, saved = solved(case)
    edit(saved, path, change)
    with pytest.raises(od.CheckFailed, match=message):
        od.verify(problem, saved).require()


def test_a_result_from_another_instance_fails_even_with_a_forged_hash(work):
    saved, table = solved("exact")[1], work / "uav-patrol.csv"
    table.write_text(table.read_text().replace("depot,0.95,9", "depot,0.95,8"))
    other = od.load("uav-patrol.yaml")
    assert "another instance" in str(od.verify(other, saved))
    assert not od.verify(other, saved | {"instance": other.fingerprint})


@pytest.mark.parametrize("forged", ["best reward", "bound"])
def test_huge_multipliers_cannot_hide_a_gap_in_rounding(forged):
    mdp = table(("s", "a", "t", 1, 10), ("s", "b", "t", 1, 0), ("t", "a", "t", 1, 0), discount=0.5, start="s")
    problem = od.Randomize(mdp, keep=0.5, constraints=[{"name": "once", "visits": "s", "min": 1}])
    saved, half = od.solve(problem).to_dict(), {"s": {"a": 0.5, "b": 0.5}, "t": {"a": 1.0}}
    if forged == "bound":
        saved["solution"]["policy"]["s"] = {"a": 1.0, "b": 0.0}
        saved["certificate"] |= {"multipliers": [0, 1e17], "values": {"s": 1e17, "t": 0}}
        assert problem.check(Candidate(saved["solution"], saved["certificate"])).status == "feasible"
    else:
        saved["certificate"] |= {"best_multipliers": [1e9], "best_values": {"s": 1e9 + 10, "t": 0}, "best_flows": half}
        assert "best reward is only shown to lie between 5 and 10" in str(od.verify(problem, saved))


def test_large_tables_go_to_hashed_npz_files(work, monkeypatch):
    result = od.solve(problem := od.load("uav-patrol.yaml"))
    od.save_result(result, "out")
    monkeypatch.setattr(results, "INLINE_ROWS", 10)
    path = od.save_result(result, "out")
    assert sorted(file.name for file in path.parent.iterdir()) == ["policy.npz", "result.json", "visits.csv"]
    assert json.loads(path.read_text())["solution"]["policy"]["file"] == "policy.npz"
    assert od.load_result(problem, path).table("policy").equals(result.table("policy"))
    columns = dict(np.load("out/policy.npz"))
    np.savez("out/policy.npz", **columns | {"probability": columns["probability"][::-1]})
    assert "policy.npz has changed" in str(od.verify(problem, path))


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("message", "Deploy run to failure", "message has been edited"),
        ("remark", "Deploy run to failure", "remark has been edited"),
        ("method", "brlp", "method has been edited"),
        ("method", "magic", "method is given as 'magic', which this problem does not have"),
        ("solver", "gurobi", "solver has been edited"),
        ("backend", "cupy", "backend has been edited"),
        ("seed", 7, "seed has been edited"),
        ("checks/gap", 0.5, "checks.gap is given as 0.5"),
        ("checks/gap", 0.0, "checks has been edited"),
        ("checks", {}, "checks.gap is missing"),
        ("metrics/deploy", "run to failure", "metrics.deploy is not a figure that the answer gives"),
        ("metrics", lambda metrics: {"reward": metrics["reward"]}, "metrics.min_reward is missing"),
        ("digests", None, "digests have been removed"),
        ("revision", 99, "revision 99, .* upgrade optdeceive"),
        ("revision", [1], r"revision \[1\]"),
    ],
)
def test_an_edited_account_of_the_run_is_named(work, path, change, message):
    problem, saved = solved("exact")
    edit(saved, path, change)
    (work / "result.json").write_text(json.dumps(saved))
    with pytest.raises(od.CheckFailed, match=message):
        od.load_result(problem, "result.json")


def test_json_that_another_program_wrote_again_is_not_edited(work):
    problem, saved = solved("limited")

    def as_javascript_does(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    rewritten = json.loads(json.dumps(saved, sort_keys=True), parse_float=as_javascript_does)
    assert od.verify(problem, rewritten)


def test_a_message_is_derived_afresh_and_keeps_the_methods_remark(work):
    problem, saved = solved("exact")
    certificate = saved["certificate"] | {"multipliers": [0.1]}
    result = problem.judge(Candidate(saved["solution"], certificate, "The time limit passed."), "exact", 0)
    loaded = od.load_result(problem, od.save_result(result, "out"))
    assert result.message != result.remark, "the check adds a finding of its own"
    assert loaded.message == result.message
    assert loaded.remark == "The time limit passed."
    assert "message is given as 'Deploy'" in str(od.verify(problem, replace(result, message="Deploy")))


def test_a_part_that_the_check_takes_as_given_has_a_digest(work):
    problem = od.load("unicycle.yaml", {"episodes": 1, "samples": 20_000})
    saved = od.solve(problem).to_dict()
    saved["solution"]["roc"][1][0] += 0.01
    assert od.verify(problem, saved).failures == ("solution.roc has been edited since the result was saved",)
