"""Utilities, budgets, naive responses, and bad input."""

import math

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pytest import approx
from scipy.linalg import solve_discrete_are

import optdeceive as od
from tests.slacks import FAMILIES, ROOT, SQUARED, W, family, probes, slacks


def naive(given, utility, **keys):
    return od.solve(od.Mask(given, utility, margin_fraction=1, **keys)).solution["naive_responses"]


def test_closed_forms():
    given = probes(40, 3)
    assert naive(given, family("cobb-douglas")) == approx(W / given, rel=1e-10)
    assert naive(given, {"family": "Logarithmic", "weights": W}, budget={"limit": 7}) == approx(
        7 * W / given, rel=1e-10
    )
    assert naive(given, family("ces")) == approx(np.sqrt(W / given) / np.sqrt(W * given).sum(1)[:, None], rel=1e-10)
    for name, power in (("linear", 1), ("quadratic", 2)):
        corners = np.eye(3)[(W / given**power).argmax(axis=1)] / given
        assert ((found := naive(given, family(name))) > 0).sum() == 40 and found == approx(corners, rel=1e-12)


def test_corners_by_water_filling():
    given, low, high = probes(60, 3), np.zeros((60, 1)), np.full((60, 1), 20.0)
    for _ in range(60):
        expected = np.maximum(W * (level := (low + high) / 2) / given - 0.5, 0)
        over = (expected * given).sum(axis=1, keepdims=True) > 1
        low, high = np.where(over, low, level), np.where(over, level, high)
    found = naive(given, family("log"))
    assert found == approx(expected, abs=1e-10) and ((found == 0) == (expected == 0)).all() and (found == 0).any()


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", ["power", "riccati"])
def test_nothing_on_a_curved_budget_is_better(name, budget):
    agent = od.Mask(probes(5, 3), family(name), margin=1, budget=budget).agent
    others = agent.spending_all(np.random.default_rng(0).gamma(0.5, size=(3000, 5, 3)) + 1e-9)
    assert (agent.levels(others) <= agent.naive.levels + 1e-12).all()


def test_the_best_set_of_goods_on_a_riccati_budget():
    keys = {"budget": {"family": "riccati", "persistence": 0.99}, "margin": 1}
    agent = od.Mask([[0.99, 1.19, 2.42, 1.49], *probes(20, 4)], {"family": "log", "shift": 0.05}, **keys).agent
    others = agent.spending_all(np.random.default_rng(0).gamma(0.1, size=(5000, 21, 4)) + 1e-12)
    assert (
        agent.naive.used[0].tolist() == [True, True, False, False]
        and (agent.levels(others) <= agent.naive.levels + 1e-9).all()
    )


def test_the_riccati_budget_is_the_kalman_filters():
    given, a = probes(6, 2), 0.7
    for probe, response in zip(given, naive(given, "log", budget={"family": "riccati", "persistence": a}), strict=True):
        predicted = solve_discrete_are(a * np.eye(2), np.eye(2), np.diag(probe), np.diag(1 / response))
        assert probe @ (1 / np.diag(predicted) + response) - 2 * (1 - a * a) == approx(1, abs=1e-10)
    assert naive(given, "log", budget={"family": "riccati", "persistence": 0}) == approx(naive(given, "log"))


OWN = {
    "many at once": od.Utility(lambda b: np.sqrt(b).sum(-1), lambda b: 0.5 / np.sqrt(b)),
    "one at a time": od.Utility(*ROOT),
    "no gradient": od.Utility(lambda b: math.sqrt(b[0]) + math.sqrt(b[1])),
    "only rows": od.Utility(lambda b: b[:, 0] ** 0.5 + b[:, 1] ** 0.5),
    "by position": od.Utility(lambda b: b[0] ** 0.5 + b[1] ** 0.5),
}


@pytest.mark.parametrize("style", OWN)
def test_a_users_utility_gives_the_familys_answer(style):
    ours, theirs = (od.solve(od.Mask(probes(8, 2), u, margin_fraction=0.2)) for u in ("power", OWN[style]))
    assert theirs.objective == approx(ours.objective, rel=1e-6) and (theirs.status, theirs.bound) == ("local", None)
    assert od.verify(theirs.problem, theirs.to_dict())


