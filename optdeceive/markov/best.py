"""The best reward of an MDP, with or without limits on other totals, and its check."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints, dot
from optdeceive.core.errors import CheckFailed, InputError
from optdeceive.core.labels import LabelledArray
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.markov.bellman import UNMIXED, Mix, hard_optimum, least, magnitude, value_range
from optdeceive.markov.chain import policy_visits, visit_tolerance
from optdeceive.markov.graph import viable
from optdeceive.markov.mdp import MDP
from optdeceive.markov.process import Process
from optdeceive.markov.totals import FEASIBILITY_TOLERANCE, Totals

FULL_ACCURACY = 1e-13
FEW_LIMITS = 64


@dataclass(frozen=True, eq=False)
class Best:
    """Values that bound the reward from above, and flows that reach it where the values alone do not prove that."""

    process: Process
    values: Floats
    multipliers: Floats
    flows: Floats | None
    policies: tuple[Ints, ...] = ()  # the deterministic ones behind it, if they are known

    @property
    def policy(self) -> Floats:
        process = self.process
        return (
            process.taking(self.policies[0]) if self.flows is None else process.normalise(self.flows, process.uniform)
        )

    def claims_as(self, other: "Best") -> bool:
        return all(
            np.array_equal(getattr(self, part), getattr(other, part)) for part in ("values", "multipliers", "flows")
        )

    @cached_property
    def reward(self) -> float:
        if self.flows is None:
            return dot(self.process.start, self.values)
        return dot(self.process.rewards, self.flows)

    @cached_property
    def scale(self) -> float:
        """The size of the reward, without cancellation."""
        process = self.process
        size = magnitude(process, self.values) if self.flows is None else dot(np.abs(process.rewards), self.flows)
        return max(size, least(process.rewards))


def ending_part(process: Process) -> Process:
    """The process without the actions after which it might be unable to end."""
    if not process.open_ended:
        return process
    allowed, stuck = viable(process, np.ones(len(process.choices), dtype=bool))
    if process.start[stuck].any():
        cause = f"with discount 1 the process must end, but from {process.named(stuck)} no policy is sure to"
        raise InputError(cause, "List the states where it ends under `terminal`, or give a horizon or a discount.")
    return process.restrict(allowed)


def find_best(
    process: Process,
    limits: Totals,
    settings: Settings,
    mix: Mix = UNMIXED,
    near: Best | None = None,
    accuracy: float = FULL_ACCURACY,
) -> Best:
    if len(limits):
        from optdeceive.markov import constrained, mixtures

        if process.small or process.open_ended or len(limits) > FEW_LIMITS:
            return constrained.best_by_lp(process, limits, settings, mix)
        return mixtures.best_mixture(process, limits, settings, mix, near.policies if near else ())
    optimum = hard_optimum(process, process.rewards, accuracy, settings, mix, near.values if near else None)
    flows = None
    if process.open_ended and mix is UNMIXED:  # a loop that earns nothing would let the values be too high
        policy = process.taking(optimum.choices)
        flows = policy * process.spread(policy_visits(process, policy, visit_tolerance(process, 1e-3), settings))
    return Best(process, optimum.values, np.empty(0), flows, (optimum.choices,))


def check_best(best: Best, limits: Totals) -> tuple[float, float]:
    """Bounds on the best reward, from the data and the certificate. They must agree with its claim."""
    process, flows, reward = best.process, best.flows, best.reward
    rewards = process.rewards + limits.priced(best.multipliers) if len(limits) else process.rewards
    steps = process.longest if flows is None or not process.open_ended else float(flows.sum())
    lower, upper = value_range(process, rewards, best.values, False, steps)
    upper -= limits.surely_owed(best.multipliers)
    if flows is not None:
        imbalance = np.abs(process.total(flows) - process.inflow(flows) - process.start).sum()
        if flows.min() < 0 or imbalance > 1e-8 * max(1, 1e-3 * flows.sum()) or not limits.met_by(flows):
            raise CheckFailed("the flows behind the best reward are not feasible")
        lower = reward
    elif len(limits) or process.open_ended:
        raise CheckFailed("the certificate lacks the flows behind the best reward")
    # A reward that cancels to nothing cannot have a relative accuracy. The allowance comes from the data alone.
    gain, loss = float(process.rewards.max(initial=0)), -float(process.rewards.min(initial=0))
    allowance = steps * (4 * ROUNDING * steps * min(gain, loss) + 1e-12 * max(gain, loss) * bool(len(limits)))
    if not max(abs(upper - reward), reward - lower) <= FEASIBILITY_TOLERANCE * best.scale + allowance < np.inf:
        raise CheckFailed(f"the best reward is only shown to lie between {lower:.10g} and {upper:.10g}")
    return min(lower, reward), max(upper, reward)


@dataclass(frozen=True)
class BestReward:
    """The best expected reward, checked to lie between `lower` and `upper`, and a policy that earns it."""

    reward: float
    lower: float
    upper: float
    _best: Best

    @property
    def policy(self) -> LabelledArray:
        process = self._best.process
        policy = process.taking(self._best.policies[0])
        return LabelledArray(process.mdp.choices, process.full_policy(policy), "probability")

    def __repr__(self) -> str:
        return f"<Best reward {self.reward:.10g} ± {max(self.upper - self.reward, self.reward - self.lower):.1g}>"


def best_reward(mdp: MDP, accuracy: float = 1e-8) -> BestReward:
    """The MDP's best expected reward, to a relative accuracy of 1e-7 or better."""
    process, accuracy = ending_part(mdp.process), min(accuracy, FEASIBILITY_TOLERANCE / 2)
    limits = Totals.of(mdp, ()).on(process)
    best = find_best(process, limits, UNLIMITED, accuracy=accuracy)
    return BestReward(best.reward, *check_best(best, limits), best)
