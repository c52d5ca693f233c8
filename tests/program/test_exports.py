import re
import subprocess

import cvxpy as cp
import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.program.pyomo import pounce_executable
from tests.oracle import random_mdp

AWKWARD = ["a[1]", "a b", "a-b", "ü", "x,y)\nEnd", "z" * 400]


def awkward(**keys):
    dense = random_mdp("ties", 0)
    mdp = od.MDP.from_arrays(dense.P, dense.R, states=AWKWARD, actions=["a1", "e2", "3"], discount=0.9)
    return od.Randomize(mdp, keep=0.7, constraints=[{"name": "at least", "visits": "ü", "min": 1, "max": 9}], **keys)


def pounce(path):
    run = subprocess.run([pounce_executable(), path], capture_output=True, text=True, check=True)
    return abs(float(re.findall(r"(?i)obj(?:ective)?[.:= ]+([-+.\de]+)", run.stdout)[-1]))


@pytest.mark.parametrize("suffix", ["mps", "lp"])
def test_highs_reads_the_final_lp_under_our_names(tmp_path, suffix):
    problem, model = awkward(), highspy.Highs()
    problem.program("brlp").write(path := tmp_path / f"x.{suffix}")
    assert model.readModel(str(path)) == highspy.HighsStatus.kOk
    model.run()
    ours, names = od.solve(problem, "brlp"), model.getLp().col_names_
    assert model.getObjectiveValue() == approx(ours.metrics["min_reward"], rel=1e-7)
    assert {"flow(a%5B1%5D,a1)", "flow(%C3%BC,e2)", "visits(a%2Db)"} < set(names) and max(map(len, names)) < 256
    values = {"name": names, "value": model.getSolution().col_value}
    assert od.verify_values(problem, values, "brlp").result.metrics["reward"] == approx(ours.metrics["reward"])


def solve_cbf(path):
    """A reader that follows the format's manual, for the parts that we write."""
    paragraphs = [part.splitlines() for part in re.sub(r"#.*\n", "", path.read_text()).strip().split("\n\n")]
    sections = {lines[0]: [line.split() for line in lines[1:]] for lines in paragraphs}
    rows, columns = int(sections["CON"][0][0]), int(sections["VAR"][0][0])
    parts = {"OBJACOORD": np.zeros(columns), "ACOORD": np.zeros((rows, columns)), "BCOORD": np.zeros(rows)}
    for keyword, array in parts.items():
        assert int(sections[keyword][0][0]) == len(sections[keyword]) - 1
        for *index, value in sections[keyword][1:]:
            array[tuple(map(int, index))] = float(value)
    x, constraints, begin = cp.Variable(columns), [], 0
    for cone, size in sections["CON"][1:]:
        g = parts["ACOORD"][begin : begin + int(size)] @ x + parts["BCOORD"][begin : begin + int(size)]
        if cone == "QR":
            constraints.append(cp.sum_squares(g[2:]) <= 2 * g[0] * parts["BCOORD"][begin + 1])
        elif cone == "EXP":
            constraints.append(cp.ExpCone(g[2], g[1], g[0]))
        else:
            constraints.append({"L=": g == 0, "L+": g >= 0, "L-": g <= 0}[cone])
        begin += int(size)
    assert begin == rows
    return cp.Problem(
        {"MAX": cp.Maximize, "MIN": cp.Minimize}[sections["OBJSENSE"][0][0]](parts["OBJACOORD"] @ x), constraints
    ).solve(solver="CLARABEL")


@pytest.mark.parametrize(
    ("suffix", "method"), [("nl", "exact"), ("nl", "local"), ("nl", "brlp"), ("cbf", "exact"), ("cbf", "brlp")]
)
def test_nl_and_cbf_files_reach_our_objective(tmp_path, suffix, method):
    problem = awkward(entropy="additive" if method == "local" else "weighted")
    problem.program(method).write(path := tmp_path / f"x.{suffix}")
    ours, theirs = od.solve(problem, method), pounce(path) if suffix == "nl" else solve_cbf(path)
    assert theirs == approx(ours.metrics["reward"] if method == "brlp" else ours.objective, rel=1e-5)
    assert "flow(a%20b,a1)" in path.with_suffix(".col" if suffix == "nl" else ".cbf").read_text()


@pytest.mark.parametrize(("suffix", "entropy"), [("mps", "weighted"), ("lp", "weighted"), ("cbf", "additive")])
def test_a_format_that_cannot_hold_the_terms_is_refused(tmp_path, suffix, entropy):
    with pytest.raises(od.InputError, match=r"cannot take .* Write .*\.nl"):
        awkward(entropy=entropy).program().write(tmp_path / f"x.{suffix}")
    assert not list(tmp_path.iterdir())


def test_two_blocks_share_a_pyomo_model_that_highs_can_solve():
    """Pyomo's matrix constraints would crash its HiGHS interface."""
    problem, model = awkward(), pyo.ConcreteModel()
    model.patrol = pyo.Block([0.0, 0.2])
    programs = {beta: problem.program("brlp", beta=beta) for beta in model.patrol}
    for beta, program in programs.items():
        program.to_pyomo(model.patrol[beta])
    assert not list(model.component_objects(pyo.Objective))
    model.goal = pyo.Objective(expr=sum(block.objective for block in model.patrol.values()), sense=pyo.maximize)
    pyo.SolverFactory("highs").solve(model)
    result = programs[0.0].result(model.patrol[0.0])
    assert (result.status, result.metrics["reward"]) == ("feasible", approx(result.metrics["best_reward"]))
    flows = [model.patrol[0.2].flow["a b", action].value for action in ("a1", "e2")]
    assert min(flows) >= 0.2 / 3 * model.patrol[0.2].visits["a b"].value - 1e-9


def test_a_users_own_solve_is_judged():
    problem = awkward()
    program = problem.program()
    model = program.to_cvxpy()
    with pytest.raises(od.InputError, match="there are no values"):
        program.result(model)
    cp.Problem(cp.Maximize(model.objective), model.constraints).solve(solver="CLARABEL")
    assert program.result(model).status == "optimal"
    assert program.result({name: np.ones(part.size) for name, part in model.variables.items()}).status == "failed"
    linear = problem.program("brlp")
    (highs := linear.to_highs()).run()
    assert linear.result(highs).status == "feasible"
