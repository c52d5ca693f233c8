"""The check of a policy, from the data and the certificate.

Linear systems may be solved by any means, because each residual is then tested with plain sparse products.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, dot, largest
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, quoted
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate, Status, Verdict, closes
from optdeceive.core.settings import UNLIMITED
from optdeceive.markov.bellman import least, value_range
from optdeceive.markov.chain import Chain, NeverEnds
from optdeceive.markov.policies import saved_policy
from optdeceive.markov.process import Process
from optdeceive.markov.totals import FEASIBILITY_TOLERANCE, Totals
from optdeceive.randomization.report import constraint_records
from optdeceive.randomization.scene import Scene, Target


def check(scene: Scene, candidate: Candidate) -> Verdict:
    process, mdp, certificate = scene.process, scene.process.mdp, candidate.certificate
    target = scene.read_target(certificate)
    lowest, highest = target.summit.bounds

    full = saved_policy(mdp, candidate.solution.get("policy"))
    policy, guess = full[process.choices], candidate.solution.get("visits")
    guess = None if guess is None else mdp.points.read(guess, "the visits")[process.points]
    visits = target.visits(process, policy, UNLIMITED, guess)
    flows, surprise = policy * process.spread(visits), process.surprise(policy)
    rows = scene.stated.floored(target.floor)
    totals, violations = rows.matrix @ flows, rows.violations(flows)
    _require_feasible(rows, totals, violations, target)

    entropies = {"weighted_entropy": dot(visits, surprise), "additive_entropy": float(surprise.sum())}
    objective = entropies[f"{scene.problem.entropy}_entropy"]
    checks = {
        "flow_residual": largest(visits - process.inflow(flows) - process.start),
        "violation": float(np.abs(rows.excess(totals)).max()),
        "best_reward_gap": highest - lowest,
    }
    multipliers = Reader(certificate).floats("multipliers", len(rows)) if "multipliers" in certificate else None
    status, bound = Status.FEASIBLE, math.inf
    if scene.problem.entropy == "additive":
        bound = float(np.log(process.counts).sum())
        if multipliers is not None:
            checks["stationarity"] = _stationarity(target, full, visits, multipliers)
            status = Status.LOCAL if closes(checks["stationarity"], objective) else status
    elif multipliers is not None:
        values = mdp.points.read(certificate.get("values"), "the certificate's values")[target.region.points]
        bound = value_range(target.region, target.rows.priced(multipliers), values, True, float(visits.sum()))[1]
        bound -= target.rows.surely_owed(multipliers)
    if math.isfinite(bound):
        checks["gap"] = bound - objective
        status = Status.OPTIMAL if closes(bound - objective, objective) else status
    prices = None
    if multipliers is not None and closes(checks.get("stationarity", bound - objective), objective):
        prices = _prices(target, multipliers)
    return Verdict(
        status,
        message=_unproved(checks) if status is Status.FEASIBLE and multipliers is not None else None,
        objective=objective,
        bound=bound if math.isfinite(bound) else None,
        metrics={
            "reward": float(totals[0]),
            **target.metrics,
            **entropies,
            "beta": _beta(target, certificate, full, flows),
            **_guessing(process, policy, visits),
            "floor_price": prices[0] if prices else None,
        },
        solution={
            "policy": LabelledArray(mdp.choices, full, "probability"),
            "visits": process.by_point(visits, "visits"),
            "constraints": constraint_records(mdp, scene.problem.constraints, totals[1:] + rows.initial[1:], prices),
        },
        checks={name: value for name, value in checks.items() if math.isfinite(value)},
    )


def _unproved(checks: Mapping[str, float]) -> str:
    gap = checks.get("stationarity", checks.get("gap", math.inf))
    if gap < 0:
        return "The policy gains on its bound by missing a limit, by less than the tolerance."
    return f"Up to {gap:.2g} nats more may be attainable." if math.isfinite(gap) else "The certificate gives no bound."


def _require_feasible(rows: Totals, totals: Floats, violations: Floats, target: Target) -> None:
    # The reward is measured against the best one's size too or, if that is zero, against a typical reward.
    size = target.best.scale if target.best.scale > least(target.best.process.rewards) else rows.units[0]
    negligible = target.floor - totals[0] <= FEASIBILITY_TOLERANCE * size
    if not violations[int(negligible) :].max(initial=0) <= FEASIBILITY_TOLERANCE:
        row = int(negligible) + int(np.argmax(violations[int(negligible) :]))
        total, limit = (at + rows.initial[row] for at in (totals[row], (totals - rows.excess(totals))[row]))
        name = f"the total of {quoted(rows.names[row])}" if row else "the reward"
        raise CheckFailed(f"{name} is {total:.10g}, which is {'below' if total < limit else 'above'} {limit:.10g}")


def _stationarity(target: Target, full: Floats, all_visits: Floats, multipliers: Floats) -> float:
    """The most additive entropy that could be gained if the totals were linear in the policy."""
    process, region = target.scene.process, target.region
    policy, visits = full[region.choices], all_visits[np.searchsorted(process.points, region.points)]
    rewards = target.rows.priced(multipliers)
    scores = rewards + region.ahead(Chain(region, policy).values(rewards, 1e-12 / visits.sum()))
    pull = region.spread(visits) * (scores - region.spread(region.total(policy * scores)))
    ideal = (
        region.softmax(pull)[0].sum()
        + np.log(np.delete(process.counts, np.searchsorted(process.points, region.points))).sum()
    )
    slack = dot(rewards, policy * region.spread(visits)) - target.rows.owed(multipliers)
    return float(ideal - process.surprise(full[process.choices]).sum() + slack)


def _beta(target: Target, certificate: Mapping[str, Any], full: Floats, flows: Floats) -> float | None:
    """The share of the reference that BRLP keeps in the policy, or CRLP in the flows."""
    scene, beta = target.scene, certificate.get("flow_share")
    if "policy_share" in certificate:
        reference = scene.reference(scene.arena)
        return float((full[scene.arena.choices][reference > 0] / reference[reference > 0]).min(initial=1))
    if beta is None:
        return None
    if (
        isinstance(mixed := scene.reference_flows(), NeverEnds)
        or not isinstance(beta, int | float)
        or not 0 <= beta <= 1
    ):
        raise CheckFailed("the certificate's β is not a share of a reference policy")
    rewards = scene.process.rewards
    error = dot(rewards, flows - beta * mixed) - (1 - beta) * target.best.reward
    if (beta * mixed - flows).max() > 1e-6 * flows.max() or abs(error) > 1e-6 * (
        dot(np.abs(rewards), flows) + target.best.scale
    ):
        raise CheckFailed(f"the flows do not mix the best ones with a share {beta:.7g} of the reference's")
    return float(beta)


def _guessing(process: Process, policy: Floats, visits: Floats) -> dict[str, float]:
    """For an adversary who knows the policy and the state, and guesses the likeliest actions first."""
    right = guesses = 0.0
    for count in np.flatnonzero(np.bincount(process.counts)):
        states = np.flatnonzero(process.counts == count)
        ranked = np.sort(policy[process.first[states, None] + np.arange(count)], axis=1)
        by_rank = np.einsum("s,sa->a", visits[states], ranked)[::-1] / visits.sum()
        right, guesses = right + float(by_rank[0]), guesses + dot(by_rank, np.arange(1.0, count + 1))
    return {"guess_probability": right, "expected_guesses": guesses}


def _prices(target: Target, multipliers: Floats) -> list[float | None]:
    """The entropy gained for a unit rise in each limit. None where no finite number says that."""
    infinite = [target.at_best, *((target.pinned != 0) | target.scene.constraints.barring)]
    return [None if unknown else 0.0 - price for price, unknown in zip(multipliers.tolist(), infinite, strict=True)]
