import json
import math
from decimal import Decimal, getcontext

import highspy
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import linalg, signal, stats

import optdeceive as od
from tests.plants import dense_errors, random_plant, steady_filter

CAR = {"A": [[1, 0.1], [0, 1]], "C": np.eye(2), "process_noise": 0.01 * np.eye(2), "sensor_noise": np.eye(2)}


def solved(plant, compromised=None, epsilon=0.2, horizon=20, **keys):
    return od.solve(od.Stealth(**plant, compromised=compromised, epsilon=epsilon, horizon=horizon, **keys))


def turned(plant, seed, units=1.0):
    """The same plant in other coordinates."""
    turn = stats.ortho_group.rvs(len(plant["A"]), random_state=seed) * np.reshape(units, (-1, 1))
    back = np.linalg.inv(turn)
    moved = {"A": turn @ plant["A"] @ back, "C": plant["C"] @ back}
    return plant | moved | {"process_noise": turn @ plant["process_noise"] @ turn.T}


@pytest.mark.parametrize("compromised", [[0, 1, 2], [1], [0, 2]])
@pytest.mark.parametrize("radius", [0.7, 1.0, 1.3])
@pytest.mark.parametrize("seed", range(3))
def test_the_dense_eigenproblem_and_a_replay(seed, radius, compromised, kernels):
    result = solved(plant := random_plant(seed, 2 + seed, radius=radius), compromised, horizon=12)
    assert result.status == "optimal" and result.metrics["attackable"] == (radius >= 1 and len(compromised) == 3)
    assert result.objective == approx(dense_errors(plant, compromised, 0.2, 12), rel=1e-8)
    (moves, outputs, gain, spread), error, kl = steady_filter(plant), np.zeros(2 + seed), 0
    attack = np.reshape(result.solution["attack"], (12, 3))
    for forged in attack:
        shift = outputs @ moves @ error + forged
        error, kl = moves @ error - gain @ shift, kl + shift @ np.linalg.solve(spread, shift) / 2
    assert not np.delete(attack, compromised, axis=1).any()
    assert (np.linalg.norm(error), kl) == approx((result.metrics["max_error"], -math.log(1 - 0.04)), rel=1e-7)


@pytest.mark.parametrize("growth", [1.0, 1.05, 2.0, 30.0])
def test_a_scalar_plants_closed_form_at_a_horizon_of_1000(growth):
    result = solved(plant := {"A": [[growth]], "C": [[1]], "process_noise": [[1]], "sensor_noise": [[2]]}, horizon=1000)
    _, _, gain, spread = steady_filter(plant)
    series = math.log10(1000) if growth == 1 else 2000 * math.log10(growth) - math.log10(growth**2 - 1)
    expected = (series + math.log10(-2 * math.log(0.96) * gain.item() ** 2 * spread.item())) / 2
    assert result.status == "optimal" and result.metrics["log10_max_error"] == approx(expected, abs=1e-9)
    assert (result.metrics["max_error"] is None) == (growth == 30) and json.dumps(result.to_dict(), allow_nan=False)
    assert od.verify(result.problem, result.to_dict()) and str(result) and result.plot()


def exact_log10(plant, compromised, epsilon, horizon):
    """For two sensors with one compromised, by the covariance recursion in 700 digits."""
    getcontext().prec = 700
    moves, outputs, gain, spread = (np.vectorize(Decimal)(part) for part in steady_filter(plant))
    forged, safe = compromised, 1 - compromised
    leak = spread[forged, safe] / spread[safe, safe]
    push, sensing = gain[:, [forged]], outputs[[safe]] @ moves
    closed, covariance = moves - (gain[:, [safe]] + leak * push) @ sensing, 0 * moves
    for _ in range(horizon):
        seen = covariance @ sensing.T
        covariance = covariance - seen @ seen.T / (spread[safe, safe] + (sensing @ seen).item())
        covariance = closed @ covariance @ closed.T + push @ push.T * (
            spread[forged, forged] - leak * spread[forged, safe]
        )
    unit = covariance.trace()
    return (
        float(unit.log10()) / 2
        + math.log10(-2 * math.log(1 - epsilon**2) * np.linalg.eigvalsh((covariance / unit).astype(float))[-1]) / 2
    )


