"""R[t, s] = p_t · q_s / p_t · q_t: what bundle s would have cost at observation t, over what was spent there."""

from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf

TIE = 1e-12
WEAK = 1 + TIE  # t is revealed preferred to s if R[t, s] ≤ WEAK,
STRICT = 1 - TIE  # and strictly so if R[t, s] < STRICT


class Budgets(NamedTuple):
    """R[t, s] is prices[t] · bundles[s] / spend[t]. If tabulated, it is prices[t, bundles[s, 0]]."""

    prices: Array
    bundles: Array
    spend: Array
    quantities: Array
    tabulated: bool


@Kernel
def columns(budgets: Budgets, members: Array) -> Array:
    """The members' bundles with a row for each good, so that a row of ratios vectorises."""
    goods = np.empty((budgets.bundles.shape[1], len(members)))
    for good in range(np.uint64(len(goods))):
        for at in range(np.uint64(len(members))):
            goods[good, at] = budgets.bundles[np.uint64(members[at]), good]
    return goods


@Leaf
def ratio(budgets: Budgets, t: int, goods: Array, at: Any) -> float:
    """R[t, ·] for one column."""
    if budgets.tabulated:
        return budgets.prices[t, int(goods[0, at])]
    cost, good = 0.0, 0
    while good < len(goods):  # a range would be unrolled, which is slower on so few
        cost += budgets.prices[np.uint64(t), np.uint64(good)] * goods[np.uint64(good), np.uint64(at)]
        good += 1
    return cost / budgets.spend[np.uint64(t)]


@Leaf
def fill(budgets: Budgets, t: int, goods: Array, begin: int, end: int, row: Array) -> None:
    """R[t, ·] for some of the columns. Unsigned indices spare each access a test for negatives."""
    low, high, prices = np.uint64(begin), np.uint64(end), budgets.prices
    if budgets.tabulated:
        for at in range(low, high):
            row[at] = ratio(budgets, t, goods, at)
        return
    spend, first = budgets.spend[t], 2 - len(goods) % 2
    one, two = prices[t, 0], prices[t, first - 1] * (first - 1)
    for at in range(low, high):  # several goods at a time spare stores, and keep the order of the sum
        row[at] = one * goods[0, at] + two * goods[first - 1, at]
    if (len(goods) - first) % 4:
        one, two = prices[t, first], prices[t, first + 1]
        for at in range(low, high):
            row[at] = row[at] + one * goods[first, at] + two * goods[first + 1, at]
        first += 2
    for k in range(first, len(goods), 4):
        a, b, c, d = prices[t, k], prices[t, k + 1], prices[t, k + 2], prices[t, k + 3]
        for at in range(low, high):
            row[at] = row[at] + a * goods[k, at] + b * goods[k + 1, at] + c * goods[k + 2, at] + d * goods[k + 3, at]
    for at in range(low, high):
        row[at] /= spend


@Leaf
def any_within(row: Array, begin: int, end: int, limit: float) -> bool:
    """Counting vectorises, and searching does not, so searches skip what this rules out."""
    count = 0
    for at in range(np.uint64(begin), np.uint64(end)):
        count += row[at] <= limit
    return count > 0


@Leaf
def lowest(row: Array, begin: int, end: int) -> int:
    """Where a non-empty part of a row is least."""
    found, least, size = begin, row[begin], 32
    while begin < end:
        stop = min(begin + size, end)
        if size == 32 or any_within(row, begin, stop, least):
            for at in range(np.uint64(begin), np.uint64(stop)):
                if row[at] < least:
                    found, least = np.int64(at), row[at]  # type: ignore[assignment]
        begin, size = stop, 64
    return found


@Leaf
def swap(members: Array, goods: Array, one: int, other: int) -> None:
    members[one], members[other] = members[other], members[one]
    left, right = np.uint64(one), np.uint64(other)
    for good in range(np.uint64(len(goods) * (one != other))):
        goods[good, left], goods[good, right] = goods[good, right], goods[good, left]


@Leaf
def differ(budgets: Budgets, t: int, s: int) -> bool:
    """Whether two bundles differ by more than rounding."""
    for good in range(budgets.quantities.shape[1]):
        one, other = budgets.quantities[t, good], budgets.quantities[s, good]
        if abs(one - other) > TIE * max(one, other):
            return True
    return False
