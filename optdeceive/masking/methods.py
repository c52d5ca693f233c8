"""From a mask's keys to a candidate, or to a program."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import CheckFailed, InputError, NoAnswer, OutOfTime
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.text import number
from optdeceive.masking.agent import Point
from optdeceive.masking.audit import predict
from optdeceive.masking.bounds.lower import ENOUGH, Bounding
from optdeceive.masking.goal import Attempt
from optdeceive.masking.model import in_users_units
from optdeceive.masking.report import CUT_SHORT
from optdeceive.masking.search import (
    RANK,
    cheapest_pairs,
    copying_starts,
    least_mask,
    meeting,
    over_goods,
    shrunk,
    steep_starts,
)
from optdeceive.program.program import Program
from optdeceive.program.solvers import find_solver

if TYPE_CHECKING:
    from optdeceive.masking.problem import Mask

SEARCHING = 0.8  # of a time limit; the rest is for the bound
RESTARTS = 4
FEW = 200  # probes, up to which further starts are cheap
SOLVERS = {"nlp": "ipopt", "global": "scip"}


def run(mask: "Mask", method: str, settings: Settings) -> Candidate:
    named = settings.solver or SOLVERS.get(method)
    solver, goal, certificate = named and find_solver(named).name, mask.goal, dict[str, Any]()
    if method != "convex":
        from optdeceive.masking.exact import solve_globally, solve_nlp

        mask.require_exact_model(method)
    own = settings.without_solver() if method == "global" else settings
    searching = replace(own, deadline=time.perf_counter() + SEARCHING * settings.seconds_left)
    plain = solve_nlp(goal, searching) if method == "nlp" and goal.needs_masking else least_mask(goal, searching)
    message = CUT_SHORT if searching.seconds_left <= 0 else None
    if message and not plain.met:
        plain = replace(shrunk(plain, False), prices=plain.prices, keys=plain.keys, weights=plain.weights)
    plain, bounding = (plain, Bounding(plain, own)) if method == "nlp" or message else _bounded(plain, own)
    if method == "global" and goal.needs_masking and not message:
        plain, reported, message = solve_globally(plain, bounding.value, settings)
        certificate |= {} if reported is None else {"solver_bound": np.array([reported])}
    final = _completed(mask, plain, settings)
    message = CUT_SHORT if settings.seconds_left <= 0 else message
    certificate |= bounding.certificate
    if final.goal.cushion is None:
        certificate |= {"rows": final.keys, "row_multipliers": final.weights, "budget_multipliers": final.prices}
        certificate |= {} if final.goal.ranks is None else {"ranks": final.goal.ranks}
    return _candidate(mask, final.point, certificate, message, replace(settings, solver=solver))


def _bounded(attempt: Attempt, settings: Settings) -> tuple[Attempt, Bounding]:
    """Where the bound leaves a wide gap, it also shows where to look for a cheaper mask."""
    for _ in range(RESTARTS):
        bounding = Bounding(attempt, settings)
        if bounding.value >= ENOUGH * attempt.cost or not attempt.met or settings.seconds_left <= 0:
            break
        starts = [] if bounding.suggestion is None else [bounding.suggestion]
        if bounding.value < 0.8 * attempt.cost and len(attempt.goal.agent) <= FEW:
            starts += [_shaken(attempt.point), *steep_starts(attempt.goal), *copying_starts(attempt.goal)]
        other = min((over_goods(attempt.goal, start, settings) for start in starts), key=RANK, default=attempt)
        if not other.met or other.cost > 0.99 * attempt.cost:
            break
        attempt = other
    return attempt, bounding


def _shaken(point: Point) -> Floats:
    """A descent can end at a saddle, which it leaves once disturbed."""
    return point.agent.affordable(
        point.responses * np.exp(np.random.default_rng(0).normal(0, 0.02, point.responses.shape))
    )


def _completed(mask: "Mask", plain: Attempt, settings: Settings) -> Attempt:
    """With the further constraints, and feasible even if the search was cut short."""
    final = meeting(plain if plain.met else shrunk(plain, False), mask.keep_garp, settings)
    if mask.failure and final.met:
        final = mask.failure.held(final, settings)
    if not final.met:
        reached = plain.point.margins[mask.slack]
        cause = "before the time limit" if settings.seconds_left <= 0 else "though some may exist"
        message = f"No responses with this margin were found, {cause}. The nearest had {number(reached)}"
        raise NoAnswer("failed", f"{message}, and any margin from 0 up can be met.", {"margin": reached})
    return final


def _candidate(mask: "Mask", point: Point, proof: dict[str, Any], message: str | None, settings: Settings) -> Candidate:
    settings.report("auditing")
    proof = proof | predict(point, seed := int(settings.seed or 0))
    if mask.failure:
        try:
            proof["failures"] = np.array([mask.failure.count(point, settings.without_solver())])
        except OutOfTime:
            message = f"{message or ''} The time limit passed before the failure chance was simulated.".strip()
    return Candidate({"responses": point.responses}, proof, message, settings.solver, compiled.backend(), seed)


def outside(mask: "Mask", values: Floats, settings: Settings) -> Candidate:
    solution = {"responses": mask.agent.tidied(values)}
    try:
        return _candidate(mask, mask.sent(solution), {}, None, settings)
    except CheckFailed:
        return Candidate(solution, solver=settings.solver)  # the check names the fault


def program(mask: "Mask", method: str, at: Any) -> Program:
    goal = mask.goal
    try:
        point = goal.agent.naive if at is None else mask.sent({"responses": at})
    except CheckFailed as failure:
        raise InputError(str(failure), "Give a response to each probe.", key=("at",)) from None
    if method != "convex":
        from optdeceive.masking.exact import exact_program

        mask.require_exact_model(method)
        return exact_program(goal, point, method == "global", np.inf)
    if mask.slack == "largest" or mask.keep_garp:
        rows = len(goal.agent) * (len(goal.agent) - 1)
        limits.require_within(rows, limits.LAZY_ROWS, "rows to write out", "Solve it with a named solver instead.")
    last = None
    if at is None or mask.keep_garp or mask.max_failure or mask.slack == "smallest":
        last = _completed(mask, _bounded(least_mask(goal, UNLIMITED), UNLIMITED)[0], UNLIMITED)
        if mask.slack == "smallest" and last.goal.pair is None:
            last = replace(goal, pair=int(cheapest_pairs(goal)[0])).attempt(last.point)
    return in_users_units(last if last and at is None else (last.goal if last else goal).attempt(point))
