"""From the islands' totals to the metrics and their intervals. A result's certificate holds those totals."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.compiled import Array
from optdeceive.core.errors import CheckFailed
from optdeceive.deception.sampled.population import DEFENCE, ISLANDS, Flight, Population, relative

STUDENT = 2.00958  # 97.5% of the t distribution with ISLANDS − 1 degrees of freedom
TAIL = 100
ENOUGH = 100  # effective samples


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, influences: Floats, lowest: float = -math.inf, highest: float = math.inf) -> Self:
        """By the delta method: the estimate's error is the mean of the islands' influences."""
        reach = STUDENT * float(influences.std(ddof=1)) / len(influences) ** 0.5 + 1e-12 * abs(value)
        return cls(*(min(max(point, lowest), highest) for point in (value, value - reach, value + reach)))

    @classmethod
    def of_chance(cls, hits: Floats, totals: Floats, samples: float) -> Self:
        """Wilson's interval, for as many independent draws as would vary so much."""
        chance, influences = _ratio(hits, totals)
        chance, variance = min(chance, 1.0), float(influences.var(ddof=1)) / len(totals)
        pull = STUDENT**2 / (chance * (1 - chance) / variance if 0 < chance < 1 and variance > 0 else samples)
        centre, reach = chance + pull / 2, math.sqrt(pull * chance * (1 - chance) + pull**2 / 4)
        return cls(
            chance,
            min(max((centre - reach) / (1 + pull), 0), chance),
            max(min((centre + reach) / (1 + pull), 1), chance),
        )


def _ratio(parts: Floats, totals: Floats) -> tuple[float, Floats]:
    ratio = float(parts.sum() / totals.sum())
    return ratio, (parts - ratio * totals) / totals.mean()


def _heaviest(weights: Floats) -> Floats:
    weights = weights if weights.all() else weights[weights > 0]  # many ties would slow the partition
    rest = max(weights.size - TAIL - 1, 0)
    return np.partition(weights, rest, axis=None)[rest:].copy() if rest else weights.ravel()


def _dots(weights: Floats, values: Array) -> Floats:
    return np.einsum("ij,ij->i", weights, values)


def divergence(population: Population, weight: float) -> tuple[float, float, float]:
    """Quickly, for searches: the KL, log E_R exp(−(cost − least) / λ), and the effective count."""

    def totals(flight: Flight) -> Floats:
        weights, units, tilt = population.weights(flight, weight)
        usual = np.full(len(units), weights.shape[1]) if flight.log_shares is None else np.exp(flight.log_shares).sum(1)
        return np.array([units, weights.sum(axis=1), _dots(weights, tilt), _dots(weights, weights), usual])

    units, mass, tilt, squares, usual = np.hstack(population.by_flight(totals))
    scales, peak = relative(units)
    total = float(scales @ mass)
    log_mean = math.log(total / usual.sum()) + float(peak[0])
    return float(scales @ tilt) / total - log_mean, log_mean, total**2 / float(scales**2 @ squares)


