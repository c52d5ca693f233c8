"""From the paths that a search found to a mixture of routes, by the cross-entropy method (Rubinstein, 1997).

A route starts narrowly about one path, so that some of its rollouts are as cheap. It is widened by stages, learning the
feedback that keeps it on course, and is then fitted to whatever share of the optimal policy the earlier routes lack.
The fit only steers: a poor one adds variance, and no bias.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled.rare.mixture import Mixture, seen_by
from optdeceive.deception.sampled.rare.routes import ALL_STEPS, Route, recorded_numbers, route_family
from optdeceive.deception.sampled.rare.search import energies_of
from optdeceive.deception.sampled.weights import DEFENCE, relative
from optdeceive.dynamics.compiler.noise import DRAWS
from optdeceive.dynamics.driven import Driven
from optdeceive.dynamics.rollouts import Rollouts, Stream, standard_noise
from optdeceive.dynamics.simulator import Simulator

MOST_ROUTES = 8
MOST_IN_VAIN = 3  # fits that fail, or add little
LITTLE = math.log(100)  # nats below Z
DOMINANT = math.log(3)  # a route's own part of Z is where its density is this far above the earlier ones'
COVERED = math.log(30)  # a path whose importance weight is within this of the mean needs no route of its own
NEGLIGIBLE = 9.0  # nats below Z
CHORD_POINTS = (0.25, 0.5, 0.75)
RIDGE = 1.0  # nats above a chord that part two basins
LOOSE_SHARE = 0.2  # of a route's rollouts
FIRST_TRIAL, LARGEST_TRIAL, SMALLEST_TRIAL = 2048, 16_384, 128  # rollouts
MOST_DRAWS = 100  # noises to a step
MOST_RECORDED = 2**23  # numbers in a trial
SPREADS = 0.5 ** np.arange(14)
NEAR_PROBES, NEAR_COST = 20, 4.0  # so many probes should come within so many λ of the path's cost
WIDENING = 1.6  # in a stage, at most
SLOWEST_PACE = 0.25
MOST_STAGES = 40
EASY_GAINS = 16  # a route with more to a step gets larger trials
MOST_ROUNDS = 24
LEAST_GAIN = 0.15  # nats in a round, or the trial is doubled
GOOD_EFFICIENCY, FAIR_EFFICIENCY, POOR_EFFICIENCY = 0.3, 0.03, 0.005
PATIENCE = 8  # rounds without gain at the largest trial, while the efficiency is less than fair
FITTED_SHARE = 0.125  # the weights are tempered to leave this share of a trial's rollouts effective
CLIFF = 6.0  # λ between successive costs
FEWEST_FITTED = 8  # rollouts
ENOUGH_FITTED = 2000  # effective rollouts, beyond which a larger trial is of no use


class Trial(NamedTuple):
    """Recorded rollouts, by step, component and rollout."""

    seen: Floats
    choices: Floats
    costs: Floats

    def log_ratios(self, route: Route) -> Floats:
        return route.log_ratios(ALL_STEPS, self.seen, self.choices).sum(axis=0)


class Fit(NamedTuple):
    route: Route
    log_mass: float  # of the part of Z that only this route covers
    efficiency: float  # effective rollouts for each one drawn


def can_steer(simulator: Simulator) -> bool:
    """Whether a trial fits in memory, and has more rollouts than a step's covariance has rows."""
    return simulator.signature.draws <= MOST_DRAWS and recorded_numbers(simulator) * SMALLEST_TRIAL <= MOST_RECORDED


def effective_count(logs: Floats) -> float:
    weights = relative(logs)[0]
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def log_mean_exp(logs: Floats) -> float:
    weights, peak = relative(logs)
    return math.log(weights.mean()) + float(peak[0]) if weights.any() else -math.inf


def _below_cliff(costs: Floats, reached: float) -> Mask:
    """The rollouts that reach the goal, as far as a gap in the costs tells. Costs are in units of λ."""
    ranked = np.sort(np.r_[reached, costs[(costs > reached) & np.isfinite(costs)]])
    cliffs = np.flatnonzero(np.diff(ranked) > CLIFF)
    return costs <= ranked[cliffs[0] if len(cliffs) else -1]


