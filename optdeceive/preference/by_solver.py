"""Solving the two LPs, a few subjects at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.certificate import LARGEST
from optdeceive.core.errors import listed, quoted
from optdeceive.core.labels import Coded
from optdeceive.core.threads import in_threads, limited_to
from optdeceive.preference.choices import Choices
from optdeceive.preference.programs import PairProgram, afriat_program, margin_program
from optdeceive.preference.search import Certificate, Search
from optdeceive.program.program import Solution
from optdeceive.program.solvers import find_solver

BATCH = 500  # observations in one LP: small subjects share the cost of building it


@dataclass(frozen=True)
class Outcome:
    subjects: Ints
    solution: Solution
    built: PairProgram | None = None


def _solve(
    search: Search, name: str, build: Callable[[Choices], PairProgram], subjects: Ints
) -> Iterator[tuple[Ints, PairProgram, Floats, Solution]]:
    """For each batch with values: its observations, its program, the values and the solution. Failures are noted."""
    choices, settings, report = search.choices, replace(search.settings, progress=None), search.stage(name)
    solver = find_solver(settings.solver or "highs")
    batches = np.split(subjects, np.flatnonzero(np.diff(np.cumsum(choices.sizes[subjects]) // BATCH)) + 1)

    def solve(batch: Ints) -> list[Outcome]:
        if settings.seconds_left <= 0:
            return [Outcome(batch, Solution("limit", "the time limit"))]
        built = build(choices.of_subjects(batch.tolist()))
        solution = solver.solve(built.program, settings)
        if solution.status in ("solved", "limit") or len(batch) == 1:
            return [Outcome(batch, solution, built)]
        return [outcome for alone in batch[:, None] for outcome in solve(alone)]

    # cvxpy and Pyomo keep global state, and so may a user's solver.
    with limited_to(None if solver.name == "highs" else 1):
        outcomes = list(chain(*in_threads(solve, batches if len(subjects) else [], report)))
    unsolved: dict[str, list[str]] = {}
    for outcome in outcomes:
        solution = outcome.solution
        if solution.status != "solved":
            cause = (
                "the time limit"
                if settings.seconds_left <= 0 and solution.status == "limit"
                else quoted(solution.report)
            )
            unsolved.setdefault(cause, []).extend(Coded(choices.subjects, outcome.subjects).tolist())
        if outcome.built and solution.values is not None and (np.abs(solution.values) < LARGEST).all():
            yield choices.by_subject[outcome.subjects].members, outcome.built, solution.values, solution
    search.notes += [
        f"On {name}, {solver.name} ended with {cause} for {listed(whose, 3)}." for cause, whose in unsolved.items()
    ]


def solve_afriat(search: Search) -> Certificate:
    levels, slopes = search.per_observation(0.0), search.per_observation(0.0)
    for members, built, values, _ in _solve(search, "the Afriat LP", afriat_program, np.flatnonzero(~search.fails)):
        levels[members], slopes[members] = values[built.level.span], values[built.slope.span]
    return {"utility_levels": levels, "utility_slopes": slopes}


def solve_margin(search: Search) -> Certificate:
    levels, slopes, count = search.per_observation(0.0), search.per_observation(1.0), len(search.choices)
    pairs, weights = [np.empty(0, dtype=int)], [np.empty(0)]
    varied = np.flatnonzero(search.choices.varied)
    for members, built, values, solution in _solve(search, "the margin LP", margin_program, varied):
        levels[members], slopes[members] = values[built.level.span], np.maximum(values[built.slope.span], 0)
        if solution.duals is not None:
            keys = solution.lazy_keys["afriat"]
            duals = -solution.duals[len(solution.duals) - len(keys) :]
            t, s = np.divmod(keys[duals > 0], len(members))
            pairs.append(members[t] * count + members[s])
            weights.append(duals[duals > 0])
    return {
        "min_slack_levels": levels,
        "min_slack_slopes": slopes,
        "min_slack_pairs": np.concatenate(pairs),
        "min_slack_weights": np.concatenate(weights),
    }
