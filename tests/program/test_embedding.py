"""The worked embeddings against formulations of their own, and labelled values and duals."""

import runpy
from itertools import permutations, product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pytest import approx
from scipy.optimize import linprog

import optdeceive as od

MODELS = []
ROOT = Path(__file__).parents[2]


def worked(name):
    return runpy.run_path(str(ROOT / "models" / f"{name}.py"))


class Patrol:
    """The flow equations, straight from the table."""

    def __init__(self, start="base"):
        table = pd.read_csv(ROOT / "instances" / "uav-patrol.csv")
        moves = table.pivot_table("probability", ["state", "action"], "next_state", "sum", fill_value=0)
        self.states = list(moves.columns)
        self.total = np.equal.outer(self.states, moves.index.get_level_values("state")) * 1.0
        self.balance, self.start = self.total - 0.95 * moves.to_numpy().T, np.equal(self.states, start) * 1.0
        amounts = table[["reward", "fuel"]].mul(table.probability, axis=0).groupby([table.state, table.action]).sum()
        self.reward, self.fuel = amounts.to_numpy().T

    def best(self, rows, limits):
        share = 0.2 * (self.total / self.total.sum(axis=1, keepdims=True)).T @ self.total - np.eye(len(self.reward))
        found = linprog(-self.reward, np.vstack([rows, share]), [*limits, *0 * self.reward], self.balance, self.start)
        return -found.fun if found.success else -np.inf


def test_open_bases():
    model, patrol = worked("open_bases"), Patrol()
    nets = {}
    for choice in product([0, 1], repeat=3):
        opened = tuple(base for base, chosen in zip(model["COST"], choice, strict=True) if chosen)
        most = [1 + 6 * any(state in model["SERVES"][base] for base in opened) for state in patrol.states]
        nets[opened] = patrol.best(patrol.total, most) - sum(map(model["COST"].get, opened))
    assert tuple(model["opened"]) == max(nets, key=nets.get) and pyo.value(model["model"].net) == approx(
        max(nets.values())
    )
    assert 0 < len(model["opened"]) < 3 and model["result"].status == "feasible"


def test_shared_fuel():
    model, rows, entropy, burnt = worked("shared_fuel"), [], 0, 0
    for patrol, floor in ((Patrol(), 105), (Patrol("mast"), 85)):
        flow = cp.Variable(len(patrol.reward))
        rows += [patrol.balance @ flow == patrol.start, patrol.reward @ flow >= floor]
        entropy, burnt = (
            entropy - cp.sum(cp.rel_entr(flow, patrol.total.T @ patrol.total @ flow)),
            burnt + patrol.fuel @ flow,
        )
    most = cp.Problem(cp.Maximize(entropy), [*rows, burnt <= 70]).solve("CLARABEL")
    assert sum(result.objective for result in model["results"].values()) == approx(most, abs=1e-5)
    assert model["price"] == approx(-rows[-1].dual_value, abs=1e-4)


def test_warm_sweep():
    sweep, patrol = worked("warm_sweep")["sweep"], Patrol()
    for point in sweep.itertuples():
        best, more = (patrol.best([patrol.fuel], [point.fuel + rise]) for rise in (0, 1e-4))
        assert (point.reward, point.price) == approx((best, (more - best) / 1e-4), abs=1e-5)
    assert sweep.iterations[1:].max() < sweep.iterations[0] / 2


def test_what_an_infeasible_solve_left_is_refused():
    model = worked("warm_sweep")
    model["highs"].changeRowBounds(model["row"], 0, 25)
    model["highs"].run()
    with pytest.raises(od.InputError, match="after a solve that found it feasible"):
        model["program"].result(model["highs"])
    in_cvxpy = model["program"].to_cvxpy()
    cp.Problem(cp.Maximize(in_cvxpy.objective), [*in_cvxpy.constraints, in_cvxpy.objective >= 1e3]).solve("CLARABEL")
    for solved in (model["highs"], in_cvxpy):
        with pytest.raises(od.InputError, match="Solve to an optimum"):
            model["program"].duals(solved)


