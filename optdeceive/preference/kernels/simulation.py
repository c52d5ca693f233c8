"""Simulated choosers and simulated noise, on the observed budgets. The random numbers come from the caller."""

import math

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf
from optdeceive.preference.kernels.cycles import bottleneck, components
from optdeceive.preference.kernels.ratios import STRICT, WEAK, Budgets, columns, fill, lowest, ratio

GLANCE = 32  # random choosers mostly fail on a pair among their first few choices


@Leaf
def _choose(budgets: Budgets, t: int, weights: Array, bundle: Array) -> None:
    """Spend budget t in proportion to the weights, on the goods that have a price."""
    total = 0.0
    for good in range(len(weights)):
        total += weights[good] if budgets.prices[t, good] > 0 else 0.0
    for good in range(len(weights)):
        price = budgets.prices[t, good]
        bundle[good] = budgets.spend[t] * (weights[good] / total) / price if price > 0 else 0.0


@Kernel
def count_violators(budgets: Budgets, members: Array, weights: Array, counts: Array) -> None:
    """Add, at the first member, the number of choosers with weights[observation, chooser] who fail GARP."""
    size, width = len(members), budgets.prices.shape[1]
    prices, bundles, spend = np.empty((size, width)), np.empty((size, width)), np.empty(size)
    for i in range(size):
        spend[i] = budgets.spend[members[i]]
        for good in range(width):
            prices[i, good] = budgets.prices[members[i], good]
    own, goods = Budgets(prices, bundles, spend, bundles, budgets.tabulated), bundles.T
    nodes, limits, ranks = np.arange(size), np.full(size, WEAK), np.empty(size, np.int64)
    for chooser in range(weights.shape[1]):
        fails = False
        for i in range(size):
            _choose(own, i, weights[i, chooser], bundles[i])
            for j in range(i if i < GLANCE else 0):
                there, back = ratio(own, i, goods, j), ratio(own, j, goods, i)
                fails |= (max(there, back) <= WEAK) & (min(there, back) < STRICT)
            if fails:
                break
        if not fails:
            components(own, nodes, limits, ranks)
            for i in range(size if ranks.max() < size - 1 else 0):
                for j in range(size):
                    fails = fails or (ranks[i] == ranks[j] and ratio(own, i, goods, j) < STRICT)
        counts[members[0]] += fails


@Kernel
def noise_extremes(budgets: Budgets, members: Array, noise: Array, owners: Array, extremes: Array) -> None:
    """L = max over t ≠ s of p_t · (w_t − w_s), for each draw w = noise[draw, good, observation]."""
    size, width = len(members), noise.shape[1]
    row, own, lengths, radii = np.empty(size), np.empty(size), np.zeros(size), np.empty(size)
    prices = columns(budgets, members)
    for good in range(width):
        for i in range(size):
            lengths[i] = math.hypot(lengths[i], prices[good, i])
    for draw in range(len(noise)):
        goods, most = noise[draw], -np.inf
        own[:], radii[:] = 0.0, 0.0
        for good in range(width):
            for i in range(size):
                own[i] += prices[good, i] * goods[good, i]
                radii[i] -= goods[good, i] ** 2
        radius = math.sqrt(-radii[lowest(radii, np.int64(0), size)])
        for i in range(size):
            if own[i] + lengths[i] * radius > most:  # by Cauchy-Schwarz, most rows cannot hold the maximum
                fill(budgets, members[i], goods, np.int64(0), size, row)
                row[i] = np.inf
                most = max(most, own[i] - row[lowest(row, np.int64(0), size)])
        extremes[owners[members[0]], draw] = most


@Kernel
def count_rejections(
    budgets: Budgets, members: Array, weights: Array, noise: Array, thresholds: Array, counts: Array
) -> None:
    """Add, at the first member, how many noisy choosers are rejected. Without weights they choose the given bundles."""
    size, width = len(members), budgets.prices.shape[1]
    prices, bundles = np.zeros((size, width + 1)), np.ones((size, width + 1))
    own = Budgets(prices, bundles, np.ones(size), bundles, budgets.tabulated)
    nodes, ranks, places = np.arange(size), np.empty(size, np.int64), np.empty(size, np.int64)
    for chooser in range(len(noise)):
        for i in range(size):
            t, prices[i, width], places[i] = members[i], 0.0, -1
            if weights.size:
                _choose(budgets, t, weights[i, chooser], bundles[i])
            for good in range(width):
                prices[i, good] = budgets.prices[t, good]
                bundles[i, good] = (bundles[i, good] if weights.size else budgets.bundles[t, good]) + noise[
                    chooser, good, i
                ]
                prices[i, width] -= prices[i, good] * bundles[i, good]
        bottleneck(own, nodes, -thresholds[members[0]], ranks, places)
        counts[members[0]] += places.max() >= 0
