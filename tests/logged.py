"""Logs drawn from an MDP in arrays, and the true returns in it."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Task(NamedTuple):
    moves: np.ndarray  # by state, action and outcome; the outcomes' states are in `targets`, with −1 for the end
    targets: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    horizon: int
    discount: float

    def worths(self, values):
        return (self.moves * (self.rewards + self.discount * np.append(values, 0)[self.targets])).sum(axis=2)

    def true_return(self, policy):
        values = np.zeros(len(self.start))
        for _ in range(self.horizon):
            values = (policy * self.worths(values)).sum(axis=1)
        return self.start @ values

    def greedy(self, allowed=True):
        values = np.zeros(len(self.start))
        for _ in range(self.horizon):
            values = (worths := np.where(allowed, self.worths(values), -np.inf)).max(axis=1)
        return np.eye(worths.shape[1])[worths.argmax(axis=1)]

    def logs(self, policy, episodes, seed):
        rng, parts = np.random.default_rng(seed), []

        def draw(chances):
            below = chances.cumsum(axis=1)
            return (below <= rng.random((len(below), 1)) * below[:, -1:]).sum(axis=1)

        live, state = np.arange(episodes), rng.choice(len(self.start), episodes, p=self.start)
        for step in range(self.horizon):
            outcome = draw(self.moves[state, action := draw(policy[state])])
            columns = live, np.full(len(live), step), state, action, self.rewards[state, action, outcome]
            parts.append((*columns, policy[state, action]))
            going = (state := self.targets[state, action, outcome]) >= 0
            live, state = live[going], state[going]
            if not len(live):
                break
        names = "episode", "step", "state", "action", "reward", "probability"
        table = pd.DataFrame(dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True)))
        return table.sort_values(["episode", "step"], ignore_index=True)


def random_task(seed, states=5, horizon=6, discount=0.9):
    rng = np.random.default_rng(seed)
    targets = np.broadcast_to(np.arange(-1, states), shape := (states, 3, states + 1))
    moves = rng.dirichlet(np.ones(states + 1), shape[:2])
    return Task(moves, targets, rng.normal(size=shape) + 1, rng.dirichlet(np.ones(states)), horizon, discount)


def gymnasium_task(name, horizon, discount, **options):
    import gymnasium

    model = gymnasium.make(name, **options).unwrapped
    width = max(len(outcomes) for actions in model.P.values() for outcomes in actions.values())
    table = np.zeros((len(model.P), len(model.P[0]), width, 4))
    for state, actions in model.P.items():
        for action, outcomes in actions.items():
            table[state, action, : len(outcomes)] = outcomes
    targets = np.where(table[..., 3], -1, table[..., 1]).astype(int)
    return Task(table[..., 0], targets, table[..., 2], model.initial_state_distrib, horizon, discount)


def sepsis():
    """Also the clinicians' policy, and the actions that they took often enough to be modelled."""
    import gymnasium
    import icu_sepsis  # noqa: F401

    model = gymnasium.make("Sepsis/ICU-Sepsis-v2").unwrapped
    moves, allowed = model.dynamics["tx_mat"], np.zeros(model.expert_policy.shape, dtype=bool)
    for state, actions in enumerate(model.dynamics["admissible_actions"]):
        allowed[state, actions] = True
    order = np.argsort(-moves, axis=2)[..., : (moves > 0).sum(axis=2).max()]
    moves, rewards = (np.take_along_axis(part, order, 2) for part in (moves, model.dynamics["r_mat"]))
    task = Task(moves, np.where(order < 713, order, -1), rewards, model.dynamics["d_0"], 200, 1.0)
    clinicians = model.expert_policy + 1e-300
    return task, clinicians / clinicians.sum(axis=1, keepdims=True), allowed


def as_table(policies):
    names, states, actions = np.nonzero(chances := np.array(list(policies.values())))
    columns = {"policy": np.array(list(policies))[names], "state": states, "action": actions}
    return pd.DataFrame(columns | {"probability": chances[names, states, actions]})
