import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from tests.plants import dense_errors, random_plant

TRACK = {"A": [[1, 0.3], [0, 1]], "C": [[1, 0]], "sensor_noise": [[1]]}
JOLT = 1.7 * np.outer([0.045, 0.3], [0.045, 0.3])  # a random acceleration in each step: rank one
ROUNDINGS = {
    "3 digits": (np.vectorize(lambda entry: float(f"{entry:.3g}")), 1e-2),
    "5 digits, scaled": (np.vectorize(lambda entry: float(f"{entry * 7:.5g}") / 7), 1e-4),
    "4 decimals": (lambda matrix: matrix.round(4), 1e-3),
    "single precision": (lambda matrix: matrix.astype(np.float32), 1e-6),
}


def solved(plant, horizon=30, **keys):
    return od.solve(od.Stealth(**plant, epsilon=0.3, horizon=horizon, **keys))


def test_a_rounded_covariance_of_rank_one():
    result = solved(TRACK | {"process_noise": [[0.003442, 0.02295], [0.02295, 0.153]]})
    assert result.objective == approx(dense_errors(TRACK | {"process_noise": JOLT}, [0], 0.3, 30), rel=1e-6)
    assert "Rounding left `process_noise` a negative eigenvalue" in result.message
    assert od.verify(result.problem, result.to_dict())


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("seed", range(5))
def test_rounding_a_covariance_of_low_rank_barely_moves_the_answer(seed, rounding):
    rounded, tolerance = ROUNDINGS[rounding]
    inputs = np.random.default_rng(seed).normal(size=(5, 2))
    plant = random_plant(seed, 5) | {"process_noise": inputs @ inputs.T}
    result = solved(plant | {"process_noise": rounded(plant["process_noise"])}, 8)
    assert result.objective == approx(dense_errors(plant, range(3), 0.3, 8), rel=tolerance)


@pytest.mark.parametrize(
    ("written", "tolerance"),
    [
        ([[0.0034, 0.023], [0.023, 0.15]], 0.02),
        ([[0.0, 0.02], [0.02, 0.15]], 0.02),
        ([[0.0034, 0.0229], [0.023, 0.153]], 1e-3),
    ],
)
def test_two_digits_a_variance_rounded_to_zero_and_halves_rounded_apart(written, tolerance):
    expected = dense_errors(TRACK | {"process_noise": JOLT}, [0], 0.3, 30)
    assert solved(TRACK | {"process_noise": written}).objective == approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    "written",
    [[[1, 1.1], [1.1, 1]], [[1, 1.02], [1.02, 1]], [[1e-6, 0.01], [0.01, 1]], [-0.001, 1], [[0, 1], [1, 0]], -1],
)
def test_what_rounding_cannot_explain_is_refused(written):
    with pytest.raises(od.InputError, match="negative eigenvalue, which rounding does not explain"):
        solved(TRACK | {"process_noise": written})


def test_an_exact_sensor():
    plant = {"A": [[1, 0.1], [0, 1]], "C": [[1, 0]], "process_noise": 0.01, "sensor_noise": 0}
    assert solved(plant).objective == approx(0.669058, abs=5e-7)


@pytest.mark.parametrize("compromised", [[0, 1, 2], [0], [1, 2]])
@pytest.mark.parametrize(
    "noise", [np.zeros((3, 3)), np.diag([0, 1, 2.0]), np.ones((3, 3))], ids=["all", "one", "shared"]
)
@pytest.mark.parametrize("seed", range(2))
def test_singular_sensor_noise_beside_the_dense_eigenproblem(seed, noise, compromised):
    plant = random_plant(seed, 4, radius=1.1) | {"sensor_noise": noise}
    result = solved(plant, 10, compromised=compromised)
    assert result.status == "optimal"
    assert result.objective == approx(dense_errors(plant, compromised, 0.3, 10), rel=1e-7)


def test_a_filter_that_makes_no_error_has_defences_detectors_and_a_plot():
    plant = {"A": [[1, 0.1], [0, 1]], "C": np.eye(2), "process_noise": 0.01, "sensor_noise": 0}
    result = solved(plant, protect=True, authenticate={"max_error": 0.1}, simulate={"trials": 200})
    assert result.metrics["usual_error"] == approx(0, abs=1e-8)
    assert od.verify(result.problem, result.to_dict())
    result.plot().canvas.draw()


def test_an_exact_sensor_and_noise_of_rank_one_is_the_limit_of_precise_sensors():
    plant = TRACK | {"process_noise": JOLT}
    nearly = dense_errors(plant | {"sensor_noise": [[1e-13]]}, [0], 0.3, 30)
    assert solved(plant | {"sensor_noise": 0}).objective == approx(nearly, rel=1e-4)


@pytest.mark.parametrize(
    "plant",
    [
        {"A": [[0.9]], "C": [[1], [2]], "process_noise": 1},
        {"A": np.diag([0.9, 0.5]), "C": np.eye(2), "process_noise": [1, 0]},
        {"A": TRACK["A"], "C": np.eye(2), "process_noise": JOLT},
    ],
)
def test_an_exact_reading_that_the_others_predict_is_refused(plant):
    with pytest.raises(od.InputError, match=r"sensor_noise: .*predict an exact one perfectly"):
        solved(plant | {"sensor_noise": 0})
