"""Simulators whose answers are known exactly."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np

import optdeceive as od


@cache
def model(name):
    if name == "unicycle":
        return od.Unicycle().simulator()
    return runpy.run_path(str(Path(__file__).parents[1] / "models" / f"{name}.py"))["simulator"]


def walk(steps=5, **changes):
    parts = {"step": lambda t, x, u: x + u, "cost": lambda t, x, u: x[..., 0] ** 2, "final_cost": None}
    parts |= {"start": [0.0], "reference": lambda t, x: od.Gaussian(0, 1)}
    return od.Simulator(steps=steps, **parts | changes)


def coins(steps, chance, weight, **changes):
    """Each step is free with this chance, and otherwise costs 1."""
    simulator = walk(
        steps, cost=lambda t, x, u: u[..., 0], reference=lambda t, x: od.Categorical([chance, 1 - chance]), **changes
    )
    mean = chance + (1 - chance) * np.exp(-1 / weight)
    value, cost = -weight * steps * np.log(mean), steps * (1 - chance / mean)
    exact = {"value": value, "expected_cost": cost, "kl": (value - cost) / weight}
    return simulator, exact | {
        "zero_cost_probability": (chance / mean) ** steps,
        "reference_cost": steps * (1 - chance),
    }


def linear_quadratic(A, B, K, noise, Q, final, start, steps, weight):
    """x′ = A x + B u with u ~ N(K x, noise), at the cost x·Q x, and the Riccati recursion for it."""

    def value(weight):
        P, constant, closed, spread = final, 0.0, A + B @ K, B @ noise @ B.T
        for _ in range(steps):
            softened = np.eye(len(A)) + 2 * P @ spread / weight
            P, constant = (
                Q + closed.T @ np.linalg.solve(softened, P) @ closed,
                constant + np.linalg.slogdet(softened)[1],
            )
        return start @ P @ start + weight * constant / 2

    simulator = od.Simulator(
        start,
        steps,
        lambda t, x, u: x @ A.T + u @ B.T,
        lambda t, x, u: np.einsum("...i,ij,...j->...", x, Q, x),
        lambda x: ((x @ final) * x).sum(axis=-1),
        lambda t, x: od.Gaussian(x @ K.T, covariance=noise),
    )
    kl = (value(weight * (1 + 1e-5)) - value(weight * (1 - 1e-5))) / (2e-5 * weight)  # by the envelope theorem
    return simulator, {"value": value(weight), "kl": kl, "expected_cost": value(weight) - weight * kl}


def errors_away(result, name, exact):
    """In standard errors. The lower end of `value` is a bound on the optimum, and says nothing of its error."""
    low, high = result.intervals[name]
    if name == "value":
        low = 2 * result.metrics[name] - high
    return abs(result.metrics[name] - exact) / ((high - low) / 4)
