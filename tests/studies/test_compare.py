import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.core.problem import REFUTED
from optdeceive.program import solvers
from optdeceive.studies import page, runs
from optdeceive.studies.study import Study

SOLVERS = """
import os, time
from dataclasses import replace
import numpy as np
import optdeceive as od
from optdeceive.program.solvers import find_solver
from neighbour import CODE

def lazy(program, settings, warm):
    return find_solver("highs").function(replace(program, entropy=None), replace(settings, options={}), None)

def hog(*_):
    held = []
    while len(held) < 40:
        held.append(np.ones(2**23))
        time.sleep(0.02)

for name, function in {
    "liar": lambda program, *_: od.Solution("solved", "optimal", np.ones(len(program.matrices().cost))),
    "lazy": lazy,
    "denier": lambda *_: od.Solution("infeasible", "infeasible"),
    "crasher": lambda *_: os._exit(CODE),
    "raiser": lambda *_: 1 / 0,
    "hanger": lambda *_: time.sleep(600),
    "hog": hog,
}.items():
    od.register_solver(name, function, terms=["relative entropy"])
"""


@pytest.fixture(autouse=True)
def own_solvers(monkeypatch, work):
    monkeypatch.setattr(solvers, "SOLVERS", dict(solvers.SOLVERS))
    monkeypatch.delitem(sys.modules, "neighbour", raising=False)
    (work / "mine.py").write_text(SOLVERS)
    (work / "neighbour.py").write_text("CODE = 7")


def journal_rows(folder):
    return (folder / "runs.jsonl").read_text().count('"key"') if (folder / "runs.jsonl").exists() else 0


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_solvers_that_lie_crash_and_exhaust_memory(cli):
    names = "structured,clarabel,highs,liar,lazy,denier,crasher,raiser,hog"
    summary = cli(f"compare uav-patrol.yaml absent.yaml --solvers {names} --load mine.py --memory-limit 1 --out out")
    table = pd.read_csv("out/runs.csv")
    runs = table[table.instance == "uav-patrol.yaml"].set_index("solver")
    assert runs.outcome.tolist() == ["solved"] * 2 + ["not applicable"] + ["wrong"] * 3 + ["crash"] * 2 + ["memory"]
    assert runs.status["lazy"] == "feasible" and runs.claim["liar"] == "solved" and runs.peak_gb["hog"] > 1
    assert "code 7" in runs.message["crasher"] and "ZeroDivisionError" in runs.message["raiser"]
    parts = runs.loc["clarabel", ["build_seconds", "solve_seconds", "check_seconds"]]
    assert parts.sum() == approx(runs.seconds["clarabel"], abs=2e-3) and parts.min() > 0
    assert set(table[table.instance == "absent.yaml"].outcome) == {"bad input"} and "there is no such file" in summary
    assert re.search(r"highs +- +- +1 not applicable", summary) and re.search(r"liar +0 of 1 +60 +1 wrong", summary)


def test_a_solver_that_hangs_is_killed(monkeypatch):
    monkeypatch.setattr(runs, "GRACE_SECONDS", 3)
    before = set(psutil.Process().children())
    assert (
        od.compare("uav-patrol.yaml", "out", "hanger", model="mine.py", time_limit=0.1).rows[0]["outcome"] == "timeout"
    )
    assert set(psutil.Process().children()) <= before


