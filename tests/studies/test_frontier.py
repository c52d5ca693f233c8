import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse

import optdeceive as od

QUICK = {
    "stealth": {"horizon": 20},
    "randomize-team": {"horizon": 2, "constraints": []},
    "mask-noisy": {"samples": 500, "trials": 0},
    "deceive": {"samples": 20_000, "episodes": 2},
}
CURVES = {
    "randomize": -1,
    "randomize-team": -1,
    "mask": -1,
    "mask-noisy": 1,
    "mask-decoy": 1,
    "deceive-mdp": -1,
    "deceive": -1,
    "stealth": 1,
    "robust": -1,
}


@pytest.mark.parametrize("kind", od.KINDS)
def test_each_kinds_own_curve(kind, work):
    problem = od.load(od.KINDS[kind].starter[0], QUICK.get(kind))
    if kind not in CURVES:
        with pytest.raises(od.InputError, match="no trade-off of its own"):
            od.frontier(problem)
        return
    curve = od.frontier(problem, points=3)
    table = curve.table().sort_values(curve.x)
    assert (CURVES[kind] * table[curve.y].diff()[1:] > 0).all() and curve.plot().axes[0].lines
    for point in curve.points:
        alone = od.solve(problem.replace(**{curve.key: point["value"]}))
        assert point["status"] == alone.status and point["objective"] == approx(alone.objective, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({"discount": 0.9}, []),
        ({"horizon": 6}, []),
        ({"discount": 0.9}, [{"name": "few", "visits": list(range(10)), "max": 1.7}]),
        ({"terminal": list(range(1, 20))}, []),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_points_that_share_work_equal_separate_solves(options, limits, seed, backend):
    rng = np.random.default_rng(seed)
    moves = sparse.csr_array(rng.dirichlet(np.full(60, 0.05), 180))
    problem = od.Randomize(od.MDP.from_arrays(moves, rng.normal(size=(60, 3)), **options), keep=1, constraints=limits)
    shuffled = {"keep": [0.5, 0.52, 0.5, 0.9, 0.1, 0.11, 0.12, 0.999999, 1, 0.3]}
    for curve in (od.frontier(problem, points=15), od.frontier(problem, vary=shuffled)):
        for point in curve.points:
            alone = od.solve(problem.replace(keep=point["value"]))
            assert point["status"] == alone.status and point["objective"] == approx(alone.objective, rel=1e-6, abs=1e-6)


def test_the_command(cli, work):
    summary = cli("frontier uav-patrol.yaml --methods exact,brlp --points 3 --set discount=0.9 --out out --plot f.svg")
    table, saved = pd.read_csv("out/frontier.csv"), json.loads((work / "out" / "frontier.json").read_text())
    assert summary.startswith("randomize: 6 points") and "weighted entropy" in (work / "f.svg").read_text()
    assert table.keep.tolist() == [0, 0.5, 1] * 2 and table.method.tolist() == ["exact"] * 3 + ["brlp"] * 3
    assert saved["points"][1]["objective"] == approx(
        od.solve(od.load("uav-patrol.yaml", {"discount": 0.9, "keep": 0.5})).objective
    )
    assert "exists already" in cli("frontier uav-patrol.yaml --out out", 2)


def test_any_key_can_vary(cli, work):
    points = json.loads(cli("frontier uav-patrol.yaml --vary mdp.start=base,mast --json --plot f.png"))["points"]
    assert [point["value"] for point in points] == ["base", "mast"] and points[0]["objective"] != points[1]["objective"]
    assert "2 points" in cli("frontier uav-patrol.csv --set discount=0.9 --vary keep=0.5,0.6")
    assert "p_value" in od.frontier("noisy-radar.yaml", vary={"noise.std": np.array([0.1, 0.2])}).table()
    table = od.frontier(od.load("balancing.yaml", {"episodes": 5}), vary={"steps": range(5, 7)}).table()
    assert table.steps.tolist() == [5, 6] and table.metric_steps.tolist() == [25, 30] and "divergence_low" in table


def test_a_point_without_an_answer_is_a_row(cli):
    summary = cli("frontier uav-patrol.yaml --vary min_reward=100,200")
    assert "optimal" in summary and "At min_reward=200: The floor 200 cannot be met" in summary
    assert "infeasible" in cli("frontier uav-patrol.yaml --vary min_reward=200", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--points 1", "1 points make no curve"),
        ("--points 3 --vary keep=0.5", "either their number"),
        ("--vary keep=0.5 --vary discount=0.5", "one key and its values"),
        ("--vary keep", "this is not KEY=VALUE"),
        ("--vary keep=", "has 0 values"),
        ("--vary kep=0.5", "Did you mean 'keep'"),
        ("--vary keep=0.5,2", "less than or equal to 1"),
        ("--methods exact,brpl", "Did you mean 'brlp'"),
        ("--plot f.gif", "not a type of plot"),
    ],
)
def test_bad_input(flags, message, cli):
    assert message in cli(f"frontier uav-patrol.yaml {flags}", 2)


def test_a_sweep_shows_what_changes_if_the_objective_does_not(work):
    found = od.frontier("spoofed-car.yaml", vary={"authenticate.max_error": [0.1, 0.3]})
    assert len({point["objective"] for point in found.points}) == 1 and found.y.startswith("authenticated")
