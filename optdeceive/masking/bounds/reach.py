"""A coarse lower bound, for every target: how far some response must move before intervals allow the margin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats, Ints, Mask
from optdeceive.core.settings import UNLIMITED
from optdeceive.masking.bounds.boxes import Boxes, whole
from optdeceive.masking.bounds.dual import Dual
from optdeceive.masking.bounds.enclosure import Enclosure
from optdeceive.masking.bounds.proof import Proof
from optdeceive.masking.goal import Goal

SLABS = 200_000


class Reach:
    """What the responses can be while each amount stays within a radius of its naive one."""

    def __init__(self, goal: Goal, radii: Floats) -> None:
        agent, naive = goal.agent, goal.agent.naive.responses
        high = np.minimum(naive + radii, agent.most)
        possible, optional = high >= agent.floors, ~agent.essential & (naive <= radii)
        self.low, high = np.maximum(naive - radii, agent.floors) * ~optional, high * possible
        self.levels = agent.utility.value(self.low), agent.utility.value(high)
        self.agent, self.spent = agent, np.minimum(agent.spent(high), agent.limit) * (1 + ROUNDING)
        self.multipliers = (agent.naive.multipliers,) * 2
        if agent.fitted:
            utility: Any = agent.utility
            x = Enclosure.of(*(np.maximum(end, 1e-12 * agent.floors) for end in (self.low, high, naive)))
            parts = utility.margins(x), utility.gain(x), agent.budget.prices(agent.probes, x)
            margins, gain, prices = ((getattr(part, "low", part), getattr(part, "high", part)) for part in parts)
            least, most = (margins[end] * np.expand_dims(gain[end], -1) / prices[1 - end] for end in (0, 1))
            weights = prices[0] ** 2 * ~optional, prices[1] ** 2 * possible
            self.multipliers = _least_mean(least, *weights), -_least_mean(-most, *weights)

    def slacks(self, k: Ints, j: Any, costs: Floats) -> Floats:
        """The least that they can be, given what the sinks' least amounts cost the sources."""
        gaps = costs - self.spent[k]
        return self.levels[0][k] - self.levels[1][j] + np.minimum(*(end[k] * gaps for end in self.multipliers))


def _least_mean(values: Floats, light: Floats, heavy: Floats) -> Floats:
    """Of each row, over all weights between the two. Dinkelbach's iteration ends within a step for each good."""
    values, mean = np.where(heavy > 0, values, 0), np.full((len(values), 1), np.inf)
    for _ in range(values.shape[1] + 1):
        weights = np.where(values <= mean + ROUNDING * np.abs(mean), heavy, light)
        mean = (weights * values).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
    return mean[:, 0]


def reach_bound(goal: Goal) -> float:
    """Each group of responses has a radius that one of them must exceed. Groups share no response."""
    agent = goal.agent
    groups, unreachable = _groups(goal)
    units = np.full(agent.most.shape, agent.most.max()) if goal.by_distance else agent.naive.responses + agent.soft
    safe, unsafe = np.full(groups.max() + 2, -45.0), np.zeros(groups.max() + 2)  # the last is for those in no group
    with np.errstate(all="ignore"):
        for _ in range(12):
            middle = (safe + unsafe) / 2
            far = np.append(unreachable(Reach(goal, units * np.exp(middle)[groups, None])), False)
            safe, unsafe = np.where(far, middle, safe), np.where(far, unsafe, middle)
    radii = units * np.where(safe > -45, np.exp(safe), 0)[groups, None]
    leaving = radii[:, 0] ** 2 if goal.by_distance else _least_losses(goal, radii)
    least = np.full(len(safe), np.inf)
    np.minimum.at(least, groups, leaving)
    return float(least[:-1].sum())


def _groups(goal: Goal) -> tuple[Ints, Callable[[Reach], Mask]]:
    """For the largest slack, disjoint pairs that break the target, the worst first. Otherwise all form one group."""
    agent, every = goal.agent, np.arange(len(goal.agent))

    def by_all(reach: Reach) -> Mask:
        least, total = np.inf, 0.0
        for piece in agent.pieces(every):
            costs, own = agent.costs(piece, reach.low), (np.arange(len(piece)), piece)
            slacks = reach.slacks(piece[:, None], every, costs)
            slacks[own] = np.inf
            gaps = costs.sum(axis=1) - costs[own] - (len(agent) - 1) * reach.spent[piece]
            total += np.minimum(*(end[piece] * gaps for end in reach.multipliers)).sum()
            least = np.minimum(least, slacks.min())
        return np.array([least if goal.slack == "smallest" else total / (len(agent) * (len(agent) - 1))]) > goal.target

    if goal.slack != "largest":
        return np.zeros(len(agent), dtype=int), by_all
    groups, pairs = np.full(len(agent), -1), list[tuple[Any, Any]]()
    worst = np.concatenate([np.nanmax(agent.naive.slacks(piece), axis=1) for piece in agent.pieces(every)])
    for source in np.argsort(-worst)[: (worst > goal.target).sum()]:
        slacks = np.where((groups < 0) & (every != source), agent.naive.slacks(np.array([source]))[0], -np.inf)
        if groups[source] < 0 and slacks.max() > goal.target:
            groups[[source, slacks.argmax()]] = len(pairs)
            pairs.append((source, slacks.argmax()))
    k, j = np.array(pairs, dtype=int).reshape(-1, 2).T
    return groups, lambda reach: reach.slacks(k, j, agent.budget.cost(agent.probes[k], reach.low[j])) > goal.target


def _least_losses(goal: Goal, radii: Floats) -> Floats:
    """What each response must lose to take some amount beyond its radius."""
    agent, naive, none = goal.agent, goal.agent.naive.responses, np.empty(0)
    utility: Any = agent.utility
    if utility.essential:  # one term's bend cannot be made up by the others
        terms, slopes = utility.terms(naive), utility.term_slopes(naive)
        with np.errstate(all="ignore"):
            bends = [utility.terms(naive + move) - terms - slopes * move for move in (radii, -radii * (1 - ROUNDING))]
            levels = np.nanmax(utility.outer(terms.sum(-1, keepdims=True) + np.hstack(bends)), axis=1)
        return np.maximum(agent.naive.levels - levels - ROUNDING * np.abs(agent.naive.levels), 0)
    if np.count_nonzero(radii) << len(agent.goods) > SLABS or not radii.any():
        return np.zeros(len(agent))
    owners, low, high, reference = whole(agent, np.flatnonzero(radii[:, 0]), np.inf, naive)
    slabs = []
    for alone in np.eye(len(agent.goods), dtype=bool):
        slabs.append((owners, np.where(alone, np.maximum(low, (naive + radii)[owners]), low), high, reference))
        slabs.append((owners, low, np.where(alone, np.minimum(high, (naive - radii)[owners]), high), reference))
    boxes = Boxes(*map(np.concatenate, zip(*slabs, strict=True)))
    start = np.where(radii[:, 0] > 0, agent.naive.multipliers * agent.limit, 0)
    proof = Proof(Dual(goal, none.astype(int), none, none, none), start, naive.copy(), start / 2, relative=0.5)
    proof.run(boxes.at(np.flatnonzero((boxes.low <= boxes.high).all(axis=1))), 0.0, 10_000 + 30 * len(agent), UNLIMITED)
    return np.maximum(proof.floors, 0)
