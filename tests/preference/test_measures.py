"""Every measure and witness, against brute force."""

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from tests.choices import EXACT, Brute, afriat_violation, edges, measured, random_choices, rational, tied

UNIT_FREE = ["garp", "warp", "sarp", "harp", "ccei", "money_pump", "houtman_maks_kept", "varian", "min_slack", "power"]


def solve_panel(data, measures=EXACT, **settings):
    prices, quantities = zip(*data, strict=True)
    return od.solve(od.Preference(prices=prices, quantities=quantities, measures=measures), **settings)


@pytest.mark.parametrize("first", range(0, 240, 40))
def test_tied_data(first, kernels):
    failures = 0
    for seed in range(first, first + 40):
        prices, quantities = tied(seed)
        record, brute = measured(prices, quantities), Brute(prices, quantities)
        expected = brute.measures()
        assert {name: record[name] for name in expected} == approx(expected, abs=1e-9), seed
        assert record["status"] == "computed"
        for axiom in EXACT[:4]:
            assert record[axiom] or getattr(brute, f"breaks_{axiom}")(edges(record[f"{axiom}_cycle"]))
        assert (record["utility"] is not None) == record["garp"]
        if record["garp"]:
            assert afriat_violation(prices, quantities, record["utility"]) < 1e-11
            continue
        failures += 1
        assert brute.pump(edges(record["money_pump_cycle"])) == approx(record["money_pump"])
        assert record["ccei"] == 1 or max(brute.along(edges(record["ccei_cycle"]))) == approx(record["ccei"])
        kept = np.delete(np.arange(len(prices)), record["houtman_maks_removed"])
        assert len(kept) == record["houtman_maks_kept"] and Brute(prices[kept], quantities[kept]).measures()["garp"]
        remaining = np.array(brute.ratio, float) < np.array(record["varian_efficiencies"])[:, None] - 1e-12
        assert not np.linalg.matrix_power(remaining, len(prices)).any()
        assert np.mean(record["varian_efficiencies"]) == approx(record["varian"])
    assert failures >= 4


def test_a_cycle_of_three_with_no_pair(kernels):
    prices, quantities = np.array([[2, 1, 3], [3, 2, 1], [1, 3, 2]]), np.eye(3, dtype=int)
    record = measured(prices, quantities)
    assert record["warp"] and not record["sarp"] and sorted(record["garp_cycle"]) == [0, 1, 2]
    assert (record["ccei"], record["money_pump"], record["varian"]) == approx((0.5, 0.5, 2.5 / 3))


@pytest.mark.parametrize("seed", range(12))
def test_units_and_order_change_nothing(seed):
    random = np.random.default_rng(seed)
    prices, quantities = tied(seed, 14) if seed % 3 else random_choices(30, seed, 3)
    order, unit = random.permutation(len(prices)), 10 ** random.uniform(-6, 6, prices.shape[1])
    changed = [(prices * factor, quantities) for factor in (1e-9, 0.1, 7.3, 1e9)]
    changed += [(prices * unit, quantities / unit), (prices[order], quantities[order])]
    by_row = (prices * 10 ** random.uniform(-9, 9, (len(prices), 1)), quantities)
    first, *others, last = solve_panel([(prices, quantities), *changed, by_row], [*EXACT, "power"]).solution["subjects"]
    for record in [*others, last | {"money_pump": first["money_pump"]}]:
        assert [record[name] for name in UNIT_FREE] == approx([first[name] for name in UNIT_FREE], abs=1e-9)
        assert record["statuses"] == first["statuses"]


def test_the_money_pump_among_expenditures_of_every_size(kernels):
    for seed in range(60):
        prices, quantities = random_choices(5, seed, 2)
        prices = prices * 10.0 ** np.random.default_rng(seed).choice([-9, 0, 9], (5, 1))
        expected = Brute(prices, quantities).measures()["money_pump"]
        assert measured(prices, quantities, "money_pump")["money_pump"] == approx(expected, abs=1e-10)


def test_harp_holds_for_one_ray_at_any_income():
    incomes = 10.0 ** np.arange(-8, 9)[:, None]
    assert measured(np.tile([0.3, 0.7], (17, 1)), incomes * [0.1, 0.9], "harp")["harp"]
    prices = random_choices(300, 0)[0]
    assert measured(prices, [0.1, 0.2, 0.3, 0.15, 0.25] / prices * np.linspace(1, 9, 300)[:, None], "harp")["harp"]
    assert not measured(*rational(300, 0), "harp")["harp"]


def test_rounding_is_neither_a_preference_nor_another_bundle():
    record = measured([[1, 2], [2, 1], [1, 1]], [[0.1 + 0.2, 0.7], [0.3, 0.7], [0.3, 0.1 + 0.6]])
    assert all(record[axiom] for axiom in EXACT[:4]) and record["min_slack"] is None


@pytest.mark.parametrize("goods", [2, 5])
def test_afriat_numbers_stay_modest(goods):
    prices, quantities = rational(1500, goods, goods)
    numbers = measured(prices, quantities, "utility")["utility"]
    assert afriat_violation(prices, quantities, numbers) < 1e-11 and max(numbers["multipliers"]) < 10


def test_a_panel_is_its_subjects_alone_at_any_number_of_threads():
    data = [(random_choices if seed % 2 else rational)(1 + seed % 30, seed, 3) for seed in range(400)]
    measures = [name for name in EXACT if name != "min_slack"] + ["power"]
    together, single = (solve_panel(data, measures, threads=threads).solution["subjects"] for threads in (None, 1))
    assert list(together) == list(single)
    for seed in range(0, 400, 37):
        alone = measured(*data[seed], measures)
        assert [together[seed].get(name) for name in UNIT_FREE] == approx([alone.get(name) for name in UNIT_FREE])


def test_power_on_two_crossing_budgets():
    """Each chooser is inside the other budget for a third of the shares."""
    problem = od.Preference(
        prices=[[1, 2, 0], [2, 1, 0]], quantities=[[1, 0, 5], [0, 1, 0]], measures="power", samples=40_000
    )
    result = od.solve(problem, seed=3)
    assert (result.status, result.seed) == ("estimate", 3)
    assert result.subject()["power"] == approx(1 / 9, abs=0.006)
    assert result.intervals["mean_power"] == [result.subject()["power_low"], result.subject()["power_high"]]
    assert measured([[1, 1], [1, 1]], [[1, 1], [3, 2]], "power")["power"] == 0


def test_power_counts_cycles_that_are_not_pairs():
    prices, samples = random_choices(6, 1, 4)[0], 20_000
    shares = np.random.default_rng(0).dirichlet(np.ones(4), (samples, 6))
    cheaper = np.einsum("tg,nsg->nts", prices, shares / prices) < 1 - 1e-9
    expected = np.linalg.matrix_power(cheaper, 6).any(axis=(1, 2)).mean()
    problem = od.Preference(prices=prices, quantities=shares[0] / prices, measures="power", samples=samples)
    assert od.solve(problem).subject()["power"] == approx(expected, abs=0.015)


def test_progress_names_the_stage():
    stages = []
    solve_panel([random_choices(25, seed) for seed in range(600)], "varian", progress=stages.append)
    assert "Varian: 100%" in stages and stages[-1] == "checking"
