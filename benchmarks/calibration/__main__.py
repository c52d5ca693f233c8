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
from typing import NamedTuple

from scipy.stats import binom

from benchmarks.calibration.claims import Interval

LEAST_COVERAGE = 0.9
FEWEST_INTERVALS = 10  # fewer than this say nothing about a rate
FALSE_ALARM = 0.01  # the chance that a count of errors is flagged although its rate is at its level
MODULES = [
    module.name for module in pkgutil.iter_modules([Path(__file__).parent]) if module.name not in ("__main__", "claims")
]


class Row(NamedTuple):
    claim: str
    cells: list[str]
    holds: bool
    coverage: float | None = None  # if enough intervals were given to tell


def coverage(name, intervals):
    """Whether the intervals that were given cover often enough."""
    given = [interval for interval in intervals if interval.given]
    runs = f"{len(given)} of {len(intervals)}"
    if not given:
        return Row(name, [runs, "no interval", ""], True)
    share = statistics.fmean(interval.covers for interval in given)
    widths = [interval.high - interval.low for interval in given if interval.closed]
    cells = [runs, f"covers {share:.1%}", f"{statistics.median(widths):.3g}" if widths else "open"]
    if len(given) < FEWEST_INTERVALS:
        return Row(name, cells, True)
    return Row(name, cells, share >= LEAST_COVERAGE, share)


def error_rate(name, errors):
    """Whether the errors are as rare as their level says."""
    made = sum(error.made for error in errors)
    level = errors[0].level
    holds = binom.sf(made - 1, len(errors), level) > FALSE_ALARM
    return Row(name, [str(len(errors)), f"{made} errors, at a level of {level:.1%}", ""], holds)


def calibrate(case, seeds):
    """A row for each claim of the case."""
    claims = defaultdict(list)
    for seed in seeds:
        for claim in case.run(seed):
            claims[claim.figure if isinstance(claim, Interval) else claim.name].append(claim)
    return [(coverage if isinstance(runs[0], Interval) else error_rate)(name, runs) for name, runs in claims.items()]


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of {', '.join(MODULES)}; all by default")
    parser.add_argument("--match", default="", help="only the cases whose name holds this text")
    parser.add_argument("--seeds", type=int, help="how many seeds, in place of each case's own number")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| case | claim | runs | found | median width | holds |\n|---|---|---|---|---|---|")
    all_hold = True
    for name in arguments.modules or MODULES:
        rows = []
        for case in importlib.import_module(f"benchmarks.calibration.{name}").CASES:
            if arguments.match in case.name:
                count = arguments.seeds or case.seeds
                for row in calibrate(case, range(arguments.first_seed, arguments.first_seed + count)):
                    print_row(case.name, row.claim, *row.cells, "yes" if row.holds else "**no**")
                    rows.append(row)
        all_hold &= all(row.holds for row in rows)
        if shares := [row.coverage for row in rows if row.coverage is not None]:
            found = f"least {min(shares):.1%}, median {statistics.median(shares):.1%}"
            print_row(f"**{name}**", f"{len(shares)} intervals", "", found, "", "")
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
