"""The cycle with the least mean ratio: weighted by expenditure for the money pump, and geometric for HARP."""

import math

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf
from optdeceive.preference.kernels.ratios import TIE, WEAK, Budgets, columns, fill, lowest


@Leaf
def _add(high: float, low: float, amount: float) -> tuple[float, float]:
    """A sum in two parts, so that a small expenditure is not lost beside a large one."""
    total = high + amount
    taken = total - high
    low += (high - (total - taken)) + (amount - taken)
    return total + low, low - ((total + low) - total)


@Leaf
def _walk(start: int, after: Array, marks: Array, trail: Array) -> tuple[int, int]:
    """Follow the policy until it stops or meets a marked node. Return the steps taken, and that node or −1."""
    steps, node = 0, start
    while node >= 0 and marks[node] < 0:
        marks[node], trail[steps] = start, node
        steps, node = steps + 1, after[node]
    return steps, node


@Kernel
def least_mean(budgets: Budgets, members: Array, geometric: bool, highs: Array, lows: Array, places: Array) -> None:
    """Policy iteration on the shortest paths of the weights unit · (value − mean), where any node may stop.

    A cycle in the policy has a lower mean, which is then the one to beat. The final distances prove that none is left.
    A geometric search ends at the first cycle. Without one, `places` is left as it was.
    """
    size, goods = len(members), columns(budgets, members)
    row, scores, values, units = np.empty(size), np.empty(size), np.empty(size), np.ones(size)
    high, low, factors = np.zeros(size), np.zeros(size), np.ones(size)
    after, marks, trail = np.full(size, -1), np.full(size, -1), np.full(size, -1)
    mean, improved = (0.0 if geometric else 1.0) - TIE, True
    while improved:
        improved = False
        for i in range(size):
            fill(budgets, members[i], goods, np.int64(0), size, row)
            if geometric:
                for j in range(size):
                    scores[j] = row[j] * factors[j]
            else:
                units[i] = unit = budgets.spend[members[i]]
                own_high, own_low = high[i], low[i]
                for j in range(size):
                    score = unit * row[j] + ((high[j] - own_high) + (low[j] - own_low))
                    scores[j] = score if row[j] <= WEAK else np.inf
            scores[i] = np.inf
            j = lowest(scores, np.int64(0), size)
            if geometric and row[j] == 0:
                places[members[i]], places[members[j]] = 0, 1
                return
            value = math.log(row[j]) if geometric else row[j]
            if value - mean + ((high[j] - high[i]) + (low[j] - low[i])) / units[i] < -TIE / 4:
                after[i], values[i], improved = j, value, True
                high[i], low[i] = _add(high[j], low[j], units[i] * (value - mean))
                factors[i] = math.exp(high[i]) if geometric else 1.0
        marks[:] = -1
        for i in range(size):
            steps, met = _walk(i, after, marks, trail)
            if steps and met >= 0 and marks[met] == i:
                begin, total, weight = steps, 0.0, 0.0
                while begin == steps or trail[begin] != met:
                    begin -= 1
                    total, weight = total + units[trail[begin]] * values[trail[begin]], weight + units[trail[begin]]
                after[met] = -1
                if total / weight < mean:
                    mean = total / weight - TIE
                    for at in range(size):
                        places[members[at]] = -1
                    for at in range(begin, steps):
                        places[members[trail[at]]] = at - begin
                    if geometric:
                        return
        marks[:] = -1
        for i in range(size):
            for at in range(_walk(i, after, marks, trail)[0] - 1, -1, -1):
                node, j = trail[at], after[trail[at]]
                if j >= 0:
                    high[node], low[node] = _add(high[j], low[j], units[node] * (values[node] - mean))
                if j < 0 or high[node] > 0:
                    after[node], high[node], low[node] = -1, 0.0, 0.0
                factors[node] = math.exp(high[node]) if geometric else 1.0
    for i in range(size):
        highs[members[i]], lows[members[i]] = high[i], low[i]
