"""Logs of one-step decisions and of episodes with features, each with its candidates' true returns."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

TRUTH_ROWS = 400_000


class Study(NamedTuple):
    keys: dict[str, Any]  # of od.Evaluate
    truths: dict[str, float]
    logged: float  # the true return of the logging policy


def draw(probabilities, rng):
    """An action for each row."""
    below = probabilities.cumsum(axis=1)
    return (below[:, :-1] < rng.random((len(below), 1))).sum(axis=1)


def own_states(seed, rows=5_000, arms=4):
    """Every row is a state of its own. Its liked arm is clicked 80% of the time, and any other 20%."""
    rng = np.random.default_rng(seed)
    liked, action = rng.integers(arms, size=(2, rows))
    reward = 1.0 * (rng.random(rows) < np.where(action == liked, 0.8, 0.2))
    logs = pd.DataFrame({"state": range(rows), "action": action, "reward": reward, "probability": 1 / arms})
    choices = {"good": liked, "bad": (liked + 1) % arms}
    tables = [pd.DataFrame({"policy": name, "state": range(rows), "action": own}) for name, own in choices.items()]
    return Study(
        {"logs": logs, "policies": pd.concat(tables), "horizon": 1}, {"good": 0.8, "bad": 0.2}, 0.2 + 0.6 / arms
    )


def confounded(seed, rows=4_000, on_action=2.0, on_reward=2.0):
    """The severe cases get the drug, which adds 0.5, and do worse. The logs have no probabilities."""
    rng = np.random.default_rng(seed)
    severity = rng.normal(size=rows)
    treated = rng.random(rows) < expit(on_action * severity)
    logs = pd.DataFrame({"state": rng.choice(["young", "old"], rows), "action": np.where(treated, "drug", "none")})
    logs["reward"] = 0.5 * treated - on_reward * severity + rng.normal(size=rows)
    logs["severity"] = severity
    policies = {action: {"young": action, "old": action} for action in ("drug", "none")}
    return Study({"logs": logs, "policies": policies, "horizon": 1}, {"drug": 0.5, "none": 0.0}, 0.25)


class Contextual:
    """Normal features, a softmax logger, and a mean reward that no line fits."""

    def __init__(self, seed, features=10, arms=10, greed=1.0, outcome="normal"):
        rng = np.random.default_rng(seed)
        self.slopes, self.habits = rng.normal(size=(2, features, arms)) / features**0.5
        self.greed = greed
        self.outcome = outcome
        self.names = [f"x{at}" for at in range(features)]
        self.policies = {
            "greedy": lambda x: (x @ self.slopes).argmax(axis=1),
            "soft": lambda x: softmax(2 * x @ self.slopes, axis=1),
            "contrary": lambda x: (x @ self.slopes).argmin(axis=1),
        }
        x = rng.normal(size=(TRUTH_ROWS, features))
        self.truths = {name: self._worth(x, policy(x)) for name, policy in self.policies.items()}
        self.logged = self._worth(x, self.logger(x))

    def logger(self, x):
        return softmax(self.greed * x @ self.habits, axis=1)

    def means(self, x):
        score = x @ self.slopes + 0.5 * np.sin(2 * x[:, :1])
        return {"normal": score, "click": expit(0.5 * score - 5.5), "revenue": np.exp(0.4 * score)}[self.outcome]

    def _worth(self, x, answer):
        probabilities = answer if answer.ndim == 2 else np.eye(self.slopes.shape[1])[answer]
        return (probabilities * self.means(x)).sum(axis=1).mean()

    def study(self, seed, rows):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, len(self.names)))
        probabilities = self.logger(x)
        action = draw(probabilities, rng)
        mean = self.means(x)[np.arange(rows), action]
        if self.outcome == "normal":
            reward = mean + rng.normal(size=rows)
        elif self.outcome == "click":
            reward = 1.0 * (rng.random(rows) < mean)
        else:  # one in ten buys, for a log-normal sum
            reward = 10 * mean * (rng.random(rows) < 0.1) * rng.lognormal(-0.5, 1, rows)
        logs = pd.DataFrame(x, columns=self.names)
        logs = logs.assign(arm=action, reward=reward, probability=probabilities[np.arange(rows), action])
        keys = {"logs": logs, "policies": self.policies, "states": self.names, "actions": "arm", "horizon": 1}
        return Study(keys, self.truths, self.logged)


class Stock:
    """A shop orders 0, 1 or 2 units each day, and sees its stock and a forecast. It may close early."""

    ORDERS = np.array(["none", "small", "large"])

    def __init__(self, days=5):
        self.days = days
        self.policies = {"careful": self._careful, "lazy": lambda x: self._table(np.tile([0.7, 0.2, 0.1], (len(x), 1)))}
        self.truths = {name: self._mean_return(policy) for name, policy in self.policies.items()}
        self.logged = self._mean_return(self._logger)

    def _table(self, probabilities):
        return pd.DataFrame(probabilities, columns=self.ORDERS)

    def _careful(self, x):
        wanted = (1 + x[:, 1] - x[:, 0])[:, None]
        return self._table(softmax(-2 * np.abs(wanted - np.arange(3)), axis=1))

    def _logger(self, x):
        return 0.3 * self._careful(x) + 0.7 / 3

    def _mean_return(self, policy):
        episodes = TRUTH_ROWS // 2
        return self._play(policy, episodes, np.random.default_rng(0)).reward.sum() / episodes

    def _play(self, policy, episodes, rng):
        days = []
        episode = np.arange(episodes)
        stock = rng.uniform(0, 2, episodes)
        for day in range(self.days):
            forecast = rng.normal(0, 0.6, len(episode))
            probabilities = policy(np.column_stack([stock, forecast])).to_numpy()
            order = draw(probabilities, rng)
            sold = np.minimum(stock + order, np.maximum(1 + forecast + rng.normal(0, 0.3, len(episode)), 0))
            left = stock + order - sold
            seen = {"episode": episode, "step": day, "stock": stock, "forecast": forecast, "action": self.ORDERS[order]}
            chance = probabilities[np.arange(len(order)), order]
            days.append(pd.DataFrame(seen | {"reward": 3 * sold - order - left, "probability": chance}))
            open_tomorrow = rng.random(len(episode)) < 0.95
            episode = episode[open_tomorrow]
            stock = left[open_tomorrow]
        return pd.concat(days, ignore_index=True)

    def study(self, seed, episodes):
        logs = self._play(self._logger, episodes, np.random.default_rng([1, seed]))
        keys = {"logs": logs, "policies": self.policies, "states": ["stock", "forecast"], "horizon": self.days}
        return Study(keys, self.truths, self.logged)
