"""Afriat's inequalities, level[s] ≤ level[t] + slope[t] · (R[t, s] − 1), one observation t at a time."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf
from optdeceive.preference.kernels.ratios import TIE, Budgets, columns, differ, fill, lowest, ratio

SETTLED = 2e-14
SAFETY = 2e-15  # outweighs the rounding of large levels


@Leaf
def _gaps(budgets: Budgets, t: int, goods: Array, row: Array) -> None:
    """R[t, ·] − 1, with ties at exactly 0."""
    fill(budgets, t, goods, np.int64(0), len(row), row)
    for at in range(len(row)):
        row[at] = row[at] - 1 if abs(row[at] - 1) > TIE else 0.0


@Kernel
def raise_levels(
    budgets: Budgets, members: Array, levels: Array, slopes: Array, rests: Array, weights: Array, raised: Array
) -> None:
    """Raise each level to the least that some slope ≥ 1 allows, and note what it then rests on.

    That is the height at gap 0 of a line over the points (gap, level). It rests on one point that is affordable, and
    perhaps on one that is not: level[t] = weights[t] · (level[rests[t, 0]], level[rests[t, 1]], 1).
    """
    size, goods = len(members), columns(budgets, members)
    gaps, room, own = np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        own[i] = levels[members[i]]
    for i in range(size):
        t = members[i]
        _gaps(budgets, t, goods, gaps)
        inside, outside, level, slope, share = i, -1, own[i], slopes[t], 0.0
        for _ in range(2 * size + 2):
            for j in range(size):
                room[j] = slope * gaps[j] - own[j]
            j = lowest(room, np.int64(0), size)
            if level + room[j] >= -SETTLED * (level + own[j] + 1):
                break
            inside, outside = (j, outside) if gaps[j] <= 0 else (inside, j)
            slope, share = 1.0, 0.0
            if outside >= 0 and own[outside] - own[inside] > gaps[outside] - gaps[inside]:
                slope = (own[outside] - own[inside]) / (gaps[outside] - gaps[inside])
                share = -gaps[inside] / (gaps[outside] - gaps[inside])
            level = own[inside] - slope * gaps[inside]
            if outside < 0 and level < own[i]:
                inside, level = i, own[i]
        slopes[t], raised[t] = slope, level > own[i] * (1 + SETTLED)
        if raised[t]:
            levels[t] = own[i] = level
            rests[t, 0], rests[t, 1] = members[inside], members[outside]
            weights[t, 0], weights[t, 1], weights[t, 2] = 1 - share, share, 0.0 if share else -gaps[inside]


@Kernel
def descend(budgets: Budgets, members: Array, ranks: Array, levels: Array, slopes: Array) -> None:
    """Varian's construction, for members in rising rank. From the top, each rank takes the highest level allowed."""
    size, goods = len(members), columns(budgets, members)
    gaps, own, end = np.empty(size), np.zeros(size), size
    while end:
        begin, level = end, 0.0
        while begin and ranks[members[begin - 1]] == ranks[members[end - 1]]:
            begin, level = begin - 1, min(level, own[begin - 1])
        for i in range(begin, end):
            _gaps(budgets, members[i], goods, gaps)
            own[i], slope = level, 1.0
            for j in range(end, size):
                slope = max(slope, (own[j] - level) / gaps[j] * (1 + SAFETY))
            for j in range(begin):
                own[j] = min(own[j], level + slope * gaps[j] - SAFETY * (slope * abs(gaps[j]) - level))
            levels[members[i]], slopes[members[i]] = level, slope
        end = begin


@Leaf
def _keep_least(row: Array, t: int, members: Array, values: Array, partners: Array) -> None:
    """The least few of a row in order, and whose they are. Unused places keep what they held."""
    for place in range(values.shape[1]):
        j = lowest(row, np.int64(0), len(row))
        if row[j] != np.inf:
            values[t, place], partners[t, place], row[j] = row[j], members[j], np.inf


@Kernel
def tightest(
    budgets: Budgets, members: Array, levels: Array, slopes: Array, only_changes: bool, slacks: Array, partners: Array
) -> None:
    """For each t, the least slacks of its inequalities, and the s of each."""
    size, goods = len(members), columns(budgets, members)
    row, own = np.empty(size), np.empty(size)
    for i in range(size):
        own[i] = levels[members[i]]
    for i in range(size):
        t = members[i]
        _gaps(budgets, t, goods, row)
        level, slope = own[i], slopes[t]
        for j in range(size):
            if j == i or (only_changes and abs(row[j]) < 4 * TIE and not differ(budgets, t, members[j])):
                row[j] = np.inf
            else:
                row[j] = (level - own[j]) + slope * row[j]
        _keep_least(row, t, members, slacks, partners)


@Kernel
def nearest(budgets: Budgets, members: Array, sums: Array, partners: Array) -> None:
    """For each t, the other bundles s with the least R[t, s] + R[s, t]. Most rows that bind are among these pairs."""
    size, goods = len(members), columns(budgets, members)
    row = np.empty(size)
    for i in range(size):
        fill(budgets, members[i], goods, np.int64(0), size, row)
        for j in range(size):
            row[j] += ratio(budgets, members[j], goods, i) if differ(budgets, members[i], members[j]) else np.inf
        _keep_least(row, members[i], members, sums, partners)
