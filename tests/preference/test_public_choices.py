"""Published data and values."""

import numpy as np
import pandas as pd
from pytest import approx

import optdeceive as od
from tests.choices import LONG_KEYS, afriat_violation, long_table

COLUMNS = {"prices": ["price_x", "price_y"], "quantities": ["x", "y"], "subject": "subject"}
UNDERSTATED = "12586501"


def test_ckms(public_data):
    table = public_data / "choices" / "ckms2014.csv"
    result = od.solve(od.Preference(table, **COLUMNS, measures=["ccei", "houtman_maks", "varian", "utility"]))
    found = result.table("subjects").set_index("subject")
    expected = pd.read_csv(table.with_name("ckms2014-expected.csv"), dtype={"subject": str}, index_col="subject")
    assert result.status == "computed" and len(found) == 1182 and result.metrics["garp_passes"] == 231
    assert found[["garp", "houtman_maks_kept"]].equals(expected[["garp", "houtman_maks_kept"]])
    assert found.ccei.to_numpy() == approx(expected.ccei.to_numpy(), abs=1e-12)
    assert found.varian.drop(UNDERSTATED).to_numpy() == approx(expected.varian.drop(UNDERSTATED).to_numpy(), abs=1e-12)

    for name, rows in pd.read_csv(table, dtype={"subject": str}).groupby("subject"):
        prices, quantities, record = (
            rows[COLUMNS["prices"]].to_numpy(),
            rows[["x", "y"]].to_numpy(),
            result.subject(name),
        )
        assert (
            afriat_violation(prices, quantities, record["utility"]) < 1e-10 if record["garp"] else not record["utility"]
        )
        if name == UNDERSTATED:
            # The published value is 4e-6 too low. Some budget must shrink to the CCEI, and shrinking one is enough.
            assert record["varian"] == approx(1 - (1 - expected.ccei[name]) / 25, abs=1e-15)
            assert record["varian"] - expected.varian[name] == approx(3.9e-6, abs=1e-8)
            shrunk = (prices * quantities).sum(axis=1) * record["varian_efficiencies"] * (1 - 1e-13)
            assert not np.linalg.matrix_power(prices @ quantities.T <= shrunk[:, None], 25).any()


def ckms_arrays(public_data):
    """Prices and quantities, as [subject, observation, good]."""
    rows = pd.read_csv(public_data / "choices" / "ckms2014.csv")
    return [rows[COLUMNS[key]].to_numpy().reshape(-1, 25, 2) for key in ("prices", "quantities")]


def test_ckms_in_the_long_form(public_data):
    table = long_table(zip(*ckms_arrays(public_data), strict=True)).sample(frac=1, random_state=0)
    found = od.solve(od.Preference(table, **LONG_KEYS)).table("subjects")
    found = found.sort_values("subject", key=lambda names: names.astype(str).astype(int))
    expected = pd.read_csv(public_data / "choices" / "ckms2014-expected.csv")
    assert found.garp.tolist() == expected.garp.tolist()
    assert found.ccei.to_numpy() == approx(expected.ccei.to_numpy(), abs=1e-12)


def test_ckms_verdicts_do_not_depend_on_the_numeraire(public_data):
    prices, quantities = (part[:200] for part in ckms_arrays(public_data))
    keys = {"quantities": quantities, "noise": {"std": 1}, "samples": 999, "trials": 0}
    scalings = prices, prices / prices[..., :1], prices / prices.sum(axis=2, keepdims=True)
    first, *others = (od.solve(od.Detect(prices=scaled, **keys)).table("subjects") for scaled in scalings)
    assert first.rejected.sum() > 50
    for other in others:
        assert other.rejected.equals(first.rejected)


def test_the_margin_is_positive_exactly_for_those_who_pass(public_data):
    rows = pd.read_csv(public_data / "choices" / "ckms2014.csv").head(25 * 150)
    found = od.solve(od.Preference(rows, **COLUMNS, measures="min_slack")).table("subjects")
    assert found.garp.equals(found.min_slack > 0) and set(found.status) == {"computed"}


def test_prest(public_data):
    goods = range(1, 7)
    columns = {"prices": [f"price{good}" for good in goods], "quantities": [f"demand{good}" for good in goods]}
    problem = od.Preference(
        public_data / "choices" / "prest-example.csv", **columns, subject="subject", measures="houtman_maks"
    )
    assert [len(record["houtman_maks_removed"]) for record in od.solve(problem).solution["subjects"]] == [0, 1, 3, 2]
