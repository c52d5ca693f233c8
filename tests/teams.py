"""Random Dec-POMDPs, and their joint policies evaluated by enumerating every joint history."""

from itertools import product

import numpy as np

import optdeceive as od


def random_arrays(rng, actions=(2, 2), observations=(2, 2), states=3, zeros=0.3):
    def rows(*shape):
        weights = rng.random(shape) ** 3 * (rng.random(shape) >= zeros)
        weights += np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])] * 0.2
        return weights / weights.sum(axis=-1, keepdims=True)

    sensing = rows(states, *actions, np.prod(observations)).reshape(states, *actions, *observations)
    return rows(states, *actions, states), sensing, rng.normal(size=(states, *actions)), rows(states)


def model_of(arrays, layout="state_first", **more):
    return od.POMDP.from_arrays(*arrays[:3], start=arrays[3], layout=layout, **more)


def evaluate(arrays, policy, horizon, discount=1.0, amounts=None):
    """The total of the amounts, and each agent's entropy. policy(agent, history) is a vector."""
    moves, sensing, rewards, start = arrays
    agents, amounts = rewards.ndim - 1, rewards if amounts is None else amounts

    def visit(chances, histories, step):
        rows = [np.asarray(policy(agent, history)) for agent, history in enumerate(histories)]
        totals = chances.sum() * np.array([0, *(-row @ np.log(np.maximum(row, 1e-300)) for row in rows)])
        for joint in np.ndindex(rewards.shape[1:]):
            if weight := np.prod([row[action] for row, action in zip(rows, joint, strict=True)]):
                totals[0] += weight * chances @ amounts[:, *joint]
                for seen in np.ndindex(sensing.shape[1 + agents :]) if step + 1 < horizon else ():
                    if (following := weight * chances @ moves[:, *joint] * sensing[:, *joint, *seen]).any():
                        longer = [
                            (*own, move) for own, move in zip(histories, zip(joint, seen, strict=True), strict=True)
                        ]
                        totals += discount * visit(following, longer, step + 1)
        return totals

    total, *entropies = visit(start, [()] * agents, 0)
    return total, np.array(entropies)


def policy_of(result):
    """Read by label, as a user would."""
    table = result.solution["policies"].to_dict()
    return lambda agent, history: list(table[str(agent)][" ".join(f"{a}:{o}" for a, o in history) or "start"].values())


def best_by_enumeration(arrays, horizon, discount=1.0):
    actions = arrays[2].shape[1:]
    seen = [
        [run for length in range(horizon) for run in product(range(count), repeat=length)]
        for count in arrays[1].shape[1 + len(actions) :]
    ]
    own = [
        [dict(zip(runs, rule, strict=True)) for rule in product(np.eye(count), repeat=len(runs))]
        for runs, count in zip(seen, actions, strict=True)
    ]

    def reward(rules):
        return evaluate(arrays, lambda agent, history: rules[agent][tuple(o for _, o in history)], horizon, discount)[0]

    return max(map(reward, product(*own)))
