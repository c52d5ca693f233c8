"""From the islands' totals to the metrics and their intervals. A result's certificate holds those totals."""

import math
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.compiled import Array
from optdeceive.core.errors import CheckFailed
from optdeceive.deception.sampled.population import ISLANDS, Flight, Population
from optdeceive.deception.sampled.weights import DEFENCE, relative

STUDENT = 2.1  # t at 97.5% for so many islands is 2.01, which covers too little when the weights are skewed
TAIL = 100
FAINT = 1e-13  # a mean square of tilts whose higher powers do not count
LARGEST_COST = 1e100  # above it, a path counts as forbidden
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
        moments = _dots(weights, tilt), _dots(tilt, tilt)
        return np.array([units, weights.sum(axis=1), *moments, _dots(weights, weights), usual])

    units, mass, tilt, tilt_squares, squares, usual = np.hstack(population.by_flight(totals))
    scales, peak = relative(units)
    total = float(scales @ mass)
    mean, log_mean = float(scales @ tilt) / total, math.log(total / usual.sum()) + float(peak[0])
    kl = mean - log_mean
    if population.flights[0].log_shares is None and (second := float(tilt_squares.sum()) / len(population)) < FAINT:
        kl = (second - mean**2) / 2  # the difference above would be all rounding
    return kl, mean - kl, total**2 / float(scales**2 @ squares)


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
    routes: float = 0  # that were sampled beside the reference

    @classmethod
    def of(cls, population: Population, weight: float) -> Self:
        (kl, log_mean, _), heaviest = divergence(population, weight), list[Floats]()

        def totals(flight: Flight) -> Floats:
            weights, units, tilt = population.weights(flight, weight)
            weights *= np.exp(units - log_mean)[:, None]
            free, accused, forbidden = flight.costs == 0, tilt > log_mean, flight.costs > np.float64(LARGEST_COST)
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
        mixture = population.plan.mixture
        routes = 0 if mixture is None else mixture.origins.shape[-1]
        return replace(cls(*facts, float(np.mean(logs - logs[0])), *sums), routes=routes)

    @property
    def certificate(self) -> dict[str, Floats]:
        return {part.name: np.array(getattr(self, part.name), dtype=float, ndmin=1) for part in fields(self)}

    @classmethod
    def read(cls, reader: Reader) -> Self:
        read: dict[str, Any] = {
            part.name: float(reader.floats(part.name, 1)[0])
            if part.type is float
            else reader.floats(part.name, ISLANDS)
            for part in fields(cls)
            if part.default is MISSING or part.name in reader
        }
        tally, signed = cls(**read), ("least_cost", "log_mean", "tilt", "reference_cost")
        if not (
            all(np.min(value) >= 0 for name, value in read.items() if name not in signed)
            and min(tally.weight, tally.squares.sum()) > 0
            and ISLANDS <= tally.samples <= limits.ROLLOUTS
            and 0.5 < tally.reference_mass.sum() / tally.samples < 2
            and math.isclose(tally.mass.sum(), tally.reference_mass.sum(), rel_tol=1e-6)
            and tally.effective_samples <= tally.samples * (1 + 1e-9)
        ):
            raise CheckFailed("the certificate does not hold the totals of a sample")
        return tally

    @cached_property
    def _log_influences(self) -> Floats:
        if np.abs(self.tilt).max() < FAINT**0.5 * self.mass.max() and np.ptp(self.mass) < 1e-6 * self.mass.max():
            return _ratio(self.tilt, self.mass)[1]  # the weights differ too little to show it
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
        """They allow for the paths that were drawn. `achieved` allows for dear ones that were not."""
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
        if not self.reference_forbidden.any():
            found["reference_cost"] = Estimate.of(*_ratio(self.reference_cost, usual))
        return found

    @property
    def cost_deviation(self) -> float:
        return self.weight * float(self.spread.sum() / self.mass.sum()) ** 0.5

    @property
    def plain_samples(self) -> float:
        """The rollouts that follow the reference, whatever they cost."""
        return self.samples * (DEFENCE if self.resamplings or self.routes else 1)

    def achieved(self, floor: float | None, rounding: float) -> dict[str, Estimate]:
        """Of the policy that is drawn from, allowing for dear paths that were not drawn, and for relative rounding."""
        found = self.estimates()
        weight = self.weight
        least = -math.inf if floor is None else floor
        blur = rounding * (abs(found["expected_cost"].value) + self.cost_deviation)
        # Dear paths may be too rare for the reference, have died out in resampling, or lie beside the routes.
        rare = 3 / self.plain_samples
        lost = rare + (self.plain_samples < self.samples) / self.effective_samples
        lost_nats = lost * math.log(self.samples)
        # An ideal route shows no spread, yet rollouts of the reference that meet its goal move the weights so much.
        slip = rare if self.routes else 0
        excess = found["expected_cost"].value - self.least_cost
        free = found["zero_cost_probability"].value
        usually_free = found["reference_zero_cost_probability"].value
        shifts = {
            "value": (least, weight * slip + blur, weight * rare + blur, math.inf),
            "expected_cost": (least, slip * excess + blur, weight * lost_nats + blur, math.inf),
            "kl": (0, blur / weight + lost_nats, blur / weight + rare, math.inf),
            "zero_cost_probability": (0, lost * free, slip * free, 1),
            "reference_zero_cost_probability": (0, slip * usually_free, slip * usually_free, 1),
            "detection_error": (0, rare, rare, 1),
        }
        if "reference_cost" in found:
            swing = rare * (found["reference_cost"].value - self.least_cost)
            shifts["reference_cost"] = (least, swing, swing, math.inf)
        for name, (lowest, down, up, highest) in shifts.items():
            value, low, high = found[name]
            found[name] = Estimate(value, float(min(max(low - down, lowest), value)), float(min(high + up, highest)))
        return found

    def least_value(self, achieved: Estimate, floor: float) -> float:
        """A bound on every policy's value: paths with a chance below 3/N were not drawn, and may all cost the floor."""
        unseen = math.log(3 / self.plain_samples) + (achieved.low - floor) / self.weight
        return min(max(achieved.low - self.weight * float(np.logaddexp(0, unseen)), floor), achieved.low)