@pytest.mark.parametrize(("hidden", "seen"), [(1.5, 0.8), (1.2, 1.6), (-1.1, 1.1), (1.0, 1.0), (0.9, 1.3)])
def test_an_unstable_plant_with_one_safe_sensor_at_a_horizon_of_1000(hidden, seen):
    plant = {"A": np.array([[hidden, 1, 0.3], [0, seen, 1], [0, 0, 0.5]]), "C": np.array([[1, 0.2, 0], [0, 1, 0.5]])}
    plant |= {"process_noise": np.eye(3), "sensor_noise": np.array([[1, 0.4], [0.4, 2]])}
    expected = exact_log10(plant, 0, 0.2, 1000)
    for own in (plant, turned(plant, 1), turned(plant, 2)):
        result = solved(own, [0], horizon=1000)
        assert result.status == "optimal" and result.metrics["attackable"] == (abs(hidden) >= 1)
        assert result.metrics["log10_max_error"] == approx(expected, abs=1e-7)


JORDAN = np.eye(3) + np.eye(3, k=1)
SPIN = np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 0.5]])


@pytest.mark.parametrize(
    ("moves", "safe", "attackable"),
    [
        (JORDAN, [[0, 1, 0]], True),
        (JORDAN, [[0, 0, 1]], True),
        (JORDAN, [[1, 0, 0]], False),
        (0.999 * JORDAN, [[0, 0, 1]], False),
        (np.diag([1.2, 1.2, 0.5]), [[1, 1, 1]], True),  # no single eigenvector of the pair need be the hidden one
        (np.diag([1.2, 1.2, 0.5]), [[1, 1, 1], [1, -1, 0]], False),
        (np.diag([1.2, 1.1, 0.5]), [[1, 1, 1]], False),
        (np.diag([1.0, 0.9995, 0.5]), [[1, 0, 0]], False),
        (SPIN, [[0, 0, 1]], True),
        (SPIN, [[1, 0, 0]], False),
    ],
)
@pytest.mark.parametrize("units", [1.0, [1e-3, 1, 1e3]])
def test_attackable_in_any_coordinates(moves, safe, attackable, units):
    plant = {"A": moves, "C": np.vstack([np.eye(3), safe]), "process_noise": np.eye(3), "sensor_noise": 1}
    for own in (plant, *(turned(plant, seed, units) for seed in range(4))):
        assert solved(own, [0, 1, 2], horizon=3).metrics["attackable"] == attackable


@pytest.mark.parametrize("keys", [{"compromised": []}, {"epsilon": 0}])
def test_no_attack(keys):
    result = solved(CAR, **keys, protect=True, authenticate={"max_error": 1}, simulate={"trials": 100})
    assert (result.status, result.objective, result.metrics["log10_max_error"]) == ("optimal", 0, None)
    assert od.verify(result.problem, result.to_dict()) and str(result) and result.plot()


@pytest.mark.parametrize("solver", ["highs", "clarabel", "scs", "pounce"])
def test_the_program(solver, tmp_path):
    problem = od.Stealth(**random_plant(1), compromised=[0, 2], epsilon=0.3, horizon=8)
    result = od.solve(problem, solver=solver)
    assert result.status == "optimal" and result.objective == approx(od.solve(problem).objective, rel=1e-6)
    (program := problem.program()).write(tmp_path / "attack.mps")
    (highs := highspy.Highs()).readModel(str(tmp_path / "attack.mps"))
    highs.run()
    assert highs.getObjectiveValue() == approx(problem.budget, rel=1e-6)
    (highs := (program := problem.program(direction=[1, 0, 0])).to_highs()).run()
    along = program.result(highs)
    assert along.status == "feasible" and 0 < along.objective < result.objective


@pytest.mark.parametrize("epsilon", [0.05, 0.3, 0.8])
def test_no_detector_gains_more_than_epsilon(epsilon):
    result = solved(CAR, [0], epsilon, 30, simulate={"trials": 6000, "false_alarm": 0.3})
    for name in ("chi2", "cusum", "likelihood"):
        assert result.metrics[f"{name}_false_alarm"] == approx(0.3, abs=0.03)
        assert -0.01 < result.metrics[f"{name}_hit"] - result.metrics[f"{name}_false_alarm"] < epsilon
    best = stats.norm.sf(stats.norm.isf(0.3) - math.sqrt(2 * result.metrics["kl"]))
    assert result.metrics["likelihood_hit"] == approx(best, abs=0.03)
    assert result.certificate["thresholds"][0] == approx(stats.chi2.ppf(0.7 ** (1 / 30), 2), rel=0.02)


