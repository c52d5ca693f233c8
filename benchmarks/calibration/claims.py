"""What a seeded run claims, beside the truth."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

QUICK_SEEDS = 200


@dataclass(frozen=True)
class Interval:
    """A printed 95% interval. An end that is None is open, and with both the product gave no interval."""

    figure: str
    low: float | None
    high: float | None
    truth: float

    @property
    def given(self):
        return self.low is not None or self.high is not None

    @property
    def closed(self):
        return self.low is not None and self.high is not None

    @property
    def covers(self):
        above_low = self.low is None or self.low <= self.truth
        below_high = self.high is None or self.truth <= self.high
        return above_low and below_high


@dataclass(frozen=True)
class Error:
    """Whether a run made an error that the product says it makes in at most a share `level` of runs."""

    name: str
    made: bool
    level: float


@dataclass(frozen=True)
class Case:
    """A family of instances whose true figures are known. `run` solves the one with a given seed."""

    name: str
    run: Callable[[int], Iterable[Interval | Error]]
    seeds: int = QUICK_SEEDS
