"""The Afriat LP and the margin LP: in solvers, in files and in users' models."""

import cvxpy as cp
import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.program import solvers
from tests.choices import Brute, afriat_violation, random_choices, rational, tied


def problem(data, measures="min_slack"):
    return od.Preference(prices=data[0], quantities=data[1], measures=measures)


@pytest.mark.parametrize("solver", ["highs", "clarabel", "scs", "pyomo:highs", "pounce"])
@pytest.mark.parametrize(
    "data", [rational(20, 0), random_choices(20, 1), tied(8, 12)], ids=["rational", "random", "tied"]
)
def test_every_solver(solver, data):
    result = od.solve(problem(data, ["min_slack", "utility"]), solver=solver)
    record = result.subject()
    assert result.status == "computed" and result.solver.endswith(solver)
    assert record["min_slack"] == approx(Brute(*data).min_slack(), abs=1e-6)
    assert afriat_violation(*data, record["utility"]) < 1e-7 if record["garp"] else record["utility"] is None


def test_policy_iteration_finds_the_lps_optimum():
    for seed in range(5):
        own, by_lp = (od.solve(problem(rational(60, seed), "utility"), solver=solver) for solver in (None, "highs"))
        assert own.certificate["utility_levels"] == approx(by_lp.certificate["utility_levels"], abs=1e-8)


def test_few_rows_are_needed(monkeypatch):
    monkeypatch.setattr(solvers, "SOLVERS", dict(solvers.SOLVERS))
    sizes, data = [], random_choices(100, 0)

    def counting(program, settings, warm):
        sizes.append(program.matrices().matrix.shape[0])
        return solvers.SOLVERS["highs"].solve(program, settings, warm)

    od.register_solver("counting", counting)
    assert od.solve(problem(data), solver="counting").subject()["min_slack"] == approx(Brute(*data).min_slack())
    assert len(sizes) > 1 and sizes[-1] < 100 * 99 / 4


def test_a_solver_that_lies_is_caught(monkeypatch):
    monkeypatch.setattr(solvers, "SOLVERS", dict(solvers.SOLVERS))
    od.register_solver("liar", lambda program, *_: od.Solution("solved", "fine", np.ones(len(program.matrices().cost))))
    result = od.solve(problem(rational(9, 0), "garp"), solver="liar")
    assert result.status == "failed" and result.subject()["utility"] is None and result.subject()["garp"]
    record = od.solve(problem(rational(9, 0)), solver="liar").subject()
    assert record["status"] == "feasible" and record["min_slack"] < 0 and record["min_slack_bound"] is None


def test_the_time_limit_leaves_a_checked_margin():
    data = random_choices(30, 0)
    record = od.solve(problem(data), time_limit=1e-9).subject()
    assert record["statuses"] == {"garp": "computed", "min_slack": "feasible"}
    assert record["min_slack"] < Brute(*data).min_slack()
    result = od.solve(problem(rational(30, 0), ["min_slack", "utility"]), solver="highs", time_limit=1e-9)
    assert result.subject()["min_slack"] == approx(0, abs=1e-12) and "at least" in str(result)
    assert result.status == "failed" and "Afriat LP, highs ended with the time limit" in result.message
    assert "others failed" in str(od.verify(result.problem, result.to_dict()))


def test_a_subject_whose_lp_fails_takes_no_other_with_it():
    prices, quantities = (
        [[[1, 2], [2, 1], [1, 1]], [[1, 2], [2, 1]]],
        [[[1e-12, 2e-12], [2e12, 1e12], [1, 1]], [[1, 2], [2, 1]]],
    )
    result = od.solve(problem((prices, quantities)))
    assert result.status.answered and result.subject("1")["min_slack"] == approx(-0.2)
    assert result.subject("1")["status"] == "computed"


@pytest.mark.parametrize("suffix", ["mps", "lp"])
def test_exports_hold_every_row(suffix, cli, work):
    def solved(arguments):
        cli(f"export shoppers.yaml out.{suffix} {arguments}")
        highs = highspy.Highs()
        highs.silent()
        highs.readModel(f"out.{suffix}")
        highs.run()
        return highs

    assert solved("").getNumRow() == 4 * 12 * 11 and solved("").getModelStatus().name == "kInfeasible"
    highs = solved("--set only=steady")
    values = zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True)
    (work / "values.csv").write_text("name,value\n" + "".join(f'"{name}",{value}\n' for name, value in values))
    assert "verified: computed" in cli("verify shoppers.yaml --set only=steady --values values.csv")
    assert "no answer that passes" in cli("verify shoppers.yaml --set only=loyal --values values.csv", 1)
    assert "fails GARP" in cli("verify shoppers.yaml --set only=erratic --values values.csv", 1)
    margins = od.solve(od.load("shoppers.yaml", {"measures": "min_slack"})).table("subjects").min_slack
    assert solved("--method margin").getObjectiveValue() == approx(margins.sum())


def test_embedding():
    data = rational(12, 3)
    program, expected = problem(data).program(), Brute(*data).min_slack()
    model = program.to_cvxpy()
    assert cp.Problem(cp.Maximize(model.objective), model.constraints).solve(cp.HIGHS) == approx(expected)
    assert program.result(model).status == "computed"
    block = program.to_pyomo()
    block.even = pyo.Constraint(expr=block.slope["0"] == 3)
    block.goal = pyo.Objective(expr=block.objective, sense=pyo.maximize)
    pyo.SolverFactory("highs").solve(block)
    record = program.result(block).subject()
    assert record["status"] == "feasible" and record["min_slack"] == approx(block.margin.value)
    assert record["min_slack"] < record["min_slack_bound"] == approx(expected)


def test_too_many_rows_are_refused_with_their_number():
    program = problem(random_choices(3000, 0), "garp").program()
    with pytest.raises(od.InputError, match="8,997,000 rows to write out"):
        program.to_highs()
