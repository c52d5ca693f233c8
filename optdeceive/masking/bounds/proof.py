"""The least value of each response's function in a Dual, proved by branch and bound on all of them together."""

from dataclasses import dataclass

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints
from optdeceive.core.settings import Settings
from optdeceive.masking.bounds.boxes import Boxes, halved, rows_of
from optdeceive.masking.bounds.dual import Dual
from optdeceive.masking.bounds.enclosure import Enclosure
from optdeceive.masking.bounds.planes import plane_below, values_at

ROUNDS = 30  # of the most open boxes, in all
PIECE = 2**15  # amounts at a time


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
        goods, work = boxes.low.shape[1], 0
        while count := len(boxes.owners):
            pieces = np.array_split(np.arange(count), 1 + count * goods // PIECE)
            with np.errstate(all="ignore"):
                parts = [self._narrow(boxes.at(piece) if pieces[1:] else boxes, tolerance) for piece in pieces]
            owners, *arrays = zip(*(narrowed for narrowed, _ in parts), strict=True)
            boxes = Boxes(np.concatenate(owners), *(np.hstack([piece.T for piece in part]).T for part in arrays))
            bounds = np.concatenate([bounds for _, bounds in parts])
            shortfalls = self.floors[boxes.owners] - bounds
            if (work := work + count) > ROUNDS * most or settings.seconds_left <= 0:
                np.minimum.at(self.floors, boxes.owners, bounds)
            elif (shortfalls > 0).sum() > most:
                conceded = np.partition(shortfalls, -most)[-most]
                np.minimum.at(self.floors, boxes.owners[shortfalls <= conceded], bounds[shortfalls <= conceded])
            boxes = halved(self.dual.goal.agent, boxes.at(np.flatnonzero(bounds < self.floors[boxes.owners])))
            while 0 < len(boxes.owners) < 300:  # a round on so few takes no longer for a few more
                boxes = halved(self.dual.goal.agent, boxes)

    def _narrow(self, boxes: Boxes, tolerance: float | None) -> tuple[Boxes, Floats]:
        """A bound on each box, and the part of it that could still lie below the floor."""
        goal, (owners, low, high, reference) = self.dual.goal, boxes
        agent, square = goal.agent, float(goal.by_distance)
        reference = np.clip(reference, 0.95 * low + 0.05 * high, 0.05 * low + 0.95 * high)
        x = Enclosure.of(low, high, reference)
        spent = agent.budget.cost(rows_of(agent.probes, owners), x)
        (value, slopes), (spending, prices) = plane_below(self.dual, owners, x, spent), spent.under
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
        spare = agent.limit * (1 + ROUNDING) - spending - (prices * (low - x.under.value)).sum(-1)
        return Boxes(owners, low, np.fmin(high, low + np.maximum(spare, 0)[:, None] / prices), reference), bounds

    def _try(self, owners: Ints, x: Floats) -> None:
        """Lower `least` to the values at these bundles."""
        agent = self.dual.goal.agent
        x = agent.facing(rows_of(agent.probes, owners)).affordable(x)
        values = values_at(self.dual, owners, x)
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
