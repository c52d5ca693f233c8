"""Weights in logarithms, and resampling by them. Each row is an island."""

import numpy as np

from optdeceive.core.arrays import Floats, Ints

DEFENCE = 0.2  # the share that is sampled as each plainer method would, in case costs, guesses or routes mislead


def relative(logs: Floats) -> tuple[Floats, Floats]:
    """exp(logs) over each row's largest, and that row's logarithm. A row of −inf gives zeros."""
    peak = np.maximum(logs.max(axis=-1, keepdims=True), -1e300)
    return np.exp(logs - peak), peak


@np.errstate(over="ignore", invalid="ignore")
def tilted(costs: Floats, weight: float, least: Floats | float) -> Floats:
    """−(cost − least) / λ, in double precision."""
    logs = np.subtract(np.minimum(least, 1e300), costs, dtype=float)
    logs /= weight
    return logs


def targets_of(costs: Floats, log_shares: Floats | None, weight: float, ahead: Floats | None) -> list[Floats]:
    """Weights that average 1 in each island: under the reference, after the costs so far, and with any guess."""
    logs = tilted(costs, weight, costs.min(axis=1, keepdims=True).astype(float))
    logs = logs if log_shares is None else logs + log_shares
    found = [np.ones(costs.shape) if log_shares is None else relative(log_shares)[0], relative(logs)[0]]
    if ahead is not None:
        found.append(relative(logs - ahead.reshape(costs.shape))[0])
    for weights in found:
        weights *= weights.shape[1] / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return found


def chances_of(targets: list[Floats]) -> Floats:
    """Each rollout's expected number of children."""
    plainer = len(targets) - 1
    shares = [DEFENCE] * plainer + [1 - DEFENCE * plainer]
    chances = np.sum([share * target for share, target in zip(shares, targets, strict=True)], axis=0)
    return chances / chances.mean(axis=1, keepdims=True)  # it differs from 1 only where all paths are forbidden


def draw_parents(chances: Floats, offsets: Floats) -> Ints:
    """Systematic resampling within each island."""
    below, size = np.cumsum(chances, axis=1), chances.shape[1]
    below /= below[:, -1:] / size
    ends = np.minimum((below + offsets[:, None]).astype(np.int64), size) + size * np.arange(len(chances))[:, None]
    ends[:, -1] = size * np.arange(1, len(chances) + 1)
    return np.cumsum(np.bincount(ends.ravel(), minlength=chances.size + 1)[:-1])
