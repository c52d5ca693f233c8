"""Writes the numeric logs of `instances/tank.yaml`: a leaking tank whose level should be 1.

`python tank.py FOLDER` also prints the true returns of its candidates.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

STEPS = 15
POLICIES = {"slack": ([-0.1, 0.3], 0.1), "firm": ([-0.8, 1.2], 0.1), "flooding": ([0, 3], 0.1)}
LOGGER = [-0.4, 0.75], 0.4


def logs(gains, std, episodes, seed):
    random, parts = np.random.default_rng(seed), []
    level = random.uniform(0, 2, episodes)
    for step in range(STEPS):
        pump = gains[0] * level + gains[1] + std * (noise := random.standard_normal(episodes))
        own = {"level": level, "pump": pump, "reward": -((level - 1) ** 2) - 0.1 * pump**2}
        density = np.exp(-(noise**2) / 2) / (std * (2 * np.pi) ** 0.5)
        parts.append(pd.DataFrame({"episode": range(episodes), "step": step, **own, "probability": density}))
        level = np.maximum(level + 0.5 * pump - 0.2 * np.sqrt(level) + random.normal(0, 0.03, episodes), 0)
    return pd.concat(parts).sort_values(["episode", "step"], ignore_index=True)


def true_return(name):
    return logs(*POLICIES[name], 20_000, seed=0).reward.sum() / 20_000


if __name__ == "__main__":
    logs(*LOGGER, 100, seed=1).to_csv(Path(sys.argv[1]) / "tank-logs.csv", index=False, float_format="%.4g")
    print({name: round(float(true_return(name)), 2) for name in POLICIES})
