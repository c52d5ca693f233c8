import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, linalg, signal

import optdeceive as od
from tests.plants import dense_errors

KEYS = {"process_noise": 0.2, "sensor_noise": 0.01, "epsilon": 0.3, "horizon": 15}
DT = 0.05
# Each is in continuous time, with whether an attacker of all its sensors can drive the error without limit.
CONTINUOUS = {
    "lag": ([[-2]], False),
    "random walk": ([[0]], True),
    "spring": ([[0, 1], [-4, -0.8]], False),
    "soft spring": ([[0, 1], [-0.25, 0]], True),
    "double integrator": ([[0, 1], [0, 0]], True),
    "turned double integrator": ([[0.3, -0.1], [0.9, -0.3]], True),
    "motor": ([[0, 1], [0, -0.5]], True),
    "stiff motor": ([[-10, 1], [-0.02, -2]], False),
    "pendulum": ([[0, 1], [9.81, -0.1]], True),
    "slow pendulum": ([[0, 1], [0.25, 0]], True),
    "cart and pole": ([[0, 1, 0, 0], [0, -0.18, 2.67, 0], [0, 0, 0, 1], [0, -0.45, 31.2, 0]], True),
    "aircraft's pitch": ([[-0.313, 56.7, 0], [-0.0139, -0.426, 0], [0, 56.7, 0]], True),
    "slow divergence": ([[-0.8, 0.1], [0.2, 0.02]], True),
}
ALSO_DISCRETE = "slow pendulum", "slow divergence"  # each is also a stable plant in discrete time


def fully_sensed(moves, **keys):
    return od.Stealth(moves, np.eye(len(moves)), **KEYS | keys)


def sampled_by_quadrature(rates, dt):
    rates = np.array(rates, dtype=float)
    noise, _ = integrate.quad_vec(lambda t: linalg.expm(rates * t) @ linalg.expm(rates * t).T, 0, dt, epsrel=1e-12)
    return {
        "A": linalg.expm(rates * dt),
        "C": np.eye(len(rates)),
        "process_noise": KEYS["process_noise"] * noise,
        "sensor_noise": KEYS["sensor_noise"] / dt * np.eye(len(rates)),
    }


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_plant_is_sampled_exactly(name):
    rates, attackable = CONTINUOUS[name]
    result = od.solve(fully_sensed(rates, dt=DT, discrete=False if name in ALSO_DISCRETE else None))
    expected = dense_errors(sampled_by_quadrature(rates, DT), range(len(rates)), 0.3, 15)
    assert result.objective == approx(expected, rel=1e-7)
    assert result.metrics["attackable"] == attackable
    assert "continuous: A and both noises are sampled every 0.05" in str(result)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_plant_without_dt_is_refused(name):
    with pytest.raises(od.InputError, match=r"A: it looks like a matrix in continuous time.*`dt`.*`discrete: true`"):
        fully_sensed(CONTINUOUS[name][0])


def test_a_stiff_plant_beside_the_closed_form():
    rates = np.array([-1e6, -1.0])
    plant = {
        "A": np.diag(np.exp(rates)),
        "C": np.eye(2),
        "process_noise": np.diag(0.2 * np.expm1(2 * rates) / (2 * rates)),
        "sensor_noise": 0.01 * np.eye(2),
    }
    result = od.solve(fully_sensed(np.diag(rates), dt=1))
    assert result.objective == approx(dense_errors(plant, [0, 1], 0.3, 15), rel=1e-8)


def test_a_shorter_dt_tends_to_the_kalman_bucy_filter():
    # A random walk's steady gain is √(q / r), so an attack of length T gains √(2 KL q T).
    result = od.solve(fully_sensed([[0]], dt=1e-3, horizon=2_000))
    assert result.objective == approx(math.sqrt(-2 * math.log(1 - 0.09) * 0.2 * 2), rel=1e-6)


