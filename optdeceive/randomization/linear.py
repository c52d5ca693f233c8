"""The two linear heuristics, which both move from a best policy towards the reference by a share β."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from optdeceive.core.arrays import Floats, dot
from optdeceive.core.errors import OUT_OF_TIME, InputError, NoAnswer, OutOfTime
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.markov.bellman import Mix
from optdeceive.markov.best import find_best
from optdeceive.markov.chain import NeverEnds
from optdeceive.markov.totals import FEASIBILITY_TOLERANCE
from optdeceive.program.solvers import Solver, solved_values
from optdeceive.randomization.answer import Answer, best_flows, share_allowed
from optdeceive.randomization.programs import brlp_program, crlp_program
from optdeceive.randomization.scene import Scene, Target

BETA_TOLERANCE = 1e-10
Attempt: TypeAlias = Callable[[Mix], tuple[float, Floats] | None]  # the best reward and its policy, if feasible


def reference_in_arena(scene: Scene, method: str) -> tuple[Floats, Floats]:
    """The reference policy and its flows on the arena, which it must not leave."""
    flows, arena = scene.require_reference(method), scene.arena
    policy = scene.reference(arena)
    if (leaving := arena.total(policy) < 1 - 1e-9).any():
        cause = f"{method} follows the reference policy, which in {arena.named(leaving)}"
        cause += " takes an action that a constraint forbids, or after which the process might never end"
        raise InputError(cause, "Use the default method, or another `reference`.")
    return policy, flows if arena is scene.process else flows[np.searchsorted(scene.process.choices, arena.choices)]


def brlp(target: Target, settings: Settings, solver: Solver | None = None) -> Answer:
    """The largest β at which the best policy with π ≥ β reference still meets the floor."""
    from scipy.optimize import brentq

    scene, best = target.scene, target.best
    reference, flows = reference_in_arena(scene, "BRLP")
    reward = dot(scene.arena.rewards, flows)
    allowed, slack = scene.limits.met_by(flows, 1e-12), 1e-12 * best.scale
    if allowed and reward >= target.floor - slack:
        return Answer(scene.arena, reference, scene.arena.total(flows), {"policy_share": 1.0})
    undecided: list[float] = []  # near the β at which the constraints become infeasible, LP solvers can fail
    attempt = _by_solver(scene, settings, solver, undecided) if solver else _by_mixing(target, settings, undecided)
    found, message = {0.0: best.policy}, None
    broken = -max(best.scale, abs(target.floor))
    ends = {0.0: max(best.reward - target.floor, 0.0) + slack, 1.0: reward - target.floor if allowed else broken}

    def surplus(beta: float) -> float:
        if beta in ends:
            return ends[beta]
        settings.tick(f"trying β = {beta:.8f}")
        if (outcome := attempt(Mix(beta, reference))) is None:
            return broken
        spare = outcome[0] - target.floor + slack * target.at_best
        if spare >= 0 and beta > max(found):
            if len(scene.limits) and not _really_feasible(target, outcome[1], settings):
                return broken
            found.clear()
            found[beta] = outcome[1]
        return spare or slack  # an exact zero may lie on a plateau, whose far end is wanted

    try:
        if solver and (outcome := attempt(Mix(0.0, reference))) is not None:
            found[0.0] = outcome[1]
        if not target.at_best or len(scene.limits):
            brentq(surplus, 0, 1, xtol=BETA_TOLERANCE, maxiter=500)
    except OutOfTime as stop:
        message = OUT_OF_TIME if settings.seconds_left <= 0 else f"{stop} This is the best answer so far."
    beta, policy = found.popitem()
    if undecided and not message:
        message = f"The LP at β = {min(undecided):.7g} could be neither solved nor refuted, so no higher β was taken."
    return Answer(scene.arena, policy, None, {"policy_share": beta}, message)


def _really_feasible(target: Target, policy: Floats, settings: Settings) -> bool:
    """On the very edge of feasibility, an LP's flows can meet the limits while its policy does not."""
    try:
        flows = target.flows(target.scene.arena, policy, settings)
    except NeverEnds:
        return False
    return target.scene.limits.met_by(flows, FEASIBILITY_TOLERANCE / 2)


def _by_mixing(target: Target, settings: Settings, undecided: list[float]) -> Attempt:
    """BRLP's LP is the MDP in which the reference acts with chance β, so policy iteration solves it."""
    scene, near = target.scene, target.best

    def attempt(mix: Mix) -> tuple[float, Floats] | None:
        nonlocal near
        try:
            near = find_best(scene.arena, scene.limits, settings, mix, near)
        except NoAnswer as outcome:
            if isinstance(outcome, OutOfTime) or not len(scene.limits):
                raise
            if outcome.status != "infeasible":
                undecided.append(mix.beta)
            return None
        return near.reward, mix.of(near.policy) if near.flows is None else mixed_policy(scene, near.flows, mix)

    return attempt


def _by_solver(scene: Scene, settings: Settings, solver: Solver, undecided: list[float]) -> Attempt:
    warm = None

    def attempt(mix: Mix) -> tuple[float, Floats] | None:
        nonlocal warm
        built = brlp_program(scene, mix.beta)
        solution = solver.solve(built.program, settings, warm)
        if len(scene.limits) and mix.beta and solution.status != "solved" and settings.seconds_left > 0:
            if solution.status != "infeasible":
                undecided.append(mix.beta)
            return None
        flows, warm = solved_values(solution, solver.name)[built.columns], solution
        return dot(scene.arena.rewards, flows), mixed_policy(scene, flows, mix)

    return attempt


def mixed_policy(scene: Scene, flows: Floats, mix: Mix) -> Floats:
    """The policy of an LP's flows, with π ≥ β reference exactly, even where the flows are only noise."""
    arena = scene.arena
    return mix.of(arena.normalise(flows - mix.beta * mix.reference * arena.spread(arena.total(flows)), arena.uniform))


def require_unconstrained(scene: Scene) -> None:
    if len(scene.constraints):
        cause = "CRLP mixes in the reference policy whatever the constraints say, so it cannot honour them"
        raise InputError(cause, "Use the default method, or brlp.")


def crlp(target: Target, settings: Settings, solver: Solver | None = None) -> Answer:
    if solver is None:
        return _mixed_flows(target, best_flows(target))
    built = crlp_program(target.scene)
    return crlp_of(target, solved_values(solver.solve(built.program, settings), solver.name)[built.columns])


def crlp_of(target: Target, lp_flows: Floats) -> Answer:
    """An LP's flows balance only to its tolerance, so those of its policy are used."""
    arena = target.scene.arena
    return _mixed_flows(target, target.flows(arena, arena.normalise(lp_flows, arena.uniform), UNLIMITED))


def _mixed_flows(target: Target, best: Floats) -> Answer:
    """(1 − β) best + β reference, with the largest β that meets the floor."""
    reference = reference_in_arena(target.scene, "CRLP")[1]
    beta = share_allowed(target, reference, best)
    return Answer.of_flows(target.scene.arena, (1 - beta) * best + beta * reference, proof={"flow_share": beta})
