"""Hold every printed interval and verdict against known truths: `python -m benchmarks.calibration [MODULE...]`.

Each module of this package lists its `CASES`. The exit code is 1 if a claim fails.
"""

import argparse
import importlib
import pkgutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from scipy.stats import binom

from benchmarks.calibration.claims import Interval

LEAST_COVERAGE = 0.9
FEWEST_INTERVALS = 10  # fewer than this say nothing about a rate
FALSE_ALARM = 0.01  # the chance that a count of errors is flagged although its rate is at its level
MODULES = [
    module.name for module in pkgutil.iter_modules([Path(__file__).parent]) if module.name not in ("__main__", "claims")
]


def coverage(intervals):
    """A row's cells, and whether the intervals that were given cover often enough."""
    given = [interval for interval in intervals if interval.given]
    if not given:
        return [f"0 of {len(intervals)}", "no interval", ""], True
    share = statistics.fmean(interval.covers for interval in given)
    widths = [interval.high - interval.low for interval in given if interval.closed]
    width = f"{statistics.median(widths):.3g}" if widths else "open"
    holds = share >= LEAST_COVERAGE or len(given) < FEWEST_INTERVALS
    return [f"{len(given)} of {len(intervals)}", f"covers {share:.1%}", width], holds


def error_rate(errors):
    """A row's cells, and whether the errors are as rare as their level says."""
    made = sum(error.made for error in errors)
    level = errors[0].level
    holds = binom.sf(made - 1, len(errors), level) > FALSE_ALARM
    return [str(len(errors)), f"{made} errors, at a level of {level:.1%}", ""], holds


def calibrate(case, seeds):
    """Print a row for each claim of the case, and return whether they all hold."""
    claims = defaultdict(list)
    for seed in seeds:
        for claim in case.run(seed):
            claims[claim.figure if isinstance(claim, Interval) else claim.name].append(claim)
    all_hold = True
    for name, runs in claims.items():
        cells, holds = coverage(runs) if isinstance(runs[0], Interval) else error_rate(runs)
        print("| " + " | ".join([case.name, name, *cells, "yes" if holds else "**no**"]) + " |", flush=True)
        all_hold &= holds
    return all_hold


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of {', '.join(MODULES)}; all by default")
    parser.add_argument("--match", default="", help="only the cases whose name holds this text")
    parser.add_argument("--seeds", type=int, help="how many seeds, in place of each case's own number")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| case | claim | runs | found | median width | holds |\n|---|---|---|---|---|---|")
    outcomes = []
    for name in arguments.modules or MODULES:
        for case in importlib.import_module(f"benchmarks.calibration.{name}").CASES:
            if arguments.match in case.name:
                count = arguments.seeds or case.seeds
                outcomes.append(calibrate(case, range(arguments.first_seed, arguments.first_seed + count)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