@pytest.mark.parametrize("budget", [od.Budget(*SQUARED), od.Budget(lambda a, b: ((a * b) ** 2).sum(-1) + 3, limit=4)])
def test_a_users_budget_gives_the_familys_answer(budget):
    ours, theirs = (od.solve(od.Mask(probes(6, 2), "power", margin_fraction=0.4, budget=b)) for b in ("power", budget))
    assert theirs.objective == approx(ours.objective, rel=1e-5)


def test_only_some_goods_are_essential():
    utility = (lambda b: np.sqrt(b[0]) + 0.4 * b[1], lambda b: np.array([0.5 / np.sqrt(b[0]), 0.4]))
    result = od.solve(mask := od.Mask(given := probes(10, 2), od.Utility(*utility), margin_fraction=0.3))
    assert mask.agent.essential.tolist() == [True, False] and (result.solution["naive_responses"][:, 1] == 0).any()
    assert slacks(given, result.solution["responses"], utility).max() <= result.metrics["target"] + 1e-9


def test_another_function_is_another_instance():
    one, other = (od.Mask(probes(3, 2), od.Utility(lambda b, e=e: (b**e).sum(-1)), margin=1) for e in (0.5, 0.51))
    assert one.fingerprint != other.fingerprint


def test_a_function_is_loaded_from_a_model_file(cli, work):
    (work / "own.py").write_text("import optdeceive as od\nmine = od.Utility(lambda b: (b**0.5).sum(-1))")
    line = ["solve", "cognitive-radar.yaml", "--load", "own.py", "--set", "utility={python: mine}"]
    assert "0.49825" in cli(line) and "0.49825" in cli([*line, "--method", "nlp"])