@dataclass(frozen=True)
class Tally:
    """Each array has a total for every island. Deceptive weights are in the unit that makes them average 1."""

    weight: float
    least_cost: float
    log_mean: float  # log E_R exp(−(cost − least_cost) / λ)
    samples: float
    resamplings: float
    tail: float  # Hill's estimate of the Pareto shape of the heaviest families' weights
    mass: Floats
    squares: Floats  # of the families' weights
    tilt: Floats  # of −(cost − least_cost) / λ
    spread: Floats  # of its square, about the mean
    free: Floats  # of the paths that cost 0
    missed: Floats  # of those that the likelihood-ratio test passes
    reference_mass: Floats
    reference_cost: Floats
    reference_free: Floats
    reference_accused: Floats
    reference_forbidden: Floats

    @classmethod
    def of(cls, population: Population, weight: float) -> Self:
        (kl, log_mean, _), heaviest = divergence(population, weight), list[Floats]()

        def totals(flight: Flight) -> Floats:
            weights, units, tilt = population.weights(flight, weight)
            weights *= np.exp(units - log_mean)[:, None]
            free, accused, forbidden = flight.costs == 0, tilt > log_mean, flight.costs == np.inf
            costs = np.where(forbidden, 0, flight.costs) if forbidden.any() else flight.costs
            spread = np.square(tilt - (kl + log_mean))
            heaviest.append(_heaviest(families := flight.families(weights)))
            own = (
                weights.sum(axis=1),
                _dots(families, families),
                *(_dots(weights, x) for x in (tilt, spread, free, ~accused)),
            )
            parts = costs, free, accused, forbidden
            if flight.log_shares is None:
                usual = [np.full(len(units), weights.shape[1]), *(part.sum(axis=1, dtype=float) for part in parts)]
            else:
                shares = np.exp(flight.log_shares)
                usual = [shares.sum(axis=1), *(_dots(shares, part) for part in parts)]
            return np.array([*own, *usual])

        sums = np.hstack(population.by_flight(totals))
        logs = np.log(np.sort(_heaviest(np.concatenate(heaviest))))
        facts = weight, population.least, log_mean, len(population), len(population.plan.stops)
        return cls(*facts, float(logs.mean() - logs[0]), *sums)

    @property
    def certificate(self) -> dict[str, Floats]:
        return {part.name: np.array(getattr(self, part.name), dtype=float, ndmin=1) for part in fields(self)}

    @classmethod
    def read(cls, reader: Reader) -> Self:
        facts = [float(reader.floats(part.name, 1)[0]) for part in fields(cls)[:6]]
        tally = cls(*facts, *(reader.floats(part.name, ISLANDS) for part in fields(cls)[6:]))  # type: ignore[arg-type]
        counts = [getattr(tally, part.name) for part in fields(cls)[6:] if part.name not in ("tilt", "reference_cost")]
        positive = tally.weight, tally.mass.sum(), tally.squares.sum(), tally.reference_mass.sum()
        if min(positive) <= 0 or np.min(counts) < 0 or not ISLANDS <= tally.samples <= limits.ROLLOUTS:
            raise CheckFailed("the certificate does not hold the totals of a sample")
        return tally

    @cached_property
    def _log_influences(self) -> Floats:
        return self.mass / self.mass.mean() - self.reference_mass / self.reference_mass.mean()

    @property
    def relative_error(self) -> float:
        """Of Z = E_R exp(−cost / λ)."""
        return float(self._log_influences.std(ddof=1)) / ISLANDS**0.5

    @property
    def effective_samples(self) -> float:
        """The independent, equal draws that would be as good. Rollouts with one first ancestor count as one."""
        return float(self.mass.sum() ** 2 / self.squares.sum())

    @property
    def collapse(self) -> str | None:
        """Why the intervals cannot be relied on. The tail's limit is Pareto-smoothed importance sampling's."""
        if not (count := self.effective_samples) >= ENOUGH:
            return f"{self.samples:,.0f} rollouts are worth {count:.3g} independent paths, and {ENOUGH} are needed"
        if self.tail > 0.7 and count < 50 * ENOUGH:
            return f"among {self.samples:,.0f} rollouts a few weigh so much that still heavier ones are likely"
        return None

    def estimates(self) -> dict[str, Estimate]:
        """They allow for the paths that could be drawn. `widened` allows for the rest."""
        weight, logs, usual = self.weight, self._log_influences, self.reference_mass
        (tilt, tilts), (missed, misses) = _ratio(self.tilt, self.mass), _ratio(self.missed, self.mass)
        (accused, accusations), plain = _ratio(self.reference_accused, usual), self.plain_samples
        found = {
            "value": Estimate.of(self.least_cost - weight * self.log_mean, weight * logs),
            "expected_cost": Estimate.of(self.least_cost - weight * tilt, weight * tilts),
            "kl": Estimate.of(tilt - self.log_mean, tilts - logs, 0),
            "zero_cost_probability": Estimate.of_chance(self.free, self.mass, self.effective_samples),
            "detection_error": Estimate.of(missed + accused, misses + accusations, 0, 1),
            "reference_zero_cost_probability": Estimate.of_chance(self.reference_free, usual, plain),
        }
        if self.resamplings:  # slightly dearer paths may all have died out
            lost, cost, free = 1 / self.effective_samples, found["expected_cost"], found["zero_cost_probability"]
            found["expected_cost"] = cost._replace(high=cost.high + lost * weight * math.log(self.samples))
            found["zero_cost_probability"] = free._replace(low=free.low * (1 - lost))
        if not self.reference_forbidden.any():
            found["reference_cost"] = Estimate.of(*_ratio(self.reference_cost, usual))
        return found

    @property
    def cost_deviation(self) -> float:
        return self.weight * float(self.spread.sum() / self.mass.sum()) ** 0.5

    @property
    def plain_samples(self) -> float:
        """The rollouts that follow the reference, whatever they cost."""
        return self.samples * (DEFENCE if self.resamplings else 1)

    def unseen(self, min_cost: float | None) -> float:
        """log(1 + U / Z), where U is the most that paths with a chance below 3/N add to Z."""
        if min_cost is None:
            return 0.0
        bound = math.log(3 / self.plain_samples) + max(self.least_cost - min_cost, 0) / self.weight
        return float(np.logaddexp(0, bound - self.log_mean))

    def widened(self, min_cost: float | None) -> dict[str, Estimate]:
        """Unseen paths may take a share of the deceptive policy, at any cost down to `min_cost`."""
        found, growth = self.estimates(), self.unseen(min_cost)
        if min_cost is None:
            return found
        share, saving = -math.expm1(-growth), found["expected_cost"].value - min_cost
        shifts = {
            "value": (min_cost, -self.weight * growth, 0.0, math.inf),
            "expected_cost": (min_cost, -share * saving, 0.0, math.inf),
            "kl": (0, -growth, share * saving / self.weight, math.inf),
            "zero_cost_probability": (0, -share, share * (min_cost <= 0), 1),
            "detection_error": (0, -share, share, 1),
        }
        for name, (lowest, down, up, highest) in shifts.items():
            value, low, high = found[name]
            found[name] = Estimate(value, float(min(max(low + down, lowest), value)), float(min(high + up, highest)))
        return found
