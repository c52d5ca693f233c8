"""The cheapest way to break every violating cycle, which is both Houtman-Maks and Varian's index.

Cutting the edge t → s costs tolls[t, s], and a node that has paid that much has cut all its cheaper edges too. For
Houtman-Maks every weak edge costs 1. For Varian, a strict edge costs 1 − R[t, s].
"""

from typing import NamedTuple

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf
from optdeceive.preference.kernels.ratios import STRICT, WEAK, Budgets, columns, fill

NEGLIGIBLE = 1e-13


class Graph(NamedTuple):
    tolls: Array  # 0 where there is no edge
    strict: Array


class Pool(NamedTuple):
    """The cycles found so far. Cycle c has the entries ends[c] to ends[c + 1]: a node, and the toll of its edge."""

    nodes: Array
    tolls: Array
    ends: Array
    count: Array


@Kernel
def graph_of(budgets: Budgets, members: Array, whole: bool) -> Graph:
    size, goods = len(members), columns(budgets, members)
    row, tolls, strict = np.empty(size), np.empty((size, size)), np.empty((size, size), np.bool_)
    for i in range(size):
        fill(budgets, members[i], goods, np.int64(0), size, row)
        for j in range(size):
            strict[i, j] = row[j] < STRICT
            tolls[i, j] = 1.0 * (row[j] <= WEAK) if whole else (1 - row[j]) * strict[i, j]
        tolls[i, i] = 0
    return Graph(tolls, strict)


@Kernel
def write_limits(budgets: Budgets, members: Array, graph: Graph, paid: Array, limits: Array) -> None:
    """For each member, the largest ratio among the edges that it keeps."""
    size, goods = len(members), columns(budgets, members)
    row = np.empty(size)
    for i in range(size):
        if paid[i] > 0:
            fill(budgets, members[i], goods, np.int64(0), size, row)
            cheapest_cut = np.inf
            for j in range(size):
                if 0 < graph.tolls[i, j] <= paid[i]:
                    cheapest_cut = min(cheapest_cut, row[j])
            limits[members[i]] = np.nextafter(cheapest_cut, -np.inf)


