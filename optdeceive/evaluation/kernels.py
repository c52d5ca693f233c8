"""The passes over all logged steps."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel

LARGEST_WEIGHT = 1e100  # keeps its product with any reward finite
SMALLEST_WEIGHT = 1e-200  # below it, arithmetic on subnormal numbers would be slow


@Kernel
def moments(terms: Array, mean: float, unit: float) -> tuple[float, float]:
    """The terms' sums of squares and of cubes about the mean, in the given unit."""
    scale = 1 / unit
    squares = cubes = 0.0
    for at in range(len(terms)):
        term = (terms[at] - mean) * scale
        squares += term * term
        cubes += term * term * term
    return squares, cubes


@Kernel
def typical_excess(ours: Array, our_scale: float, theirs: Array, their_scale: float) -> tuple[float, float]:
    """By how much our scaled weights exceed theirs, and theirs ours. Each excess is weighted by itself."""
    our_sum = their_sum = SMALLEST_WEIGHT
    our_squares = their_squares = 0.0
    for at in range(len(ours)):
        difference = ours[at] * our_scale - theirs[at] * their_scale
        our_excess = max(difference, 0.0)
        their_excess = our_excess - difference
        our_sum += our_excess
        our_squares += our_excess * our_excess
        their_sum += their_excess
        their_squares += their_excess * their_excess
    return our_squares / our_sum, their_squares / their_sum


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
def look_up(bounds: Array, entries: Array, halves: Array, horizon: int, tables: Array, found: Array) -> None:
    """Each row's entry in the other half's table for the steps that remain. The last table serves for any more."""
    for episode in range(len(bounds) - 1):
        other = 1 - halves[episode]
        for row in range(bounds[episode], bounds[episode + 1]):
            remaining = min(horizon - row + bounds[episode], tables.shape[1])
            found[row] = tables[other, remaining - 1, entries[row]]


@Kernel
def weigh(
    bounds: Array,
    rewards: Array,
    ratios: Array,
    discount: float,
    action_values: Array,
    state_values: Array,
    found: Array,
) -> None:
    """By episode: its weight, its mean weight over the discounted steps, and the per-decision and doubly robust sums.

    The last is Jiang and Li's (2016), and is 0 if the values are empty.
    """
    for episode in range(len(bounds) - 1):
        weight = factor = 1.0
        mean = per_decision = doubly_robust = 0.0
        for row in range(bounds[episode], bounds[episode + 1]):
            earlier = weight
            weight = min(weight * ratios[row], LARGEST_WEIGHT)
            per_decision += factor * weight * rewards[row]
            if len(state_values):
                doubly_robust += factor * (earlier * state_values[row] + weight * (rewards[row] - action_values[row]))
            mean += (1 - discount) * factor * weight
            factor *= discount
            if weight < SMALLEST_WEIGHT:
                weight = 0.0
                break
        found[0, episode] = weight
        found[1, episode] = mean + factor * weight
        found[2, episode] = per_decision
        found[3, episode] = doubly_robust
