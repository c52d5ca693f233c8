"""The check of a deceptive policy. Its figures come from the policy alone, and its bound from a price and values."""

import math
from typing import Any

from optdeceive.core.arrays import EPSILON, dot, largest
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, quoted
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate, Status, Verdict, closes
from optdeceive.deception.exact.scene import Scene
from optdeceive.deception.supervisor import error_floor
from optdeceive.markov.policies import saved_policy
from optdeceive.markov.totals import FEASIBILITY_TOLERANCE

DISCOUNTED_BUDGET = "With a discount, the proof is for the weight that spends max_kl, and the objective is its value."


def _unproved(gap: float) -> str:
    if gap < 0:
        return "The policy gains on its bound by rounding, or by missing a limit by less than the tolerance."
    return f"The objective may be up to {gap:.2g} above the least." if math.isfinite(gap) else "There is no bound."


def check(scene: Scene, candidate: Candidate) -> Verdict:
    problem, mdp, arena, played = scene.problem, scene.problem.mdp, scene.arena, scene.played
    full = saved_policy(mdp, candidate.solution.get("policy"))
    if (strayed := abs(full - scene.full_policy(policy := full[arena.choices])) > 1e-12).any():
        choice = quoted(" / ".join(mdp.choices.at(int(strayed.argmax()))))
        raise CheckFailed(f"the policy leaves the reference at {choice}, where that is needless or gives it away")
    guess = candidate.solution.get("visits")
    visits = scene.visits(
        arena, policy, guess=None if guess is None else mdp.points.read(guess, "the visits")[arena.points]
    )
    flows, gains, divergences = policy * arena.spread(visits), scene.gains(arena), scene.watch.divergences(policy)
    gain, counted = scene.head_start + dot(flows, gains), dot(visits, divergences)
    kl = (
        counted
        if arena.discount == 1
        else scene.total(arena.undiscounted, policy, divergences * scene.watch.deviates(policy))
    )

    price, proof = float(Reader(candidate.certificate).floats("price", 1)[0]), candidate.certificate
    if price < (0 if problem.reach else 1e-200) or (problem.weight and not math.isclose(price * problem.weight, 1)):
        raise CheckFailed("the certificate's price does not fit the problem")
    values = mdp.points.read(proof.get("values"), "the certificate's values")[arena.points]
    witness = mdp.choices.read(proof["witness"], "the witness")[arena.choices] if "witness" in proof else policy
    ceiling = scene.watch.ceiling(price * gains, values, witness, steps := float(visits.sum()))
    ceiling += 4 * EPSILON * steps  # the rounding of the logarithms, which a huge weight magnifies

    metrics: dict[str, Any] = {"kl": kl, "detection_error_floor": None if kl is None else error_floor(kl)}
    metrics["reference_cost"], message = scene.cost(scene.reference(played)), None
    if problem.reach:
        wanted = problem.reach.probability
        if gain < wanted * (1 - FEASIBILITY_TOLERANCE):
            raise CheckFailed(f"the states are reached with probability {gain:.10g}, which is below {wanted:.10g}")
        objective, bound = counted, max(price * (wanted - scene.head_start) - ceiling, 0.0)
        usual = scene.total(arena, reference := scene.reference(arena), arena.total(reference * gains))
        metrics |= {"value": counted, "expected_cost": scene.cost(full[played.choices]), "weight": None}
        metrics |= {"reach_probability": min(gain, 1.0)}
        metrics |= {"reference_reach_probability": None if usual is None else min(scene.head_start + usual, 1.0)}
    else:
        objective, bound = counted / price - gain, -ceiling / price
        metrics |= {"value": objective, "expected_cost": 0.0 - gain, "weight": problem.weight or 1 / price}
    if problem.max_kl:
        if kl is None or kl > problem.max_kl + FEASIBILITY_TOLERANCE * max(problem.max_kl, 0.01):
            raise CheckFailed(f"the KL is {math.inf if kl is None else kl:.10g}, which is above max_kl")
        bound -= (problem.max_kl - kl) / price
        if arena.discount == 1:
            objective, bound = 0.0 - gain, bound - kl / price
        else:
            message = DISCOUNTED_BUDGET
    checks = {"flow_residual": largest(visits - arena.inflow(flows) - arena.start), "gap": objective - bound}
    proved = closes(objective - bound, objective)
    return Verdict(
        Status.OPTIMAL if proved else Status.FEASIBLE,
        message if proved else _unproved(objective - bound),
        objective=objective,
        bound=bound if math.isfinite(bound) else None,
        metrics=metrics,
        solution={
            "policy": LabelledArray(mdp.choices, full, "probability"),
            "visits": arena.by_point(visits, "visits"),
        },
        checks={name: value for name, value in checks.items() if math.isfinite(value)},
    )