def test_panel_indices():
    model = worked("panel_indices")
    for (half, subject), found in model["table"].iterrows():
        rows = model["panel"].query(f"shopper == '{subject}' and (week > 6) == {half == 2}")
        costs = rows[["price_tea", "price_coffee"]].to_numpy() @ rows[["tea", "coffee"]].to_numpy().T
        ratios = costs / costs.diagonal()[:, None]
        cycles = (cycle for length in range(2, 7) for cycle in permutations(range(6), length))
        assert found.ccei == approx(min(1, *(ratios[cycle, np.roll(cycle, 1)].max() for cycle in cycles)))


def solved_in(interface, program, flip=1):
    sense = flip * program.sense
    if interface == "highs":
        (solved := program.to_highs()).run()
    elif interface == "cvxpy":
        solved = program.to_cvxpy()
        cp.Problem((cp.Maximize if sense > 0 else cp.Minimize)(flip * solved.objective), solved.constraints).solve(
            "HIGHS"
        )
    else:
        model = pyo.ConcreteModel()
        model.part, model.dual = pyo.Block(), pyo.Suffix(direction=pyo.Suffix.IMPORT)
        solved = program.to_pyomo(model.part)
        model.goal = pyo.Objective(expr=flip * solved.objective, sense=pyo.maximize if sense > 0 else pyo.minimize)
        MODELS.append(model)  # a block does not keep its model alive
        pyo.SolverFactory("highs").solve(model)
    return solved


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("sense", [1, -1])
@pytest.mark.parametrize("interface", ["highs", "cvxpy", "pyomo"])
def test_values_and_duals_carry_labels_and_one_sign(interface, sense, flip, work):
    def program(fuel=38, west=2.5):
        limits = [{"name": "fuel", "column": "fuel", "max": fuel}, {"name": "west", "visits": "village", "min": west}]
        built = od.load("uav-patrol.yaml", {"min_reward": 0, "constraints": limits}).program("brlp", beta=0.2)
        built.sense, built.linear = sense, {block: sense * gain for block, gain in built.linear.items()}
        return built

    def optimum(**limits):
        return solved_in("highs", program(**limits)).getObjectiveValue()

    solved = solved_in(interface, built := program(), flip)
    assert built.values(solved)["visits"]["village"] == approx(2.5)
    slopes = {"fuel": (optimum(fuel=38.001) - optimum()) * 1e3, "west": (optimum(west=2.501) - optimum()) * 1e3}
    assert dict(built.duals(solved)["limit"]) == approx(slopes, rel=1e-5) and all(slopes.values())


def test_members_by_label(work):
    program = od.load("uav-patrol.yaml").program("brlp")
    highs, model = program.to_highs(), program.to_cvxpy()
    assert highs.getColName(program.column("flow", "river", "west"))[1] == "flow(river,west)"
    assert highs.getRowName(program.row("total", "farm"))[1] == "total(farm)"
    model.variables["visits"].value = np.arange(9.0)
    assert program.expression(model.variables, "visits", "farm").value == 2
    for call, message in [
        (lambda: program.row("balance", "frm"), "Did you mean 'farm'"),
        (lambda: program.column("flows"), "Did you mean 'flow'"),
        (lambda: program.duals(model), "no duals here"),
        (lambda: program.duals(highs), "no duals here"),
        (lambda: program.duals(program.to_pyomo()), "Suffix"),
    ]:
        with pytest.raises(od.InputError, match=message):
            call()


def test_only_a_solved_model_of_this_program_gives_values_and_duals(work):
    program = (problem := od.load("uav-patrol.yaml")).program("crlp")
    (other := problem.program("brlp", beta=0.1).to_highs()).run()
    for wrong in (program.to_pyomo(), od.load("convoy.yaml").program().to_highs()):
        with pytest.raises(od.InputError, match="no values here"):
            program.values(wrong)
    with pytest.raises(od.InputError, match="no duals here"):
        od.load("convoy.yaml").program().duals(other)
    (highs := program.to_highs()).run()
    gains = program.duals(highs)["balance"].values
    highs.changeColsCost(count := highs.getNumCol(), range(count), -program.matrices().cost)
    highs.setMinimize()
    highs.run()
    assert program.duals(highs)["balance"].values == pytest.approx(gains)
