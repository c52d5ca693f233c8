"""Telling what a sample says of a policy from the sample's own noise, by Haar wavelet shrinkage along the steps.

A route has several parameters for each step, which is more than a sample can fix. But they change slowly, except near
a few steps such as a deadline, and so have few large wavelet coefficients (Donoho and Johnstone, 1994).
"""

import numpy as np

from optdeceive.core.arrays import Floats

SIGNIFICANT = 2.7  # standard errors


def denoised(series: Floats, errors: Floats | float) -> Floats:
    """Series along the first axis, whose entries have independent errors of this size."""
    means = series
    lengths = np.ones((len(series),) + (1,) * (series.ndim - 1))
    levels = []
    while len(means) > 1:
        paired = len(means) // 2 * 2
        left, right = lengths[0:paired:2], lengths[1:paired:2]
        steps = means[1:paired:2] - means[0:paired:2]
        later_share = right / (left + right)
        levels.append((_shrunk(steps, errors * np.sqrt(1 / left + 1 / right)), later_share))
        means = np.concatenate([means[0:paired:2] + later_share * steps, means[paired:]])
        lengths = np.concatenate([left + right, lengths[paired:]])
    means = _shrunk(means, errors / np.sqrt(lengths))
    for steps, later_share in reversed(levels):
        earlier = means[: len(steps)] - later_share * steps
        pairs = np.stack([earlier, earlier + steps], axis=1).reshape(-1, *series.shape[1:])
        means = np.concatenate([pairs, means[len(steps) :]])
    return means


def _shrunk(values: Floats, errors: Floats) -> Floats:
    """Small values become 0, and large ones stay as they are."""
    return np.where(np.abs(values) > SIGNIFICANT * errors, values, 0)
