"""What the logged probabilities say of themselves: whether they can be true, and where the logs are blind."""

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask, dot
from optdeceive.core.errors import quoted
from optdeceive.core.labels import Coded
from optdeceive.evaluation.kernels import LARGEST_WEIGHT

SURE = 4.0  # standard errors, beyond which a departure is no luck
ROUNDING = 0.01  # logs round their probabilities
DOMINANT = 0.9  # an action that is logged with this probability leaves the others rare
CERTAIN = 1 - 1e-9
UNSEEN = 3.0  # the logs may well hold none of what they expect only so often
FALSE_ALARMS = 1e-3  # of the search for a region in which the weights fall short

MEANING = "Each must be the chance of the action that was taken, and no rows may be filtered out"


def fault_in(probabilities: Floats, actions: Coded) -> str | None:
    """Why these cannot be the chances with which the actions were drawn."""
    rows = len(probabilities)
    inverses = probabilities.clip(min=1 / LARGEST_WEIGHT)
    np.reciprocal(inverses, out=inverses)
    totals = np.bincount(actions.codes, inverses)
    # An action's inverse probabilities add up to the number of rows in which it could be taken.
    for action in np.flatnonzero(totals > (1 + ROUNDING) * rows).tolist():
        own = inverses[actions.codes == action]
        if totals[action] - (1 + ROUNDING) * rows > SURE * dot(own, own) ** 0.5:
            cause = f"{quoted(actions.names[action])} is taken more often than its probabilities say"
            return f"{cause}: its weights average {totals[action] / rows:.3g}. {MEANING}"
    if np.count_nonzero(totals) == 2 and _miscalibrated(probabilities, actions.codes == actions.codes[0]):
        return f"the two actions are not taken as often as their probabilities say. {MEANING}"
    return None


def _miscalibrated(probabilities: Floats, first: Mask) -> bool:
    """With two actions, each row gives the chance of both. A column of one action's chances fails this."""
    of_first = np.where(first, probabilities, 1 - probabilities)
    surprises: Floats = first - of_first
    patterns = np.ones(len(first)), of_first - 0.5
    for pattern in patterns:
        terms = pattern * surprises
        if abs(terms.sum()) - ROUNDING * np.abs(pattern).sum() > SURE * dot(terms, terms) ** 0.5:
            return True
    return False


def blind_rows(probabilities: Floats, chances: Floats) -> tuple[float, float]:
    """How many of a policy's decisions the logging policy could never make, and how many more it almost never would.

    Where the logged action was nearly certain, all the others together were nearly impossible.
    """
    if probabilities.max() < DOMINANT:
        return 0.0, 0.0
    dominated = probabilities >= DOMINANT
    departures = (1 - chances[dominated]).clip(min=0)
    left_over = (1 - probabilities[dominated]).clip(min=0)
    impossible = left_over <= 1 - CERTAIN
    rare = np.flatnonzero(~impossible & (departures > left_over))
    rarest_first = rare[np.argsort(left_over[rare] / departures[rare])]
    unseen = rarest_first[np.cumsum(left_over[rarest_first]) <= UNSEEN]
    return float(departures[impossible].sum()), float(departures[unseen].sum())


def local_shortfall(ratios: Floats, cells: list[Ints]) -> float:
    """The largest share of the rows that the weights lack in one cell of a feature, or at one of its ends.

    A rule such as "nobody over 85 is called" is plain there, long before it shows in the mean of all the weights.
    """
    from scipy.special import gammaincc

    if not (cells and ratios.any()):
        return 0.0
    typical = np.square(ratios).sum() / ratios.sum()
    rows = np.concatenate([_regions(np.bincount(own).astype(float)) for own in cells])
    weights = np.concatenate([_regions(np.bincount(own, ratios)) for own in cells])
    # In units of a typical weight, a region's total is about a Poisson count.
    chances = gammaincc(weights / typical + 1, rows / typical)
    region = int(chances.argmin())
    return float(rows[region] - weights[region]) / len(ratios) if chances[region] * len(rows) < FALSE_ALARMS else 0.0


def _regions(totals: Floats | Ints) -> Floats:
    return np.concatenate([totals, totals.cumsum(), totals[::-1].cumsum()], dtype=float)
