"""The passes over all logged steps."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel


@Kernel
def total(bounds: Array, rewards: Array, discount: float, returns: Array) -> Array:
    """Each episode's return. It gives the lowest and the highest from any step on."""
    lowest, highest = np.inf, -np.inf
    for episode in range(len(bounds) - 1):
        ahead = 0.0
        for row in range(bounds[episode + 1] - 1, bounds[episode] - 1, -1):
            ahead = rewards[row] + discount * ahead
            lowest, highest = min(lowest, ahead), max(highest, ahead)
        returns[episode] = ahead
    return np.array([lowest, highest])


@Kernel
def tally(bounds: Array, rewards: Array, edges: Array, halves: Array, totals: Array) -> None:
    """Counts and total rewards, by half of the episodes and edge."""
    for episode in range(len(bounds) - 1):
        for row in range(bounds[episode], bounds[episode + 1]):
            totals[halves[episode], edges[row], 0] += 1.0
            totals[halves[episode], edges[row], 1] += rewards[row]


@Kernel
def influences(bounds: Array, rewards: Array, edges: Array, terms: Array, found: Array) -> float:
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
    rewards: Array,
    edges: Array,
    places: Array,
    chances: Array,
    logged: Array,
    halves: Array,
    discount: float,
    horizon: int,
    worths: Array,
    values: Array,
    found: Array,
) -> None:
    """By episode: its weight, its mean weight over the discounted steps, and the per-decision and doubly robust sums.

    `chances` are the policy's, by pair. `places` has each edge's pair and state.
    The worths and values are by half, and by the steps that remain.
    """
    for episode in range(len(bounds) - 1):
        weight = factor = 1.0
        mean = plain = robust = 0.0
        other = 1 - halves[episode]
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
