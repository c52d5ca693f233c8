"""The programs of a mask, in other solvers and in files."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.core.settings import Settings
from optdeceive.program import highs
from optdeceive.program.pyomo import factory
from optdeceive.program.solvers import find_solver
from tests.program.test_exports import pounce, solve_cbf
from tests.slacks import FAMILIES, family, probes


def small(**keys):
    return od.Mask(probes(8, 2), "power", **{"margin_fraction": 0.3, **keys})


@pytest.mark.parametrize("solver", ["highs", "clarabel", "scs", "pounce", "pyomo:highs"])
@pytest.mark.parametrize("cost", ["distance", "utility"])
def test_the_sequence_runs_on_any_solver(solver, cost):
    result = od.solve(small(cost=cost), solver=solver)
    assert result.objective == approx(od.solve(small(cost=cost)).objective, rel=1e-5) and solver in result.solver


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", ["linear", "riccati"])
def test_the_exact_model_agrees(name, budget):
    mask = od.Mask(probes(4, 3), family(name), margin_fraction=0.5, budget=budget)
    convex, exact = od.solve(mask), od.solve(mask, "nlp")
    assert convex.bound <= exact.objective and exact.bound <= convex.objective
    assert not mask.agent.essential.all() or exact.objective == approx(convex.objective, rel=1e-5)


@pytest.mark.parametrize(
    ("suffix", "method"), [("mps", None), ("lp", None), ("cbf", None), ("nl", None), ("nl", "nlp")]
)
@pytest.mark.parametrize("cost", ["distance", "utility"])
def test_files_reach_our_objective(suffix, method, cost, tmp_path):
    small(cost=cost).program(method).write(path := tmp_path / f"mask.{suffix}")
    if suffix in ("mps", "lp"):
        (model := highs.quiet()).readModel(str(path))
        model.run()
        theirs = model.getObjectiveValue()
    else:
        theirs = pounce(path) if suffix == "nl" else solve_cbf(path)
    assert theirs == approx(od.solve(small(cost=cost)).objective, rel=1e-5)


@pytest.mark.parametrize(
    "keys", [{}, {"keep_garp": True, "margin_fraction": 0.02}, {"slack": "average"}, {"slack": "smallest"}]
)
def test_lazy_rows_lead_to_the_mask(keys):
    program = small(**keys).program()
    result = program.judge(find_solver("clarabel").solve(program, Settings()).values)
    assert result.status == "feasible" and result.objective == approx(od.solve(small(**keys)).objective, rel=1e-3)


def test_a_user_runs_the_sequence_with_a_further_constraint():
    mask = small()
    at = od.solve(mask).solution["responses"]
    for _ in range(25):
        model = (program := mask.program(at=at)).to_cvxpy()
        response = model.variables["response"]
        cp.Problem(cp.Minimize(model.objective), [*model.constraints, response[0] >= 0.25]).solve(solver="CLARABEL")
        at = response.value.reshape(8, 2)
    assert program.result(model).status == "feasible" and at[0, 0] >= 0.25 - 1e-7


def test_the_exact_model_is_a_block_of_a_users_model():
    model, program = pyo.ConcreteModel(), small().program("nlp")
    model.mask = pyo.Block()
    program.to_pyomo(model.mask)
    model.goal = pyo.Objective(expr=model.mask.objective)
    start = {name: block.initial for name, block in program.variable_blocks.items()}
    assert "above the target" in program.result(start).message
    factory("pounce").solve(model)
    assert program.result(model.mask).objective == approx(od.solve(small()).objective, rel=1e-5)


def test_what_a_method_cannot_do_is_refused(tmp_path):
    with pytest.raises(od.InputError, match="keep_garp: the method nlp cannot"):
        od.solve(small(keep_garp=True), "nlp")
    with pytest.raises(od.InputError, match="cannot take this program's formulas"):
        small().program("nlp").write(tmp_path / "a.mps")
    with pytest.raises(od.InputError, match="proves no global optimum"):
        od.solve(small(), "global", solver="pounce")
    with pytest.raises(od.InputError, match="cannot be put into Pyomo"):
        od.solve(od.Mask(probes(3, 2), od.Utility(lambda b: np.arcsinh(b).sum()), margin_fraction=0.5), "nlp")


def test_an_outside_answer_to_an_export_is_verified(cli, work):
    cli("export cognitive-radar.yaml mask.mps")
    (model := highs.quiet()).readModel("mask.mps")
    model.run()
    rows = zip(model.getLp().col_names_, model.getSolution().col_value, strict=True)
    (work / "values.csv").write_text("name,value\n" + "".join(f'"{name}",{value}\n' for name, value in rows))
    assert "objective 0.49825" in cli("verify cognitive-radar.yaml --values values.csv")


def test_too_many_rows_are_refused_before_solving():
    with pytest.raises(od.InputError, match="4,002,000 rows to write out"):
        od.Mask(probes(2001, 2), "power", margin_fraction=0.01).program()


def test_highs_does_not_cycle(cli):
    assert "7.45" in cli("solve cognitive-radar.yaml --solver highs --set margin_fraction=0.1")


def test_a_missing_scip_is_named(monkeypatch):
    monkeypatch.setattr("optdeceive.program.solvers.find_spec", lambda _: None)
    with pytest.raises(od.InputError, match=r"optdeceive\[scip\]"):
        od.solve(small(), "global")


def test_a_solver_that_gives_nothing_is_reported(monkeypatch):
    monkeypatch.setattr("optdeceive.program.solvers.SOLVERS", {})
    od.register_solver("broken", lambda *_: od.Solution("error", "out of order"), terms=["squares"])
    result = od.solve(small(), solver="broken")
    assert result.status == "failed" and "out of order" in result.message
