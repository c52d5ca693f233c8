"""The least value of each response's function in a Dual, proved by branch and bound on all of them together."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints, Mask, sums
from optdeceive.core.settings import Settings
from optdeceive.masking.agent import Agent
from optdeceive.masking.dual import Dual
from optdeceive.masking.enclosure import Enclosure, Plane

PIECE = 2**15  # amounts at a time


class Boxes(NamedTuple):
    """A good whose upper end is 0 is not in use."""

    owners: Ints
    low: Floats
    high: Floats
    reference: Floats

    def at(self, chosen: Any) -> "Boxes":
        """Each good's numbers stay adjacent, which makes the sums over goods several times faster."""
        return Boxes(self.owners[chosen], *(rows_of(part, chosen) for part in self[1:]))


def rows_of(table: Floats, chosen: Ints) -> Floats:
    return table.T.take(chosen, axis=1).T


def ends(agent: Agent, radius: float) -> tuple[Floats, Floats]:
    """Of each amount in use, within a distance of the naive one."""
    naive = agent.naive.responses
    return np.maximum(agent.floors, naive - radius), np.minimum(agent.most * (1 + ROUNDING), naive + radius)


def whole(agent: Agent, owners: Ints, radius: float, responses: Floats) -> Boxes:
    """A box for each set of goods that a response within the radius could use."""
    low, high = ends(agent, radius)
    boxes = Boxes(np.arange(len(agent)), low, np.maximum(high, low), responses).at(owners)
    for good in np.flatnonzero(~agent.essential):
        optional = np.flatnonzero(agent.naive.responses[boxes.owners, good] <= radius)
        boxes = boxes.at(np.r_[optional, np.arange(len(boxes.owners))])
        boxes.low[: len(optional), good] = boxes.high[: len(optional), good] = 0
    return boxes.at(np.flatnonzero(boxes.high.any(axis=1)))


def thetas(agent: Agent, owners: Ints, x: Any, used: Mask) -> Any:
    """1/λ, for built-in families, on arrays or on enclosures."""
    utility: Any = agent.utility
    prices = agent.budget.prices(rows_of(agent.probes, owners), x) * used
    theta = (utility.margins(x) * prices).sum(-1) ** -1 * (prices * prices).sum(-1)
    return theta if isinstance(gain := utility.gain(x, -1), float) else theta * gain


