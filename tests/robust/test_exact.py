from itertools import combinations, product

import highspy
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import linprog

import optdeceive as od


def by_subsets(payoffs, worst):
    """The max-min LP with a row for every set of adversaries."""
    means = np.array([payoffs[:, some].mean(axis=1) for some in combinations(range(payoffs.shape[1]), worst)])
    rows, whole = np.c_[np.ones(len(means)), -means], [np.r_[0, np.ones(len(payoffs))]]
    bounds = [(None, None)] + [(0, None)] * len(payoffs)
    return -linprog(-np.eye(len(payoffs) + 1)[0], rows, np.zeros(len(rows)), whole, [1], bounds).fun


@pytest.mark.parametrize("seed", range(6))
def test_payoffs_match_the_enumeration_of_subsets(seed):
    rng = np.random.default_rng(seed)
    payoffs = rng.normal(size=(2 + seed, 6)).round(seed % 3)
    for worst, (unit, origin) in product(range(1, 7), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e7)]):
        result = od.solve(od.Robust(unit * payoffs + origin, worst=worst))
        assert result.status == "optimal" and (result.objective - origin) / unit == approx(
            by_subsets(payoffs, worst), abs=1e-7
        )
    assert by_subsets(payoffs, 6) == approx(payoffs.mean(axis=1).max())


def scenario_mdp(seed, states, **options):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.full(states, 0.3), (states, 2)), rng.normal(size=(4, states, 2))
    return (
        od.MDP.from_arrays(moves, rewards[0], columns=dict(zip("bcd", rewards[1:], strict=True)), **options),
        moves,
        rewards,
    )


@pytest.mark.parametrize("worst", [1, 2, 4])
@pytest.mark.parametrize("options", [{"discount": 0.9}, {"terminal": [3]}, {"horizon": 2}])
def test_scenarios_match_the_game_over_all_deterministic_policies(options, worst, backend):
    (mdp, moves, rewards), states, returns = scenario_mdp(worst, 4, **options), np.arange(4), []
    for policy in product(product(range(2), repeat=4), repeat=options.get("horizon", 1)):
        chain, earned = moves[states, policy[0]], rewards[:, states, policy[0]].T
        if "horizon" in options:
            returns.append((earned + chain @ rewards[:, states, policy[1]].T).mean(axis=0))
        else:
            live = 3 if "terminal" in options else 4
            returns.append(
                np.linalg.solve(np.eye(live) - mdp.discount * chain[:live, :live], earned[:live]).mean(axis=0)
            )
    result = od.solve(problem := od.Robust(mdp=mdp, scenarios=["reward", *"bcd"], worst=worst))
    assert result.status == "optimal" and result.objective == approx(by_subsets(np.array(returns), worst), abs=1e-6)
    assert od.verify(problem, result.to_dict()) and str(result) and result.plot()
    assert result.sample(2, seed=0).attrs["totals"].keys() == {"reward", *"bcd"}


@pytest.mark.parametrize("backend", ["numba"], indirect=True)
@pytest.mark.parametrize("seed", range(12))
def test_mixing_policies_matches_the_whole_lp_in_any_units(seed, backend):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.full(30, 0.1), (30, 3)), rng.normal(size=(6, 30, 3))
    if seed % 3 == 1:  # the first policy then earns almost the same in every scenario, and later ones do not
        rewards[:, :, 0] = 3 + 1e-7 * rewards[:, :, 0]
        rewards[:, :, 1:] += 2.9 - rewards[:, :, 1:].mean(axis=0)
    rewards *= 10.0 ** rng.integers(-6, 7) * 10.0 ** (rng.uniform(-2, 2, (6, 1, 1)) * (seed % 3 == 2))
    mdp = od.MDP.from_arrays(moves, rewards[0], columns=dict(zip("abcdef", rewards, strict=True)), discount=0.9)
    problem = od.Robust(mdp=mdp, scenarios=[*"abcdef"], worst=1 + seed % 4)
    own, whole = od.solve(problem), od.solve(problem, solver="highs")
    assert own.status == "optimal" and own.solver is None and own.objective == approx(whole.objective, rel=2e-6)


@pytest.mark.parametrize("solver", ["highs", "clarabel", "scs", "pyomo:highs"])
def test_solvers_and_files(solver, work, backend):
    for problem in (
        od.load("convoy.yaml"),
        od.Robust(mdp=scenario_mdp(0, 40, discount=0.9)[0], scenarios=[*"bcd"], worst=2),
    ):
        own = od.solve(problem)
        assert own.status == od.solve(problem, solver=solver).status == "optimal"
    (program := problem.program()).write("robust.lp")
    (highs := highspy.Highs()).readModel("robust.lp")
    highs.run()
    assert highs.getObjectiveValue() == approx(own.objective, rel=1e-6)
    (highs := program.to_highs()).run()
    assert program.result(highs).status == "optimal"


def test_a_loop_that_pays_in_only_one_scenario():
    rows = [("s", "stay", "s", 1, 1, -1), ("s", "go", "end", 1, -2, 4)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "a", "b"])
    problem = od.Robust(mdp={"file": table, "terminal": "end"}, scenarios=["a", "b"])
    assert (result := od.solve(problem)).status == "optimal" and result.objective == approx(1)
    assert od.solve(problem.replace(scenarios="a")).status == "unbounded"


def test_a_poor_strategy_is_not_optimal_and_forged_weights_bound_nothing(work):
    saved = od.solve(problem := od.load("convoy.yaml")).to_dict()
    saved["solution"]["strategy"] = dict.fromkeys(saved["solution"]["strategy"], 0.2)
    saved["solution"]["adversaries"] = dict.fromkeys(saved["solution"]["adversaries"], 0.0)
    assert "status is given as 'optimal', but is 'feasible'" in str(od.verify(problem, saved))


