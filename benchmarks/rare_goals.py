"""`deceive` at its defaults on costs whose best paths are rare: `python -m benchmarks.rare_goals [--drawn FIRST_SEED]`.

The twenty named costs are those that the search was developed on. `--drawn` takes twenty at random instead. The exit
code is 1 if more than three are outside their intervals, any is far outside, or fewer than 16 are within 2%.
"""

import argparse
import sys
import time

import numpy as np

import optdeceive as od
from benchmarks.drawn_goals import drawn_goal
from benchmarks.goal_families import (
    COMPASS,
    distance,
    drifting,
    lattice,
    line,
    linear,
    outside_box,
    planar,
    radial,
    uncompiled,
    uniform,
    waypoint,
    well,
)

COUNT, MOST_OUTSIDE, FEWEST_FOUND = 20, 3, 16
FOUND = 0.02  # relative error
FAR = 1  # an interval's widths beyond its end

NAMED = {  # each with its weight
    "a slope to a far disc": (1, lambda: radial([6, 0], 25, 0.2, lambda d: d + 30 * (d > 0.5))),
    "a far disc, no slope": (1, lambda: radial([4, -4], 25, 0.2, lambda d: 30.0 * (d > 0.4))),
    "a disc of radius 0.02": (0.5, lambda: radial([0, 2.5], 10, 0.2, lambda d: 20.0 * (d > 0.02))),
    "a ball in 3 dimensions": (2, lambda: radial([3, 3, -3], 40, 0.15, lambda d: d + 70 * (d > 0.6))),
    "a ball in 6, no slope": (1, lambda: radial([2, -2, 2, 2, -2, 2], 15, 0.25, lambda d: 45.0 * (d > 0.7))),
    "one step, 8 deviations": (1, lambda: line(1, 1, lambda x: 50.0 * (abs(x - 8) > 0.3))),
    "200 steps": (0.3, lambda: line(200, 0.1, lambda x: 0.1 * abs(x + 9) + 12 * (abs(x + 9) > 0.2))),
    "all else forbidden": (1, lambda: radial([5, 2], 20, 0.2, lambda d: np.where(d > 0.5, np.inf, d))),
    "a narrow smooth well": (1, lambda: radial([-5, 3], 30, 0.2, lambda d: 35 - 35 * np.exp(-((d / 0.3) ** 2)))),
    "two smooth wells": (1, lambda: planar(25, 0.2, lambda x: 40 + well(x, [1, 0], 8, 1) + well(x, [-5, 3], 40, 0.7))),
    "two bowls": (
        1,
        lambda: planar(16, 0.25, lambda x: np.minimum(distance(x, [1, 1]) ** 2 + 25, 20 * distance(x, [0, -6]) ** 2)),
    ),
    "three equal discs": (
        1,
        lambda: planar(
            25,
            0.2,
            lambda x: (
                30.0 * ((distance(x, [5, 0]) > 0.5) & (distance(x, [-3, 4]) > 0.5) & (distance(x, [0, -5]) > 0.5))
            ),
        ),
    ),
    "a box against the slope": (
        1,
        lambda: planar(25, 0.2, lambda x: distance(x, [-3, 0]) + 40 * outside_box(x, [5, 2], 0.3)),
    ),
    "a ring": (1, lambda: radial([0, 0], 25, 0.2, lambda d: 30.0 * (abs(d - 6) > 0.2))),
    "a disc on the way": (1, lambda: radial([3, 2], 30, 0.2, lambda d: 35.0 * (d > 0.4), at=10)),
    "out, and back past the start": (
        1,
        lambda: waypoint(30, 0.2, 12, lambda x: 30.0 * (abs(x - 2.5) > 0.2), lambda x: 35.0 * (abs(x + 1.5) > 0.2)),
    ),
    "a double integrator": (
        1,
        lambda: linear([[1, 0.1], [0, 1]], [0, 0.1], 40, 1, lambda x: 35.0 * (abs(x - 8) > 0.1)),
    ),
    "over a barrier, with a toll": (
        1,
        lambda: drifting(
            40, 0.15, lambda x: -0.15 * np.sin(2 * x), lambda x: x < 2.5, 0.5, lambda x: 15.0 * (x < 2.5), 6
        ),
    ),
    "a lattice": (1, lambda: lattice(40, COMPASS, [0.25] * 4, lambda x: 40.0 * (distance(x, [20, -12]) > 1.5))),
    "uniform steps, uncompiled": (1, lambda: uncompiled(uniform(21, lambda x: 30.0 * (abs(x - 14) > 0.5)))),
}


def solved(name, goal, weight, method, seed):
    """Print a row, and return whether the value was found, is outside its intervals, and is far outside."""
    exact = goal.figures(weight)["value"]
    began = time.process_time()
    result = od.solve(od.Deceive(goal.simulator, weight=weight), method, seed=seed)
    seconds = time.process_time() - began
    if not result.status.answered:
        print(f"| {name} | {exact:.5g} | {result.status}: {result.message} | | | {seconds:.1f} |", flush=True)
        return False, False, False
    low, high = result.intervals["achieved_value"]
    widths_outside = max(low - exact, exact - high) / (high - low)
    bound = "open" if result.bound is None else f"{result.bound:.4g}"
    mark = " **outside**" if widths_outside > 0 else ""
    cells = f"{exact:.5g} | {result.objective:.5g} | {low:.5g} to {high:.5g}{mark} | {bound} | {seconds:.1f}"
    print(f"| {name} | {cells} |", flush=True)
    return abs(result.objective - exact) <= FOUND * abs(exact), widths_outside > 0, widths_outside > FAR


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drawn", type=int, metavar="FIRST_SEED", help="draw the costs, from this seed on")
    parser.add_argument("--method", choices=("smc", "batch"), default="smc")
    parser.add_argument("--seed", type=int, default=0, help="of the solves")
    arguments = parser.parse_args()
    if arguments.drawn is None:
        goals = ((name, make(), weight) for name, (weight, make) in NAMED.items())
    else:
        goals = map(drawn_goal, range(arguments.drawn, arguments.drawn + COUNT))
    print("| cost | exact | found | achieved, at 95% | bound | CPU seconds |\n|---|---|---|---|---|---|")
    found, outside, far = np.sum([solved(*goal, arguments.method, arguments.seed) for goal in goals], axis=0)
    print(f"\n{found} of {COUNT} within {FOUND:.0%}; {outside} outside their intervals, and {far} far outside.")
    return 0 if found >= FEWEST_FOUND and outside <= MOST_OUTSIDE and not far else 1


if __name__ == "__main__":
    sys.exit(main())
