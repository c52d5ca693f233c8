"""Plants, and the worst attack on them by the dense generalised eigenproblem, from the definitions."""

import math

import numpy as np
from scipy import linalg


def random_plant(seed, states=3, sensors=3, radius=0.9):
    rng = np.random.default_rng(seed)
    moves, shaking, blurring = (rng.normal(size=(size, size)) for size in (states, states, sensors))
    return {
        "A": radius * moves / np.abs(np.linalg.eigvals(moves)).max(),
        "C": rng.normal(size=(sensors, states)),
        "process_noise": shaking @ shaking.T + 0.1 * np.eye(states),
        "sensor_noise": blurring @ blurring.T + 0.1 * np.eye(sensors),
        "discrete": True,
    }


def steady_filter(plant):
    moves, outputs, shaking, blurring = (
        np.array(plant[key], float) for key in ("A", "C", "process_noise", "sensor_noise")
    )
    predicted = linalg.solve_discrete_are(moves.T, outputs.T, shaking, blurring)
    spread = outputs @ predicted @ outputs.T + blurring
    return moves, outputs, predicted @ outputs.T @ np.linalg.inv(spread), spread


def dense_errors(plant, compromised, epsilon, horizon, authenticated=(), every_step=False):
    """The worst error at the last step, or the worst of all steps for an attack that is stealthy until then."""
    moves, outputs, gain, spread = steady_filter(plant)
    free = [(t, sensor) for t in range(1, horizon + 1) for sensor in compromised if t not in authenticated]
    if not free:
        return 0.0
    error, errors, shifts = np.zeros((len(moves), len(free))), [], []
    for t in range(1, horizon + 1):
        shift = outputs @ moves @ error
        for column, (step, sensor) in enumerate(free):
            shift[sensor, column] += step == t
        error = moves @ error - gain @ shift
        errors.append(error)
        shifts.append(np.linalg.solve(np.linalg.cholesky(spread), shift))
    most = 0.0
    for t in range(1 if every_step else horizon, horizon + 1):
        if used := sum(step <= t for step, _ in free):
            own, seen = errors[t - 1][:, :used], np.vstack(shifts[:t])[:, :used]
            most = max(most, linalg.eigh(own.T @ own, 0.5 * seen.T @ seen, eigvals_only=True)[-1])
    return math.sqrt(-math.log(1 - epsilon**2) * most)
