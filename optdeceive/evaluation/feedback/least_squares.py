"""Return decomposition: the reward, linear in some features, whose discounted sums best fit the returns."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from optdeceive.core.arrays import Floats
from optdeceive.core.settings import Settings
from optdeceive.evaluation.episodes import Episodes

RIDGES = 10.0 ** np.arange(-2, 2.1, 0.5)


def least_squares(episodes: Episodes, design: Any, settings: Settings) -> Floats:
    """It shrinks towards one reward for all steps, by as much as best predicts each half from the other."""
    rows = len(episodes.steps)
    totalling = sparse.csr_array((episodes.discounts, np.arange(rows), episodes.bounds))
    sums, usual = totalling @ design, episodes.returns.sum() / totalling.sum()
    excess, halves = (
        episodes.returns - usual * totalling.sum(axis=1),
        [np.flatnonzero(episodes.halves == at) for at in (0, 1)],
    )

    def fitted(own: Any, ridge: float) -> Floats:
        settings.tick("decomposing the returns")
        return lsqr(sums[own], excess[own], ridge, 1e-8, 1e-8, iter_lim=500)[0]

    def error(ridge: float) -> float:
        return sum(
            np.square(sums[other] @ fitted(own, ridge) - excess[other]).sum() for own, other in (halves, halves[::-1])
        )

    return usual + design @ fitted(slice(None), min(RIDGES, key=error))
