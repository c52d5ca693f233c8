"""Numbers with labels are matched by them or refused, in `preference`, `detect` and the masks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import optdeceive as od

GOODS = ["tea", "milk"]
SWITCH = pd.DataFrame([[1.0, 2.0], [2.0, 1.0]], columns=GOODS, index=["May", "June"])
NUMBERED = SWITCH.reset_index(drop=True)
PROBES = pd.DataFrame([[1, 4], [2, 1], [1, 1.5]], columns=GOODS)
BACKWARDS = pd.Series({"milk": 0.2, "tea": 0.1})
COVARIANCE = pd.DataFrame([[0.01, 0.005], [0.005, 0.04]], index=GOODS, columns=GOODS)


@pytest.mark.parametrize(
    "keys",
    [
        {"prices": SWITCH, "quantities": SWITCH.sort_index()},
        {"prices": SWITCH, "quantities": SWITCH.rename(index={"June": "July"})},
        {"prices": NUMBERED, "quantities": NUMBERED[::-1]},
        {"prices": [SWITCH, SWITCH], "quantities": [SWITCH, SWITCH[::-1]]},
        {"prices": SWITCH, "quantities": SWITCH, "subject": pd.Series({"June": "a", "May": "b"})},
        {
            "data": {"p": SWITCH.tea, "r": SWITCH.milk, "x": SWITCH.tea[::-1], "y": SWITCH.milk},
            "prices": ["p", "r"],
            "quantities": ["x", "y"],
        },
    ],
)
def test_rows_whose_labels_disagree_are_refused(keys):
    with pytest.raises(od.InputError, match=r"row \d is labelled"):
        od.Preference(**keys)


@pytest.mark.parametrize(
    ("prices", "quantities"),
    [
        (SWITCH, NUMBERED),
        ([SWITCH, SWITCH[GOODS[::-1]]], [SWITCH, SWITCH]),
        (SWITCH, [SWITCH.iloc[0], SWITCH.iloc[1][::-1]]),
        ([SWITCH], [[SWITCH.iloc[0], SWITCH.iloc[1][::-1]]]),
    ],
)
def test_labelled_parts_give_the_switch(prices, quantities):
    result = od.solve(od.Preference(prices=prices, quantities=quantities))
    assert result.table("subjects").ccei.to_numpy() == approx(4 / 5)


@pytest.mark.parametrize(("priced", "bought"), [(GOODS, ["milk", "rum"]), ([0, 1], [1, 0])])
def test_a_good_in_two_positions_is_refused(priced, bought):
    with pytest.raises(od.InputError, match="different orders"):
        od.Preference(prices=SWITCH.set_axis(priced, axis=1), quantities=SWITCH.set_axis(bought, axis=1))


NOISY = [
    lambda noise: od.Detect(prices=SWITCH, quantities=SWITCH, noise=noise),
    lambda noise: od.Mask(PROBES, "power", margin_fraction=0.5, probe_noise=noise),
    lambda noise: od.MaskNoisy(PROBES, "power", weight=1, noise=noise),
]


@pytest.mark.parametrize("problem", NOISY)
@pytest.mark.parametrize(
    "noise",
    [
        {"std": BACKWARDS},
        {"std": {"Milk": 0.2, "tea": 0.1}},
        {"std": pd.Series([0.1, 0.2])},
        {"covariance": COVARIANCE.iloc[::-1]},
        {"covariance": COVARIANCE.iloc[::-1, ::-1].to_dict()},
        {"covariance": COVARIANCE.iloc[::-1, ::-1].reset_index(drop=True)},
        {"covariance": pd.DataFrame(COVARIANCE.to_numpy())},
    ],
)
def test_noise_is_matched_by_good(problem, noise):
    plain = {"std": [0.1, 0.2]} if "std" in noise else {"covariance": COVARIANCE.to_numpy()}
    assert problem(noise).replace().fingerprint == problem(plain).fingerprint


@pytest.mark.parametrize("problem", NOISY)
@pytest.mark.parametrize("std", [{"tea": 0.1}, {"tea": 0.1, "milk": 0.1, "rum": 0.1}, BACKWARDS.set_axis(["tea"] * 2)])
def test_noise_for_other_goods_is_refused(problem, std):
    with pytest.raises(od.InputError, match=r"not the goods|appears twice"):
        problem({"std": std})


def test_noise_by_name_in_a_file_needs_no_order_of_goods(work):
    Path("long.csv").write_text("t,g,p,q\n1,tea,1,1\n1,milk,2,2\n2,tea,2,2\n2,milk,1,1\n")
    text = "kind: detect\ndata: long.csv\nobservation: t\ngood: g\nprices: p\nquantities: q\n"
    Path("long.yaml").write_text(text + "noise:\n  std: {milk: 0.2, tea: 0.1}\n")
    problem = od.load("long.yaml")
    assert np.diag(problem.detector.root) == approx([0.1, 0.2])
    assert np.diag(problem.replace(goods=["milk", "tea"]).detector.root) == approx([0.2, 0.1])
    with pytest.raises(od.InputError, match="-1 is not allowed"):
        od.load("long.yaml", {"std": {"tea": 1, "milk": -1}})


def test_labels_are_refused_where_the_goods_have_no_names():
    rows = SWITCH.to_numpy()
    with pytest.raises(od.InputError, match="the goods have no names"):
        od.Detect(prices=rows, quantities=rows, noise={"std": BACKWARDS})
    with pytest.raises(od.InputError, match="the goods have no names"):
        od.solve(od.Preference(prices=rows, quantities=rows[::-1])).utility()(BACKWARDS)
    with pytest.raises(od.InputError, match="not the goods"):
        od.Mask(rows, {"family": "linear", "weights": BACKWARDS}, margin=0)


def test_demand_takes_the_prices_from_a_whole_row():
    table = pd.DataFrame({"p": [1, 2], "r": [2, 1], "x": [4, 1], "y": [1, 3]})
    utility = od.solve(od.Preference(table, prices=["p", "r"], quantities=["x", "y"])).utility()
    assert utility.demand(table.iloc[0], 6).bundle == approx([4, 1])


@pytest.mark.parametrize("probes", [PROBES, [PROBES.iloc[0], PROBES.iloc[1][::-1], dict(PROBES.iloc[2])]])
def test_weights_and_probes_are_matched_by_good(probes):
    problem = od.Mask(probes, {"family": "cobb-douglas", "weights": BACKWARDS}, margin_fraction=1)
    assert problem.agent.naive.responses == approx([1 / 3, 2 / 3] / PROBES.to_numpy())


@pytest.mark.parametrize("keys", [{"goods": GOODS}, {"expected": PROBES}, {}])
def test_online_probes_are_matched_by_good(keys):
    online = od.OnlineMask({"family": "cobb-douglas", "weights": {"milk": 0.2, "tea": 0.8}}, margin=100, **keys)
    online.respond({"tea": 1, "milk": 1})
    assert online.respond(pd.Series({"milk": 1.0, "tea": 2.0})).naive_response == approx([0.4, 0.2])
    with pytest.raises(od.InputError, match="not the goods"):
        online.respond({"tea": 1, "rum": 1})
