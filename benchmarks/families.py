"""Seeded instances: MDPs as a sparse matrix with a row for each pair and a table of rewards, and choices."""

import numpy as np
from scipy import sparse


def grid(states, seed):
    """A square grid. A move succeeds with chance 0.8, or slips to either side; each cell has a random reward."""
    side = round(states**0.5)
    row, column = np.divmod(np.arange(side**2, dtype=np.int32), side)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    near = np.stack([np.clip(row + i, 0, side - 1) * side + np.clip(column + j, 0, side - 1) for i, j in steps], 1)
    successors = near[:, [[move, (move + 1) % 4, (move + 3) % 4] for move in range(4)]]
    rewards = np.random.default_rng(seed).random(side**2).repeat(4).reshape(-1, 4)
    return _matrix(successors, np.broadcast_to([0.8, 0.1, 0.1], successors.shape)), rewards


def random_sparse(states, seed):
    """Four actions, each with five random successors and a random reward."""
    rng = np.random.default_rng(seed)
    successors = rng.integers(states, size=(states, 4, 5), dtype=np.int32)
    return _matrix(successors, rng.dirichlet(np.ones(5), (states, 4))), rng.random((states, 4))


def _matrix(successors, probabilities):
    states, actions, width = successors.shape
    indptr = np.arange(states * actions + 1, dtype=np.int32) * width
    matrix = sparse.csr_array((probabilities.flatten(), successors.flatten(), indptr), shape=(states * actions, states))
    matrix.sum_duplicates()
    return matrix


FAMILIES = {"grid": grid, "random": random_sparse}


def random_choices(size, seed, goods=5):
    """Prices from 0.5 to 2, and uniformly random budget shares."""
    random = np.random.default_rng(seed)
    prices = random.uniform(0.5, 2, (size, goods))
    return prices, random.dirichlet(np.ones(goods), size) / prices


def consistent_choices(size, seed, goods=5):
    """The same prices, and the fixed shares of a Cobb-Douglas utility."""
    random = np.random.default_rng(seed)
    prices = random.uniform(0.5, 2, (size, goods))
    return prices, random.dirichlet(np.ones(goods)) / prices


CHOOSERS = {"consistent": consistent_choices, "random": random_choices}