@Kernel
def empty_pool(entries: int) -> Pool:
    return Pool(
        np.empty(entries, np.int64), np.empty(entries), np.zeros(entries // 2 + 1, np.int64), np.zeros(1, np.int64)
    )


@Leaf
def _keep(graph: Graph, cycle: Array, length: int, pool: Pool) -> bool:
    """Add a cycle, if there is room."""
    begin = pool.ends[pool.count[0]]
    if begin + length > len(pool.nodes):
        return False
    for at in range(length):
        pool.nodes[begin + at], pool.tolls[begin + at] = cycle[at], graph.tolls[cycle[at], cycle[(at + 1) % length]]
    pool.count[0] += 1
    pool.ends[pool.count[0]] = begin + length
    return True


@Kernel
def add_pairs(graph: Graph, most: int, pool: Pool) -> None:
    """Add the violating cycles of two nodes, up to `most` for each node as the first."""
    size, pair = len(graph.tolls), np.empty(2, np.int64)
    for i in range(size):
        added = 0
        for j in range(i + 1, size):
            if graph.tolls[i, j] > 0 and graph.tolls[j, i] > 0 and (graph.strict[i, j] or graph.strict[j, i]):
                pair[0], pair[1], added = i, j, added + 1
                if added > most or not _keep(graph, pair, np.int64(2), pool):
                    break


@Leaf
def _shortest(graph: Graph, paid: Array, nodes: Array, start: int, parent: Array, queue: Array) -> int:
    """The length of the shortest uncut cycle that leaves `start` by a strict edge, or 0. It is left in `queue`."""
    for at in range(len(nodes)):
        queue[at] = nodes[at]
    node, taken, queued = start, 0, 0
    while True:
        if paid[node] < 1:
            for at in range(queued, len(nodes)):
                other = queue[at]
                if graph.tolls[node, other] > paid[node] and (node != start or graph.strict[node, other]):
                    parent[other], queue[at], queue[queued] = node, queue[queued], other
                    queued += 1
        if taken == queued:
            return 0
        node, taken = queue[taken], taken + 1
        if graph.tolls[node, start] > paid[node]:
            break
    length, last = 1, node
    while node != start:
        length, node = length + 1, parent[node]
    for at in range(length - 1, -1, -1):
        queue[at], last = last, parent[last]
    return length


@Kernel
def repair(graph: Graph, paid: Array, nodes: Array, starts: Array, pool: Pool) -> int:
    """Cut each cycle from these starts at its cheapest edge. Pool them as far as they fit, and count them."""
    parent, cycle, found = np.zeros(len(paid), np.int64), np.empty(len(nodes), np.int64), 0
    for start in starts:
        length = _shortest(graph, paid, nodes, start, parent, cycle)
        while length:
            _keep(graph, cycle, length, pool)
            payer, toll = start, np.inf
            for at in range(length):
                own = graph.tolls[cycle[at], cycle[(at + 1) % length]]
                if own - paid[cycle[at]] < toll - paid[payer]:
                    payer, toll = cycle[at], own
            paid[payer], found = toll, found + 1
            length = _shortest(graph, paid, nodes, start, parent, cycle)
    return found


@Leaf
def survey(pool: Pool, paid: Array, caps: Array, work: Array) -> tuple[float, int, float]:
    """A lower bound on the total when each node pays from `paid` to below `caps`, and a node and toll to branch on.

    The bound is a solution of the dual: each uncut cycle is charged what all of its nodes can still bear.
    """
    bound, payer, toll = 0.0, -1, 0.0
    for node in range(len(paid)):
        bound += paid[node]
        work[0, node], work[1, node], work[2, node] = paid[node], 0.0, 0.0  # charged; pressure; its largest part
    for cycle in range(pool.count[0]):
        free, charge, need = 0, np.inf, np.inf
        for entry in range(pool.ends[cycle], pool.ends[cycle + 1]):
            node, own = pool.nodes[entry], pool.tolls[entry]
            if own < caps[node]:
                free, charge, need = free + 1, min(charge, own - work[0, node]), min(need, own - paid[node])
        if free == 0:
            return np.inf, -1, 0.0
        if need > 0:
            charge, pressure = max(charge, 0.0), need / free * (1e6 if free == 1 else 1.0)
            bound += charge
            for entry in range(pool.ends[cycle], pool.ends[cycle + 1]):
                node, own = pool.nodes[entry], pool.tolls[entry]
                if own < caps[node]:
                    work[0, node] += charge
                    work[1, node] += pressure
                    if pressure > work[2, node]:
                        work[2, node], work[3, node] = pressure, own
    for node in range(len(paid)):
        if work[1, node] > (work[1, payer] if payer >= 0 else 0.0):
            payer, toll = node, work[3, node]
    return bound, payer, toll


@Kernel
def branch_and_bound(budgets: Budgets, members: Array, whole: bool, effort: int, limits: Array, totals: Array) -> None:
    """Solve one strong component, and put its total at its first member, unless that takes more than `effort` steps."""
    size, graph = len(members), graph_of(budgets, members, whole)
    pool, nodes, work = empty_pool(8 * size * size), np.arange(size), np.empty((4, size))
    add_pairs(graph, size, pool)
    paid, caps, best_paid, best = np.zeros(size), np.full(size, np.inf), np.zeros(size), np.inf
    payers, earlier = np.empty(size * size, np.int64), np.empty(size * size)  # a payer p has a cap if stored as ~p
    depth = 0
    while effort > 0:
        effort -= size + pool.ends[pool.count[0]]
        bound, payer, toll = survey(pool, paid, caps, work)
        if bound < best - NEGLIGIBLE:
            if payer >= 0:
                payers[depth], earlier[depth], paid[payer] = payer, paid[payer], toll
                depth += 1
                continue
            effort -= size**3 // 8
            known = pool.count[0]
            if repair(graph, paid.copy(), nodes, nodes, pool):
                if pool.count[0] == known:
                    return
                continue
            best, best_paid = bound, paid.copy()
        while depth and payers[depth - 1] < 0:
            depth -= 1
            caps[~payers[depth]] = earlier[depth]
        if not depth:
            write_limits(budgets, members, graph, best_paid, limits)
            totals[members[0]] = best
            return
        payer = payers[depth - 1]
        payers[depth - 1], earlier[depth - 1], caps[payer], paid[payer] = (
            ~payer,
            caps[payer],
            paid[payer],
            earlier[depth - 1],
        )
