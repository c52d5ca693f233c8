"""Writes the starter of `evaluate`: logs of a machine that wears, and four ways to look after it.

`python maintenance.py FOLDER` also prints the true returns, which the logs are meant to reveal.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

STATES, ACTIONS, WEEKS = ["good", "worn", "poor", "broken"], ["run", "service", "replace"], 6
RUN = [[0.7, 0.3, 0, 0], [0, 0.6, 0.35, 0.05], [0, 0, 0.55, 0.45], [0, 0, 0, 1]]
SERVICE = [[1, 0, 0, 0], [0.9, 0.1, 0, 0], [0.2, 0.6, 0.2, 0], [0, 0, 0.3, 0.7]]
MOVES = np.stack([RUN, SERVICE, [[1, 0, 0, 0]] * 4], axis=1)
REWARDS = np.array([[10, 5, -8], [8, 4, -8], [4, 1, -8], [0, -4, -8]])
LOGGED = np.array([[0.9, 0.1, 0], [0.6, 0.4, 0], [0.35, 0.4, 0.25], [0.1, 0.2, 0.7]])
POLICIES = {"service early": [0, 1, 1, 2], "service late": [0, 0, 1, 2], "run to failure": [0, 0, 0, 2]}
POLICIES |= {"replace early": [0, 2, 2, 2]}


def true_return(choices):
    moves, rewards = MOVES[range(4), choices], REWARDS[range(4), choices]
    return sum(np.linalg.matrix_power(moves, week)[1] @ rewards for week in range(WEEKS))


def logs(episodes, seed):
    random, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        state = 1
        for week in range(WEEKS):
            action = random.choice(3, p=LOGGED[state])
            reward = round(REWARDS[state, action] + random.normal(), 1)
            rows.append((episode, week, STATES[state], ACTIONS[action], reward, LOGGED[state, action]))
            state = random.choice(4, p=MOVES[state, action])
    return pd.DataFrame(rows, columns=["episode", "step", "state", "action", "reward", "probability"])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    logs(300, seed=1).to_csv(folder / "maintenance-logs.csv", index=False)
    rows = [(name, state, ACTIONS[at]) for name, own in POLICIES.items() for state, at in zip(STATES, own, strict=True)]
    pd.DataFrame(rows, columns=["policy", "state", "action"]).to_csv(folder / "maintenance-policies.csv", index=False)
    print({name: round(float(true_return(choices)), 2) for name, choices in POLICIES.items()})
