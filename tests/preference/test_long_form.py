"""Tables with a row for each good, and other layouts that could pass everybody."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx

import optdeceive as od
from tests.choices import LONG_KEYS, Brute, long_table, random_choices, tied

SWITCH = "week,good,price,quantity\nw1,tea,1,1\nw1,coffee,2,2\nw2,tea,2,2\nw2,coffee,1,1\n"
KEYS = {"prices": "price", "quantities": "quantity", "observation": "week", "good": "good"}


def load(work, text=SWITCH, kind=od.Preference, **keys):
    (work / "long.csv").write_text(text)
    return kind("long.csv", **KEYS | keys)


def test_a_switch_fails_and_is_named_by_its_labels(work):
    result = od.solve(load(work))
    assert result.subject()["garp"] is False
    assert result.subject()["ccei"] == approx(4 / 5)
    assert "fails on the cycle w1 > w2 > w1" in str(result)
    assert result.table("observations").label.tolist() == ["w1", "w2"]
    assert result.plot(Figure()).axes[0].get_xlabel() == "tea"
    assert od.verify(result.problem, od.save_result(result, "out"))


def test_the_long_form_without_its_keys_is_refused(cli, work):
    (work / "long.csv").write_text(SWITCH)
    printed = cli("solve long.csv --set kind=preference --set prices=price --set quantities=quantity", 2)
    assert "only one good" in printed
    assert "`observation` and `good`" in printed


@pytest.mark.parametrize("kind", [od.Preference, lambda **keys: od.Detect(**keys, noise={"std": 1})])
def test_arrays_of_one_good_are_refused(kind):
    with pytest.raises(od.InputError, match="only one good"):
        kind(prices=[[1], [2]], quantities=[[1], [2]])


def test_a_shuffled_panel_against_brute_force():
    """The subjects have two to four goods, and list only their own."""
    data = [tied(seed, 5) for seed in range(25)]
    table = long_table(data).sample(frac=1, random_state=0)
    result = od.solve(od.Preference(table, **LONG_KEYS, measures=["ccei", "houtman_maks"]))
    for subject, choices in enumerate(data):
        expected = Brute(*choices).measures()
        for name in ("garp", "ccei", "houtman_maks_kept"):
            assert result.subject(subject)[name] == approx(expected[name])


def test_witnesses_lead_back_to_the_labels():
    prices, quantities = random_choices(12, 0, 2)
    table = long_table([random_choices(5, 1, 2), (prices, quantities)]).sample(frac=1, random_state=0)
    result = od.solve(od.Preference(table, **LONG_KEYS, only=1))
    cycle = result.table("observations").label.astype(int).to_numpy()[result.subject()["garp_cycle"]]
    assert len(cycle) > 1
    assert ((prices[cycle] * (quantities[cycle] - quantities[np.roll(cycle, -1)])).sum(axis=1) > 0).all()


def test_it_is_the_same_instance_as_the_wide_form(work):
    prices, quantities = random_choices(6, 0, 3)
    table = long_table([(prices, quantities)]).drop(columns="subject").rename(columns={"observation": "week"})
    table["week"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.week, "W")
    table.to_excel("long.xlsx", index=False)
    wide = od.Preference(prices=prices, quantities=quantities)
    for source in (table, table.set_index(["week", "good"]), table.sort_values("good", kind="stable")):
        assert od.Preference(source, **KEYS).fingerprint == wide.fingerprint
    assert od.solve(od.Preference("long.xlsx", **KEYS)).metrics == approx(od.solve(wide).metrics)


def test_bundles_are_matched_by_the_names_of_the_goods(work):
    text = "week,good,price,quantity\n1,tea,1,4\n1,coffee,2,1\n2,coffee,1,4\n2,tea,2,2\n"
    utility = od.solve(load(work, text, goods=["coffee", "tea"])).utility()
    assert utility({"tea": 4, "coffee": 1}) == utility([1, 4]) != utility([4, 1])


def test_nonlinear_budgets(work):
    tariffs = [lambda q: q[0] + 2 * q[1], lambda q: 2 * q[0] + q[1]]
    assert od.solve(load(work, prices=None, budgets=tariffs)).subject()["ccei"] == approx(4 / 5)


def test_noise_follows_the_goods_whatever_the_order_of_the_rows():
    prices, quantities = random_choices(10, 0, 3)
    table = long_table([(prices, quantities)])[::-1]
    keys = {"noise": {"std": [0.01, 0.1, 0.3]}, "trials": 0, "samples": 99}
    wide = od.solve(od.Detect(prices=prices, quantities=quantities, **keys))
    long = od.solve(od.Detect(table, **LONG_KEYS, goods=["g0", "g1", "g2"], **keys))
    assert long.metrics == approx(wide.metrics)


@pytest.mark.parametrize("noise", [{"std": [0.1, 0.2]}, {"covariance": [[1, 0], [0, 2]]}])
def test_noise_that_differs_between_goods_needs_their_order(noise, work):
    with pytest.raises(od.InputError, match="List 'tea', 'coffee' under `goods`"):
        load(work, kind=od.Detect, noise=noise)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("w2,tea,2,2\n", "", "row 4, column 'good': observation 'w2' has no row for 'tea', which is bought in another"),
        ("w2,tea", "w1,tea", "row 4, column 'good': 'tea' is listed twice in observation 'w1'"),
        ("w2,tea", "w2,Tea", "may be one good or two"),
        ("w2,tea", "W2,tea", "may be one observation or two"),
        ("w2,tea", ",tea", "row 4, column 'week': the cell is empty"),
        ("w2,tea,2,2", "w2,tea,,0", "row 4, column 'price': the cell is empty"),
        ("w2,tea,2,2", "w2,tea,-2,2", "row 4, column 'price': the price -2 is negative in observation 'w2'"),
        ("2,2\nw2,coffee,1,1", "2,0\nw2,coffee,1,0", "the expenditure is zero in observation 'w2'"),
        ("w2,tea", "w1,Total,3,3\nw2,Total,3,3\nw2,tea", "row 4, column 'good': this row is a total"),
        ("coffee", "tea", "the only good is 'tea'"),
    ],
)
def test_bad_tables(old, new, message, work):
    with pytest.raises(od.InputError, match=re.escape(message)):
        load(work, SWITCH.replace(old, new))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"good": None}, "good: the long form needs this key"),
        ({"observation": None}, "observation: the long form needs this key"),
        ({"observation": "good"}, "name one column"),
        ({"prices": ["price", "a"], "quantities": ["quantity", "b"]}, "one column of quantities, not 2"),
        ({"goods": ["tea", "cofee"]}, "Did you mean 'coffee'?"),
        ({"goods": ["tea"]}, "does not list each good once"),
    ],
)
def test_bad_keys(keys, message, work):
    with pytest.raises(od.InputError, match=re.escape(message)):
        load(work, **keys)


def test_a_panel_without_its_subjects_is_refused():
    with pytest.raises(od.InputError, match="name the column `subject`"):
        od.Preference(long_table([tied(1), tied(2)]), **LONG_KEYS | {"subject": None})


def test_columns_in_different_orders_are_refused():
    table = pd.DataFrame({"price_tea": [1, 2], "price_cola": [2, 1], "tea": [1, 2], "cola": [2, 1]})
    with pytest.raises(od.InputError, match="different orders"):
        od.Preference(table, prices=["price_tea", "price_cola"], quantities=["cola", "tea"])
    with pytest.raises(od.InputError, match="different orders"):
        od.Preference(prices=table[["tea", "cola"]], quantities=table[["cola", "tea"]])


def test_a_row_number_taken_for_the_subject_is_pointed_out():
    prices, quantities = random_choices(9, 0)
    result = od.solve(od.Preference(prices=prices, quantities=quantities, subject=range(9)))
    assert "Each subject has one observation" in result.message


@pytest.mark.parametrize(
    ("prices", "quantities", "flagged"),
    [
        ([[1, 2], [2, 4], [1, 2]], [[1, 2], [3, 1], [9, 0]], True),  # relative prices never change
        ([[1, 2], [2, 1], [1, 1]], [[9, 9], [1, 1], [90, 90]], True),  # income swamps the prices
        ([[1, 2], [2, 1], [1, 1]], [[1, 1], [1, 1], [90, 90]], False),  # the first two cross
        ([[1, 1], [1, 2]], [[0.5, 0.5], [0.5, 0.25]], False),  # they touch at a corner, where a violation is possible
    ],
)
def test_budgets_that_never_cross_are_pointed_out(prices, quantities, flagged):
    for problem in (
        od.Preference(prices=prices, quantities=quantities),
        od.Detect(prices=prices, quantities=quantities, noise={"std": 0.1}, samples=19, trials=0),
    ):
        assert ("any choices would pass" in (od.solve(problem).message or "")) == flagged


def test_nobody_who_fails_is_called_untestable():
    results = [od.solve(od.Preference(prices=p, quantities=q)) for p, q in map(tied, range(200))]
    flagged = [result for result in results if result.message]
    assert len(flagged) > 20
    assert all(result.subject()["garp"] for result in flagged)


def test_an_observation_named_by_two_columns(work):
    text = SWITCH.replace("week", "year,week").replace("w1", "2020,1").replace("w2", "2021,1")
    result = od.solve(load(work, text, observation=["year", "week"]))
    assert result.subject()["ccei"] == approx(4 / 5)
    assert result.table("observations").label.tolist() == ["2020 / 1", "2021 / 1"]


def ann(work, more=""):
    """She bought 2 of tea and 2 of coffee at prices 1 and 1. Only Bob was offered milk."""
    text = "who,week,good,price,quantity\nbob,1,milk,1,1\nann,1,tea,1,2\nann,1,coffee,1,2\n" + more
    return od.solve(load(work, text, subject="who"))


@pytest.mark.parametrize("prices", [{"coffee": 1.5, "tea": 0.5}, [0.5, 1.5]])
def test_demand_for_a_subjects_own_goods(work, prices):
    """The budget turns about her bundle, so she can only move towards the good that became cheaper."""
    demand = ann(work).utility("ann").demand(prices, 4)
    assert demand.lower == approx([2, 0], abs=1e-6)
    assert demand.upper == approx([8, 2], abs=1e-6)


@pytest.mark.parametrize("more", ["", "ann,2,tea,1,9\nann,2,coffee,1,9\nann,2,milk,1,0\n"])
def test_a_budget_without_a_good_does_not_bound_the_demand_for_it(work, more):
    demand = ann(work, more).utility("ann").demand({"tea": 0.5, "coffee": 1.5, "milk": 1}, 4)
    assert demand.lower == approx([0, 0, 0])
    assert demand.upper == approx([4, 8, 4 / 1.5])


def test_a_good_that_was_never_offered_has_no_utility(work):
    utility = ann(work).utility("ann")
    assert utility({"tea": 3, "coffee": 1}) == utility([0, 3, 1]) == utility([3, 1])
    with pytest.raises(od.InputError, match="'milk' was in none of this subject's budgets"):
        utility([1, 3, 1])
    with pytest.raises(od.InputError, match="are not the goods"):
        utility.demand({"tea": 1, "coffee": 1, "mlik": 1})


def test_a_subject_with_one_good_has_a_demand_and_a_plot(work):
    result = od.solve(load(work, "who,week,good,price,quantity\na,1,tea,1,2\nb,1,milk,1,1\n", subject="who"))
    assert result.utility("a").demand({"tea": 2}, 6).bundle == approx([3])
    assert result.plot(Figure(), subject="a").axes[0].get_xlabel() == "tea"


@pytest.mark.parametrize(
    ("prices", "quantities", "message"),
    [
        ([[1, 2], [2, 1]], [[1, 0], [1, 0]], "Only one good is ever bought"),
        ([[1, 1, 1], [2, 2, 9]], [[1, 1, 0], [2, 1, 0]], "No two budgets cross in the goods ever bought"),
        ([[1, 2, 9], [2, 1, 1]], [[1, 1, 0], [1, 1, 0]], None),
        ([[1, 2], [2, 1]], [[1, 0], [0, 1]], None),
    ],
)
def test_goods_that_are_never_bought_test_nothing(prices, quantities, message):
    for problem in (
        od.Preference(prices=prices, quantities=quantities),
        od.Detect(prices=prices, quantities=quantities, noise={"std": 0.1}, samples=19, trials=0),
    ):
        said = od.solve(problem).message
        assert (said and said.partition(",")[0]) == message
