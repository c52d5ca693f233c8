"""The functions of a Dual: their values at bundles, and planes below them on boxes."""

from dataclasses import replace
from typing import Any

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints, Mask, sums
from optdeceive.masking.agent import Agent
from optdeceive.masking.bounds.boxes import rows_of
from optdeceive.masking.bounds.dual import Dual
from optdeceive.masking.bounds.enclosure import Enclosure, Plane
from optdeceive.masking.families import Ces, CobbDouglas


def thetas(agent: Agent, owners: Ints, x: Any, used: Mask) -> Any:
    """1/λ, for built-in families, on arrays or on enclosures."""
    utility: Any = agent.utility
    prices = agent.budget.prices(rows_of(agent.probes, owners), x) * used
    theta = (utility.margins(x) * prices).sum(-1) ** -1 * (prices * prices).sum(-1)
    return theta if isinstance(gain := utility.gain(x, -1), float) else theta * gain


def values_at(dual: Dual, owners: Ints, x: Floats) -> Floats:
    agent = dual.goal.agent
    levels, terms = agent.utility.value(x), dual.terms.at(owners)
    theta = thetas(agent, owners, x, x > 0) if agent.fitted else 1 / agent.naive.multipliers[owners]
    values = terms.own(theta, levels) + dual.goal.costs_of(owners, x, levels)
    if agent.linear:
        values += (rows_of(dual.paid, owners) * x).sum(-1)
    else:
        places, rows, sources = dual.charges(owners)
        charged = dual.weights[rows] * agent.budget.cost(agent.probes[sources], x[places])
        values += sums(charged, places, len(owners)) - terms.out * agent.budget.cost(agent.probes[owners], x)
    return values


def plane_below(dual: Dual, owners: Ints, x: Enclosure, spent: Enclosure) -> Plane:
    """Below the function, apart from any distance."""
    agent = dual.goal.agent
    terms, level = dual.terms.at(owners), _on_budget(agent.utility.value(x), x, spent, agent.limit)
    ends, wide = (terms.sink(level.low), terms.sink(level.high)), level.high > level.low
    by_level = np.where(wide, (ends[1] - ends[0]) / (level.high - level.low), 0)  # concave, so above its secant
    constant = ends[0] - by_level * level.low
    if not dual.goal.by_distance:
        by_level, constant = by_level - 1, constant + agent.naive.levels[owners]
    if agent.fitted:
        theta = _on_budget(thetas(agent, owners, x, x.high > 0), x, spent, agent.limit)
        if agent.essential.all() and isinstance(agent.utility, Ces | CobbDouglas):
            theta = theta.at_most(_highest_theta(agent, owners, x))
        spans = theta.high - theta.low, level.high - level.low
        lower = (theta.under.value - theta.low) * spans[1] < (level.high - level.under.value) * spans[0]
        corner = np.where(lower, theta.low, theta.high), np.where(lower, level.low, level.high)
        by_theta = terms.by_theta + terms.out * corner[1] - terms.theta_squared * (theta.low + theta.high)
        constant += terms.theta_squared * theta.low * theta.high - terms.out * corner[0] * corner[1]
        plane, largest = level.below(by_level + terms.out * corner[0]).plus(theta.below(by_theta)), theta.high
    else:
        kept = largest = 1 / agent.naive.multipliers[owners]
        constant += kept * (terms.by_theta - terms.theta_squared * kept)
        plane = level.below(by_level + terms.out * kept)
    heights = np.maximum(np.abs(level.low), np.abs(level.high))
    sizes = largest * (np.abs(terms.by_theta) + terms.theta_squared * largest + terms.out * heights)
    constant -= ROUNDING * (sizes + terms.level_squared * heights**2 + terms.out * agent.limit)  # the terms may cancel
    if agent.linear:
        paid = rows_of(dual.paid, owners)
        return plane.plus(Plane(constant + (paid * x.under.value).sum(-1), paid))
    places, rows, sources = dual.charges(owners)
    x = Enclosure.of(*(rows_of(part, places) for part in (x.low, x.high, x.under.value)))
    value, slopes = agent.budget.cost(rows_of(agent.probes, sources), x).under.times(dual.weights[rows])
    slopes = np.array([sums(column, places, len(owners)) for column in slopes.T]).T
    return plane.plus(spent.over.times(-terms.out, constant)).plus(Plane(sums(value, places, len(owners)), slopes))


def _highest_theta(agent: Agent, owners: Ints, x: Enclosure) -> Floats:
    """Where goods interact, the enclosure multiplies extremes that exclude each other. But a good's marginal utility
    rises with the other goods, and is monotone in its own. And a concave utility rises no faster than its tangent."""
    utility: Any = agent.utility
    prices = agent.budget.prices(rows_of(agent.probes, owners), x)
    cheap, dear = getattr(prices, "low", prices), getattr(prices, "high", prices)
    rate, least = 0.0, utility.margins(x.low)
    for good, alone in enumerate(np.eye(len(agent.goods), dtype=bool)):
        corner = np.asfortranarray(np.where(alone, x.high, x.low))
        ends = utility.gradient(corner)[:, good], least[:, good] * utility.gain(x.low)
        rate = rate + cheap[:, good] * np.minimum(*ends)
    if utility.degree <= 1:
        top, reach = utility.value(x.high), (x.high / cheap).min(axis=1)
        for length in (4 * reach, 64 * reach, 1e3 * (x.high / cheap).max(axis=1)):
            rate = np.maximum(rate, (utility.value(x.low + length[:, None] * cheap) - top) / length)
    return (dear**2).sum(-1) / rate * (1 + ROUNDING)


def _on_budget(whole: Enclosure, x: Enclosure, spent: Enclosure, limit: float) -> Enclosure:
    """With a lower upper end, where much of a box is not affordable."""
    (value, slopes), (spending, prices), widths = whole.over, spent.under, x.high - x.low
    price = np.maximum((slopes * widths).sum(-1) / (prices * widths).sum(-1), 0)
    slopes = slopes - price[:, None] * prices
    rise = (slopes * (np.where(slopes > 0, x.high, x.low) - x.under.value)).sum(-1)
    most = value + price * (limit - spending) + rise + ROUNDING * (np.abs(value) + price * limit)
    return replace(whole, high=np.maximum(np.fmin(whole.high, most), whole.low))