def test_forged_results_fail(work):
    saved = json.dumps(od.solve(problem := od.load("spoofed-car.yaml")).to_dict())

    def failures(part, name, change):
        edited = json.loads(saved)
        edited[part][name] = change(edited[part][name])
        return str(od.verify(problem, edited))

    def scaled(factors):
        return lambda steps: {t: {at: own * factors[int(at)] for at, own in row.items()} for t, row in steps.items()}

    assert "and the budget" in failures("solution", "innovations", scaled([1.01] * 4))
    assert "not compromised" in failures("solution", "innovations", scaled([1, 1, 1, 0]))
    assert "solution.attack" in failures("solution", "attack", scaled([2] * 4))
    assert "do not stop the attack" in failures("solution", "protected", lambda _: [1])
    assert "does not suffice" in failures("certificate", "threats", lambda _: [0])
    assert "under the authenticated steps" in failures("solution", "authenticated", lambda steps: steps[2:])
    assert "does not let an attack" in failures("certificate", "patterns", lambda steps: [0] * len(steps))
    assert "fresh episodes" in failures("certificate", "thresholds", lambda old: [0.5 * at for at in old])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": [[1, 0, 0], [0, 1, 0]]}, "A: it is 2 x 3, which is not square"),
        ({"A": [[1, 0], [1]]}, "A: row 1 has 1 numbers, and row 0 has 2"),
        ({"A": [[1, 0], [1, "x"]]}, "A: row 1 holds 'x'"),
        ({"A": np.array([[1, 0], [np.nan, 1]])}, "A: row 1 holds nan"),
        ({"C": [[1, 0, 0]]}, "C: it is 1 x 3, and the plant has 2 states"),
        ({"C": None}, "C: this key is missing"),
        ({"sensor_noise": np.eye(3)}, "sensor_noise: it is 3 x 3, and there are 2 sensors"),
        ({"process_noise": [[1, 2], [2, 1]]}, "process_noise: it is not positive definite: it has a negative"),
        ({"process_noise": [[1, 0.5], [0, 1]]}, "process_noise: it is not symmetric"),
        ({"process_noise": [1, 0]}, "process_noise: the plant has no steady filter: no noise moves"),
        ({"process_noise": 0}, "process_noise: the plant has no steady filter: no noise moves"),
        ({"C": [[0, 1], [0, 2]]}, "C: the plant has no steady filter: no sensor sees"),
        ({"compromised": [2]}, "compromised: there is no sensor 2"),
        ({"epsilon": 1}, "epsilon: 1 is not allowed"),
        ({"horizon": 10**7}, "horizon"),
        ({"protect": {"costs": [1]}}, "protect.costs: there are 2 sensors"),
        ({"harm": 1}, "harm: this key does not go with `A`"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(od.InputError, match=message):
        od.Stealth(**CAR | {"epsilon": 0.1, "horizon": 5} | changes)


def test_noise_on_only_some_states_and_matrices_in_files(work):
    (work / "a.csv").write_text("The plant\n;position;speed\nposition;1;0,1\nspeed;0;1\n")
    plant = CAR | {"process_noise": np.diag([0, 0.01])}
    assert solved(plant | {"A": "a.csv", "process_noise": [0, 0.01]}).objective == approx(
        dense_errors(plant, [0, 1], 0.2, 20)
    )


def test_named_matrices_are_put_in_one_order(work):
    (work / "a.csv").write_text(",p,v\nv,0,0.5\np,1.1,0\n")
    (work / "c.csv").write_text(",V,P\ngps,0,1\nodo,1,0\n")
    plant = {"A": np.diag([1.1, 0.5]), "C": np.eye(2), "process_noise": 1, "sensor_noise": 1}
    assert solved(plant | {"A": "a.csv", "C": "c.csv"}, [0]).objective == solved(plant, [0]).objective


def test_a_verdict_that_rounding_may_have_caused_says_so():
    def result(moves):
        return solved({"A": moves, "C": np.eye(len(moves)), "process_noise": np.eye(len(moves)), "sensor_noise": 1})

    stable = result(linalg.companion(np.poly([127 / 128] * 7)))
    assert not stable.metrics["attackable"] or "may be stable" in stable.message
    assert result(linalg.companion(np.poly([1] * 3))).message is None and result(JORDAN).message is None


@pytest.mark.parametrize(("order", "cutoff", "error"), [(4, 0.01, 22919.8639114), (8, 0.1, 20929.2013234)])
def test_filters_in_companion_form_beside_80_digits(order, cutoff, error):
    moves, _, outputs, _ = signal.tf2ss(*signal.butter(order, cutoff))
    result = od.solve(od.Stealth(moves, outputs, process_noise=0.01, sensor_noise=0.1, epsilon=0.3, horizon=50))
    assert result.objective == approx(error, rel=1e-6)


def test_a_series_of_variances_is_read_by_its_names():
    plant = CAR | {"C": pd.DataFrame(np.eye(2), ["gps", "odo"]), "sensor_noise": pd.Series({"odo": 0.01, "gps": 4})}
    assert solved(plant, [0]).objective == solved(CAR | {"sensor_noise": [4, 0.01]}, [0]).objective
