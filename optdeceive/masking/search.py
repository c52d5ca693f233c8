"""The choices that convex programs cannot make: the goods in use, the pair for the smallest slack, and the order."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import product
from operator import attrgetter, itemgetter

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import OutOfTime
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.masking.agent import Point
from optdeceive.masking.audit import Observer
from optdeceive.masking.convex import Descent
from optdeceive.masking.goal import Attempt, Goal
from optdeceive.masking.rows import SEPARATION, Slacks, highest
from optdeceive.preference.kernels.cycles import components
from optdeceive.preference.search import Search
from optdeceive.preference.worst_cycles import find_ccei

RANK = attrgetter("rank")
PAIRS = 6
ROUNDS = 10
LEFT_OVER = 30  # traces: an interior-point solver ends about this near to a floor
TIDYING = 1e-5  # the share of the cost that dropping left-over traces may add


def descend(goal: Goal, start: Attempt | Floats, settings: Settings) -> Attempt:
    """At the time limit, the best attempt so far. An earlier attempt lends the multipliers of its target."""
    point = start.point if isinstance(start, Attempt) else goal.agent.at(start)
    attempt = goal.attempt(point, met=False)  # the descent's first scan decides that
    if isinstance(start, Attempt):
        own = start.keys < len(goal.agent) ** 2
        attempt = replace(attempt, prices=start.prices, keys=start.keys[own], weights=start.weights[own])
    descent = Descent(attempt, settings)
    with suppress(OutOfTime):
        descent.run()
    return descent.best


def least_mask(goal: Goal, settings: Settings) -> Attempt:
    """Under the target alone."""
    naive = goal.agent.naive
    if not goal.needs_masking:
        return goal.attempt(naive, met=True)
    goals = [replace(goal, pair=int(pair)) for pair in cheapest_pairs(goal)] if goal.slack == "smallest" else [goal]
    best = min((over_goods(each, naive.responses, settings) for each in goals), key=RANK)
    if goal.slack == "average":
        best = min([best, *(descend(goal, start, settings) for start in steep_starts(goal))], key=RANK)
    if not best.met and settings.seconds_left > 0 and (safe := shrunk(best, False)).met:
        best = over_goods(best.goal, safe.point.responses, settings)
    return best


def steep_starts(goal: Goal) -> list[Floats]:
    """A response that nearly drops an essential good has a λ without limit, which can mend all its rows at once."""
    agent, naive, found = goal.agent, goal.agent.naive, []
    broken, every = goal.scan(naive)[0].worst > 0, np.arange(len(agent))[:, None]
    for good, share in product(np.flatnonzero(agent.essential & agent.fitted), 10.0 ** -np.arange(1, 6)):
        trial = agent.at(naive.responses * np.where(np.arange(len(agent.goods)) == good, share, 1))
        costs = np.where(broken & (goal.scan(trial, naive)[0].worst <= 0), goal.costs(trial), np.inf)
        found.append((costs.min(), np.where(every == costs.argmin(), trial.responses, naive.responses)))
    return [start for cost, start in sorted(found, key=itemgetter(0))[:2] if cost < np.inf]


def copying_starts(goal: Goal) -> list[Floats]:
    """Between two corners, a utility that is not concave has a valley that no descent crosses. So each of the two
    responses with the largest slack also starts at the other one's mix of goods."""
    agent = goal.agent
    if goal.slack != "largest" or agent.fitted or (agent.utility.concave and agent.naive_proved):
        return []
    scan = goal.scan(agent.naive)[0]
    pair = divmod(int(scan.keys[scan.values.argmax()]), len(agent))
    starts = []
    for copier, original in (pair, pair[::-1]):
        start = agent.naive.responses.copy()
        start[copier] = start[original]
        starts.append(agent.spending_all(start))
    return starts


def cheapest_pairs(goal: Goal) -> Ints:
    """By the linearisation of their slacks."""
    naive, rows = goal.agent.naive, Slacks(goal.target, 0.0)
    ease = naive.used / goal.stiffness(naive)

    def block(sources: Ints, sinks: Ints) -> Floats:
        k, j = sources.repeat(len(sinks)), np.tile(sinks, len(sources))
        values, by_source, by_sink = rows.terms(naive, naive, k, j)
        levers = np.einsum("ri,ri->r", by_source**2, ease[k]) + np.einsum("ri,ri->r", by_sink**2, ease[j])
        return (-(values**2) / np.maximum(levers, 1e-100)).reshape(len(sources), -1)

    scan = highest(goal.agent, block)
    return scan.keys[np.argsort(-scan.values)[:PAIRS]]


def over_goods(goal: Goal, start: Floats, settings: Settings) -> Attempt:
    """A good that enters or leaves makes λ jump, which no step sees. So the jumps are tried between descents."""
    best = descend(goal, start, settings)
    if goal.agent.essential.all():
        return best
    jumped = start
    for _ in goal.agent.goods:
        jumped, earlier = _toggled(goal.attempt(goal.agent.at(jumped), met=False), False), jumped
        if (jumped == earlier).all():
            break
    for other in (jumped, goal.agent.affordable(np.maximum(start, _entering(goal)))):
        if (other != start).any() and settings.seconds_left > 0:
            best = min(best, descend(goal, other, settings), key=RANK)
    for bold in (False, True) * ROUNDS:
        if settings.seconds_left > 0 and ((toggled := _toggled(best, bold)) != best.point.responses).any():
            trial = descend(goal, replace(best, point=goal.agent.at(toggled)), settings)
            if trial.rank < (not best.met, best.cost * (1 + (-1e-6 if bold else 1e-6))):
                best = trial
                continue
        if bold:
            break
    return _without_left_overs(best, settings)


