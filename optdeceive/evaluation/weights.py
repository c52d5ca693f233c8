"""The estimators that weigh episodes by how much likelier a policy makes them."""

from dataclasses import replace

import numpy as np

from optdeceive.core.arrays import Floats, Ints, dot
from optdeceive.evaluation import kernels
from optdeceive.evaluation.decision import Assessment
from optdeceive.evaluation.episodes import Episodes
from optdeceive.evaluation.estimates import Estimate, effective, margin

BY_WEIGHTS = "doubly_robust", "per_decision", "weighted", "ordinary"
NO_BASELINES = np.empty((2, 0, 0)), np.empty((2, 0, 0))


def weighed(
    episodes: Episodes,
    lookup: tuple[Ints, Ints, Floats],
    baselines: tuple[Floats, Floats],
    modelled: Assessment,
    complete: bool,
) -> Assessment:
    """The assessment with these estimators added. `lookup` and `baselines` are as `kernels.weigh` takes them.

    The weights should average 1, and what they lack may earn any return that the logs show. If they surely lack little,
    and the logs are `complete`, then the actions that the logs miss are only rare.
    """
    count, returns, (lowest, highest), found = (
        len(episodes),
        episodes.returns,
        episodes.extremes,
        np.empty((4, len(episodes))),
    )
    given = episodes.probabilities, episodes.halves, episodes.discount, episodes.horizon
    episodes.run(kernels.weigh, *lookup, *given, *baselines, found)
    (weights, means, plain, corrected), uncovered, span = found, modelled.uncovered, highest - lowest
    mean, deviations = float(means.mean()), (means - means.mean()) / count
    if complete:
        uncovered = min(uncovered, max(1 - mean + margin(deviations, count, 0.025), 0))
    fault = None
    if mean > 1.01 and mean - margin(deviations, count, 1e-5) > 1.01:
        fault = f"its weights average {mean:.3g}, so the logged probabilities are too low, or rows were filtered out"

    def estimate(terms: Floats, own: Floats, lacking: float) -> Estimate:
        return Estimate.mean(terms, effective(own), span, lacking * max(-lowest, 0), lacking * max(highest, 0))

    shares, lacking = weights / (weights.sum() or 1), max(1 - float(weights.mean()), uncovered)
    value = dot(shares, returns)
    bias = lacking * max(value - returns.min(), 0), lacking * max(returns.max() - value, 0)
    estimates = {
        "ordinary": estimate(weights * returns, weights, lacking),
        "weighted": Estimate.mean(value + count * shares * (returns - value), effective(weights), span, *bias),
        "per_decision": estimate(plain, means, max(1 - mean, uncovered)),
        "doubly_robust": Estimate.mean(corrected, effective(means), span, uncovered * span, uncovered * span),
    }
    estimates = {name: replace(own, fault=fault) for name, own in estimates.items()}
    return replace(modelled, estimates={**modelled.estimates, **estimates}, uncovered=uncovered)
