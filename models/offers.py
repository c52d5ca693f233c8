"""Writes the logs of `instances/offers.yaml`: which reminder a shop sent to each customer, and whether they bought.

`python offers.py FOLDER` also prints the true rates of its candidates.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

CHANNELS = np.array(["email", "sms", "call"])
LOGGER = np.array([0.5, 0.3, 0.2])


def customers(count, random):
    """Each with the channel that a new rule proposes, and their chance of buying after each channel."""
    age = random.integers(18, 80, count)
    region = random.choice(["north", "south"], count)
    chances = np.column_stack([0.15 + 0.1 * (region == "north"), 0.55 - age / 150, age / 150 - 0.1])
    return pd.DataFrame({"age": age, "region": region, "proposed": np.where(age < 50, "sms", "call")}), chances


def logs(count, seed):
    random = np.random.default_rng(seed)
    table, chances = customers(count, random)
    channel = random.choice(len(CHANNELS), count, p=LOGGER)
    bought = random.random(count) < chances[range(count), channel]
    return table.assign(channel=CHANNELS[channel], chance=LOGGER[channel], bought=1 * bought)


def true_rates():
    table, chances = customers(1_000_000, np.random.default_rng(0))
    proposed = table.proposed.to_numpy()[:, None] == CHANNELS
    return {"by age": chances[proposed].mean(), "always call": chances[:, 2].mean(), "at random": chances.mean()}


if __name__ == "__main__":
    logs(2_000, seed=1).to_csv(Path(sys.argv[1]) / "offers-logs.csv", index=False)
    print({name: round(float(rate), 3) for name, rate in true_rates().items()})
