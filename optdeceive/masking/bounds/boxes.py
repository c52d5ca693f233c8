"""Boxes of responses, many at a time."""

from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints
from optdeceive.masking.agent import Agent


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


def halved(agent: Agent, boxes: Boxes) -> Boxes:
    """Halve the good that is widest, mostly in relative terms: the formulas bend most at small amounts."""
    count = len(boxes.owners)
    soft, most = rows_of(agent.soft, boxes.owners), rows_of(agent.most, boxes.owners)
    spread = (boxes.high - boxes.low) / ((boxes.high + 3 * boxes.low + soft) ** 0.85 * most**0.15)
    at = np.arange(count), spread.argmax(axis=1)
    middle = ((np.sqrt(boxes.low[at] + soft[at]) + np.sqrt(boxes.high[at] + soft[at])) / 2) ** 2 - soft[at]
    middle, halves = np.clip(middle, boxes.low[at], boxes.high[at]), boxes.at(np.tile(at[0], 2))
    halves.high[at], halves.low[at[0] + count, at[1]] = middle, middle
    return halves
