"""Whether a covariate tells anything about some responses, within strata. It is a Cochran-Mantel-Haenszel test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from optdeceive.core.arrays import Floats, Ints, largest, sums
from optdeceive.evaluation.columns import distinct

NEGLIGIBLE = 1e-20  # a variance, relative to the largest squared response, that is only rounding


@dataclass(frozen=True, eq=False)
class Response:
    """Each row's departure from its stratum's mean."""

    residuals: Floats
    squares: Floats
    variances: Floats  # of each stratum

    @classmethod
    def of(cls, values: Floats, strata: Ints, sizes: Floats) -> Self:
        residuals = values / (largest(values) or 1)
        residuals -= (sums(residuals, strata, len(sizes)) / np.maximum(sizes, 1)).take(strata)
        squares = np.square(residuals)
        return cls(residuals, squares, sums(squares, strata, len(sizes)) / np.maximum(sizes - 1, 1))


@dataclass(frozen=True)
class Association:
    chance: float  # of one so strong by luck
    explained: float  # the largest share of a response's variance that the covariate accounts for


class Stratified:
    """Responses within strata, ready to be held against any covariate."""

    def __init__(self, strata: Ints, responses: Sequence[Floats]) -> None:
        self.strata = strata
        self.sizes = np.bincount(strata).astype(float)
        centred = (Response.of(values, strata, self.sizes) for values in responses)
        self.responses = [response for response in centred if response.variances.max() > NEGLIGIBLE]

    def association(self, levels: Ints) -> Association:
        """A level may act alike in all strata, or differently in each. Both are tested."""
        count = int(levels.max()) + 1
        keys, cells = distinct(self.strata.astype(np.int64) * count + levels, len(self.sizes) * count)
        stratum, level = np.divmod(keys, count)
        rows = np.bincount(cells).astype(float)
        elsewhere = 1 - rows / self.sizes[stratum]  # a cell that fills its stratum can show nothing
        chances = [1.0]
        explained = 0.0
        for response in self.responses:
            totals = sums(response.residuals, cells, len(keys))
            usual = elsewhere * rows * response.variances[stratum]
            own = elsewhere * sums(response.squares, cells, len(keys))
            chances.append(_chance(totals, usual, own))
            chances.append(_chance(*(sums(part, level, count) for part in (totals, usual, own))))
            explained = max(explained, float(((totals**2 - usual) / rows).sum() / response.squares.sum()))
        return Association(min(chances) * max(len(chances) - 1, 1), explained)


def _chance(totals: Floats, usual: Floats, own: Floats) -> float:
    """Of the groups' squared totals over their variances: their sum, or the largest."""
    from scipy.special import chdtrc

    # A rare outcome fools a group's own spread where it is absent, and the usual spread where it is present.
    variances = np.maximum(usual, own)
    telling = variances > NEGLIGIBLE
    if not telling.any():
        return 1.0
    scores = totals[telling] ** 2 / variances[telling]
    # Two groups that share a stratum have opposite totals, so at worst half of the scores are independent.
    together = chdtrc(len(scores) / 2, scores.sum() / 2)
    return float(together if len(scores) <= 2 else 2 * min(together, len(scores) * chdtrc(1, scores.max())))
