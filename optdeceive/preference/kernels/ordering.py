"""A local search for good cuts. In an order of the nodes, each pays for its dearest edge to a later one."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf


@Leaf
def _dearest(tolls: Array, node: int, order: Array, begin: int, end: int, ceiling: float) -> float:
    most = 0.0
    for at in range(begin, end):
        most = max(most, tolls[node, order[at]])
        if most >= ceiling:
            break
    return most


@Kernel
def reorder(tolls: Array, order: Array, paid: Array, movers: Array, noise: Array, heat: float) -> None:
    """Take out each mover in turn, and put it back where the total is least, give or take heat · noise."""
    size = len(order)
    above, into = np.zeros(size), np.empty(size)
    for at in range(size):
        paid[order[at]] = _dearest(tolls, order[at], order, at + 1, size, 1.0)
    for turn in range(len(movers)):
        mover, old = movers[turn], 0
        while order[old] != mover:
            old += 1
        for at in range(old, size - 1):
            order[at] = order[at + 1]
        for at in range(size - 2, -1, -1):
            node = order[at]
            above[at], into[at] = max(above[at + 1], tolls[mover, node]), tolls[node, mover]
            if at < old and into[at] == paid[node] > 0:
                paid[node] = _dearest(tolls, node, order, at + 1, size - 1, into[at])
        new, least, others = 0, np.inf, 0.0
        for at in range(size):
            # A node that pays goes as low as it can for that price, where it is in the fewest others' way.
            if at == 0 or above[at] < above[at - 1] or above[at] == 0:
                score = others + above[at] + heat * noise[(turn * 7 + at) % len(noise)]
                if score < least:
                    new, least = at, score
            if at < size - 1:
                others += max(into[at] - paid[order[at]], 0.0)
        for at in range(new):
            paid[order[at]] = max(paid[order[at]], into[at])
        for at in range(size - 1, new, -1):
            order[at] = order[at - 1]
        order[new], paid[mover] = mover, above[new]
