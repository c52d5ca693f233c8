import json
import os
import signal
import subprocess
import sys

import highspy
import pandas as pd
import pytest

KEYS = "format kind revision instance overrides status message remark method solver backend objective bound metrics"
KEYS += " intervals solution certificate checks seed seconds versions digests"


def test_solve_verify_and_sample(cli, work):
    summary = cli("solve uav-patrol.yaml --set keep=0.5 --out out --plot out/policy.svg")
    assert summary.startswith("randomize: optimal") and "the adversary" in summary
    assert "<svg" in (work / "out/policy.svg").read_text()
    assert pd.read_csv("out/policy.csv").groupby("state")["probability"].sum().tolist() == pytest.approx([1] * 9)
    assert cli("verify uav-patrol.yaml out/result.json").startswith("with keep=0.5\nverified: optimal")
    assert "another instance" in cli("verify uav-patrol.yaml out/result.json --set keep=0.8", 1)
    assert "secure generator" in cli("sample uav-patrol.yaml out/result.json --steps 30 --out roster.csv")
    assert len(pd.read_csv("roster.csv")) == 30
    assert os.name != "posix" or (work / "roster.csv").stat().st_mode & 0o077 == 0


def test_sample_refuses_an_edited_result(cli, work):
    saved = json.loads(cli("solve uav-patrol.yaml --json"))
    saved["solution"]["policy"]["base"] = {"north": 0.0, "east": 1.0}
    (work / "r.json").write_text(json.dumps(saved))
    assert "below" in cli("sample uav-patrol.yaml r.json --steps 3 --out roster.csv", 1)
    assert not (work / "roster.csv").exists()


@pytest.mark.parametrize(
    "solver",
    [
        "",
        "--solver pounce --option print_level=5",
        "--solver scs --option verbose=true",
        "--solver highs --method brlp --option output_flag=true",
    ],
)
def test_json_is_all_that_is_printed(work, solver):
    command = [sys.executable, "-m", "optdeceive", "solve", "uav-patrol.yaml", "--json", "--threads", "1"]
    result = json.loads(subprocess.run([*command, *solver.split()], capture_output=True, check=True).stdout)
    assert (list(result), result["status"]) == (KEYS.split(), "feasible" if "brlp" in solver else "optimal")


def test_no_answer_exits_1_and_leaves_no_stale_policy(cli, work):
    cli("solve uav-patrol.yaml --out out")
    (work / "out/notes.csv").write_text("mine")
    assert "best attainable reward is 127.185" in cli("solve uav-patrol.yaml --set min_reward=500 --out out", 1)
    assert sorted(path.name for path in (work / "out").iterdir()) == ["notes.csv", "result.json"]
    assert "no answer to check" in cli("verify uav-patrol.yaml out/result.json", 1)


def test_export_then_verify_an_outside_solve(cli):
    cli("export uav-patrol.yaml x.mps --method brlp")
    model = highspy.Highs()
    model.readModel("x.mps")
    model.run()
    values = pd.DataFrame({"name": model.getLp().col_names_, "value": model.getSolution().col_value})
    values.to_csv("values.csv")
    assert "verified: feasible" in cli("verify uav-patrol.yaml --values values.csv")
    values.assign(value=1).to_csv("values.csv")
    assert "the reward is 75.68" in cli("verify uav-patrol.yaml --values values.csv", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve none.yaml", "none.yaml: there is no such file"),
        ("solve uav-patrol.yaml --set keep", "not KEY=VALUE"),
        ("solve uav-patrol.yaml --method brpl", "Did you mean 'brlp'"),
        ("solve uav-patrol.yaml --option a=1", "none is named"),
        ("solve uav-patrol.yaml --solver clarabel --option no_such=1", "refuses its options"),
        ("solve uav-patrol.yaml --time-limit nan", "not positive"),
        ("solve uav-patrol.yaml --plot a.doc", "not a type of plot"),
        ("solve uav-patrol.yaml --out uav-patrol.csv", "not a folder"),
        ("solve uav-patrol.yaml --out uav-patrol.csv/sub", "cannot be written"),
        ("solve uav-patrol.yaml --solver pounce --option no_such=1", "refuses the option no_such"),
        ("solve uav-patrol.yaml --method crlp --solver pyomo:highs --option no_such=1", "refuses the option no_such"),
        ("solve uav-patrol.yaml --solver cvxpy:highs", "cannot take"),
        ("sample uav-patrol.yaml r.json --out r.xlsx", "written as CSV"),
        ("solve uav-patrol.csv --set keep=0.5", "Give a horizon"),
        ("export uav-patrol.yaml x.mps", "cannot take"),
        ("export uav-patrol.yaml uav-patrol.csv", "not a solver's format"),
        ("verify uav-patrol.yaml uav-patrol.csv", "of another type"),
        ("new randomize .", "exists already"),
        ("schema nothing", "no kind 'nothing'"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, line, message):
    error = cli(line, 2)
    assert message in error and error.count("\n") == 1


def test_outputs_never_replace_inputs(cli, work):
    cli("solve uav-patrol.yaml --out out")
    before = {path: path.read_bytes() for path in work.rglob("*.*")}
    for target in ("uav-patrol.csv", "uav-patrol.yaml", "out/../uav-patrol.csv", "out/visits.csv"):
        assert "would replace an input" in cli(f"sample uav-patrol.yaml out/result.json --steps 3 --out {target}", 2)
    assert "would replace an input" in cli("solve uav-patrol.yaml --set reference=out/policy.csv --out out", 2)
    assert {path: path.read_bytes() for path in work.rglob("*.*")} == before


def test_a_users_own_table_is_not_overwritten(cli, work):
    (work / "visits.csv").write_text("mine")
    assert "visits.csv: this file is in the way" in cli("solve uav-patrol.yaml --out .", 2)
    assert (work / "visits.csv").read_text() == "mine"


def test_new_kinds_solvers_and_schema(cli, work):
    cli("new randomize fresh")
    (instance,) = (work / "fresh").glob("*.yaml")
    assert "optimal" in cli(["solve", str(instance)])
    assert "randomize" in cli("kinds") and "pyomo:pounce  yes" in cli("solvers")
    assert "keep" in json.loads(cli("schema randomize"))["properties"]


def test_labels_cannot_steer_the_terminal(cli, work):
    (work / "t.csv").write_text("state,action,next_state,probability,reward\na,\x1b]0;x\x07,a,1,0\n")
    assert r"\x1b]0;x\x07" in cli("solve t.csv --set keep=0 --set horizon=1")


def test_a_small_instance_imports_nothing_heavy(work):
    command = [sys.executable, "-X", "importtime", "-m", "optdeceive", "solve", "uav-patrol.yaml", "--out", "out"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "numpy" in imported and not imported & {
        "numba",
        "cvxpy",
        "pyomo",
        "pandas",
        "pyarrow",
        "matplotlib",
        "highspy",
    }


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("busy", ["time.sleep(600)", "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"])
def test_ctrl_c_stops_python_and_compiled_code(work, busy):
    (work / "slow.py").write_text(f"import hashlib, time\nprint('busy', flush=True)\n{busy}")
    main = "import signal, runpy; signal.signal(2, signal.default_int_handler); runpy.run_module('optdeceive')"
    command = [sys.executable, "-c", main, "solve", "uav-patrol.yaml", "--load", "slow.py", "--out", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "busy\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, "Interrupted.\n")
    assert not (work / "out").exists()