GIVEN = [[1, 2], [2, 1], [0.1, 3]]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"probes": [[1, 2], [0, 1]]}, "probe 1 holds 0, which is not positive"),
        ({"probes": np.array([[1, 2], [1, 1], [-3, 1]])}, "probe 2 holds -3"),
        ({"probes": [[1, 2], [1, math.nan]]}, "probe 1 holds nan"),
        ({"probes": [[1, 2], [1, 2, 3]]}, "probe 1 has 3 numbers, and probe 0 has 2"),
        ({"probes": [[1, 2], [1, "x"]]}, "probe 1 is"),
        ({"probes": [[1, 2], [1, True]]}, "probe 1 is"),
        ({"probes": [[1, 2]]}, "probe 0 is the only one"),
        ({"probes": []}, "no probes"),
        ({"probes": [[1], [2]]}, "fewer than two goods"),
        ({"probes": np.ones((2, 101))}, "over the limit"),
        ({"probes": np.ones((20_001, 2))}, "over the limit"),
        ({"goods": ["a", "a"]}, "different names"),
        ({"utility": "powre"}, "Did you mean 'power'"),
        ({"utility": {"family": "power", "exponent": -1}}, "not increasing"),
        ({"utility": {"family": "linear", "exponent": 2}}, "has no exponent"),
        ({"utility": {"family": "log", "weights": [1]}}, "1 weights for 2 goods"),
        ({"utility": {"family": "log", "weights": [1, -1]}}, r"weights\[1\]"),
        ({"utility": np.sum}, r"Wrap it as od.Utility"),
        ({"utility": od.Utility(lambda b: b[0] - b[0] ** 2 / 8 + b[1])}, "not increasing at .* probe 2"),
        ({"utility": od.Utility(lambda b: np.sqrt(4 - b[0]) + 9 * b.sum())}, "NaN .* probe 2"),
        ({"utility": od.Utility(lambda b: math.log(4 - b[0]) + 9 * b.sum())}, "NaN .* probe 2"),
        ({"utility": od.Utility(lambda b: 1.0)}, "not increasing at .* probe 0"),
        ({"utility": od.Utility(ROOT[0], lambda b: 0.501 / np.sqrt(b))}, "gradient differs .* probe 0"),
        ({"utility": od.Utility(lambda b: b.astype("f4").sum(-1))}, "single precision"),
        ({"probe_noise": {"std": 0.1}, "noise_model": "recomputed"}, "probe 2 negative"),
        ({"utility": od.Utility(lambda b: b)}, "shape"),
        ({"utility": od.Utility(lambda b: b.nothing)}, "raised AttributeError"),
        ({"budget": od.Budget(lambda a, b: a @ b + 2)}, "not below the limit"),
        ({"budget": od.Budget(lambda a, b: np.tanh(a @ b) / 2)}, "no multiple costs the limit"),
        ({"budget": {"persistence": 0.5}}, "linear budget has no persistence"),
        ({"margin": 1}, "exclude each other"),
        ({"max_failure": 0.1}, "Give `probe_noise`"),
        ({"probe_noise": {"std": 0.1}, "budget": "power"}, "only for linear budgets"),
        ({"probe_noise": {"std": [1, 2, 3]}}, "probe_noise.std"),
    ],
)
def test_bad_input(keys, complaint):
    with pytest.raises(od.InputError, match=complaint):
        od.Mask(**{"probes": GIVEN, "utility": "power", "margin_fraction": 0.5, **keys})


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2\n2,1\n0.25,3\n",
        "1.5,2\n2,1\n0.25,3",
        "Probes of the radar\n\nA;B\n1,5;2\n\n2;1\n0,25;3\n",
        "Probes\n1.5\t2\n2\t1\n0.25\t3\n",
        ",0,1\n0,1.5,2\n1,2,1\n2,0.25,3\n",
        "a,b\n%,%\n1.5,2\n2,1\n0.25,3\n",
        "K,L\n1.5,2\n2,1\n0.25,3\n",
        "a,b,year\n1.5,2,2019\n2,1,2020\n0.25,3,2021\n",
        "# a,b\n1.5,2\n2,1\n0.25,3\n",
        "Probe,when,a,b\n1,2027-01-02,1.5,2\n2,2027-01-03,2,1\n3,2027-01-04,0.25,3\n",
    ],
)
def test_tables_as_people_save_them(text, work):
    (work / "p.csv").write_text(text)
    assert od.Mask("p.csv", "power", margin=1).agent.probes.tolist() == [[1.5, 2], [2, 1], [0.25, 3]]


@pytest.mark.parametrize("above", [[], [["Probes"], [], ["a", "b"]]])
def test_workbooks_frames_and_arrays(above, work):
    book = openpyxl.Workbook()
    for row in above + GIVEN:
        book.active.append(row)
    book.save("p.xlsx")
    np.savez("p.npz", **(frame := pd.DataFrame(GIVEN, columns=["a", "b"])))
    for source in ("p.xlsx", "p.npz", frame, pd.DataFrame(GIVEN)):
        assert od.Mask(source, "power", margin=1).agent.probes.tolist() == GIVEN


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a,b\n1,2\n2,0\n", "row 3, column 'b': probe 1 holds 0"),
        ("a,b\n1,2\n2\n3,4\n", "row 3, column 'b': the cell is empty"),
        ("a,b\n1,2\n2,1,3\n", "row 3: the row has 3 cells"),
        ("x,2\n1,2\n2,1\n", "row 1, column 'column 1'"),
        ("shot,a,b\n1,1,2\n2,2,1\n3,1,1\n", "counts the rows"),
        ("a,b,c\n1,2,$3\n2,1,$1\n", "is not a finite number"),
        ("a,b,c\n1,2,\n2,1,\n", "the cell is empty"),
        ("0,1,2\n1,2,0.5\n2,0.4,1.5\n", "counts the rows"),
        ("#DIV/0!,2\n1,2\n2,1\n", "row 1"),
        ("a,b\n", "no row of numbers"),
    ],
)
def test_bad_tables(text, complaint, work):
    (work / "p.csv").write_text(text)
    with pytest.raises(od.InputError, match=complaint):
        od.Mask("p.csv", "power", margin=1)
