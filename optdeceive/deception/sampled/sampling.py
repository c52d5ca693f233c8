"""Drawing a population that can be trusted, for a weight or a budget.

Rollouts of the reference come first. Unless a floor on the cost shows that they cannot have missed much, a search for
cheap paths follows, and what it finds is sampled if that does better. Resampling that looks ahead is the last resort.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, NoAnswer
from optdeceive.core.settings import Settings
from optdeceive.core.threads import limited_to
from optdeceive.deception.sampled.estimates import ENOUGH, LARGEST_COST, Estimate, Tally, divergence
from optdeceive.deception.sampled.population import ISLANDS, Flight, Plan, Population
from optdeceive.deception.sampled.rare.exploring import explore
from optdeceive.deception.sampled.rare.fitting import Fitting, can_steer
from optdeceive.deception.sampled.rare.mixture import Mixture
from optdeceive.deception.sampled.rare.search import Search, runs_away
from optdeceive.deception.sampled.rare.table import StateGraph
from optdeceive.deception.sampled.scouts import SCOUTS, Scouting
from optdeceive.deception.tradeoff import price_for
from optdeceive.dynamics.rollouts import Rollouts, Stream

ATTEMPTS = 4
RAISED_TO = 10_000_000
CARELESS = 1e100  # a weight at which costs do not count
PILOT = 10_000  # rollouts that try a mixture out
PILOT_STREAM = 16
HOPELESS = 8  # effective rollouts of a pilot, below which steering is not worth its time
FOR_ONE_DRAW = 20  # effective rollouts
IN_SIGHT = math.log(100)  # if no path can outweigh the mean by more, plain rollouts miss nothing that matters
SHORTEST_REACH, LONGEST_REACH = 8.0, 16.0  # of a search's starts, in standard deviations
LEAST_THOROUGHNESS = 0.125
MOST_SEARCHES = 6  # for a budget, whose weight is not known until the routes are
SAME_WEIGHT = 0.1  # in the logarithm
FAR = 4  # nats
LUCK = math.log(100)  # an unbiased estimate of Z is so far too high in at most 1% of samples
SLIGHT = 1e-3  # a share of Z
INEFFICIENT = 0.01  # effective rollouts for each one drawn


class Collapse(Exception):
    """More rollouts might help."""


@dataclass(frozen=True)
class Sample:
    """A population that has a path which is not forbidden, at one weight."""

    population: Population
    weight: float

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.population, self.weight)

    @property
    def cautious_log_z(self) -> float:
        """One lucky rollout may inflate a collapsed sample's Z, and make a route that matters look negligible."""
        return self.tally.log_mean - self.tally.least_cost / self.weight - (LUCK if self.tally.collapse else 0)

    @property
    def efficiency(self) -> float:
        return self.tally.effective_samples / self.tally.samples

    @property
    def weak(self) -> bool:
        """Whether it has collapsed, or is so far from the reference that it may overrate itself."""
        far = self.tally.estimates()["kl"].value > FAR
        return bool(self.tally.collapse) or (far and self.efficiency < INEFFICIENT)

    def sees_all_above(self, floor: float | None) -> bool:
        """Whether even a path at the floor would have to be common to matter."""
        return floor is not None and (self.tally.least_cost - floor) / self.weight - self.tally.log_mean < IN_SIGHT

    def share_beyond(self, tally: Tally) -> float:
        """What the paths here that are cheaper than all of the tally's add to its Z, as a share of that."""
        population = self.population
        least = tally.least_cost - population.rounding * abs(tally.least_cost)

        def log_mass(flight: Flight) -> float:
            weights, units, _ = population.weights(flight, tally.weight)
            with np.errstate(divide="ignore"):
                return float(np.logaddexp.reduce(units + np.log((weights * (flight.costs < least)).sum(axis=1))))

        if population.least >= least:
            return 0.0
        total = np.logaddexp.reduce(population.by_flight(log_mass)) - math.log(len(population))
        return math.exp(min(total + (tally.least_cost - population.least) / tally.weight - tally.log_mean, 700))

    def lacks(self, other: Self) -> bool:
        """Whether the other shows, beyond the errors of both, that this one misses paths which matter."""
        if other.weight < self.weight:  # under a budget; cheap paths count for more at the lower weight
            return replace(self, weight=other.weight).lacks(other)
        if other.share_beyond(self.tally) > max(3 * self.tally.relative_error, SLIGHT, 10 / self.tally.samples):
            return True
        theirs = replace(other, weight=self.weight).tally
        gain = theirs.log_mean - self.tally.log_mean + (self.tally.least_cost - theirs.least_cost) / self.weight
        return gain > SLIGHT + 4 * math.hypot(self.tally.relative_error, theirs.relative_error)

    def yields_to(self, other: Self) -> bool:
        """Whether the other's way of sampling is so much better that it is worth running."""
        if self.tally.collapse or self.lacks(other):
            return True
        if other.efficiency < self.efficiency:
            return False
        return self.efficiency < INEFFICIENT or other.share_beyond(self.tally) > self.tally.relative_error / 2