def _tempered(logs: Floats) -> Floats:
    """Weights that add up to 1, raised to the highest power up to 1 that leaves enough of them effective."""
    wanted = min(FITTED_SHARE * len(logs), np.isfinite(logs).sum() / 3)
    logs = logs - logs.max()
    if effective_count(logs) < wanted:
        low, high = -40.0, 0.0
        for _ in range(12):
            middle = (low + high) / 2
            if effective_count(math.exp(middle) * logs) < wanted:
                high = middle
            else:
                low = middle
        logs = math.exp(low) * logs
    weights = np.exp(logs)
    return weights / weights.sum()


def _merit(logs: Floats) -> float:
    """It rises to log Z as a route improves. Unlike the effective count, it shows that while the weights are uneven."""
    return 2 * log_mean_exp(logs / 2)


@dataclass
class Fitting:
    """`log_z` is the logarithm of E_R exp(−cost / λ), as far as it is known."""

    rollouts: Rollouts
    weight: float
    log_z: float
    random: np.random.Generator
    settings: Settings
    routes: list[Route] = field(default_factory=list)
    log_masses: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        simulator = self.rollouts.simulator
        self.reference = route_family(simulator).reference(simulator)
        self.largest_trial = min(LARGEST_TRIAL, MOST_RECORDED // recorded_numbers(simulator))

    def mixture(self, noise: Floats) -> Mixture | None:
        """Of the paths with this noise, fit a route to the likeliest that matters and lacks one, while any does."""
        paths = self._record(self.reference, noise)
        energies = energies_of(noise)
        tilts = -paths.costs / self.weight
        waiting = np.isfinite(tilts)
        origins: list[int] = []
        in_vain = 0
        while len(self.routes) < MOST_ROUTES and in_vain < MOST_IN_VAIN:
            with np.errstate(invalid="ignore"):
                waiting &= tilts - self._log_cover(paths) > self.log_z + COVERED
                waiting &= tilts - energies / 2 > self.log_z - NEGLIGIBLE  # half of a path's energy may be needless
            if not waiting.any():
                break
            best = int(np.argmax(np.where(waiting, tilts - energies, -np.inf)))
            self.settings.report(f"fitting route {len(self.routes) + 1}")
            route, log_mass, efficiency = self._fit(Trial(*(part[..., best : best + 1] for part in paths)))
            waiting[best] = False
            if log_mass < self.log_z - LITTLE or efficiency < POOR_EFFICIENCY:
                in_vain += 1
                waiting &= ~self._same_basin(noise, energies - tilts, best) | (tilts > tilts[best] + COVERED)
            if log_mass > self.log_z - NEGLIGIBLE:
                self.routes.append(route)
                self.log_masses.append(log_mass)
                self.log_z = max(self.log_z, float(np.logaddexp.reduce(self.log_masses)))
                origins.append(best)
        return self._mixed(noise[..., origins]) if self.routes else None

    def _same_basin(self, noise: Floats, exponents: Floats, chosen: int) -> Mask:
        """Which paths have no ridge of cost / λ + |z|² / 2 between them and the chosen one."""
        same = np.ones(len(exponents), dtype=bool)
        for share in CHORD_POINTS:
            between = share * noise + (1 - share) * noise[..., chosen, None]
            found = self._record(self.reference, between).costs / self.weight + energies_of(between)
            same &= found <= share * exponents + (1 - share) * exponents[chosen] + RIDGE
        return same

    def _mixed(self, origins: Floats) -> Mixture:
        """Shares go by the root of the mass, so that a minor route is measured too."""
        log_masses = np.array(self.log_masses)
        kept = np.flatnonzero(log_masses >= log_masses.max() - NEGLIGIBLE)
        shares = relative(log_masses[kept] / 2)[0]
        shares *= (1 - DEFENCE) / shares.sum()
        fitted = [self.routes[at] for at in kept]
        routes = [self.reference, *fitted, *(route.loosened() for route in fitted)]
        return Mixture(routes, np.r_[DEFENCE, (1 - LOOSE_SHARE) * shares, LOOSE_SHARE * shares], origins[..., kept])

    def _log_cover(self, trial: Trial) -> Floats:
        """The density of the reference and the routes so far, over that of the reference."""
        return np.logaddexp.reduce([np.zeros(len(trial.costs)), *map(trial.log_ratios, self.routes)], axis=0)

    def _record(self, route: Route, normal: Floats) -> Trial:
        self.settings.tick()
        simulator = self.rollouts.simulator
        batch = Driven(self.rollouts, np.tile(simulator.start[:, None], normal.shape[-1]))
        seen, choices = [], []
        for t in range(simulator.steps):
            seen.append(seen_by(route, batch, t))
            choices.append(route.choose(t, seen[-1], normal[t]))
            batch.step(t, route.noise(simulator, seen[-1], choices[-1]))
        return Trial(np.array(seen), np.array(choices), batch.finish())

    def _try(self, route: Route, count: int) -> Trial:
        simulator = self.rollouts.simulator
        count -= count % DRAWS
        ids = np.arange(simulator.steps * simulator.signature.draws * count // DRAWS, dtype=np.uint32)
        normal = standard_noise(DRAWS, True, np.dtype(float), ids, 0, Stream(int(self.random.integers(2**63))))
        return self._record(route, normal.reshape(simulator.steps, -1, count))

    def _first_spread(self, path: Trial) -> float:
        """The widest at which enough rollouts are nearly as cheap as the path, or else that at which most are."""
        shares = []
        probes = min(int(NEAR_PROBES / self.reference.near_share), self.largest_trial)
        for spread in SPREADS:
            costs = self._try(self.reference.around(path.seen, path.choices, spread), probes).costs
            shares.append(np.mean(costs <= path.costs[0] + NEAR_COST * self.weight))
            if shares[-1] >= self.reference.near_share:
                break
        return float(SPREADS[np.argmax(shares)])

    def _refitted(self, route: Route, trial: Trial, logs: Floats, path: Trial) -> Route:
        """Tempering would let in the rollouts that miss the path's goal, so they are left out first."""
        if effective_count(logs) < FITTED_SHARE * len(logs):
            logs = np.where(_below_cliff(trial.costs / self.weight, path.costs[0] / self.weight), logs, -np.inf)
        if np.isfinite(logs).sum() < FEWEST_FITTED:
            return route
        weights = _tempered(logs)
        kept = np.flatnonzero(weights > 1e-4 / len(weights))
        return route.fitted(
            trial.seen.take(kept, -1), trial.choices.take(kept, -1), weights[kept] / weights[kept].sum()
        )

    def _widened(self, path: Trial, count: int) -> Route:
        """A route to the path's goal with as much noise as the reference has. Uneven weights slow the widening."""
        spread = self._first_spread(path)
        route = self.reference.around(path.seen, path.choices, spread)
        for _ in range(MOST_STAGES):
            if spread >= 1 or not route.has_feedback:
                break
            trial = self._try(route, count)
            nearby = self.reference.around(path.seen, path.choices, spread)
            logs = trial.log_ratios(nearby) - trial.log_ratios(route) - trial.costs / self.weight
            pace = np.clip(effective_count(logs) / count / GOOD_EFFICIENCY, SLOWEST_PACE, 1)
            widening = min(WIDENING**pace, 1 / spread)
            route = self._refitted(route, trial, logs, path).widened(widening)
            spread *= WIDENING**pace
        return route

    def _fit(self, path: Trial) -> Fit:
        gains = path.seen.shape[1] * self.rollouts.simulator.signature.draws
        count = min(int(FIRST_TRIAL * max(gains / EASY_GAINS, 1)), self.largest_trial)
        route = self._widened(path, count)
        best_merit = -math.inf
        patience = PATIENCE
        for _ in range(MOST_ROUNDS):
            trial = self._try(route, count)
            own, others = trial.log_ratios(route), self._log_cover(trial)
            logs = -trial.costs / self.weight - np.logaddexp(own, others)
            route = self._refitted(route, trial, logs, path)
            efficiency = effective_count(logs) / count
            merit = _merit(logs)
            if efficiency >= GOOD_EFFICIENCY:
                break
            if merit <= best_merit + LEAST_GAIN:
                if log_mean_exp(logs) < self.log_z - NEGLIGIBLE or efficiency * count > ENOUGH_FITTED:
                    break
                if count < self.largest_trial:
                    count = min(2 * count, self.largest_trial)
                elif efficiency > FAIR_EFFICIENCY or not patience:
                    break
                else:
                    patience -= 1
            best_merit = max(best_merit, merit)
        return Fit(route, log_mean_exp(np.where(own > others + DOMINANT, logs, -np.inf)), efficiency)
