"""The classical point cloud: CFAR along the range, on the chirps' mean, and only near each beam's peak."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from scipy import ndimage

from optdeceive.core.arrays import Mask
from optdeceive.core.settings import Settings
from optdeceive.radar.cloud.frames import Frames
from optdeceive.radar.cloud.grid import Grid

TUNED_FRAMES = 100
CHOICES = (
    (1, 2, 4),  # guard cells
    (2, 4, 8, 16),  # training cells on each side
    (0.0, 0.15, 0.3, 0.45, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0),  # the threshold, in standard deviations of a frame
    (0.0, 0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, np.inf),  # how far below the range's strongest azimuth, in the same
    (0.0, 0.1, 0.3, np.inf),  # how far below its neighbours in range
    (-np.inf, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5),  # a floor, over the frame's mean
)


def _levels(maps: Any) -> Any:
    """Standardised, so that the choices suit any logarithm's base."""
    mean = maps.mean(axis=1, dtype=np.float32)
    return (mean - mean.mean(axis=(1, 2), keepdims=True)) / (mean.std(axis=(1, 2), keepdims=True) + 1e-9)


def _detect(levels: Any, guard: int, training: int, threshold: float, beam: float, peak: float, floor: float) -> Mask:
    ring = np.r_[np.ones(training), np.zeros(2 * guard + 1), np.ones(training)] / (2 * training)
    hits = (levels > ndimage.correlate1d(levels, ring, axis=1) + threshold) & (levels > floor)
    return (
        hits
        & (levels >= levels.max(axis=2, keepdims=True) - beam)
        & (levels >= ndimage.maximum_filter1d(levels, 3, axis=1) - peak)
    )


def tuned_cfar(grid: Grid, frames: Frames, settings: Settings) -> Callable[[Any], Mask]:
    """By coordinate descent on the Chamfer distance."""
    levels, truths, scores = _levels(frames.maps[:TUNED_FRAMES]), frames.truths[:TUNED_FRAMES], dict[Any, float]()

    def score(choice: tuple[Any, ...]) -> float:
        if choice not in scores:
            settings.tick(f"tuning the CFAR: {len(scores)} settings")
            scores[choice] = grid.distances(_detect(levels, *choice), truths)[0].mean()
        return scores[choice]

    best: tuple[Any, ...] = 2, 8, 0.45, 0.12, np.inf, -np.inf
    for _, (at, options) in product(range(3), enumerate(CHOICES)):
        best = min(((*best[:at], option, *best[at + 1 :]) for option in options), key=score)
    return lambda maps: _detect(_levels(maps), *best)
