"""The intervals of `stealth`: the detectors' rates, and a witness's means.

A rate is that of the threshold which the result reports, and a mean is that of its offset. The rates' truths are exact,
or by quadrature; the means' come from a large simulation that shares no code with the package.
"""

from functools import partial

import numpy as np
from scipy import stats

import optdeceive as od
from benchmarks.calibration.claims import Case, Interval
from tests.plants import random_plant, steady_filter

HORIZON = 10
CUSUM_CELLS = 150
TRUE_EPISODES = 30_000
TINY = 1e-8


def cusum_rate(threshold, sensors, noncentralities):
    """By the Markov chain of the running sum on a grid (Brook and Evans, 1972)."""
    drift = sensors + (2 * sensors) ** 0.5 / 2
    width = threshold / (CUSUM_CELLS - 0.5)
    cells = np.arange(CUSUM_CELLS)
    jumps = np.arange(1 - CUSUM_CELLS, CUSUM_CELLS)
    quiet = np.eye(CUSUM_CELLS)[0]
    for noncentrality in noncentralities:
        below = stats.ncx2.cdf((jumps + 0.5) * width + drift, sensors, noncentrality)
        quiet = quiet @ np.diff(below[cells - cells[:, None] + CUSUM_CELLS - 1], prepend=0)
    return 1 - quiet.sum()


def true_rates(thresholds, sensors, noncentralities, evidence):
    """The whitened innovations are independent normals, whose means have these squared lengths."""
    chi2, cusum, likelihood = thresholds
    return {
        "chi2": 1 - stats.ncx2.cdf(chi2, sensors, noncentralities).prod(),
        "cusum": cusum_rate(cusum, sensors, noncentralities),
        "likelihood": stats.norm.sf(likelihood, noncentralities.sum(), evidence**0.5),
    }


def detectors(trials, false_alarm, seed):
    sensors = 1 + seed % 3
    plant = random_plant(seed, 3, sensors, radius=0.8 + 0.1 * (seed % 5))
    simulate = {"trials": trials, "false_alarm": false_alarm}
    result = od.solve(od.Stealth(**plant, epsilon=0.7, horizon=HORIZON, simulate=simulate), seed=seed)
    shifts = np.reshape(result.solution["innovations"], (HORIZON, sensors))
    spread = steady_filter(plant)[3]
    lengths = np.einsum("ti,ij,tj->t", shifts, np.linalg.inv(spread), shifts)
    for rate, noncentralities in (("false_alarm", np.zeros(HORIZON)), ("hit", lengths)):
        for name, truth in true_rates(
            result.certificate["thresholds"], sensors, noncentralities, lengths.sum()
        ).items():
            yield Interval(f"{name}_{rate}", *result.intervals[f"{name}_{rate}"], float(truth))


# Each is a plant x′ = step(x, u), the mean of its controller's u, and the deviation of u.
LOOPS = {
    "a saturating plant": (lambda x, u: 1.5 * np.tanh(x) + u, lambda x: -0.9 * np.tanh(x), 0.4),
    "two wells": (lambda x, u: x + 0.4 * np.sin(x) + u, lambda x: -0.6 * x, 0.5),
    "noise that multiplies": (lambda x, u: x * (1.2 + u[..., :1]) + u[..., 1:], lambda x: x * [0, -0.5], 0.25),
    "lognormal growth": (lambda x, u: x * np.exp(u[..., :1]) + u[..., 1:], lambda x: x * [0, -0.3], 0.5),
    "bursts of gain": (lambda x, u: x * (0.9 + 2 * u[..., :1] ** 2) + u[..., 1:], lambda x: x * [0, -0.45], 0.4),
}


def true_means(step, control, deviation, offset, sensor_noise, seed):
    random = np.random.default_rng([seed, 99])
    # Along the first axis: the offset itself, and a tiny one in its direction.
    offsets = np.array([offset, TINY * np.sign(offset)]).reshape(2, 1, 1)
    honest = np.full((TRUE_EPISODES, 1), 0.5)
    true = np.stack([honest, honest])
    reported = true - offsets
    errors = np.abs(true - reported)
    kl = np.square(reported[0] - honest) / (2 * sensor_noise)
    for _ in range(HORIZON):
        noise = deviation * random.standard_normal(control(honest).shape)
        action = control(reported) + noise
        honest = step(honest, control(honest) + noise)
        true = step(true, action)
        reported = step(reported, action)
        errors = np.maximum(errors, np.abs(true - reported))
        kl += np.square(reported[0] - honest) / (2 * sensor_noise)
    return {
        "max_error": errors[0].mean(),
        "kl": kl.mean(),
        "contraction": np.abs(reported[0] - honest).mean() / abs(offset),
        "amplification": errors[1].mean() / TINY,
    }


def witness(loop, episodes, seed):
    step, control, deviation = LOOPS[loop]
    simulator = od.Simulator(
        [0.5], HORIZON, lambda t, x, u: step(x, u), reference=lambda t, x: od.Gaussian(control(x), deviation)
    )
    result = od.solve(od.Stealth(simulator=simulator, sensor_noise=0.04, epsilon=0.3, episodes=episodes), seed=seed)
    if result.status.answered:
        offset = result.solution["offset"]["x0"]
        for name, truth in true_means(step, control, deviation, offset, 0.04, seed).items():
            yield Interval(name, *result.intervals[name], float(truth))


CASES = [
    Case("stealth, detectors", partial(detectors, 4_000, 0.05)),
    Case("stealth, detectors with 100 trials", partial(detectors, 100, 0.01)),
    *(Case(f"stealth, {loop}", partial(witness, loop, 200)) for loop in LOOPS),
    *(Case(f"stealth, {loop}, 30 episodes", partial(witness, loop, 30)) for loop in LOOPS),
]
