"""The manual's examples and the worked models run, and print what the manual says."""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from optdeceive.program import solvers

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search("```(console|pycon)", page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, cli, work, monkeypatch):
    shutil.copytree(ROOT / "instances", work / "instances")
    monkeypatch.setattr(solvers, "SOLVERS", dict(solvers.SOLVERS))
    text = page.read_text("utf-8")
    for name, content in re.findall(r"```yaml (\S+)\n(.*?)```", text, re.DOTALL):
        (work / name).write_text(content)
    for transcript in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for command, shown in re.findall(r"\$ optdeceive (.*)\n((?:[^$].*\n|\n)*?)(?=\$|\Z)", transcript):
            printed = cli(shlex.split(command))
            assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL), printed
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed


def test_the_patrol_from_a_graph():
    assert runpy.run_path(str(ROOT / "models" / "patrol_from_graph.py"))["result"].status == "optimal"


@pytest.mark.parametrize("name", ["cart_pole", "quadrotor"])
def test_the_worked_simulators_compile_and_solve(name, capsys):
    runpy.run_path(str(ROOT / "models" / f"{name}.py"), run_name="__main__")
    assert re.match(r"deceive: estimate.*rollouts \(llvm", capsys.readouterr().out, re.DOTALL)


def test_the_reference_follows_the_schema():
    assert runpy.run_path(str(ROOT / "docs" / "reference.py"))["reference"]() == (
        ROOT / "docs" / "reference.md"
    ).read_text("utf-8")


def test_the_talks_experiment():
    curves = runpy.run_path(str(ROOT / "models" / "rolling_down.py"))["curves"]
    assert (curves.diff().iloc[1:] < 0).all().all() and (curves["best-response"] > curves["brlp"]).all().all()
    assert (curves["brlp"].diff(axis=1).iloc[:, 1:] > -1e-9).all().all()


def test_the_talks_curves_run_the_right_way():
    for curve in runpy.run_path(str(ROOT / "models" / "talk_curves.py"))["curves"]:
        for _, table in curve.table().groupby("method"):
            assert abs(table[curve.x].corr(table[curve.y], method="spearman")) > 0.9


def test_the_radar_meets_the_riccati_equation_itself():
    model = runpy.run_path(str(ROOT / "models" / "cognitive_radar.py"))
    assert model["result"].metrics["garp"] and model["most_gained"] == pytest.approx(2, abs=1e-8)


def test_the_starters_commented_constraints_can_be_met(cli, work):
    starter = work / "uav-patrol.yaml"
    starter.write_text(re.sub(r"# (constraints:|  - )", r"\1", starter.read_text()))
    assert "west" in cli("solve uav-patrol.yaml").split("price\n")[1]
