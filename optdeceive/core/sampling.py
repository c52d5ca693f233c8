"""What can be said of a chance from a count of draws."""

import os
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Mask

FALSE_ALARMS = 1e-6


def chance_interval(hits: Any, draws: Any) -> tuple[Floats, Floats]:
    """The exact (Clopper-Pearson) interval at 95%."""
    from scipy.special import betaincinv

    low = np.where(hits > 0, betaincinv(hits, draws - hits + 1, 0.025), 0.0)
    return low, np.where(hits < draws, betaincinv(hits + 1, draws - hits, 0.975), 1.0)


def mean_interval(draws: Floats) -> Floats:
    """At 95%, by the normal approximation."""
    return draws.mean() + np.array([-1.96, 1.96]) * draws.std(ddof=1) / len(draws) ** 0.5


def skewed_mean_interval(draws: Floats) -> Floats:
    """At 95%, for few or skewed draws: Student's interval, with its end on the side of the long tail moved out.

    A sample that happens to lack its long tail also understates its variance. So that end allows for the variance
    that the draws would have if their mean lay there, as Wilson's interval does for a chance.
    """
    from scipy.special import stdtrit

    count = len(draws)
    deviations = draws - draws.mean()
    if not (unit := np.abs(deviations).max()):
        return np.full(2, draws.mean())
    deviations = deviations / unit  # keeps the cubes finite
    quantile = stdtrit(count - 1, 0.975)
    reach = quantile * deviations.std(ddof=1) / count**0.5
    shift = quantile**2 / (2 * count) * (deviations**3).sum() / (deviations**2).sum()
    tilted = np.hypot(reach, shift)
    return draws.mean() + unit * np.array([min(-reach, shift - tilted), max(reach, shift + tilted)])


def differ_in_mean(draws: Floats, others: Floats) -> bool:
    """Whether two samples of numbers from 0 to 1 cannot share one mean. Six deviations allow for skew."""
    both = np.r_[draws, others]
    return bool(abs(draws.mean() - others.mean()) > 6 * both.std() * (1 / len(draws) + 1 / len(others)) ** 0.5 + 1e-6)


def means_differ(draws: Floats, others: Floats, floor: float = 0.0) -> bool:
    """The same for any numbers, with eight standard errors. `floor` is a difference that never counts."""
    allowed = 8 * (draws.var() / len(draws) + others.var() / len(others)) ** 0.5 + 1e-6 * np.abs(draws).max()
    return not abs(draws.mean() - others.mean()) <= allowed + floor


def fresh_seed() -> int:
    return secrets.randbits(63)


def uniform_draws(seed: int | None) -> Callable[[int], Floats]:
    """A source of so many numbers in [0, 1): the operating system's secure generator, unless seeded."""
    if seed is not None:
        return np.random.default_rng(seed).random
    return lambda count: (np.frombuffer(os.urandom(8 * count), dtype=np.uint64) >> 11) * 2.0**-53


def drawn_from(seed: int | None) -> str:
    return "the secure generator" if seed is None else f"seed {seed}: whoever knows it knows the schedule"


def disagree(hits: Any, draws: Any, other_hits: Any, other_draws: Any, tests: int) -> Mask:
    """Whether two counts cannot share one chance, by Fisher's exact test. So many tests share the false alarms."""
    from scipy.stats import hypergeom

    law = hypergeom(draws + other_draws, hits + other_hits, draws)
    return np.minimum(law.cdf(hits), law.sf(hits - 1)) < FALSE_ALARMS / (2 * tests)