def _without_left_overs(attempt: Attempt, settings: Settings) -> Attempt:
    """Where λ is kept, a trace of a good does nothing. It is left over from a start that used every good."""
    goal = attempt.goal
    agent = goal.agent
    responses = attempt.point.responses
    tiny = responses < LEFT_OVER * _entering(goal)
    idle = tiny & ~agent.essential & ~agent.fitted_probes[:, None] & ~tiny.all(axis=1, keepdims=True)
    if not (idle & attempt.point.used).any() or settings.seconds_left <= 0:
        return attempt
    trial = descend(goal, replace(attempt, point=agent.at(responses * ~idle)), settings)
    return trial if trial.met and trial.cost <= attempt.cost * (1 + TIDYING) else attempt


def _entering(goal: Goal) -> Floats:
    return goal.agent.floors * (np.arange(len(goal.agent)) >= goal.first_free)[:, None]


def _toggled(attempt: Attempt, bold: bool) -> Floats:
    """Each response takes in or drops the trace of one good, if that helps and harms none of its own rows.

    If `bold`, only the one good enters that the multipliers want most, whatever it harms.
    """
    goal, point, agent = attempt.goal, attempt.point, attempt.goal.agent
    x, floors, close = point.responses, _entering(goal), 1e-6 * agent.limit
    wanted = -attempt.pull(point) / np.sqrt(goal.stiffness(point)) / np.sqrt(max(attempt.cost, 1e-300)) * (floors > 0)
    if bold:
        wanted = wanted * ~point.used
        return agent.affordable(np.where((wanted == wanted.max()) & (wanted > 1e-3), floors, x))
    worst, merits, toggled = goal.scan(point)[0].worst, np.zeros(len(x)), x.copy()
    for good in np.flatnonzero(~agent.essential):
        trial, unused = x.copy(), ~point.used[:, good]
        trace = (x[:, good] < 2 * floors[:, good]) & (x > 2 * floors).any(axis=1)
        trial[:, good] = np.where(unused, floors[:, good], x[:, good] * ~trace)
        reached = goal.scan(agent.at(trial), point)[0].worst
        relief = np.where((worst > -close) & (reached < worst - close), worst - np.maximum(reached, -1e300), 0)
        harmless = (reached < -close) | (reached <= worst + (0 if agent.fitted else close))
        merit = relief + close * harmless * np.where(unused, wanted[:, good] > 1e-4, trace & (wanted[:, good] < 1e-4))
        toggled[merit > merits], merits = trial[merit > merits], np.maximum(merit, merits)
    return agent.affordable(toggled) if merits.any() else x


def shrunk(attempt: Attempt, keep_garp: bool, also: Callable[[Point], bool] = lambda _: True) -> Attempt:
    """The last resort: move all responses towards one bundle, where every slack is 0, until the goal is met."""
    goal, found = replace(attempt.goal, ranks=None, cushion=None), []
    for end in (attempt.point, goal.agent.naive)[: 1 + keep_garp]:
        best, near, far = goal.attempt(goal.agent.at(goal.common)), 0.0, 1.0
        for _ in range(10):
            middle = (near + far) / 2
            trial = goal.attempt(
                goal.agent.at(goal.agent.affordable(middle * end.responses + (1 - middle) * goal.common))
            )
            if trial.met and also(trial.point) and (not keep_garp or Observer(trial.point).passes):
                best, near = trial, middle
            else:
                far = middle
        found.append(best if best.met else attempt)
    return min(found, key=RANK)


def meeting(attempt: Attempt, keep_garp: bool, settings: Settings) -> Attempt:
    """If need be, rank the responses, and let none be revealed preferred to a higher one."""
    if not keep_garp or not attempt.met or (observer := Observer(attempt.point)).passes:
        return attempt
    orders = find_ccei(Search(observer.choices, UNLIMITED))["ccei_ranks"], attempt.goal.agent.naive.levels
    best = min((_in_order(attempt, np.argsort(order, kind="stable"), settings) for order in orders), key=RANK)
    for _ in range(ROUNDS):
        if not best.met or settings.seconds_left <= 0:
            break
        trial = _in_order(best, _loosened(best), settings)
        if not trial.met or trial.cost > best.cost * (1 - 1e-4):
            break
        best = trial
    return best if best.met else shrunk(attempt, True)


def _in_order(attempt: Attempt, rising: Ints, settings: Settings) -> Attempt:
    return descend(replace(attempt.goal, ranks=np.argsort(rising)), attempt, settings)


def _loosened(attempt: Attempt) -> Ints:
    """An order in which the binding rows that lie on no cycle point downwards, and so are gone."""
    point, levels = attempt.point, np.zeros(len(attempt.goal.agent), dtype=int)
    choices = Observer(point).choices
    choices.by_subject.run(components, 1 + 10 * SEPARATION * point.agent.limit / choices.budgets.spend, levels)
    assert attempt.goal.ranks is not None
    return np.lexsort((attempt.goal.ranks, levels))
