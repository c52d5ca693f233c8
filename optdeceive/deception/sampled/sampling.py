"""Drawing a population that can be trusted, for a weight or a budget."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from optdeceive.core.errors import InputError, NoAnswer
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled.estimates import ENOUGH, LARGEST_COST, Estimate, Tally, divergence
from optdeceive.deception.sampled.population import ISLANDS, Flight, Plan, Population
from optdeceive.deception.sampled.scouts import SCOUTS, Scouting
from optdeceive.deception.tradeoff import price_for
from optdeceive.dynamics.rollouts import Rollouts, Stream

if TYPE_CHECKING:
    from optdeceive.deception.sampled.problem import Deceive

RAISED_TO = 10_000_000
CARELESS = 1e100  # a weight at which costs do not count


class Collapse(Exception):
    """More rollouts might help."""


def sample(
    problem: "Deceive", rollouts: Rollouts, resample: bool, samples: int, settings: Settings
) -> tuple[Population, Tally]:
    """The count is raised fourfold, up to three times, for as long as the sample collapses."""
    for attempt in range(4):
        plan = Plan(rollouts, Stream(settings.seed or 0), ISLANDS, -(-samples // ISLANDS), CARELESS, ())
        try:
            scouting = Scouting(rollouts, problem.weight or CARELESS, settings, attempt)
            return _attempt(problem, _resampling(problem, plan, scouting) if resample else plan, resample, settings)
        except Collapse as collapse:
            reason = str(collapse)
        if samples >= RAISED_TO:
            break
        samples = min(4 * ISLANDS * plan.size, RAISED_TO)
    easier = "a higher weight" if problem.weight else "a lower max_kl"
    remedy = f"Try {'more samples' if resample else 'the method smc'}"
    raise NoAnswer("failed", f"{reason} {remedy}, or {'softer costs' if 'forbidden' in reason else easier}.")


def _resampling(problem: "Deceive", plan: Plan, scouting: Scouting) -> Plan:
    """For a budget, the guide falls by stages: scouts can see only so far past their own."""
    for _ in range(20 if problem.max_kl else 0):
        if (scouts := scouting.best(SCOUTS, thorough=False)).least == math.inf:
            break
        if (guide := _weight_for(scouts, problem.max_kl or 0, ENOUGH / 4)) > scouting.guide / 1.2:
            break
        scouting = replace(scouting, guide=guide)
    found = scouting.best(max(SCOUTS, plan.size // 10), thorough=True).plan
    return replace(plan, guide=found.guide, stops=found.stops, lookaheads=found.lookaheads)


def _attempt(problem: "Deceive", plan: Plan, resample: bool, settings: Settings) -> tuple[Population, Tally]:
    population = plan.run(settings)
    if (floor := problem.model.min_cost) is not None and population.least < floor - 1e-4 * abs(floor) - 1e-6:
        cause = f"a path costs {population.least:.7g}, which is below min_cost"
        raise InputError(cause, "Lower min_cost, or leave it out.", key=("simulator",))
    if population.least < -LARGEST_COST:
        cause = f"a path costs {population.least:.3g}, which is below {-LARGEST_COST:g}"
        raise InputError(cause, "Scale the costs down.", key=("simulator",))
    if population.least > LARGEST_COST:
        raise Collapse(f"All {len(population):,} rollouts are forbidden by an infinite cost.")
    tally = Tally.of(population, problem.weight or _weight_for(population, problem.max_kl or 0, 0))
    if tally.collapse:
        raise Collapse(f"The sample collapsed: {tally.collapse}.")
    if not resample:
        # Uneven weights hint at a longer tail, and nearly even ones leave room for a goal that is out of sight.
        doubtful = tally.tail > 0.35 or not 5 * ENOUGH < tally.effective_samples < tally.samples / 2
        scouting = Scouting(plan.rollouts, tally.weight, settings)
        _require_no_cheaper(scouting.best(SCOUTS, thorough=True) if doubtful else scouting.run(SCOUTS), tally)
    if overspent(problem, kl := tally.estimates()["kl"]):
        status = "infeasible" if kl.low > (problem.max_kl or 0) else "failed"
        raise NoAnswer(status, f"Avoiding the forbidden paths alone takes a KL of about {kl.value:.3g}, above max_kl.")
    return population, tally


def overspent(problem: "Deceive", kl: Estimate) -> bool:
    return problem.max_kl is not None and not kl.value <= problem.max_kl * (1 + 1e-6) + 1e-14


def _require_no_cheaper(scouts: Population, tally: Tally) -> None:
    """A batch cannot see what it never drew. The scouts resample, and may find cheaper paths that matter."""
    if scouts.least < tally.least_cost:
        weights, units, _ = scouts.weights(flight := scouts.flights[0], tally.weight)
        unit = units[0] + (tally.least_cost - scouts.least) / tally.weight - tally.log_mean
        share = weights[flight.costs < tally.least_cost].sum() / len(scouts) * math.exp(min(unit, 700))
        if share > max(3 * tally.relative_error, 0.01):
            seen = f"none of {tally.samples:,.0f} costs below {tally.least_cost:.4g}"
            raise Collapse(f"Cheap paths are too rare: {seen}, yet resampling found one of cost {scouts.least:.4g}.")


def _weight_for(population: Population, budget: float, fewest: float) -> float:
    """The λ that spends the budget, or leaves this effective count, or at which only the cheapest paths are left."""
    rounding = population.plan.rollouts.simulator.rounding(population.flights[0].costs.dtype) * abs(population.least)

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
