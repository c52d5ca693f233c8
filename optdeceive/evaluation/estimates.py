"""An estimate with its interval, and the comparison of two."""

from dataclasses import dataclass

import numpy as np

from optdeceive.core.arrays import Floats, largest


def margin(influences: Floats, episodes: int, tail: float) -> float:
    """By Student's t. Where a few terms make up the variance, it has only that many degrees of freedom."""
    from scipy.special import stdtrit

    if not (unit := largest(influences)):
        return 0.0
    squares = np.square(influences / unit)
    freedom = np.clip(2 * squares.sum() ** 2 / np.einsum("i,i", squares, squares), 1, episodes - 1)
    return float(unit * stdtrit(freedom, 1 - tail) * (squares.sum() * episodes / (episodes - 1)) ** 0.5)


def effective(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(np.sum(weights := weights / unit) ** 2 / np.square(weights).sum()) if (unit := weights.max()) else 0.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """Its error is about the sum of the influences, which are independent, plus a bias from −`below` to `above`."""

    value: float
    influences: Floats
    episodes: int
    effective_samples: float
    below: float = 0.0
    above: float = 0.0
    fault: str | None = None  # why it must be refused

    @classmethod
    def mean(cls, terms: Floats, samples: float, span: float, below: float = 0.0, above: float = 0.0) -> "Estimate":
        """One more effective episode may differ by the span, since all the others can miss a rare outcome."""
        value = float(terms.mean())
        return cls(
            value, np.append((terms - value) / len(terms), span / max(samples, 1)), len(terms), samples, below, above
        )

    @property
    def interval(self) -> list[float]:
        spread = margin(self.influences, self.episodes, 0.025)
        return [self.value - spread - self.below, self.value + spread + self.above]

    def beats(self, other: "Estimate", comparisons: int) -> bool:
        """Both come from the same episodes, so their difference is often surer than either."""
        differences = np.zeros(max(len(self.influences), len(other.influences)))
        differences[: len(self.influences)] = self.influences
        differences[: len(other.influences)] -= other.influences
        doubt = margin(differences, self.episodes, 0.025 / comparisons) + self.below + other.above
        return self.value - other.value > doubt + 1e-9 * max(abs(self.value), abs(other.value))
