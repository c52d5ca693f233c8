"""Houtman-Maks and Varian beyond brute force, and at the time limit."""

import signal
import threading

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import LinearConstraint, milp

import optdeceive as od
from optdeceive.preference import removal
from tests.choices import measured, random_choices, tied

BOTH = ["houtman_maks", "varian"]


def by_ordering(prices, quantities):
    """Varian's index from a MILP over linear orders: before[t, s] is 1 if s stands above t."""
    size, savings = len(prices), np.maximum(1 - prices @ quantities.T / (prices * quantities).sum(axis=1)[:, None], 0)
    unit = np.eye(size * size + size)
    before, lost = unit[: size * size].reshape(size, size, -1), unit[size * size :]
    pairs = [(t, s) for t in range(size) for s in range(size) if t != s]
    rows = [
        LinearConstraint([before[t, s] + before[s, t] for t, s in pairs], 1, 1),
        LinearConstraint(
            [
                before[t, s] + before[s, r] + before[r, t]
                for t, s in pairs
                for r in range(size)
                if t < min(s, r) and r != s
            ],
            ub=2,
        ),
        LinearConstraint([lost[t] - savings[t, s] * before[t, s] for t, s in pairs], 0),
    ]
    return (
        1
        - milp(
            lost.sum(axis=0),
            constraints=rows,
            integrality=1 - lost.sum(axis=0),
            bounds=(0, 1),
            options={"mip_rel_gap": 0},
        ).fun
        / size
    )


@pytest.mark.parametrize("seed", range(3))
def test_varian_against_another_formulation(seed):
    data = random_choices(13, seed, 2)
    assert measured(*data, "varian")["varian"] == approx(by_ordering(*data), abs=1e-6)


def test_branch_and_bound_agrees_with_the_milp(monkeypatch):
    data = [random_choices(40, seed, 2 + seed % 4) for seed in range(8)] + [tied(seed, 40) for seed in range(40)]
    exact = [measured(*one, BOTH) for one in data]
    monkeypatch.setattr(removal, "SMALL", 0)
    for one, record in zip(data, exact, strict=True):
        other = measured(*one, BOTH)
        assert other["status"] == record["status"] == "computed"
        assert (other["houtman_maks_kept"], other["varian"]) == approx(
            (record["houtman_maks_kept"], record["varian"]), abs=1e-9
        )


@pytest.mark.parametrize("limit", [1e-6, 0.5])
def test_the_time_limit_keeps_every_answer(limit):
    data = [random_choices(size, size) for size in (400, 12, 20)]
    prices, quantities = zip(*data, strict=True)
    problem = od.Preference(prices=prices, quantities=quantities, measures=["ccei", *BOTH])
    result = od.solve(problem, time_limit=limit)
    hard, *easy = result.solution["subjects"]
    assert result.status == "feasible" and "not proved exact for subject '0'." in result.message
    assert hard["statuses"] == {
        "garp": "computed",
        "ccei": "computed",
        "houtman_maks": "feasible",
        "varian": "feasible",
    }
    assert 60 < hard["houtman_maks_kept"] < hard["houtman_maks_bound"] < 300
    assert str(result).count("mean at least") == 2
    assert hard["ccei"] < hard["varian"] < hard["varian_bound"] < 1
    kept = np.delete(np.arange(400), hard["houtman_maks_removed"])
    assert measured(prices[0][kept], quantities[0][kept], "garp")["garp"]
    for record, one in zip(easy, data[1:], strict=True):
        assert record | {"subject": "all"} == measured(*one, ["ccei", *BOTH])
    assert od.verify(problem, result.to_dict())


def test_too_many_observations_on_cycles_are_refused(monkeypatch):
    monkeypatch.setattr(removal.limits, "ENTANGLED", 50)
    with pytest.raises(od.InputError, match="over the limit of 50"):
        measured(*random_choices(200, 0), "varian")


def test_ctrl_c_stops_the_milp():
    def interrupt_soon(stage):
        if "total loss" in stage and not timer.ident:
            timer.start()

    timer, (prices, quantities) = (
        threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)),
        random_choices(300, 0),
    )
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            measured(prices, quantities, "varian", progress=interrupt_soon, time_limit=60)
    finally:
        signal.signal(signal.SIGINT, earlier)
