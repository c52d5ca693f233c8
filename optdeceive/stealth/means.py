"""An interval for the mean of a witness's figure. Errors multiply from step to step, so the draws are skewed."""

import math

import numpy as np

from optdeceive.core.arrays import Floats

UPPER_LEVEL = 0.985  # at 0.975, the mean of 30 lognormal draws is covered less than nine times in ten
LEAST_SKEW = 1e-6  # below this, Hall's correction is lost in rounding
LEAST_EFFECTIVE_SIZE = 2.5  # times the root of the number of draws; set by trials on skewed laws
NARROW = 1.1  # draws within this factor of their mean have no tail to speak of, and may differ only by rounding
TAIL_SHARE = 0.2
NORMAL_EXCESS = 0.558  # the mean by which a standard normal's highest fifth exceeds its threshold


def hall_interval(draws: Floats) -> tuple[float, float | None]:
    """At 95%, for draws from 0 up: Student's interval, widened on the skewed side to Hall's (1992).

    The upper end is None if the tail is so heavy that most of the mean may lie in episodes that were not drawn.
    """
    from scipy.special import stdtrit

    count = len(draws)
    mean = float(draws.mean())
    deviation = float(draws.std(ddof=1))
    if not deviation > 0:
        return mean, mean
    skew = float(np.mean(((draws - mean) / deviation) ** 3)) / math.sqrt(count)
    quantile = float(stdtrit(count - 1, UPPER_LEVEL))
    standard_error = deviation / math.sqrt(count)
    low = mean - standard_error * max(quantile, _hall_quantile(quantile, skew))
    high = mean - standard_error * min(-quantile, _hall_quantile(-quantile, skew))
    return max(low, 0.0), None if _tail_is_too_heavy(draws) else high


def _hall_quantile(quantile: float, skew: float) -> float:
    """Of the studentised mean, by inverting the cubic that removes its skewness."""
    if abs(skew) < LEAST_SKEW:
        return quantile
    return 3 / skew * (math.cbrt(1 + skew * (quantile - skew / 6)) - 1)


def _tail_is_too_heavy(draws: Floats) -> bool:
    """Whether a lognormal law with this tail has an effective sample size, n exp(−σ²), that is too small."""
    if draws.max() < NARROW * draws.mean():
        return False
    # What every episode shares, such as the first step's KL, would make the tail look lighter.
    highest = np.sort(draws - draws.min())[-round(TAIL_SHARE * len(draws)) - 1 :]
    if highest[0] <= 0:
        return True
    sigma = np.log(highest[1:] / highest[0]).mean() / NORMAL_EXCESS
    return bool(len(draws) * math.exp(-(sigma**2)) < LEAST_EFFECTIVE_SIZE * math.sqrt(len(draws)))
