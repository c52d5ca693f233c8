"""Masks by their definitions, written apart from the package: plain loops, and SciPy's general solvers."""

import numpy as np
from scipy.optimize import brentq, minimize

W = np.array([0.5, 0.2, 0.3])
# The keys of a family, its value and its gradient, for three goods.
FAMILIES = {
    "power": ({"exponent": 0.3}, lambda b: W @ b**0.3, lambda b: 0.3 * W * b**-0.7),
    "cobb-douglas": ({}, lambda b: np.prod(b**W), lambda b: np.prod(b**W) * W / b),
    "ces": ({"exponent": -1}, lambda b: 1 / (W @ (1 / b)), lambda b: W / b**2 / (W @ (1 / b)) ** 2),
    "log": ({"shift": 0.5}, lambda b: W @ np.log(b + 0.5), lambda b: W / (b + 0.5)),
    "linear": ({}, lambda b: W @ b, lambda b: W),
    "quadratic": ({}, lambda b: W @ b**2, lambda b: 2 * W * b),
}
ROOT = (lambda b: np.sqrt(b).sum(), lambda b: 0.5 / np.sqrt(b))
LINEAR = (lambda a, b: a @ b, lambda a, b: a)
SQUARED = (lambda a, b: ((a * b) ** 2).sum(), lambda a, b: 2 * a * a * b)


def family(name):
    return {"family": name, "weights": W.tolist(), **FAMILIES[name][0]}


def probes(count, goods, seed=1):
    return np.random.default_rng(seed).uniform(0.2, 2.5, (count, goods)).round(4)


def multipliers(probes, responses, utility=ROOT, budget=LINEAR):
    found = []
    for probe, response in zip(probes, responses, strict=True):
        gradient, prices = utility[1](response)[response > 0], budget[1](probe, response)[response > 0]
        found.append(gradient @ prices / (prices @ prices))
    return np.array(found)


def slacks(probes, responses, utility=ROOT, budget=LINEAR, kept=None):
    """The matrix, masked on its diagonal."""
    responses, (value, _), (cost, _) = np.asarray(responses), utility, budget
    slopes = multipliers(probes, responses, utility, budget) if kept is None else kept
    rows = [
        [value(own) + slope * (cost(probe, other) - cost(probe, own)) - value(other) for other in responses]
        for probe, own, slope in zip(probes, responses, slopes, strict=True)
    ]
    return np.ma.array(rows, mask=np.eye(len(probes)))


def least_distance(probes, naive, target, starts, reduce=np.ravel, kept=None):
    """For the square-root utility: the best that SLSQP finds from random starts."""
    best, random = np.inf, np.random.default_rng(0)

    def room(x):
        matrix = slacks(probes, x := x.reshape(naive.shape), kept=kept)
        return np.r_[target - reduce(matrix.compressed()), 1 - (probes * x).sum(axis=1)]

    for start in range(starts):
        first = (naive * np.exp(random.normal(0, 0.5 * bool(start), naive.shape))).ravel()
        given = {"constraints": {"type": "ineq", "fun": room}, "bounds": [(1e-5, None)] * naive.size}
        found = minimize(lambda x: ((x - naive.ravel()) ** 2).sum(), first, method="SLSQP", tol=1e-12, **given)
        best = min(best, found.fun) if room(found.x).min() > -1e-9 else best
    return best


def bundles_on_a_grid(probe, budget=LINEAR, steps=40):
    """Of two goods: every mix, scaled by bisection to spend all, and then to spend less."""
    shares = np.linspace(0, 1, steps + 1)
    full = []
    for share in shares:
        mix = np.array([share, 1 - share]) / probe
        scale = brentq(lambda scale, mix=mix: budget[0](probe, scale * mix) - 1, 0, 100)
        full.append(scale * mix)
    return np.concatenate([part * np.array(full) for part in shares[1:]])


def least_distance_on_a_grid(probes, naive, target, value, kept, budget=LINEAR):
    """For two probes of two goods, with these multipliers: the best of all pairs of bundles on a grid."""
    grids = [bundles_on_a_grid(probe, budget) for probe in probes]

    def lagrangian(k, grid):
        return np.array([value(bundle) - kept[k] * budget[0](probes[k], bundle) for bundle in grid])

    forwards = lagrangian(0, grids[0])[:, None] - lagrangian(0, grids[1])
    backwards = lagrangian(1, grids[1]) - lagrangian(1, grids[0])[:, None]
    first, second = (((grid - own) ** 2).sum(axis=1) for grid, own in zip(grids, naive, strict=True))
    return (first[:, None] + second)[np.maximum(forwards, backwards) <= target].min()


def passes_garp(probes, responses):
    gaps = probes @ responses.T - (probes * responses).sum(axis=1, keepdims=True)
    reach = gaps <= 0
    for via in range(len(probes)):
        reach |= reach[:, [via]] & reach[via]
    return not (reach & (gaps.T < -1e-12)).any()
