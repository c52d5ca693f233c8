"""Solving the two LPs, a few subjects at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from optdeceive.core.arrays import Ints
from optdeceive.core.errors import NoAnswer, quoted
from optdeceive.core.threads import in_threads, limited_to
from optdeceive.preference.choices import Choices
from optdeceive.preference.programs import PairProgram, afriat_program, margin_program
from optdeceive.preference.search import Certificate, Search
from optdeceive.program.program import Solution
from optdeceive.program.solvers import find_solver

BATCH = 500  # observations in one LP: small subjects share the cost of building it


def _solve(
    search: Search, name: str, build: Callable[[Choices], PairProgram], subjects: Ints
) -> Iterator[tuple[Ints, PairProgram, Solution]]:
    """For each batch of subjects that there is time for: its observations, its program and the solution."""
    choices, settings, report = search.choices, replace(search.settings, progress=None), search.stage(name)
    solver = find_solver(settings.solver or "highs")
    batches = np.split(subjects, np.flatnonzero(np.diff(np.cumsum(choices.sizes[subjects]) // BATCH)) + 1)

    def solve(batch: Ints) -> tuple[PairProgram, Solution] | None:
        if settings.seconds_left <= 0 or not len(batch):
            return None
        built = build(choices.of_subjects(batch.tolist()))
        return built, solver.solve(built.program, settings)

    with limited_to(
        None if solver.name == "highs" else 1
    ):  # cvxpy and Pyomo keep global state, and so may a user's solver
        outcomes = in_threads(solve, batches, report)
    for batch, outcome in zip(batches, outcomes, strict=True):
        if outcome and outcome[1].status not in ("solved", "limit"):
            whose = f"subject {quoted(choices.subjects[batch[0]])}{' and others' * (len(batch) > 1)}"
            raise NoAnswer("failed", f"{solver.name} ended with {quoted(outcome[1].report)} on {name} of {whose}.")
        if outcome and outcome[1].values is not None:
            yield choices.by_subject[batch].members, *outcome


def solve_afriat(search: Search) -> Certificate:
    levels, slopes = search.per_observation(0.0), search.per_observation(0.0)
    for members, built, solution in _solve(search, "the Afriat LP", afriat_program, np.flatnonzero(~search.fails)):
        assert solution.values is not None
        levels[members], slopes[members] = solution.values[built.level.span], solution.values[built.slope.span]
    return {"utility_levels": levels, "utility_slopes": slopes}


def solve_margin(search: Search) -> Certificate:
    levels, slopes, count = search.per_observation(0.0), search.per_observation(1.0), len(search.choices)
    pairs, weights = [np.empty(0, dtype=int)], [np.empty(0)]
    for members, built, solution in _solve(
        search, "the margin LP", margin_program, np.flatnonzero(search.choices.varied)
    ):
        assert solution.values is not None
        if (found := np.maximum(solution.values[built.slope.span], 0)).any():
            levels[members], slopes[members] = solution.values[built.level.span], found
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