@dataclass(frozen=True)
class Sampler:
    """Give `weight` or `max_kl`. `known` is the noise of paths that a search should consider, beside its own finds.

    `witness` is shown every sample that is drawn, even those that collapse.
    """

    rollouts: Rollouts
    weight: float | None
    max_kl: float | None
    settings: Settings
    known: Floats | None = None
    witness: Callable[[Sample], None] | None = None
    attempt: int = 0

    def sample(self, samples: int, resample: bool) -> Sample:
        """The count is raised fourfold, up to three times, for as long as the sample collapses."""
        pilot = None
        for attempt in range(ATTEMPTS):
            sampler = replace(self, attempt=attempt)
            plan = self._plan(samples)
            plain = self._run(sampler._resampling(plan, look_ahead=False) if resample else plan)
            if pilot is None:
                pilot = sampler._pilot(plain, samples)
            elif attempt == 1 and (mixture := pilot.population.plan.mixture):  # a collapse suggests a missing route
                pilot = replace(sampler, known=mixture.origins)._pilot(plain, samples) or pilot
            try:
                return self._accepted(sampler._improved(plain, pilot, plan, resample), pilot, plan)
            except Collapse as collapse:
                reason = str(collapse)
            self._require_bounded(pilot)
            if samples >= RAISED_TO:
                break
            samples = min(4 * ISLANDS * plan.size, RAISED_TO)
        easier = "a higher weight" if self.weight else "a lower max_kl"
        remedy = f"Try {'more samples' if resample else 'the method smc'}"
        raise NoAnswer("failed", f"{reason} {remedy}, or {'softer costs' if 'forbidden' in reason else easier}.")

    def mixture(self, samples: int) -> Mixture | None:
        """The routes to sample along, or None if rollouts of the reference do as well.

        Steering is slow beside a few compiled rollouts, and drawing one action takes fewer than an estimate does.
        """
        plain = self._run(self._plan(max(samples, PILOT)))
        pilot = self._pilot(plain, samples)
        serves = plain and pilot and plain.efficiency * samples >= FOR_ONE_DRAW and not plain.lacks(pilot)
        return pilot.population.plan.mixture if pilot and not serves else None

    def _plan(self, samples: int, stream: int = 0) -> Plan:
        return Plan(
            self.rollouts, Stream(self.settings.seed or 0, stream), ISLANDS, -(-samples // ISLANDS), CARELESS, ()
        )

    def _improved(self, best: Sample | None, pilot: Sample | None, plan: Plan, resample: bool) -> Sample | None:
        if pilot and pilot.tally.effective_samples >= HOPELESS and (best is None or best.yields_to(pilot)):
            steered = replace(plan, guide=pilot.weight, mixture=pilot.population.plan.mixture)
            best = _better(best, self._run(steered))
        if resample and (best is None or best.weak):
            best = _better(best, self._run(self._resampling(plan, look_ahead=True)))
        return best

    def _accepted(self, best: Sample | None, pilot: Sample | None, plan: Plan) -> Sample:
        if best is None:
            raise Collapse(f"All {ISLANDS * plan.size:,} rollouts are forbidden by an infinite cost.")
        if best.tally.collapse:
            raise Collapse(f"The sample collapsed: {best.tally.collapse}.")
        if pilot and best.population.plan.mixture is None and best.lacks(pilot):
            cheap = f"A search found paths that matter, of costs down to {pilot.population.least:.4g}"
            raise Collapse(f"{cheap}, but they are too rare to be sampled.")
        kl = best.tally.estimates()["kl"]
        if overspent(self.max_kl, kl):
            raise self._over_budget(best.tally, kl)
        return best

    def _over_budget(self, tally: Tally, kl: Estimate) -> NoAnswer:
        """The least KL is −log of the chance of an allowed path. Those that were not drawn may add 3/N to it."""
        proved = -math.log(math.exp(-kl.low) + 3 / tally.plain_samples)
        if proved > (self.max_kl or 0):
            cause = f"Avoiding the forbidden paths alone takes a KL of at least {proved:.3g}, at 95%, above max_kl."
            return NoAnswer("infeasible", f"{cause} About {kl.value:.3g} is enough.")
        cause = f"No feasible policy was found: the allowed paths that were found take a KL of about {kl.value:.3g}."
        return NoAnswer("failed", f"{cause} Others may take less. Try more samples, or a higher max_kl.")

    def _require_bounded(self, pilot: Sample | None) -> None:
        mixture = pilot.population.plan.mixture if pilot else None
        if (
            pilot
            and mixture
            and self.rollouts.floor is None
            and runs_away(self.rollouts, pilot.weight, mixture.origins)
        ):
            cause = "The cost looks unbounded below: far out it falls faster than the KL rises, so no policy is best."
            raise NoAnswer("failed", f"{cause} Cap it, as with np.maximum(cost, lowest).")

    def _run(self, plan: Plan, fewest: float = 0) -> Sample | None:
        """None if every rollout is forbidden. For a budget, the weight leaves at least so many effective rollouts."""
        population = plan.run(self.settings)
        declared = self.rollouts.simulator.min_cost
        if declared is not None and population.least < declared - 1e-4 * abs(declared) - 1e-6:
            cause = f"a path costs {population.least:.7g}, which is below min_cost"
            raise InputError(cause, "Lower min_cost, or leave it out.", key=("simulator",))
        if population.least < -LARGEST_COST:
            cause = f"a path costs {population.least:.3g}, which is below {-LARGEST_COST:g}"
            raise InputError(
                cause, "Scale the costs down, or cap them if they are unbounded below.", key=("simulator",)
            )
        if population.least > LARGEST_COST:
            return None
        sample = Sample(population, self.weight or _weight_for(population, self.max_kl or 0, fewest))
        if self.witness:
            self.witness(sample)
        return sample

    def _resampling(self, plan: Plan, look_ahead: bool) -> Plan:
        """For a budget, the guide falls by stages: scouts can see only so far past their own."""
        scouting = Scouting(self.rollouts, self.weight or CARELESS, self.settings, self.attempt)
        scout = Scouting.looking_ahead if look_ahead else Scouting.run
        for _ in range(20 if self.max_kl else 0):
            if (scouts := scout(scouting, SCOUTS)).least == math.inf:
                break
            if (guide := _weight_for(scouts, self.max_kl or 0, ENOUGH / 4)) > scouting.guide / 1.2:
                break
            scouting = replace(scouting, guide=guide)
        found = scout(scouting, max(SCOUTS, plan.size // 10)).plan
        return replace(plan, guide=found.guide, stops=found.stops, lookahead=found.lookahead)

    def _pilot(self, plain: Sample | None, samples: int) -> Sample | None:
        """A small sample along the routes that a search finds, if any matter."""
        floor = self.rollouts.floor
        weight = self.weight or _first_weight(plain, self.max_kl or 0)
        if not can_steer(self.rollouts.simulator):
            return None
        if plain and not overspent(self.max_kl, plain.tally.estimates()["kl"]):
            coldest = plain if plain.weight <= weight else replace(plain, weight=weight)
            if coldest.sees_all_above(floor):
                return None
        random = np.random.default_rng([self.settings.seed or 0, PILOT_STREAM, self.attempt])
        graph = StateGraph.of(self.rollouts, self.settings)
        leads = [] if graph else self._leads(plain, weight, samples, random)
        known = self.known
        pilot = None
        for _ in range(MOST_SEARCHES if self.max_kl else 1):
            mixture = graph.mixture(weight) if graph else self._fitted(plain, weight, samples, leads, known, random)
            if mixture is None:
                break
            tried = self._run(replace(self._plan(PILOT, PILOT_STREAM), guide=weight, mixture=mixture), ENOUGH)
            pilot = tried or pilot
            if tried is None or abs(math.log(tried.weight / weight)) < SAME_WEIGHT:
                break
            known, weight = mixture.origins, tried.weight
        return pilot

    def _leads(self, plain: Sample | None, weight: float, samples: int, random: np.random.Generator) -> list[Floats]:
        """The noise of paths that no slope may lead to: a lucky rollout of the reference, and what exploring meets."""
        leads = explore(self.rollouts, weight, samples, random, self.settings)
        if plain and plain.tally.collapse:
            leads.append(plain.population.cheapest_noise(self.settings))
        return leads

    def _fitted(
        self,
        plain: Sample | None,
        weight: float,
        samples: int,
        leads: list[Floats],
        known: Floats | None,
        random: np.random.Generator,
    ) -> Mixture | None:
        thoroughness = 1.0
        if self.rollouts.traced is None:  # such a model may be slow, and a user who asks for few rollouts says so
            thoroughness = float(np.clip(samples / PILOT, LEAST_THOROUGHNESS, 1))
        log_z = replace(plain, weight=weight).cautious_log_z if plain else -math.inf
        reach = _reach(log_z, self.rollouts.floor, weight)
        with limited_to(1):  # the fit must not depend on the number of threads
            finds = Search(self.rollouts, weight, random, self.settings, thoroughness).run(reach, leads)
            paths = [finds, *leads] if known is None else [known, finds, *leads]
            return Fitting(self.rollouts, weight, log_z, random, self.settings).mixture(np.dstack(paths))


def overspent(max_kl: float | None, kl: Estimate) -> bool:
    return max_kl is not None and not kl.value <= max_kl * (1 + 1e-6) + 1e-14


def _better(old: Sample | None, new: Sample | None) -> Sample | None:
    """The one that has not collapsed; else that which misses nothing of the other; else the more efficient."""
    if old is None or new is None:
        return old or new
    if bool(old.tally.collapse) != bool(new.tally.collapse):
        return new if old.tally.collapse else old
    if old.lacks(new) != new.lacks(old):
        return new if old.lacks(new) else old
    return max(old, new, key=lambda sample: sample.efficiency)


def _reach(log_z: float, floor: float | None, weight: float) -> float:
    """How far out a path at the floor could still matter, with room for starts that are less direct than the best."""
    gain = math.inf if floor is None else max(-floor / weight - log_z, 0)
    return float(np.clip(1.5 * math.sqrt(2 * gain), SHORTEST_REACH, LONGEST_REACH))


def _first_weight(plain: Sample | None, budget: float) -> float:
    """For the first search under a budget. Where the costs show no scale, it is low enough to put cost first."""
    if plain is None:
        return 1.0
    if plain.tally.cost_deviation == 0:
        return 1e-3 * plain.weight
    return _weight_for(plain.population, budget, ENOUGH)


def _weight_for(population: Population, budget: float, fewest: float) -> float:
    """The λ that spends the budget, or leaves this effective count, or at which only the cheapest paths are left."""
    rounding = population.rounding * abs(population.least)

    def extremes(flight: Flight) -> tuple[float, float]:
        above = flight.costs[
            (flight.costs > np.float64(population.least + rounding)) & (flight.costs < np.float64(LARGEST_COST))
        ]
        return float(above.min(initial=np.inf)), float(above.max(initial=-np.inf))

    found = np.array(population.by_flight(extremes)) - population.least
    if (gap := float(found[:, 0].min())) == math.inf:
        return max(1.0, abs(population.least))  # all costs are equal, so any weight will do

    def excess(price: float) -> float:
        kl, _, count = divergence(population, 1 / price)
        return max(kl / budget - 1, fewest / count - 1)

    spread, deepest = float(found[:, 1].max()), 40 + min(budget, 1e4)
    return 1 / price_for(
        excess, max(1 / population.plan.guide, 1 / spread), 1e-60 / spread, deepest / gap, 0.02 if fewest else 1e-7
    )
