"""The recovered utility, demand, the graph, plots, and budgets that are not linear."""

import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx

import optdeceive as od
from tests.choices import Brute, measured, random_choices, rational, tied

ORDINAL = ["warp", "sarp", "houtman_maks", "utility"]


def solved(prices, quantities, measures="garp"):
    return od.solve(od.Preference(prices=prices, quantities=quantities, measures=measures))


@pytest.mark.parametrize("seed", range(4))
def test_each_choice_maximises_the_utility(seed):
    prices, quantities = rational(30, seed)
    utility, spend = solved(prices, quantities).utility(), (prices * quantities).sum(axis=1)
    others = np.random.default_rng(seed).dirichlet(np.ones(3), (500, 30)) * spend[:, None] / prices
    assert utility(quantities) == approx(utility.levels) and isinstance(utility(quantities[0]), float)
    assert (utility(others) <= utility.levels + 1e-10).all()
    assert utility.demand(prices[4], spend[4]).bundle == approx(quantities[4])


@pytest.mark.parametrize("seed", range(6))
def test_demand_and_its_bounds_against_a_grid(seed):
    prices, quantities = rational(16, seed, 2)
    new, truth, spend = prices[0], quantities[0], prices[0] @ quantities[0]
    utility = solved(prices[1:], quantities[1:]).utility()
    demand, shares = utility.demand(new, spend), np.linspace(0, 1, 801)
    grid = np.c_[shares, 1 - shares] * spend / new
    assert demand.bundle @ new == approx(spend) and utility(demand.bundle) >= utility(grid).max() - 1e-9
    assert (demand.lower <= truth).all() and (truth <= demand.upper).all()
    passes = solved([prices] * len(grid), [np.r_[[bundle], quantities[1:]] for bundle in grid]).table("subjects").garp
    assert np.r_[demand.lower, demand.upper] == approx(np.r_[grid[passes].min(0), grid[passes].max(0)], abs=0.01)


def test_bad_requests():
    utility = solved(*rational(5, 0)).utility()
    for call in (lambda: utility([1, 2]), lambda: utility.demand([1, 0, 1]), lambda: utility.demand([1, 1, 1], -1)):
        with pytest.raises(od.InputError):
            call()
    with pytest.raises(od.NoAnswer, match="fails GARP on the observations"):
        solved(*random_choices(30, 0), "utility").utility()


def test_the_graph():
    for seed in range(30):
        result, ratio = solved(*tied(seed)), np.array(Brute(*tied(seed)).ratio, float)
        graph = result.graph()
        assert {(t, s): (edge["ratio"], edge["strict"]) for t, s, edge in graph.edges(data=True)} == {
            (t, s): (ratio[t, s], ratio[t, s] < 1) for t, s in np.argwhere(ratio <= 1).tolist() if t != s
        }
        assert result.subject()["garp"] or nx.is_path(graph, result.subject()["garp_cycle"] * 2)


def test_plots(work):
    result = od.solve(od.load("shoppers.yaml"))
    titles = [axes.get_title() for axes in result.plot(Figure()).axes]
    assert titles[:2] == ["steady: passes GARP", "careless: fails GARP, CCEI 0.937"] and len(titles) == 6
    axes = result.plot(Figure(), subject="LOYAL").axes[0]
    assert "recovered indifference curves" in axes.get_legend_handles_labels()[1] and axes.get_xlabel() == "tea"
    for data in [*map(tied, range(12)), random_choices(500, 0), rational(300, 0, 2)]:
        solved(*data).plot(Figure()).savefig("plot.png", dpi=20)
    with pytest.raises(od.InputError, match="there are 4 subjects"):
        result.utility()


