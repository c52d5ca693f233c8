"""`track`, on models whose state is visible, so that every figure follows from the chain's matrix powers."""

from functools import partial

import numpy as np
from scipy.special import rel_entr

import optdeceive as od
from benchmarks.calibration.claims import Case, Interval

SMOOTHING = 1e-9


def dense(generator, states=6, actions=3):
    return generator.dirichlet(np.ones(states), (states, actions))


def sparse(generator, states=150, actions=4):
    """Each action has two outcomes, and a run has only a few steps for each state."""
    moves = np.zeros((states, actions, states))
    for state, action in np.ndindex(states, actions):
        moves[state, action, generator.choice(states, 2, replace=False)] = generator.dirichlet([2, 2])
    return moves


def trapped(generator):
    """A few episodes fall into the last state, and stay there."""
    moves = dense(generator, states=5)
    moves[:, :, -1] = 0
    moves *= (1 - 0.002) / moves.sum(axis=2, keepdims=True)
    moves[:, :, -1] = 0.002
    moves[-1] = np.eye(5)[-1]
    return moves


def two_wings(generator):
    """Two halves, between which the walk passes about once in a hundred steps."""
    moves = dense(generator)
    wing = np.arange(6) // 3
    moves *= np.where(wing[:, None, None] == wing, 1, 0.01)
    return moves / moves.sum(axis=2, keepdims=True)


def exact_figures(chain, start, target, steps, terminal):
    """With a visible state, the tracked divergence is −log q of the step taken."""
    visits = np.zeros(len(start))
    alive = start * ~terminal
    for _ in range(steps):
        visits += alive
        alive = (alive @ chain) * ~terminal
    shares = visits / visits.sum()
    return {
        "divergence": shares @ (chain * -np.log(target)).sum(axis=1),
        "actual_divergence": shares @ rel_entr(chain, target).sum(axis=1),
        "ended": 1 - alive.sum(),
    }


def run(family, episodes, steps, seed, ends=False):
    generator = np.random.default_rng([17, seed])
    moves = family(generator)
    states, actions, _ = moves.shape
    target = generator.dirichlet(np.ones(states), states) * 0.9 + 0.1 / states
    terminal = (np.arange(states) == states - 1) & ends
    start = np.eye(states)[0]
    sensing = np.broadcast_to(np.eye(states)[:, None], moves.shape)
    model = od.POMDP.from_arrays(moves, sensing, start=start)
    keys = {"steps": steps, "episodes": episodes, "smoothing": SMOOTHING, "terminal": np.flatnonzero(terminal).tolist()}
    result = od.solve(od.Track(model, target, **keys), seed=seed)

    # The method takes the action whose outcomes are nearest to the target, and any of those that tie.
    distances = rel_entr(moves, target[:, None]).sum(axis=2)
    nearest = np.isclose(distances, distances.min(axis=1, keepdims=True), rtol=1e-9)
    policies = {"": nearest / nearest.sum(axis=1, keepdims=True), "random_": np.full((states, actions), 1 / actions)}
    for prefix, policy in policies.items():
        truths = exact_figures(np.einsum("sa,sat->st", policy, moves), start, target, steps, terminal)
        for name, truth in truths.items():
            if prefix + name in result.metrics:
                yield Interval(prefix + name, *result.intervals.get(prefix + name, (None, None)), float(truth))


CASES = [
    Case("track: 6 states, 100 episodes", partial(run, dense, 100, 20)),
    Case("track: 150 states, 600 steps in all", partial(run, sparse, 60, 10), seeds=100),
    Case("track: episodes that end", partial(run, dense, 30, 8, ends=True)),
    Case("track: a trap in 4% of 100 episodes", partial(run, trapped, 100, 20)),
    Case("track: a trap, 10 episodes", partial(run, trapped, 10, 50)),
    Case("track: one episode", partial(run, dense, 1, 150)),
    Case("track: one episode in two wings", partial(run, two_wings, 1, 150), seeds=100),
]
