"""The best reward under a few limits, as the best mixture of policies that dynamic programming supplies one by one.

This is Dantzig-Wolfe decomposition, with Wentges's smoothing of the prices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from optdeceive.core.arrays import Floats, Ints, dot
from optdeceive.core.labels import Coded, Labels
from optdeceive.core.settings import Settings
from optdeceive.markov.bellman import UNMIXED, Mix, hard_optimum
from optdeceive.markov.best import FULL_ACCURACY, Best
from optdeceive.markov.chain import policy_visits, visit_tolerance
from optdeceive.markov.constrained import infeasible, limit_multipliers, relax, solve_lp
from optdeceive.markov.flows import row_labels
from optdeceive.markov.process import Process
from optdeceive.markov.totals import Totals
from optdeceive.program.program import Program, Solution

SMOOTHING = 0.8
ROUGHEST = 5e-3


@dataclass(frozen=True)
class _Column:
    choices: Ints
    visits: Floats
    totals: Floats  # the reward, then the limited totals


class Mixture(NamedTuple):
    values: Floats  # of the best policy at the prices
    prices: Floats
    flows: Floats
    policies: tuple[Ints, ...]


class Mixer(Protocol):
    feasible: bool

    def solve(self, totals: Floats) -> tuple[Floats, Floats]:
        """From a row of totals for each policy: their weights in the best mixture, and the totals' prices."""

    def owed(self, prices: Floats) -> float:
        """What to take from the best priced total, to get a bound."""


class Master:
    """The best mixture of the columns so far. While none is feasible, it is the one nearest to the limits."""

    def __init__(self, limits: Totals, settings: Settings) -> None:
        self.limits, self.settings, self.feasible = limits, settings, False
        self.solution: Solution | None = None
        self.reward = 0.0

    def solve(self, totals: Floats) -> tuple[Floats, Floats]:
        """The columns' weights, and the prices of the reward (1, or 0 while infeasible) and of the limits."""
        limits, program = self.limits, Program()
        slack = {} if self.feasible else relax(program, limits)
        weight = program.variables("weight", Labels({"policy": Coded.of(map(str, range(len(totals))))}), lower=0)
        if self.feasible:  # measured from the last mixture's, the rewards that matter keep their digits
            program.maximize({weight: totals[:, 0] - self.reward})
        program.rows("whole", None, {weight: np.ones(len(totals))}, equal=1)
        program.rows("limit", row_labels(limits), {weight: totals[:, 1:].T, **slack}, limits.lower, limits.upper)
        self.solution = solve_lp(program, self.settings, self.solution, presolve="off", simplex_strategy=4)
        values = self.solution.values
        assert values is not None
        self.reward = dot(values[weight.span], totals[:, 0])
        if not self.feasible and values[: weight.span.start].max() <= 1e-10:
            self.feasible, self.solution = True, None
            return self.solve(totals)
        return values[weight.span], np.append(self.feasible, limit_multipliers(program, self.solution, limits))

    def owed(self, prices: Floats) -> float:
        return self.limits.owed(prices[1:])


def best_mixture(process: Process, limits: Totals, settings: Settings, mix: Mix, seeds: Sequence[Ints]) -> Best:
    """`seeds` are deterministic policies to begin with, such as those of a nearby problem."""
    rows, master = limits.after("reward", process.rewards, -np.inf), Master(limits, settings)
    found = mixture(process, rows, master, process.rewards, settings, mix, seeds)
    if not master.feasible:
        raise infeasible(limits, limits.matrix @ found.flows)
    return Best(process, found.values, found.prices[1:], found.flows, found.policies)


def mixture(
    process: Process,
    rows: Totals,
    master: Mixer,
    rewards: Floats,
    settings: Settings,
    mix: Mix = UNMIXED,
    seeds: Sequence[Ints] = (),
    gap: float = 1e-13,
) -> Mixture:
    """It begins with the best policy for the rewards, and ends when none adds more than the relative gap."""

    def flows(choices: Ints, visits: Floats) -> Floats:
        return mix.of(process.taking(choices)) * process.spread(visits)

    def column(choices: Ints) -> _Column:
        tolerance = visit_tolerance(process, 1e-3) * max(gap / 1e-12, 1)
        visits = policy_visits(process, mix.of(process.taking(choices)), tolerance, settings)
        return _Column(choices, visits, rows.matrix @ flows(choices, visits))

    optimum = hard_optimum(process, rewards, FULL_ACCURACY, settings, mix)
    columns, centre, lowest, phase = [*map(column, [optimum.choices, *seeds])], np.zeros(len(rows)), np.inf, False
    while True:
        settings.tick(f"mixing {len(columns)} policies")
        weights, prices = master.solve(totals := np.array([known.totals for known in columns]))
        if phase != master.feasible or lowest == np.inf:
            centre, lowest, phase = prices, np.inf, master.feasible
        held, exact = dot(prices, weights @ totals) - master.owed(prices), max(gap / 30, FULL_ACCURACY)
        # Only the last policy proves anything. The others need be no more exact than the gap that is left.
        rough = max(min(abs(lowest - held) / (2 * abs(held) or 1), ROUGHEST), exact)
        for tried, accuracy in ((SMOOTHING * centre + (1 - SMOOTHING) * prices, rough), (prices, exact)):
            optimum = hard_optimum(process, rows.priced(tried), accuracy, settings, mix, optimum.values)
            new = column(optimum.choices)
            if (bound := dot(tried, new.totals) - master.owed(tried)) < lowest:
                centre, lowest = tried, bound
            noise = gap * dot(np.abs(prices), rows.sizes(flows(new.choices, new.visits)))
            if ((new.totals - totals) @ prices).min() > noise:
                columns.append(new)
                break
        else:  # no policy improves the mixture
            used = [(weight, known) for weight, known in zip(weights, columns, strict=True) if weight > 0]
            mixed = np.sum([weight * flows(known.choices, known.visits) for weight, known in used], axis=0)
            return Mixture(optimum.values, prices, mixed, tuple(known.choices for _, known in used))
