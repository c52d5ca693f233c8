"""The check of a mask, from the responses and the certificate alone."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed
from optdeceive.core.problem import GAP_TOLERANCE, Candidate, Status, Verdict, closes
from optdeceive.core.result import Result
from optdeceive.core.sampling import chance_interval, disagree, fresh_seed
from optdeceive.core.settings import UNLIMITED
from optdeceive.core.text import number
from optdeceive.masking.agent import Point
from optdeceive.masking.audit import retest_audit
from optdeceive.masking.bounds.lower import check_bound
from optdeceive.masking.goal import ACCURACY, LEAST_MOVE, Attempt, Goal, hides_nothing
from optdeceive.masking.naive import optimality_errors

if TYPE_CHECKING:
    from optdeceive.masking.problem import Mask

SOLVER_RESOLUTION = 1e-5  # a solver's bound on a smaller cost is lost in its tolerances
TOLERANCE = 1e-6  # of the margin, in units of the naive slacks: what an outside solver's tolerance may leave


def check(mask: "Mask", candidate: Candidate) -> Verdict:
    goal, reader, point = mask.goal, Reader(candidate.certificate), mask.sent(candidate.solution)
    naive, margin, cost = goal.agent.naive, point.margins[goal.slack], goal.cost(point)
    allowed = np.clip(
        1e-3 * (naive.margins[goal.slack] - goal.target), 2 * ACCURACY * goal.scale, TOLERANCE * goal.scale
    )
    if not margin <= goal.target + allowed:
        raise CheckFailed(f"the margin {margin:.10g} is above the target {goal.target:.10g}")
    figures, intervals, solution = mask.figures(point, reader)
    if mask.keep_garp and not figures["garp"]:
        raise CheckFailed("the responses fail GARP")
    metrics: dict[str, Any] = {"margin": margin, "naive_margin": naive.margins[goal.slack], "target": goal.target}
    for prefix, seen in (("", point), ("naive_", naive)):
        metrics |= {f"{prefix}{name}_slack": value for name, value in seen.margins.items()}
    metrics |= figures
    if reason := _why_no_mask(mask, point):
        return Verdict(Status.FAILED, reason, metrics=metrics)
    if mask.failure:
        metrics |= {"failure_bound": mask.failure.bound(point), "failure_chance": None}
        if not metrics["failure_bound"] <= (mask.max_failure or 1) * (1 + 1e-9):
            raise CheckFailed(f"the failure chance is only proved to be at most {metrics['failure_bound']:.4g}")
        if "failures" in reader:
            failures = int(reader.indices("failures", 1, mask.draws + 1)[0])
            metrics["failure_chance"] = failures / mask.draws
            intervals["failure_chance"] = list(map(float, chance_interval(failures, mask.draws)))
    checks = {"margin_excess": max(margin - goal.target, 0.0)}
    checks["budget_excess"] = max(float(point.spent.max() / goal.agent.limit - 1), 0.0)
    checks["naive_optimality"] = float(optimality_errors(goal.agent, naive.responses).max())
    bound = check_bound(goal, reader, cost) if cost else 0.0
    if "solver_bound" in reader and cost > SOLVER_RESOLUTION:
        if mask.beyond_exact_model or (reported := float(reader.floats("solver_bound", 1)[0])) > 1.01 * cost:
            raise CheckFailed("the solver's bound is above the cost, or is for another problem")
        bound = max(bound, min(reported, cost))
    if "ranks" in reader and not mask.keep_garp:
        raise CheckFailed("the certificate ranks the responses, but GARP is not required")
    status = Status.FEASIBLE
    if "rows" in reader and cost:
        checks["possible_gain"] = _attempt(goal, point, reader).possible_gain
        status = Status.LOCAL if checks["possible_gain"] <= GAP_TOLERANCE * cost else status
    if closes(cost - bound, cost) and bound >= 0.999 * cost:  # a small cost alone must not close the gap
        status = Status.OPTIMAL
    known = bound if goal.agent.built_in or bound or not cost else None
    return Verdict(status, _on_multipliers(mask) if cost else None, cost, known, metrics, solution, checks, intervals)


def _why_no_mask(mask: "Mask", point: Point) -> str | None:
    """If a cut was asked for, and responses that meet the target are still the naive ones, or nearly."""
    goal = mask.goal
    naive_margin = goal.agent.naive.margins[goal.slack]
    if goal.needs_masking:
        if not hides_nothing(point, naive_margin, goal.target):
            return None
        cause = f"No mask: moving {number(point.largest_move, 2)} of a budget meets the target, and hides nothing."
        if goal.agent.fitted and not goal.agent.steady.all():
            return f"{cause} It changes only a fitted λ. Leave out `multipliers`."
        return f"{cause} The {goal.slack} slack is too slight for a mask. Use the kind `mask-decoy`."
    asks_for_a_cut = mask.margin_fraction is not None and mask.margin_fraction < 1
    if asks_for_a_cut and naive_margin <= goal.rounding and point.largest_move < LEAST_MOVE:
        cause = f"the {goal.slack} slack of the naive responses is not above 0, so there is no margin to cut"
        return f"No mask is possible: {cause}. Use the kind `mask-decoy`."
    return None


def _on_multipliers(mask: "Mask") -> str | None:
    """Which rule `auto` took, if not the usual one, or what `fitted` risks."""
    agent = mask.agent
    if mask.multipliers == "auto" and not agent.fitted:
        return "Each λ is kept from the naive response, so that only a real move cuts the margin."
    if agent.fitted and not agent.steady.all():
        return "A tiny move changes a fitted λ here, so part of the cut may hide nothing. Leave out `multipliers`."
    return None


def _attempt(goal: Goal, point: Point, reader: Reader) -> Attempt:
    count = len(goal.agent)
    ranks = reader.indices("ranks", count, count) if "ranks" in reader else None
    keys = reader.indices("rows", None, count**2 * (1 + (ranks is not None)))
    weights, prices = reader.floats("row_multipliers", len(keys)), reader.floats("budget_multipliers", count)
    (k, j), own = np.divmod(keys % count**2, count), keys < count**2
    real = {"largest": (k != j)[own].all(), "smallest": own.sum() <= 1, "average": not keys[own].any()}[goal.slack]
    upwards = ranks is None or (ranks[k] < ranks[j])[~own].all()
    if not (real and upwards and (np.diff(keys) > 0).all() and (weights >= 0).all() and (prices >= 0).all()):
        raise CheckFailed("a multiplier is negative, or belongs to no row")
    return Attempt(replace(goal, ranks=ranks), point, True, prices, keys, weights)


def retest(mask: "Mask", result: Result) -> list[str]:
    if not result.solution:  # the check found that the responses are no mask
        return []
    point, reader = mask.sent(result.solution), Reader(result.certificate)
    notes = retest_audit(point, reader)
    if mask.failure and "failures" in reader:
        fresh, claimed = replace(UNLIMITED, seed=fresh_seed()), reader.numbers("failures", 1)[0]
        found = mask.failure.count(point, fresh)
        if disagree(claimed, mask.draws, found, mask.draws, 2):
            raise CheckFailed(
                f"{claimed:,} draws of the noise are said to fail, but of as many fresh ones {found:,} do"
            )
        notes.append("the failure chance agrees with fresh draws")
    return notes + ["the bound is solver-reported: it comes from branch and bound"] * ("solver_bound" in reader)