@pytest.mark.parametrize(
    "moves",
    [
        [[0.5]],
        [[3]],
        [[-0.5]],
        [[1, 0.1], [0, 1]],
        [[0, 1], [-0.5, 1.2]],
        [[0.9, 0.5], [0, 0]],
        [[0.9, 0], [0, -1.1]],
        [[0, -1], [1, 0]],
    ],
)
def test_a_discrete_plant_needs_no_key(moves):
    problem = fully_sensed(moves)
    assert "discrete: A is one step" in str(od.solve(problem))
    assert problem.fingerprint == fully_sensed(moves, discrete=True, dt=2).fingerprint


def test_a_doubt_that_changes_no_verdict_is_in_the_summary():
    assert "though it looks continuous" in str(od.solve(fully_sensed([[-0.5]])))
    assert "looks continuous" not in str(od.solve(fully_sensed([[-0.5]], discrete=True)))


def test_a_delay_line_can_be_declared_discrete(work):
    delay = {"A": [[0, 1], [0, 0]], "C": np.eye(2), "process_noise": 0.2 * np.eye(2), "sensor_noise": 0.01 * np.eye(2)}
    result = od.solve(fully_sensed(delay["A"], discrete=True))
    assert result.objective == approx(dense_errors(delay, [0, 1], 0.3, 15))
    assert not result.metrics["attackable"]


@pytest.mark.parametrize(
    "moves",
    [
        [[0.95, 0.1], [0, 0.9]],
        [[0.9]],
        [[1e-5]],
        [[0.9, 0.1], [0, 0.45]],
        [[0.9, 0.5], [0, 0]],
        [[0, 1], [0.3, 0.5]],
        [[0.05, 0.8], [-0.8, 0.05]],
        linalg.expm(0.1 * np.array(CONTINUOUS["stiff motor"][0])),
    ],
)
def test_a_sampled_plant_with_its_sampling_time_is_not_sampled_again(moves):
    with pytest.raises(od.InputError, match=r"as if it were sampled already.*`discrete: true`.*`discrete: false`"):
        fully_sensed(moves, dt=0.1)
    assert not od.solve(fully_sensed(moves, dt=0.1, discrete=True)).metrics["attackable"]
    assert od.solve(fully_sensed(moves, dt=0.1, discrete=False)).metrics["attackable"]


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("dt", [0.01, 0.1, 1])
def test_dt_never_reverses_the_verdict_on_a_sampled_plant(name, dt):
    rates, attackable = CONTINUOUS[name]
    moves = linalg.expm(dt * np.array(rates))
    try:
        problem = fully_sensed(moves, dt=dt)
    except od.InputError:
        problem = fully_sensed(moves, dt=dt, discrete=True)
    assert od.solve(problem).metrics["attackable"] == attackable


@pytest.mark.parametrize(
    ("moves", "hinted"),
    [
        ([[0, 1], [-0.25, 0.2]], True),
        ([[0.1, 0.5], [-0.5, 0.1]], True),
        ([[0, 1, 0], [0, 0, 1], [0.02, -0.1, 0.1]], True),
        ([[0.9, 0.1], [0, 0.45]], False),
        ([[1, 0.1], [0, 1]], False),
    ],
)
def test_a_plant_that_makes_sense_in_both_times_has_a_hint(moves, hinted):
    assert ("give dt and discrete: false" in str(od.solve(fully_sensed(moves)))) == hinted
    assert "give dt" not in str(od.solve(fully_sensed(moves, discrete=True)))


