"""Strong components of the preference graph, and the cycles that break the axioms."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf
from optdeceive.preference.kernels.ratios import (
    STRICT,
    WEAK,
    Budgets,
    any_within,
    columns,
    differ,
    fill,
    lowest,
    ratio,
    swap,
)


@Leaf
def _first_within(budgets: Budgets, t: int, goods: Array, begin: int, end: int, limit: float, row: Array) -> int:
    """The first column with R[t, ·] ≤ limit, or `end`. In a dense graph it comes early, so the pieces start small."""
    size = 32
    while begin < end:
        stop = min(begin + size, end)
        fill(budgets, t, goods, begin, stop, row)
        if size == 32 or any_within(row, begin, stop, limit):
            for at in range(np.uint64(begin), np.uint64(stop)):
                if row[at] <= limit:
                    return np.int64(at)  # type: ignore[return-value]
        begin, size = stop, min(2 * size, 256)
    return end


@Kernel
def components(budgets: Budgets, members: Array, limits: Array, ranks: Array) -> None:
    """Number the strong components of the edges R[t, s] ≤ limits[t], so that no edge leads to a higher rank.

    This is Tarjan's algorithm, on columns that are kept in the order: on the stack, unvisited, finished.
    """
    nodes, goods, live = members.copy(), columns(budgets, members), len(members)
    row, path, low = np.empty(live), np.empty(live, np.int64), np.empty(live, np.int64)
    top = depth = rank = 0
    while live:
        at = path[depth - 1] if depth else 0
        t = nodes[at]
        found = _first_within(budgets, t, goods, top, live, limits[t], row) if depth else 0
        if found < live:
            swap(nodes, goods, found, top)
            path[depth] = low[depth] = top
            top, depth = top + 1, depth + 1
            continue
        depth -= 1
        reach = _first_within(budgets, t, goods, np.int64(0), low[depth], limits[t], row)
        if reach < at:
            low[depth - 1] = min(low[depth - 1], reach)
            continue
        while top > at:
            top, live = top - 1, live - 1
            ranks[nodes[top]] = rank
            swap(nodes, goods, top, live)
        rank += 1


@Kernel
def violation(budgets: Budgets, members: Array, any_change: bool, only_pairs: bool, places: Array) -> None:
    """Number along a weak cycle that holds a strict edge, or with `any_change` a change of bundle.

    The members are a strong component. The cycle is a pair if one exists, and else the shortest through one such edge.
    """
    size, goods = len(members), columns(budgets, members)
    row = np.empty(size)
    tail = head = -1
    for i in range(size):
        fill(budgets, members[i], goods, np.int64(0), size, row)
        for j in range(size):
            if row[j] < STRICT or (any_change and row[j] <= WEAK and differ(budgets, members[i], members[j])):
                if ratio(budgets, members[j], goods, i) <= WEAK:
                    places[members[i]], places[members[j]] = 0, 1
                    return
                tail, head = i, j
    if tail < 0 or only_pairs:
        return
    parent, steps, queue = np.full(size, -1), np.full(size, -1), np.full(size, head)
    steps[head], taken, queued = 0, 0, 1
    while steps[tail] < 0:
        i, taken = queue[taken], taken + 1
        fill(budgets, members[i], goods, np.int64(0), size, row)
        for j in range(size):
            if row[j] <= WEAK and steps[j] < 0:
                parent[j], steps[j], queue[queued] = i, steps[i] + 1, j
                queued += 1
    while tail >= 0:
        places[members[tail]], tail = steps[tail], parent[tail]


@Kernel
def bottleneck(budgets: Budgets, members: Array, limit: float, ranks: Array, places: Array) -> None:
    """Number along the cycle whose largest ratio is least, if that is below the limit.

    A path follows each node's cheapest edge. When it closes a cycle, the node with the dearest edge can be in no better
    one, and is finished. The order of finishing is the proof: no edge to a later node beats the best cycle.
    """
    nodes, goods, live = members.copy(), columns(budgets, members), len(members)
    row, edges, best = np.empty(live), np.empty(live), np.empty(live, np.int64)
    top, length = 1, 0
    while live:
        fill(budgets, nodes[top - 1], goods, np.int64(0), live, row)
        row[top - 1] = np.inf
        target = lowest(row, np.int64(0), live)
        edges[top - 1], done = row[target], top - 1
        if row[target] < limit:
            if target >= top:
                swap(nodes, goods, target, top)
                top += 1
                continue
            for at in range(target, top):
                done = at if edges[at] > edges[done] else done
            if edges[done] < limit:
                limit, length = edges[done], top - target
                for at in range(length):
                    best[at] = nodes[target + at]
        ranks[nodes[done]] = len(members) - live
        live, top = live - 1, max(done, 1)
        swap(nodes, goods, done, live)
    for at in range(length):
        places[best[at]] = at
