"""The answers at earlier floors, from which the one at the next floor is predicted."""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, dot

if TYPE_CHECKING:
    from optdeceive.randomization.exact import SoftResponse

KEPT = 8
SPARE = 1e-7  # of the entropy: a prediction aims this far inside the floor, and stands if it lands within as much


class Prediction(NamedTuple):
    multipliers: Floats
    values: Floats
    visits: Floats
    row_values: dict[int, Floats]
    tolerance: float
    entropy: float
    chain: None = None


class Trail:
    """An answer is smooth in its room, which is the best reward less its own, while the same limits bind."""

    def __init__(self) -> None:
        self.rooms, self.known = deque[float](maxlen=KEPT), deque[Prediction](maxlen=KEPT)

    def add(self, found: "SoftResponse") -> None:
        room = found.target.best.reward - found.totals[0] - found.target.rows.initial[0]
        if self.known and (
            (np.sign(self.known[-1].multipliers) != np.sign(found.multipliers)).any()
            or np.isclose(self.rooms, room, rtol=1e-4, atol=0).any()
        ):
            self.rooms.clear()
            self.known.clear()
        if room > 0 < found.multipliers[0]:
            parts = found.multipliers, found.values, found.visits, found.row_values
            self.rooms.append(room)
            self.known.append(Prediction(*parts, found.finest, found.entropy))

    def predicted(self, room: float) -> Prediction | None:
        """By a polynomial in the room's logarithm. None if that would reach too far."""
        if len(self.known) < 2:
            return None
        last = self.known[-1]
        at = np.log(np.divide(self.rooms, max(room - SPARE * max(1, last.entropy) / last.multipliers[0], room / 2)))
        if abs(at[-1]) > 3 * abs(at[-1] - at[-2]) or np.abs(weights := _weights(at)).sum() > 1e5:
            return None
        parts = zip(*(own[:3] for own in self.known), strict=True)
        multipliers, values, visits = (np.einsum("k,ks", weights, np.array(part)) for part in parts)
        if (np.sign(multipliers) != np.sign(last.multipliers)).any():
            return None
        return last._replace(multipliers=multipliers, values=values, visits=visits)

    def accepts(self, response: "SoftResponse") -> bool:
        """Whether the response to a prediction is the answer already. It is then added."""
        rows, totals = response.target.rows, response.totals
        gap = dot(response.multipliers, totals) - rows.owed(response.multipliers)
        if good := response.settled and not rows.excess(totals).any() and gap <= 2 * SPARE * max(1, response.entropy):
            self.add(response)
        return good


def _weights(at: Floats) -> Floats:
    """Of the values at these points, in Lagrange's polynomial at 0."""
    own = np.eye(len(at), dtype=bool)
    return np.prod(np.where(own, 1, at) / np.where(own, 1, at - at[:, None]), axis=1)
