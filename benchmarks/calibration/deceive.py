"""The intervals of `deceive`, against quadrature. `deceive-mdp` is exact, and prints none.

The truths are the optimum's. So an interval of what the returned policy achieves covers only if the search also found
every path that matters.
"""

from functools import partial

import numpy as np

import optdeceive as od
from benchmarks import goal_families as families
from benchmarks.calibration.claims import Case, Interval
from benchmarks.drawn_goals import drawn_goal

FIRST_GOAL = 1000  # after those of benchmarks/rare_goals.py
SAMPLES = 20_000
BUDGET_WEIGHT = 2  # times a goal's own, so that some budgets buy a rare goal only part of the time


def common_goal(seed):
    """Tolls along a nonlinear path, where the reference often goes free."""
    random = np.random.default_rng([seed, 18])
    edge, pull, toll = round(random.uniform(0, 0.6), 2), random.uniform(0, 0.3), random.uniform(0.5, 2)
    goal = families.drifting(10, 0.3, lambda x: 0.1 - pull * np.sin(x), lambda x: x > edge, toll, np.zeros_like, 6)
    return "tolls", goal, random.uniform(0.5, 3)


def rare_goal(seed):
    return drawn_goal(FIRST_GOAL + seed)


def claims(result, goal):
    """A solve that fails gives no interval."""
    if not result.status.answered:
        return [Interval("value", None, None, np.nan)]
    truths = goal.figures(result.metrics["weight"])
    return [Interval(name, *ends, truths[name]) for name, ends in result.intervals.items()]


def with_weight(draw, method, seed, **keys):
    _, goal, weight = draw(seed)
    problem = od.Deceive(goal.simulator, weight=weight, **{"samples": SAMPLES, "episodes": 2} | keys)
    return claims(od.solve(problem, method, seed=seed), goal)


def with_budget(draw, seed):
    """The intervals are those of the weight found. The bound is held against the least cost within the budget."""
    _, goal, weight = draw(seed)
    optimum = goal.figures(BUDGET_WEIGHT * weight)
    result = od.solve(od.Deceive(goal.simulator, max_kl=optimum["kl"], samples=SAMPLES, episodes=2), seed=seed)
    return [*claims(result, goal), Interval("bound", result.bound, None, optimum["expected_cost"])]


def far_interval(seed):
    """Short, since `online` rolls out from every step."""
    random = np.random.default_rng([seed, 19])
    far, width = random.uniform(9, 13), random.uniform(0.3, 1)
    return "far", families.line(4, 1, lambda x: abs(x - far) + 40 * (abs(x - far) > width)), random.uniform(0.5, 1.2)


CASES = [
    Case("deceive, common goals, smc", partial(with_weight, common_goal, "smc")),
    Case("deceive, common goals, batch, float32", partial(with_weight, common_goal, "batch", precision="float32")),
    Case("deceive, common goals, online", partial(with_weight, common_goal, "online", samples=500, episodes=50)),
    Case("deceive, common goals, max_kl", partial(with_budget, common_goal)),
    Case("deceive, rare goals, smc", partial(with_weight, rare_goal, "smc")),
    Case("deceive, rare goals, online", partial(with_weight, far_interval, "online", samples=500, episodes=50)),
    Case("deceive, rare goals, max_kl", partial(with_budget, far_interval)),
]
