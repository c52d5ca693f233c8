"""Recorded rollouts, and holding them against the simulator's own functions in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import CheckFailed
from optdeceive.dynamics.simulator import Simulator

NUDGES = 64


class Paths(NamedTuple):
    """By episode and step. The last cost is the final one. A forbidden path stays where it was forbidden."""

    states: Floats
    actions: Floats
    costs: Floats


def priced(simulator: Simulator, states: Floats, actions: Floats, precision: Any) -> Paths:
    """These paths, with the costs that NumPy gives them."""
    x, u = states.astype(precision), actions.astype(precision)
    costs, live = np.full(states.shape[:2], np.inf), np.ones(len(states), dtype=bool)
    for t in range(simulator.steps + 1):
        if (live := live & (costs[:, t - 1] < np.inf) if t else live).any():
            costs[live, t] = simulator.charged(t, x[live, t], u[live, t] if t < simulator.steps else None)
    return Paths(states, actions, costs)


def _slack(values: Floats, coupling: float = 0.0) -> Floats:
    """For each row: rounding, with room for long formulas."""
    sizes = np.abs(np.where(np.isfinite(values), values, 0)).max(axis=1, keepdims=True)
    return np.finfo(values.dtype).eps ** 0.6 * sizes + coupling * (sizes + sizes.mean())


def _first_wrong(
    function: Callable[..., Floats], arguments: list[Floats], found: Floats, coupling: float
) -> int | None:
    """Where a formula cancels or jumps, it is enough to lie among its values at slightly different arguments."""
    exact = function(*arguments).reshape(len(found), -1)
    if (exact == (found := found.reshape(exact.shape))).all():
        return None
    random, step = np.random.default_rng(0), 16 * np.finfo(exact.dtype).eps
    for row in np.flatnonzero(~((np.abs(exact - found) <= _slack(exact, coupling)) | (exact == found)).all(axis=1)):
        near = [np.tile(part[row], (NUDGES, 1)) for part in arguments]
        for part in near:
            part += step * random.uniform(-1, 1, part.shape) * np.abs(part).max()
        values = np.vstack([function(*near).reshape(NUDGES, -1), exact[row]])
        slack = _slack(values).max() + step * max(1, np.abs(near[0]).max())
        if not ((np.fmin.reduce(values) - slack <= found[row]) & (found[row] <= np.fmax.reduce(values) + slack)).all():
            return int(row)
    return None


@np.errstate(invalid="ignore", over="ignore")
def require_true(simulator: Simulator, paths: Paths, precision: Any, noise: Floats | None = None) -> None:
    """Raise CheckFailed unless every step is the model's. Without the noise, actions need only be possible."""

    def require(name: str, wrong: int | None) -> None:
        if wrong is not None:
            raise CheckFailed(f"step {t} of path {episodes[wrong]} is not what `{name}` gives")

    def first_false(fine: Mask) -> int | None:
        return None if fine.all() else int(np.argmin(fine))

    first_wrong = partial(_first_wrong, coupling=(coupling := simulator.survey.coupling))
    states, actions, costs = (part.astype(precision) for part in paths)
    episodes, t = np.arange(len(states)), 0
    require("start", first_false((states[:, 0] == simulator.start.astype(precision)).all(axis=1)))
    for t in range(simulator.steps):
        x, u, cost = states[episodes, t], actions[episodes, t], costs[episodes, t]
        if noise is None:
            require("reference", first_false(simulator.law(t, x).allows(u, _slack(np.hstack([x, u]), coupling))))
        else:
            require("reference", first_wrong(partial(simulator.act, t), [x, noise[episodes, t]], u))
        require("cost", first_wrong(partial(simulator.charged, t), [x, u], cost))
        if not len(episodes := episodes[allowed := cost < np.inf]):
            return
        require("step", first_wrong(partial(simulator.moved, t), [x[allowed], u[allowed]], states[episodes, t + 1]))
    t = simulator.steps
    require("final_cost", first_wrong(partial(simulator.charged, t), [states[episodes, t]], costs[episodes, t]))
