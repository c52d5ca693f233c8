"""Choices to test on, and their measures by brute force, in exact arithmetic."""

from fractions import Fraction
from functools import cache
from itertools import combinations, pairwise, permutations
from math import prod

import numpy as np
import pandas as pd
from scipy.optimize import linprog

import optdeceive as od
from benchmarks.families import random_choices as random_choices

EXACT = ["garp", "warp", "sarp", "harp", "ccei", "money_pump", "houtman_maks", "varian", "utility", "min_slack"]
LONG_KEYS = {
    "prices": "price",
    "quantities": "quantity",
    "subject": "subject",
    "observation": "observation",
    "good": "good",
}


def long_table(data):
    """A row for each good, from each subject's prices and quantities."""
    rows = [
        (subject, t, f"g{good}", prices[t, good], quantities[t, good])
        for subject, (prices, quantities) in enumerate(data)
        for t, good in np.ndindex(prices.shape)
    ]
    return pd.DataFrame(rows, columns=["subject", "observation", "good", "price", "quantity"])


def tied(seed, most=6):
    """Small whole numbers: full of ties, repeated bundles, zero quantities and zero prices."""
    random = np.random.default_rng(seed)
    size, goods = random.integers(1, most + 1), random.integers(2, 5)
    while True:
        prices = random.integers(seed % 3 > 0, 4, (size, goods))
        pool = random.multinomial(random.integers(2, 6), np.ones(goods) / goods, size) + (seed % 2) * random.integers(
            0, 2, (size, goods)
        )
        quantities = pool[random.integers(0, size, size)] if seed % 4 == 0 else pool
        if (prices * quantities).sum(axis=1).all():
            return prices, quantities


def rational(size, seed, goods=3):
    """A maximiser of a CES utility with subsistence levels, which is not homothetic."""
    random = np.random.default_rng(seed)
    prices, tastes = random.uniform(0.5, 2, (size, goods)), random.dirichlet(3 * np.ones(goods))
    demand = tastes / prices**2
    return prices, random.uniform(0, 0.2, goods) + random.uniform(1, 2, (size, 1)) * demand / (demand * prices).sum(
        axis=1, keepdims=True
    )


def measured(prices, quantities, measures=EXACT, **settings):
    return od.solve(od.Preference(prices=prices, quantities=quantities, measures=measures), **settings).subject()


def edges(cycle):
    return list(pairwise([*cycle, cycle[0]]))


@cache
def all_cycles(size):
    subsets = (nodes for length in range(2, size + 1) for nodes in combinations(range(size), length))
    return [edges((nodes[0], *rest)) for nodes in subsets for rest in permutations(nodes[1:])]


class Brute:
    def __init__(self, prices, quantities):
        self.bundles, self.size = [tuple(map(Fraction, row)) for row in quantities.tolist()], len(prices)
        self.cost = [
            [sum(map(lambda p, q: Fraction(p) * q, row, bundle)) for bundle in self.bundles] for row in prices.tolist()
        ]
        self.ratio = [[cost / row[t] for cost in row] for t, row in enumerate(self.cost)]

    def along(self, cycle):
        return [self.ratio[t][s] for t, s in cycle]

    def breaks_garp(self, cycle):
        return max(self.along(cycle)) <= 1 and min(self.along(cycle)) < 1

    def breaks_sarp(self, cycle):
        return max(self.along(cycle)) <= 1 and any(self.bundles[t] != self.bundles[s] for t, s in cycle)

    def breaks_warp(self, cycle):
        return len(cycle) == 2 and self.breaks_sarp(cycle)

    def breaks_harp(self, cycle):
        return prod(self.along(cycle)) < 1

    def pump(self, cycle):
        return 1 - sum(self.cost[t][s] for t, s in cycle) / sum(self.cost[t][t] for t, _ in cycle)

    def measures(self):
        cycles, every = all_cycles(self.size), range(self.size)
        violations = [cycle for cycle in cycles if self.breaks_garp(cycle)]
        members = [{t for t, _ in cycle} for cycle in violations]
        subsets = (set(kept) for length in range(self.size + 1) for kept in combinations(every, length))
        totals = (
            sum(min([1, *(self.ratio[t][s] for s in order[:at])]) for at, t in enumerate(order))
            for order in permutations(every)
        )
        return {
            **{axiom: not any(map(getattr(self, f"breaks_{axiom}"), cycles)) for axiom in EXACT[:4]},
            "ccei": float(min([1, *(max(self.along(cycle)) for cycle in cycles)])),
            "money_pump": float(max(map(self.pump, violations), default=0)),
            "houtman_maks_kept": max(len(kept) for kept in subsets if not any(cycle <= kept for cycle in members)),
            "varian": float(max(totals) / self.size),
            "min_slack": self.min_slack(),
        }

    def min_slack(self):
        size, rows = self.size, []
        for t, s in permutations(range(size), 2):
            if self.bundles[t] != self.bundles[s]:
                rows.append(row := np.zeros(2 * size + 1))
                row[[t, s, size + t, -1]] = -1, 1, 1 - self.ratio[t][s], 1
        if not rows:
            return None
        bounds = [(None, None)] * size + [(0, None)] * size + [(None, None)]
        return -linprog(
            [0] * 2 * size + [-1], rows, np.zeros(len(rows)), [[0] * size + [1] * size + [0]], [size], bounds
        ).fun


def afriat_violation(prices, quantities, numbers):
    """The largest breach of u_s ≤ u_t + λ_t p_t · (q_s − q_t), relative to the size of its terms."""
    levels, multipliers = np.array(numbers["levels"]), np.array(numbers["multipliers"])
    costs = multipliers[:, None] * (prices @ quantities.T)
    assert multipliers.min() >= 1
    own = np.diag(costs)[:, None]
    return ((levels - levels[:, None] - costs + own) / (np.abs(levels[:, None]) + own)).max()
