"""The check refuses wrong answers, even when the result is edited to agree with them."""

import json

import numpy as np
import pytest

import optdeceive as od
from optdeceive.core.problem import Candidate
from optdeceive.io import results
from tests.choices import EXACT, random_choices, rational


@pytest.fixture(scope="module")
def result():
    homothetic = random_choices(20, 5, 3)[0]
    data = random_choices(20, 0, 3), rational(20, 0), (homothetic, 1 / homothetic)
    prices, quantities = zip(*data, strict=True)
    return od.solve(od.Preference(prices=prices, quantities=quantities, measures=[*EXACT, "power"], samples=4000))


def judged(result, **changes):
    return result.problem.judge(Candidate({}, {**result.certificate, **changes}), "exact", 0)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        *((f"{axiom}_cycles", lambda _: [], axiom.upper()) for axiom in EXACT[:4]),
        *((f"{axiom}_cycles", lambda old: [*old, 40, 41], f"does not break {axiom.upper()}") for axiom in EXACT[:4]),
        ("garp_cycles", lambda _: [0], "one cycle after another"),
        ("garp_cycles", lambda _: [0, 60], "out of range"),
        ("ranks", lambda old: old * 0, "do not prove GARP"),
        ("ranks", lambda old: 19 - old, "ranked above it"),
        ("ranks", lambda old: old[1:], "right length"),
        ("harp_potentials", lambda old: old * 0 + 1, "do not prove HARP"),
        ("harp_potentials", lambda old: old * 0, "not positive"),
        ("ccei_cycles", lambda _: [], "worse cycle"),
        ("ccei_ranks", lambda old: 19 - old, "worse cycle"),
        ("pump_cycles", lambda _: [], "better money pump"),
        ("pump_cycles", lambda old: [*old, 20, 21], "not one of revealed preferences"),
        ("pump_potentials", lambda old: -old, "better money pump"),
        ("utility_levels", lambda old: old * 1.01, "utility has no answer"),
        ("utility_slopes", lambda old: old * 0, "utility has no answer"),
        ("houtman_maks_bounds", lambda old: old - 1, "bound of Houtman-Maks"),
        ("varian_bounds", lambda old: old - 1e-6, "bound of Varian"),
        ("min_slack_slopes", lambda old: old - 5, "slopes are not positive"),
        ("min_slack_pairs", lambda old: old * 0, "not on rows"),
        ("power_failures", lambda old: "many", "finite numbers"),
    ],
)
def test_false_evidence(result, name, edit, message):
    forged = judged(result, **{name: edit(result.certificate[name])})
    assert forged.status == "failed" and message in forged.message


@pytest.mark.parametrize("name", ["houtman_maks_ranks", "varian_ranks", "min_slack_levels", "min_slack_weights"])
def test_weak_evidence_proves_less(result, name):
    assert judged(result, **{name: np.roll(result.certificate[name], 1)}).status == "feasible"


def test_every_reported_value_is_verified(result):
    saved = json.dumps(result.to_dict(), allow_nan=False)
    assert "solver-reported" in str(od.verify(result.problem, json.loads(saved)))
    for key, value in result.subject("0").items():
        edited = json.loads(saved)
        edited["solution"]["subjects"][0][key] = value * 1.001 + 1e-6 if isinstance(value, float) else [7]
        assert key in od.verify(result.problem, edited).failures[0]


def test_power_is_drawn_again(result):
    forged = judged(result, power_failures=result.certificate["power_failures"] - [0, 400, 0])
    assert forged.status == "estimate" and "subject '1'" in od.verify(result.problem, forged).failures[0]


def test_large_certificates_go_to_npz(result, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "INLINE_ROWS", 50)
    path = od.save_result(result, tmp_path)
    assert json.loads(path.read_text())["certificate"]["ranks"]["file"] == "ranks.npz"
    assert od.load_result(result.problem, path).utility("1").levels.tolist() == result.subject("1")["utility"]["levels"]


def test_high_levels_hide_no_breach():
    result = od.solve(
        od.Preference(prices=[[1, 1], [1, 2], [2, 1]], quantities=[[1, 1], [2, 2], [5, 5]], measures="utility")
    )
    assert judged(result, utility_levels=[0, 1e10 + 50, 1e10], utility_slopes=[1e11, 1, 1]).status == "failed"
