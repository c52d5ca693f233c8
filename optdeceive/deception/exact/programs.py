"""The same problem over flows, and the routes from a response or a solver's values to a candidate."""

import time

import numpy as np
from scipy import sparse

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Coded, LabelledArray, Labels
from optdeceive.core.problem import Candidate
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.deception.exact.method import Response, solve
from optdeceive.deception.exact.scene import Scene
from optdeceive.markov.flows import FlowProgram, flow_program
from optdeceive.program.program import Program, RelativeEntropy
from optdeceive.program.solvers import find_solver, solved_values


def formulate(scene: Scene) -> FlowProgram:
    """kl ≥ Σ seen log(seen / expected), over the flows of the signals, with expected = usual chance × visits."""
    problem, arena, watch = scene.problem, scene.arena, scene.watch
    if problem.max_kl and arena.discount < 1:
        cause = "with a discount, max_kl has no program: the flows are discounted, and the budget is not"
        raise InputError(cause, "Solve it without a solver, and use the `weight` that it reports.", key=("max_kl",))
    built, count = flow_program(arena), len(watch.keys)
    program, labels, unit = built.program, _signals(scene), sparse.eye_array(count)
    usual = sparse.csr_array((watch.usual, watch.owner, np.arange(count + 1)), (count, arena.size))
    expected = program.variables("expected", labels, lower=0, initial=usual @ built.visits.initial)
    program.rows("reference", labels, {expected: unit, built.visits: -usual}, equal=0)
    seen = built.columns
    if not watch.sees_actions:
        emitted = watch.emits.T @ built.pick
        moves = program.variables("move", labels, lower=0, initial=emitted @ built.flow.initial)
        program.rows("transition", labels, {moves: unit, built.flow: -emitted}, equal=0)
        seen = moves[:]
    kl = program.variables("kl", None, upper=problem.max_kl or np.inf)
    gains, divergence = scene.gains(arena) @ built.pick, RelativeEntropy(seen, expected[:], at_most=kl.span.start)
    if problem.reach:
        program.rows("reach", None, {built.flow: gains}, lower=problem.reach.probability - scene.head_start)
        program.minimize({kl: np.ones(1)}, divergence)
    else:
        program.minimize({built.flow: -gains, kl: np.array([problem.weight or 0.0])}, divergence)
    return built


def _signals(scene: Scene) -> Labels:
    mdp, keys = scene.problem.mdp, scene.watch.keys
    if scene.watch.sees_actions:
        return mdp.choices[keys]
    points, successors = np.divmod(keys, len(mdp.states))
    return Labels({**mdp.points[points].parts, "next_state": Coded(mdp.states, successors)})


def _candidate(response: Response, flows: Floats | None = None, solver: str | None = None) -> Candidate:
    """The proof is the response's, whoever found the policy."""
    scene, arena = response.scene, response.scene.arena

    def labelled(policy: Floats) -> LabelledArray:
        return LabelledArray(scene.problem.mdp.choices, scene.full_policy(policy), "probability")

    proof = {"price": np.array([response.price]), "values": arena.by_point(response.values, "value")}
    if flows is not None:
        proof |= {} if scene.watch.sees_actions else {"witness": labelled(response.policy)}
        return Candidate({"policy": labelled(arena.normalise(flows, response.policy))}, proof, solver=solver)
    solution = {"policy": labelled(response.policy), "visits": arena.by_point(response.visits, "visits")}
    backend = ("numpy" if arena.small else "numba") if scene.watch.sees_actions else compiled.backend()
    return Candidate(solution, proof, response.message, backend=backend)


def run(scene: Scene, settings: Settings) -> Candidate:
    if not settings.solver:
        return _candidate(solve(scene, settings))
    solver, built = find_solver(settings.solver), formulate(scene)
    solver.require_able(built.program)
    response = solve(scene, settings)
    return _candidate(
        response, solved_values(solver.solve(built.program, settings), solver.name)[built.columns], solver.name
    )


def program(scene: Scene) -> Program:
    built = formulate(scene)

    def judge(values: Floats) -> Result:
        began = time.perf_counter()
        return scene.problem.judge(
            _candidate(solve(scene, UNLIMITED), values[built.columns], "outside"), "exact", began
        )

    built.program.judge = judge
    return built.program