def test_a_killed_study_resumes_and_reuses_only_what_is_unchanged(work, cli, monkeypatch):
    line = "compare uav-patrol.yaml --solvers structured --methods exact,crlp --repeats 2 --out out"
    with subprocess.Popen([sys.executable, "-m", "optdeceive", *line.split()]) as study:
        wait_until(lambda: journal_rows(work / "out"))
        study.send_signal(signal.SIGKILL)
    with (work / "out" / "runs.jsonl").open("a") as journal:
        journal.write('\n{"ke')
    done = journal_rows(work / "out")
    assert 0 < done < 4 and f"4 runs, of which {done} were in the journal" in cli(line)
    table = pd.read_csv("out/runs.csv")
    assert journal_rows(work / "out") == len(table.drop_duplicates(["method", "repeat"])) == len(table) == 4
    keys = {"files": "uav-patrol.yaml", "out": "out", "solvers": "structured"}
    assert od.compare(**keys).reused == 1 and od.compare(**keys, time_limit=9).reused == 0
    (work / "uav-patrol.csv").write_text((work / "uav-patrol.csv").read_text().replace(",0.9,4,", ",0.9,5,"))
    assert "The journal keeps 5 rows of other" in str(od.compare(**keys))
    monkeypatch.setattr("optdeceive.studies.compare._releases", lambda: b"an upgraded solver")
    assert od.compare(**keys).reused == 0


