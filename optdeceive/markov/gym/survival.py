"""The actions that put off the end of an episode, so that a trial can reach its last step."""

from typing import Any

import numpy as np
from scipy import sparse

from optdeceive.markov.gym.table import Rows

LOOKAHEAD = 200  # steps
TIE = 1e-9  # two expected lifetimes that differ by less are equal


def safest_actions(rows: Rows, steps: int) -> dict[Any, list[Any]]:
    """For each state, the actions with the longest expected lifetime, by value iteration."""
    states = [state for state, actions in rows.items() if actions]
    numbers = {state: number for number, state in enumerate(states)}
    pairs = [(state, action) for state in states for action in rows[state]]
    owners = np.array([numbers[state] for state, _ in pairs])
    first_pairs = np.searchsorted(owners, np.arange(len(states)))

    entries = [
        (outcome.probability, pair, numbers[outcome.successor])
        for pair, (state, action) in enumerate(pairs)
        for outcome in rows[state][action]
        if not outcome.terminated and outcome.successor in numbers
    ]
    chances, origins, successors = np.array(entries, dtype=float).reshape(-1, 3).T
    going_on = sparse.csr_array((chances, (origins.astype(int), successors.astype(int))), (len(pairs), len(states)))

    lifetimes = np.zeros(len(states))
    for _ in range(min(steps, LOOKAHEAD)):
        by_pair = 1 + going_on @ lifetimes
        lifetimes = np.maximum.reduceat(by_pair, first_pairs)

    safest: dict[Any, list[Any]] = {}
    for pair in np.flatnonzero(~(by_pair < lifetimes[owners] - TIE)):
        state, action = pairs[pair]
        safest.setdefault(state, []).append(action)
    return safest
