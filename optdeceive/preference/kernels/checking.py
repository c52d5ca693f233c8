"""The check's passes over all pairs. They search for nothing."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel
from optdeceive.preference.kernels.ratios import WEAK, Budgets, columns, differ, fill, lowest, ratio


@Kernel
def least_onwards(budgets: Budgets, members: Array, skipped: Array, least: Array) -> None:
    """For each t, its least ratio to the other members after the first skipped[t]."""
    size, goods = len(members), columns(budgets, members)
    row = np.empty(size)
    for i in range(size):
        t = members[i]
        if skipped[t] < size:
            fill(budgets, t, goods, skipped[t], size, row)
            row[i] = np.inf
            least[t] = row[lowest(row, skipped[t], size)]


@Kernel
def least_adjusted(budgets: Budgets, members: Array, geometric: bool, highs: Array, lows: Array, least: Array) -> None:
    """For each t, its least ratio once adjusted by potentials, which cancel round any cycle."""
    size, goods = len(members), columns(budgets, members)
    row, high, low = np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        high[i], low[i] = highs[members[i]], lows[members[i]]
    for i in range(size):
        fill(budgets, members[i], goods, np.int64(0), size, row)
        spend, own_high, own_low = budgets.spend[members[i]], high[i], low[i]
        if geometric:
            for j in range(size):
                row[j] *= high[j] / own_high
        else:
            for j in range(size):
                row[j] = row[j] + ((high[j] - own_high) + (low[j] - own_low)) / spend if row[j] <= WEAK else np.inf
        least[members[i]] = row[lowest(row, np.int64(0), size)]


@Kernel
def reversed_pairs(budgets: Budgets, members: Array, found: Array) -> None:
    """Mark each t that is revealed preferred to a different bundle, which is revealed preferred to it."""
    size, goods = len(members), columns(budgets, members)
    row = np.empty(size)
    for i in range(size):
        fill(budgets, members[i], goods, np.int64(0), i, row)
        for j in range(i):
            if row[j] <= WEAK and differ(budgets, members[i], members[j]):
                found[members[i]] |= ratio(budgets, members[j], goods, i) <= WEAK
