"""The passes over all logged steps."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel


@Kernel
def tally(bounds: Array, edges: Array, rewards: Array, discount: float, totals: Array, returns: Array) -> Array:
    """Counts and total rewards, by half of the episodes and edge. It gives the extreme returns from a step on."""
    lowest, highest = np.inf, -np.inf
    for episode in range(len(bounds) - 1):
        ahead, own = 0.0, totals[episode % 2]
        for row in range(bounds[episode + 1] - 1, bounds[episode] - 1, -1):
            own[edges[row], 0] += 1.0
            own[edges[row], 1] += rewards[row]
            ahead = rewards[row] + discount * ahead
            lowest, highest = min(lowest, ahead), max(highest, ahead)
        returns[episode] = ahead
    return np.array([lowest, highest])


@Kernel
def influences(bounds: Array, edges: Array, rewards: Array, terms: Array, found: Array) -> float:
    """By episode: Σ weight · (reward + offset), and Σ weight. It gives the sum of the squares of those brackets."""
    squares = 0.0
    for episode in range(len(bounds) - 1):
        total = weights = 0.0
        for row in range(bounds[episode], bounds[episode + 1]):
            weight, surprise = terms[edges[row], 0], rewards[row] + terms[edges[row], 1]
            total, weights = total + weight * surprise, weights + weight
            squares += surprise * surprise * (weight > 0)
        found[0, episode], found[1, episode] = total, weights
    return squares


@Kernel
def weigh(
    bounds: Array,
    edges: Array,
    rewards: Array,
    logged: Array,
    places: Array,
    chances: Array,
    discount: float,
    horizon: int,
    worths: Array,
    values: Array,
    found: Array,
) -> None:
    """By episode: its weight, its mean weight over the discounted steps, and the per-decision and doubly robust sums.

    `places` has each edge's pair and state. The worths and values are by half, and by the steps that remain.
    """
    for episode in range(len(bounds) - 1):
        weight = factor = 1.0
        mean = plain = robust = 0.0
        other = 1 - episode % 2
        for row in range(bounds[episode], bounds[episode + 1]):
            pair, state = places[edges[row], 0], places[edges[row], 1]
            remaining = min(horizon - row + bounds[episode], worths.shape[1]) - 1
            earlier, weight = weight, min(weight * chances[pair] / logged[row], 1e100)
            plain += factor * weight * rewards[row]
            if remaining >= 0:
                surprise = rewards[row] - worths[other, remaining, pair]
                robust += factor * (earlier * values[other, remaining, state] + weight * surprise)
            mean, factor = mean + (1 - discount) * factor * weight, factor * discount
            if weight < 1e-200:
                weight = 0.0
                break
        found[0, episode], found[1, episode] = weight, mean + factor * weight
        found[2, episode], found[3, episode] = plain, robust
