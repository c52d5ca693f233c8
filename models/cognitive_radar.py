"""A radar tracks a target's velocity along two axes with a Kalman filter, and hides how it picks its waveforms.

The target probes it by manoeuvring. A probe is the spectrum of the manoeuvre's covariance, and a response that of the
inverse of the observation noise, which the waveform sets.
"""

import numpy as np
from scipy.linalg import solve_discrete_are

import optdeceive as od

PERSISTENCE = 0.8  # the share of the velocity that lasts one step
MOTION, SEEN = PERSISTENCE * np.eye(2), np.eye(2)
probes = np.random.default_rng(4).uniform(0.2, 2.5, (30, 2)).round(3)


def steady_covariance(probe, response):
    """Of the filter's error, just after an observation."""
    predicted = solve_discrete_are(MOTION.T, SEEN.T, np.diag(probe), np.diag(1 / response))
    return np.linalg.inv(np.linalg.inv(predicted) + np.diag(response))


def precision_gained(probe, response):
    """What the Riccati budget caps: the tracker's precision, over that of the manoeuvre, beyond a blind tracker's."""
    return np.trace(np.diag(probe) @ np.linalg.inv(steady_covariance(probe, response))) - 2 * (1 - PERSISTENCE**2)


def tracking_error(responses, steps=200):
    """The root mean square error of one filter that runs through all the probes."""
    random, velocity, estimate, covariance, errors = np.random.default_rng(0), np.zeros(2), np.zeros(2), np.eye(2), []
    for probe, response in zip(probes.repeat(steps, axis=0), responses.repeat(steps, axis=0), strict=True):
        velocity = MOTION @ velocity + random.normal(0, probe**0.5)
        observed = SEEN @ velocity + random.normal(0, response**-0.5)
        estimate, covariance = MOTION @ estimate, MOTION @ covariance @ MOTION.T + np.diag(probe)
        gain = covariance @ SEEN.T @ np.linalg.inv(SEEN @ covariance @ SEEN.T + np.diag(1 / response))
        estimate, covariance = estimate + gain @ (observed - SEEN @ estimate), covariance - gain @ SEEN @ covariance
        errors.append(velocity - estimate)
    return np.sqrt(np.mean(np.square(errors)))


for budget in ({"family": "linear"}, {"family": "riccati", "persistence": PERSISTENCE, "limit": 2}):
    mask = od.Mask(probes, "cobb-douglas", budget=budget, margin_fraction=0.1, cost="utility", keep_garp=True)
    result = od.solve(mask)
    naive, masked = result.solution["naive_responses"], result.solution["responses"]
    print(f"{budget['family']} budget", result, sep="\n")
    print(f"  tracking error {tracking_error(naive):.3f} before masking, and {tracking_error(masked):.3f} after\n")

most_gained = max(map(precision_gained, probes, masked))
print(f"By the Riccati equation itself, the most precision gained is {most_gained:.6f}, of the limit 2.")