@pytest.mark.parametrize("dt", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    ("rates", "attackable"),
    [
        ([[-1e-6, 0], [0, -100]], False),
        ([[-1e-6, 0], [0, -1e4]], False),
        ([[-1e-4]], False),
        ([[-1e-5, 1], [-1, -1e-5]], False),
        ([[-1e-5, 1], [0, -1e-5]], False),
        ([[-1e-6, 0], [0, 0]], True),
        ([[-1e-17, 0], [0, -1]], True),
        *CONTINUOUS.values(),
    ],
)
def test_the_verdict_on_a_continuous_plant_does_not_depend_on_dt(rates, attackable, dt):
    metrics = od.solve(fully_sensed(rates, dt=dt, discrete=False, protect=True)).metrics
    assert metrics["attackable"] == attackable
    assert (metrics["protection_cost"] > 0) == attackable


def test_dt_is_part_of_the_hash():
    variants = [{"dt": 0.1}, {"dt": 0.2}, {"discrete": True}]
    assert len({fully_sensed([[-2]], **keys).fingerprint for keys in variants}) == 3


@pytest.fixture(params=["scipy", "control"])
def state_space(request):
    make = signal.StateSpace if request.param == "scipy" else pytest.importorskip("control").ss
    return lambda moves, **timing: make(moves, [[0], [1]], np.eye(2), [[0], [0]], **timing)


def test_a_continuous_system(state_space):
    rates = CONTINUOUS["spring"][0]
    problem = od.Stealth(system=state_space(rates), dt=DT, **KEYS)
    assert problem.fingerprint == fully_sensed(rates, dt=DT).fingerprint
    assert od.Stealth(state_space(rates), dt=DT, **KEYS).fingerprint == problem.fingerprint
    assert od.solve(problem.replace(epsilon=0.1)).objective < od.solve(problem).objective


@pytest.mark.parametrize(("dt", "words"), [(0.1, "A is one step of 0.1\n"), (True, "A is one step\n")])
def test_a_discrete_system_is_believed(state_space, dt, words):
    delay = [[0, 1], [0, 0]]
    problem = od.Stealth(system=state_space(delay, dt=dt), **KEYS)
    assert problem.fingerprint == fully_sensed(delay, discrete=True).fingerprint
    assert words in str(od.solve(problem))


@pytest.mark.parametrize(
    ("timing", "keys", "message"),
    [
        ({}, {}, "dt: the plant is in continuous time"),
        ({}, {"discrete": True}, "discrete: the system is in continuous time"),
        ({"dt": 0.1}, {"dt": 0.2}, "dt: the system is already sampled every 0.1"),
        ({"dt": 0.1}, {"C": np.eye(2)}, "C: this key does not go with `system`"),
        ({"dt": 0.1}, {"A": np.eye(2)}, "exclude each other"),
    ],
)
def test_keys_that_contradict_a_system(state_space, timing, keys, message):
    with pytest.raises(od.InputError, match=message):
        od.Stealth(system=state_space(0.5 * np.eye(2), **timing), **KEYS, **keys)


def test_an_open_time_base_and_labels_of_python_control():
    control = pytest.importorskip("control")
    system = control.ss(CONTINUOUS["motor"][0], [[0], [1]], np.eye(2), 0, dt=None, outputs=["gps", "odo"])
    with pytest.raises(od.InputError, match="looks like a matrix in continuous time"):
        od.Stealth(system=system, **KEYS)
    by_name = od.Stealth(system=system, dt=DT, **KEYS | {"sensor_noise": pd.Series({"odo": 1, "gps": 4})})
    assert by_name.fingerprint == fully_sensed(system.A, dt=DT, sensor_noise=[4, 1]).fingerprint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"system": signal.TransferFunction([1], [1, 1])}, "is not a linear state-space system"),
        ({"system": "plant.mat"}, "is not a linear state-space system"),
        ({"A": -1, "C": 1, "dt": 0}, "dt: 0 is not allowed"),
        ({"A": -1e-6, "C": 1, "dt": 1e-9}, "dt: a mode of A decays at the rate 1e-06, which rounding hides"),
        ({"A": 5, "C": 1, "dt": 1000}, "dt: the plant overflows"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(od.InputError, match=message):
        od.Stealth(**KEYS, **keys)