def test_linear_budgets_as_functions(kernels):
    measures = [*ORDINAL, "ccei", "money_pump", "varian", "min_slack"]
    for seed in range(25):
        prices, quantities = tied(seed)
        budgets = [lambda x, p=p, q=q: p @ (x - q) for p, q in zip(prices, quantities, strict=True)]
        record = od.solve(od.Preference(quantities=quantities, budgets=budgets, measures=measures)).subject()
        expected = {name: value for name, value in Brute(prices, quantities).measures().items() if name != "harp"}
        assert {name: record[name] for name in expected} == approx(expected, abs=1e-9)


def test_curved_budgets_are_linear_in_other_goods():
    prices, squares = rational(20, 0, 2)
    problem = od.Preference(quantities=np.sqrt(squares), budgets=lambda t, x: prices[t] @ x**2, measures=ORDINAL)
    result, points = od.solve(problem), np.random.default_rng(0).uniform(0, 2, (9, 2))
    assert result.utility()(points) == approx(solved(prices, squares).utility()(points**2))
    assert od.verify(problem, result.to_dict()) and result.plot(Figure()).axes[0].get_title() == "passes GARP"
    with pytest.raises(od.InputError, match="harp is defined only for linear budgets"):
        problem.replace(measures="harp")


def test_a_budget_without_an_expenditure_has_only_ordinal_measures():
    prices, logarithms = random_choices(25, 2, 2)
    given = {"quantities": np.exp(logarithms), "budgets": lambda t, x: sum(prices[t] * list(map(math.log, x)))}
    record = od.solve(od.Preference(**given, measures=ORDINAL)).subject()
    assert record["houtman_maks_kept"] == measured(prices, logarithms, ORDINAL)["houtman_maks_kept"] < 25
    assert od.Preference(**given).measures == ("garp",)
    with pytest.raises(od.InputError, match="ccei needs what was spent"):
        od.Preference(**given, measures="ccei")


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        (lambda x: np.nan, "gives nan"),
        (lambda x: x, "one number"),
        (lambda x: -x.sum(), "no more than nothing"),
        (lambda x: 3 * x[0] - 2 * x[1], "less than nothing"),
    ],
)
def test_bad_budgets(budget, message):
    with pytest.raises(od.InputError, match=rf"budgets\[1\]: .*{message}"):
        od.Preference(quantities=[[1, 2], [2, 1]], budgets=[sum, budget])


@pytest.mark.parametrize(("size", "spread", "skew"), [(1000, 0.5, 1), (1000, 0.3, 1), (100, 2, 3), (60, 2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_data_that_force_the_numbers_to_grow_exponentially(size, spread, skew, seed):
    random = np.random.default_rng(seed)
    quantities = np.cumsum(random.exponential(size=(size, 2)) ** skew, axis=0)
    prices = np.exp(spread * random.normal(size=(size, 2)))
    result = solved([prices, prices[:5]], [quantities, quantities[:5]], "utility")
    utility = result.utility("0")
    assert result.status == "computed" and (np.diff(utility(quantities)) > 0).all()
    assert result.utility("1").levels == approx(solved(prices[:5], quantities[:5]).utility().levels)
    for t in range(3, size, size // 6):
        assert utility.demand(prices[t], prices[t] @ quantities[t]).bundle == approx(quantities[t])
        demand = utility.demand(prices[0], spend := prices[0] @ quantities[t] * 1.001)
        line = np.linspace([0, 1], [1, 0], 501) * spend / prices[0]
        assert demand.bundle @ prices[0] == approx(spend) and utility(demand.bundle * (1 + 1e-7)) >= utility(line).max()


def test_labels_count_and_not_positions(work):
    utility = od.solve(od.load("shoppers.yaml")).utility("steady")
    assert (
        utility(pd.Series({"coffee": 1, "tea": 5}))
        == utility(pd.DataFrame({"coffee": [1], "tea": [5]}))[0]
        == utility([5, 1])
    )
    assert utility.demand({"price_coffee": 3, "price_tea": 2}, 20).bundle == approx(utility.demand([2, 3], 20).bundle)
    with pytest.raises(od.InputError, match="Label it 'tea', 'coffee'"):
        utility({"a": 1, "b": 2})
