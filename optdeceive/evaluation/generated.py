"""Seeded logs of any size."""

import math
from typing import Any

import numpy as np

from optdeceive.core.labels import Coded
from optdeceive.core.problem import Data
from optdeceive.markov.episodes import Dice
from optdeceive.markov.generated import MOVES, grid

STEPS = 20


def logged_grid(size: int, generator: np.random.Generator) -> dict[str, Any]:
    """A random walk on a grid, in episodes of 20 steps. Each candidate favours a random move in each cell."""
    states, count = max(math.isqrt(size) // 4, 4), -(-size // STEPS)
    (matrix, rewards), names = grid(states, generator), [f"s{state}" for state in range(states)]
    moves, actions = Dice(matrix, generator.random), generator.integers(4, size=(STEPS, count))
    visited: list[Any] = [generator.integers(states, size=count)]
    for action in actions[:-1]:
        visited.append(moves.columns(4 * visited[-1] + action))
    state, action, rows = np.transpose(visited).ravel()[:size], actions.T.ravel()[:size], np.arange(size)
    logs = {"episode": rows // STEPS, "step": rows % STEPS, "state": Coded(names, state)}
    logs |= {"action": Coded(list(MOVES), action), "probability": np.full(size, 0.25)}
    logs |= {"reward": (rewards[state, action] + generator.normal(0, 0.3, size)).round(3)}
    policy, cell, move = np.indices((3, states, 4)).reshape(3, -1)
    chances = np.where(move == generator.integers(4, size=(3, states))[policy, cell], 0.4, 0.2)
    policies: dict[str, Any] = {"policy": Coded(["first", "second", "third"], policy), "state": Coded(names, cell)}
    policies |= {"action": Coded(list(MOVES), move), "probability": chances}
    return {"logs": Data(".csv", logs), "policies": Data(".csv", policies), "discount": 0.95}