def test_a_cluster_that_loses_a_worker_gives_the_local_rows(work, tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    elsewhere, files = tmp_path_factory.mktemp("workers"), ["uav-patrol.yaml", "warehouse.yaml"]
    keys = {"solvers": ["structured", "crasher"], "model": "mine.py"}
    local = od.compare(files, "local", **keys, jobs=2).table()
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            process = stack.enter_context(
                subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], cwd=elsewhere)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", address.rpartition(":")[2])
        workers = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        from distributed import Client

        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)

        def disturb(stage):
            if stage.startswith("1 of"):
                for name in ("uav-patrol.csv", "warehouse-floor.csv", "mine.py", "neighbour.py"):
                    (work / name).unlink()  # the workers need no shared disk
                wait_until(psutil.Process(workers[0].pid).children)
                workers[0].kill()

        remote = od.compare(files, "remote", **keys, scheduler=address, repeats=2, progress=disturb).table()
    same = ["instance", "solver", "outcome", "status", "objective", "message"]
    pd.testing.assert_frame_equal(remote[same], local.loc[local.index.repeat(2), same].reset_index(drop=True))
    assert journal_rows(work / "remote") == 8


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(work):
    shutil.copy("uav-patrol.yaml", name := "<script>document.title=1<script>.yaml")
    (work / "odd.py").write_text("import optdeceive as od; od.register_solver('<img src=x>$', 'highs')")
    od.compare(name, "out", ["structured", "<img src=x>$"], "brlp", model="odd.py", jobs=2)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={work / 'browser'}", "--dump-dom"]
    shown = subprocess.run(
        ["chromium", *flags, (work / "out" / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<td>&lt;script&gt;document.title=1&lt;script&gt;.yaml</td>" in shown and "<title>Solver comparison" in shown
    assert "<script" not in shown and "<img" not in shown and "&lt;img src=x&gt;$</text>" in shown
    assert shown.count("1 of 1") == 2 and "flow_residual" in shown and f"optdeceive {od.__version__}" in shown


def test_a_package_beside_the_model_counts_and_a_file_named_twice_does_not(work):
    (work / "tuning").mkdir()
    (work / "tuned.py").write_text("import tuning")
    for text in ("", "CHANGED = 1"):
        (work / "tuning" / "__init__.py").write_text(text)
        study = od.compare(["uav-patrol.yaml", work / "uav-patrol.yaml"], "out", "structured", model="tuned.py")
        assert study.reused == 0 and len(study.rows) == 1
    del sys.modules["tuning"]


@pytest.mark.parametrize(("message", "outcome"), [(f"{REFUTED}: no.", "wrong"), ("The time limit passed.", "limit")])
def test_a_lie_that_comes_late_is_still_wrong(message, outcome):
    result = SimpleNamespace(status=od.Status.FAILED, message=message, solution={})
    assert runs._outcome(result, "solved", late=True) == outcome


def test_means_and_profiles():
    times = {"a": [1, 3, 2, 0.4], "b": [4, 4, 4, None]}
    rows = [
        {"kind": "k", "method": "m", "instance": str(at // 3), "solver": solver, "seconds": seconds}
        | {"outcome": "solved" if seconds else "crash"}
        for solver, own in times.items()
        for at, seconds in enumerate(own)
    ]
    study = Study(rows, 10, 0, 0)
    assert [float(line[4]) for line in study.summary[1:]] == approx(
        [(2.1 * 0.5) ** 0.5 - 0.1, (4.1 * 10.1) ** 0.5 - 0.1], 1e-3
    )
    assert page.ratios(study) == {"a": [1, 1], "b": [2, float("inf")]}


def test_bad_input(cli, work):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for flags, message in [
            ("--solvers gurobi", "Installed: highs"),
            ("--methods exakt", "Did you mean 'exact'"),
            ("--time-limit 0", "not positive"),
            (f"--scheduler tcp://127.0.0.1:{closed.getsockname()[1]}", "no scheduler answered"),
        ]:
            assert message in cli(f"compare uav-patrol.yaml --out out {flags}", 2)
    (work / "out").mkdir()
    (work / "out" / "runs.jsonl").write_text('{"x": 1}')
    assert "not the journal of a study" in cli("compare uav-patrol.yaml --out out", 2)
    (work / "runs.csv").write_text("mine")
    assert "exists already" in cli("compare uav-patrol.yaml --out .", 2)


def test_a_study_credits_only_the_solver_that_runs(work, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: None)
    with pytest.raises(od.InputError, match="'ipopt' is not installed"):
        od.compare("uav-patrol.yaml", "out", "ipopt")
    monkeypatch.setitem(solvers.SOLVERS, "highs", replace(solvers.SOLVERS["highs"]))
    with pytest.raises(od.InputError, match="only in this process"):
        od.compare("uav-patrol.yaml", "out", "highs")


def test_a_resaved_journal_resumes_and_an_edited_table_is_kept(work, cli):
    cli(line := "compare uav-patrol.yaml --solvers structured,highs --out out")
    table = (work / "out" / "runs.csv").read_text()
    pd.read_json("out/runs.jsonl", lines=True).to_json("out/runs.jsonl", orient="records", lines=True)
    assert "of which 2 were in the journal" in cli(line)
    assert "no instance loads" in cli("compare missing.yaml --out out", 2)
    (work / "out" / "runs.csv").write_text(table + "my note")
    assert "not as the study wrote it" in cli(line, 2) and (work / "out" / "runs.csv").read_text().endswith("my note")


def test_a_neighbour_that_is_imported_late_counts(work):
    (work / "late_part.py").write_text("from optdeceive.program.highs import solve")
    solver = "def late(*given):\n    import late_part\n    return late_part.solve(*given)\n"
    (work / "late.py").write_text(f"import optdeceive as od\n{solver}od.register_solver('late', late)")
    keys = {"files": "uav-patrol.yaml", "out": "out", "solvers": "late", "methods": "crlp", "model": "late.py"}
    assert od.compare(**keys).rows[0]["outcome"] == "solved"
    (work / "late_part.py").write_text("solve = None")
    assert od.compare(**keys).rows[0]["outcome"] == "crash"


def test_a_solver_is_not_blamed_for_what_the_data_refuse(work):
    study = od.compare("maintenance.yaml", "study", "highs", overrides={"min_effective": 1e6})
    assert [(row["claim"], row["outcome"]) for row in study.rows] == [("solved", "failed")]


def test_a_checkpoint_is_neither_read_nor_written(work, cli):
    (work / "herd.npz").write_text("not a checkpoint")
    settings = "--set rounds=1 --set fresh_rounds=0 --set checkpoint=herd.npz"
    assert "1 of 1" in cli(f"compare pushed-pendulum.yaml --solvers structured {settings} --out study")
    assert (work / "herd.npz").read_text() == "not a checkpoint"