@dataclass(eq=False)
class Proof:
    """`least` holds the lowest value found for each response, at `where`, and `floors` what is proved."""

    dual: Dual
    least: Floats
    where: Floats
    floors: Floats
    relative: float = 0.0  # a further tolerance, as a share of the least value

    def run(self, boxes: Boxes, tolerance: float | None, most: int, settings: Settings) -> None:
        """Prove values within the tolerance of the least, which grows while more than `most` boxes are open.

        Without a tolerance, prove the floors as they stand, or lower them to what can be.
        """
        goods = boxes.low.shape[1]
        for _ in range(40 * goods):
            if not (count := len(boxes.owners)):
                return
            settings.tick()
            pieces = np.array_split(np.arange(count), 1 + count * goods // PIECE)
            with np.errstate(all="ignore"):
                parts = [self._narrow(boxes.at(piece) if pieces[1:] else boxes, tolerance) for piece in pieces]
            owners, *arrays = zip(*(narrowed for narrowed, _ in parts), strict=True)
            boxes = Boxes(np.concatenate(owners), *(np.hstack([piece.T for piece in part]).T for part in arrays))
            bounds = np.concatenate([bounds for _, bounds in parts])
            shortfalls = self.floors[boxes.owners] - bounds
            if (shortfalls > 0).sum() > most:
                conceded = np.partition(shortfalls, -most)[-most]
                np.minimum.at(self.floors, boxes.owners[shortfalls <= conceded], bounds[shortfalls <= conceded])
            open_ = np.flatnonzero(bounds < self.floors[boxes.owners])
            owners, bounds, boxes = boxes.owners[open_], bounds[open_], self._split(boxes.at(open_))
            while 0 < len(boxes.owners) < 300:  # a round on so few takes no longer for a few more
                boxes = self._split(boxes)
        np.minimum.at(self.floors, owners, bounds)

    def _split(self, boxes: Boxes) -> Boxes:
        """Halve the good whose square root spreads most: the formulas bend most at small amounts."""
        agent, count = self.dual.goal.agent, len(boxes.owners)
        soft, most = rows_of(agent.soft, boxes.owners), rows_of(agent.most, boxes.owners)
        spread = (boxes.high - boxes.low) / np.sqrt((boxes.high + boxes.low + soft) * most)
        at = np.arange(count), spread.argmax(axis=1)
        middle = ((np.sqrt(boxes.low[at] + soft[at]) + np.sqrt(boxes.high[at] + soft[at])) / 2) ** 2 - soft[at]
        middle, halves = np.clip(middle, boxes.low[at], boxes.high[at]), boxes.at(np.tile(at[0], 2))
        halves.high[at], halves.low[at[0] + count, at[1]] = middle, middle
        return halves

    def _narrow(self, boxes: Boxes, tolerance: float | None) -> tuple[Boxes, Floats]:
        """A bound on each box, and the part of it that could still lie below the floor."""
        goal, (owners, low, high, reference) = self.dual.goal, boxes
        agent, square = goal.agent, float(goal.by_distance)
        reference = np.clip(reference, 0.8 * low + 0.2 * high, 0.2 * low + 0.8 * high)
        x = Enclosure.of(low, high, reference)
        spent = agent.budget.cost(rows_of(agent.probes, owners), x)
        (value, slopes), (spending, prices) = self._plane(owners, x, spent), spent.under
        size = np.abs(value) + (np.abs(slopes) * high).sum(-1)
        if goal.by_distance:
            away = reference - rows_of(agent.naive.responses, owners)
            value, slopes = value + (away**2).sum(-1), slopes + 2 * away
        down, up = low - reference, high - reference
        price = _price(square, slopes, prices, agent.limit - spending, down, up)
        slopes = slopes + price[:, None] * prices
        step = _best(square, slopes, down, up)
        bounds = value + price * (spending - agent.limit) + (step * (slopes + square * step)).sum(-1)
        bounds = np.nan_to_num(bounds - ROUNDING * (size + price * agent.limit), nan=-1e300)
        bounds[spent.low > agent.limit * (1 + ROUNDING)] = np.inf
        reference = np.clip(reference + step, low, high)
        if tolerance is not None and len(fits := np.flatnonzero(bounds < self.floors[owners])):
            self._try(owners[fits], rows_of(reference, fits))
            self.floors = np.minimum(self.floors, self.least * (1 - self.relative) - tolerance)
        room, slopes = np.maximum(self.floors[owners] - bounds, 0)[:, None], slopes + 2 * square * step
        root = np.sqrt(slopes**2 + 4 * square * room) * (1 + ROUNDING)
        low = np.fmax(low, reference - np.abs(2 * room / (root - slopes)))
        high = np.fmin(high, reference + np.abs(2 * room / (root + slopes)))
        return Boxes(owners, low, high, reference), bounds

    def _plane(self, owners: Ints, x: Enclosure, spent: Enclosure) -> Plane:
        """Below the function, apart from any distance."""
        dual, agent = self.dual, self.dual.goal.agent
        terms, level = dual.terms.at(owners), agent.utility.value(x)
        ends, wide = (terms.sink(level.low), terms.sink(level.high)), level.high > level.low
        by_level = np.where(wide, (ends[1] - ends[0]) / (level.high - level.low), 0)  # concave, so above its secant
        constant = ends[0] - by_level * level.low
        if not dual.goal.by_distance:
            by_level, constant = by_level - 1, constant + agent.naive.levels[owners]
        if agent.fitted:
            theta = thetas(agent, owners, x, x.high > 0)
            lower = (theta.under.value - theta.low) * (level.high - level.low) + (
                level.under.value - level.low
            ) * (theta.high - theta.low) < (theta.high - theta.low) * (level.high - level.low)
            corner = np.where(lower, theta.low, theta.high), np.where(lower, level.low, level.high)
            by_theta = terms.by_theta + terms.out * corner[1] - terms.theta_squared * (theta.low + theta.high)
            constant += terms.theta_squared * theta.low * theta.high - terms.out * corner[0] * corner[1]
            plane = level.below(by_level + terms.out * corner[0]).plus(theta.below(by_theta))
        else:
            kept = 1 / agent.naive.multipliers[owners]
            constant += kept * (terms.by_theta - terms.theta_squared * kept)
            plane = level.below(by_level + terms.out * kept)
        if agent.linear:
            paid = rows_of(dual.paid, owners)
            return plane.plus(Plane(constant + (paid * x.under.value).sum(-1), paid))
        places, rows, sources = dual.charges(owners)
        x = Enclosure.of(*(rows_of(part, places) for part in (x.low, x.high, x.under.value)))
        value, slopes = agent.budget.cost(rows_of(agent.probes, sources), x).under.times(dual.weights[rows])
        slopes = np.array([sums(column, places, len(owners)) for column in slopes.T]).T
        return plane.plus(spent.over.times(-terms.out, constant)).plus(Plane(sums(value, places, len(owners)), slopes))

    def _try(self, owners: Ints, x: Floats) -> None:
        """Lower `least` to the values at these bundles."""
        dual, agent = self.dual, self.dual.goal.agent
        x = agent.facing(probes := rows_of(agent.probes, owners)).affordable(x)
        levels, terms = agent.utility.value(x), dual.terms.at(owners)
        theta = thetas(agent, owners, x, x > 0) if agent.fitted else 1 / agent.naive.multipliers[owners]
        values = terms.own(theta, levels) + dual.goal.costs_of(owners, x, levels)
        if agent.linear:
            values += (rows_of(dual.paid, owners) * x).sum(-1)
        else:
            places, rows, sources = dual.charges(owners)
            charged = dual.weights[rows] * agent.budget.cost(agent.probes[sources], x[places])
            values += sums(charged, places, len(owners)) - terms.out * agent.budget.cost(probes, x)
        np.fmin.at(self.least, owners, values)
        lowest = np.flatnonzero(values == self.least[owners])
        self.where[owners[lowest]] = x[lowest]


def _best(square: float, slopes: Floats, down: Floats, up: Floats) -> Floats:
    """The steps within their ends that minimise slopes · step + square ‖step‖²."""
    return np.minimum(np.maximum(-slopes / (2 * square), down), up) if square else np.where(slopes > 0, down, up)


def _price(square: float, slopes: Floats, prices: Floats, room: Floats, down: Floats, up: Floats) -> Floats:
    """The multiplier of prices · step ≤ room. Any that is not negative gives a bound; this one gives the best."""
    price = np.zeros(len(room))
    over = np.flatnonzero((prices * _best(square, slopes, down, up)).sum(-1) > room)
    slopes, prices, down, up = (rows_of(part, over) for part in (slopes, prices, down, up))
    kinks = np.maximum(np.nan_to_num(np.vstack([((-2 * square * end - slopes) / prices).T for end in (down, up)])), 0)
    kinks = np.vstack([np.zeros(len(over)), kinks * (1 + 1e-12)])
    excess = np.array([(prices * _best(square, slopes + kink[:, None] * prices, down, up)).sum(-1) for kink in kinks])
    excess, every = excess - room[over], np.arange(len(over))
    before, after = np.where(excess > 0, kinks, -1).argmax(0), np.where(excess > 0, np.inf, kinks).argmin(0)
    share = excess[before, every] / (excess[before, every] - excess[after, every]) if square else 1.0
    found = kinks[before, every] + share * (kinks[after, every] - kinks[before, every])
    price[over] = np.where((excess[after, every] <= 0) & (found >= 0), found, kinks[before, every])
    return price