def test_drawn_actions_follow_the_strategy(work):
    result = od.solve(od.load("convoy.yaml"))
    shares = result.sample(20_000, seed=1).action.value_counts(normalize=True)
    assert all(
        shares.get(name, 0) == approx(chance, abs=0.015)
        for name, chance in result.solution["strategy"].to_dict().items()
    )


@pytest.mark.parametrize(
    ("text", "rows", "columns"),
    [
        ("1,2\n4,3\n", ["0", "1"], ["0", "1"]),
        (",a,b\nx,1,2\ny,4,3\n", ["x", "y"], ["a", "b"]),
        ("ours,a,b\n-,-,-\nx,1,2\ny,4,3\n", ["x", "y"], ["a", "b"]),
        (",yes,no\nyes,1,2\nno,4,3\n", ["yes", "no"], ["yes", "no"]),
        (",0,1\n0,1,2\n1,4,3\n", ["0", "1"], ["0", "1"]),
        ("Payoffs\n\nours;a;b\nx;1,0;2\n\ny;4;3\n", ["x", "y"], ["a", "b"]),
        (",10,20\nx,1,2\ny,4,3\n", ["x", "y"], ["10", "20"]),
    ],
)
def test_tables_of_payoffs(text, rows, columns, work):
    (work / "table.csv").write_text(text)
    result = od.solve(od.load("table.csv", {"kind": "robust"}))
    assert (result.objective, result.solution["strategy"].keys(), result.solution["returns"].keys()) == (
        3,
        rows,
        columns,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n1,0\n", "counts from 0"),
        ("plan,a,b\n1,5,2\n4,4,3\n", "rises or falls steadily"),
        ("price,a,b\n1.5,5,2\n2.5,4,3\n3.5,0,9\n", "rises or falls steadily"),
        ("order,a,b\n500,5,2\n200,4,3\n100,0,9\n", "rises or falls steadily"),
        ("name,PlanID,a,b\nx,1,5,9\ny,2,9,5\n", "column 'PlanID' seems to be no part"),
        ("route,a,b,row_total\nx,3,0,3\ny,0,2,2\n", "column 'row_total' seems to be no part"),
        ("route,a,b,Average\nx,3,0,1.5\ny,0,2,1\n", "column 'Average' seems to be no part"),
        ("route,a,b\nx,3,0\ny,0,2\nColumn max,3,2\n", "row 'Column max' seems to be no part"),
        ("2021,2022,2023\n3,0,1\n0,2,1\n", "seems to be years"),
        ("route,a,b\nx,3,1/2\ny,0,-1/3\n", "'1/2' is not a finite number"),
        ("route,a,b\nx,3,#DIV/0!\ny,0,-inf\n", "row 2, column 'b'"),
        ("route,10,20\nx,1,3\ny,3,1\n", "Clear its first cell"),
        (",a,b\nx,1,2\nx,4,3\n", "'x' appears twice"),
        (",a,b\nx,1,2\ny,4,\n", "row 3, column 'b'"),
    ],
)
def test_ambiguous_tables(text, message, work):
    (work / "table.csv").write_text(text)
    with pytest.raises(od.InputError, match=message):
        od.Robust("table.csv")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"payoffs": [[1, 2]], "worst": 3}, "only 2 adversaries"),
        ({"payoffs": [1, 2]}, "not a matrix"),
        ({"payoffs": [[1, 2]], "strength": 1}, "does not go with `payoffs`"),
        ({"mdp": {"file": "uav-patrol.csv", "discount": 0.9}}, "The MDP has 'reward', 'fuel'"),
        ({"mdp": {"file": "uav-patrol.csv", "discount": 0.9}, "scenarios": ["fule"]}, "Did you mean 'fuel'"),
        ({"simulator": "pendulum"}, "needs a limit"),
        ({"simulator": "pendulum", "disturbances": 1}, "none would be ours"),
        ({"gymnasium": "CartPole-v1"}, "needs a flat Box"),
        ({"gymnasium": "Pendulum-v1", "training": {"checkpoint": "notes.txt"}}, "End it in .npz"),
    ],
)
def test_bad_input(keys, message, work):
    with pytest.raises(od.InputError, match=message):
        od.Robust(**keys)


def test_names_that_only_sound_like_summaries_and_a_sheet_with_a_margin(work):
    table = pd.DataFrame({"worst case": [0, 2], "a": [3, 1], "b": [1, 4], "average": [2, 9]}, ["x", "y"])
    table.to_excel("payoffs.xlsx", startcol=2, startrow=1)
    assert od.Robust("payoffs.xlsx").fingerprint == od.Robust(table).fingerprint
    assert od.solve(od.Robust(table)).objective == approx(1.5)


def test_a_reward_that_is_not_there_is_no_adversary():
    table = {"state": ["a"], "action": ["go"], "next_state": ["a"], "probability": [1], "wet": [1]}
    with pytest.raises(od.InputError, match="no rewards of its own"):
        od.Robust(mdp={"file": pd.DataFrame(table), "discount": 0.9}, scenarios=["wet", "reward"])


@pytest.mark.parametrize("penalty", [1e6, 1e9])
def test_huge_penalties_do_not_drown_the_other_payoffs(penalty):
    assert od.solve(od.Robust([[6, 5, 5, 3], [2, 5, 6, 9], [5, 0, 8, 8], [-penalty, 6, 2, 3]])).objective == approx(
        4.84375
    )
    rng = np.random.default_rng(0)
    for at in range(40):
        payoffs = np.where(rng.random((4, 4)) < 0.15, -penalty, rng.integers(10, size=(4, 4)))
        assert od.solve(od.Robust(payoffs, worst=1 + at % 2)).status == "optimal"
