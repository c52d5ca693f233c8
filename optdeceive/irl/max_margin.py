"""The max-margin reward: finding it, and checking it."""

from dataclasses import dataclass, replace

import numpy as np

from optdeceive.core.arrays import Floats, largest, scatter
from optdeceive.core.errors import CheckFailed, NoAnswer, OutOfTime, quoted
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate, Status, Verdict, closes
from optdeceive.core.settings import Settings
from optdeceive.irl.cone import TIED, Cone
from optdeceive.program.program import Program
from optdeceive.program.solvers import Solver, find_solver

SIMPLEX_STATES = 100  # above this, Clarabel is faster than any algorithm of HiGHS
TOLERANCE = 1e-7  # of the largest reward


@dataclass(frozen=True, eq=False)
class MaxMargin:
    cone: Cone
    max_reward: float
    penalty: float

    def candidate(self, rewards: Floats, weights: Floats, solver: str | None) -> Candidate:
        process, solution = self.cone.process, {"rewards": LabelledArray(self.cone.labels, rewards, "reward")}
        everywhere = scatter(weights, process.choices, len(process.mdp.choices))
        return Candidate(solution, {"weights": LabelledArray(process.mdp.choices, everywhere, "weight")}, solver=solver)

    def run(self, settings: Settings) -> Candidate:
        """A cone with no interior can defeat either usual solver, so the other then tries. The reward 0 always fits."""
        usual = ["highs", "clarabel"] if self.cone.process.size <= SIMPLEX_STATES else ["clarabel", "highs"]
        program = self.cone.program(1.0, self.penalty)  # the LP is homogeneous in max_reward
        best = self.candidate(np.zeros(len(self.cone.labels)), np.zeros(len(self.cone.policy)), None)
        objective, notes = -np.inf, []
        for solver in map(find_solver, [settings.solver] if settings.solver else usual):
            try:
                verdict = self.check(candidate := self._solve(program, solver, settings))
            except OutOfTime as fault:
                notes.append(fault.message)
                break
            except (NoAnswer, CheckFailed) as fault:
                if settings.solver:
                    raise
                notes.append(f"With {solver.name}: {str(fault).rstrip('.')}.")
                continue
            if verdict.status is Status.OPTIMAL:
                return replace(candidate, message=" ".join(notes) or None)
            if verdict.objective is not None and verdict.objective > objective:
                best, objective = candidate, verdict.objective
            notes.append(f"The answer of {solver.name} is not proved best.")
        return replace(best, message=" ".join(notes + ["This is only the reward 0."] * (best.solver is None)))

    def _solve(self, program: Program, solver: Solver, settings: Settings) -> Candidate:
        solution, rows = solver.solve(program, settings), program.row_blocks["optimal"]
        if solution.status == "limit" and settings.seconds_left <= 0:
            raise OutOfTime
        if solution.status != "solved" or solution.values is None:
            raise NoAnswer("failed", f"The solver ended with {quoted(solution.report)}.")
        weights = np.zeros(len(rows)) if solution.duals is None else -solution.duals[rows.span]
        rewards, gaps = (solution.values[program.variable_blocks[name].span] for name in ("reward", "gap"))
        telling = (np.abs(rewards) > 1e-10) & (gaps.sum() > TOLERANCE)  # a reward that gains nothing is arbitrary
        return self.candidate(np.where(telling, np.clip(rewards, -1, 1) * self.max_reward, 0.0), weights, solver.name)

    def check(self, candidate: Candidate) -> Verdict:
        cone, process = self.cone, self.cone.process
        rewards = cone.labels.read(candidate.solution.get("rewards"), "rewards")
        if largest(rewards) > self.max_reward * (1 + TOLERANCE):
            raise CheckFailed(f"a reward of size {largest(rewards):.7g} is beyond max_reward")
        gaps = cone.gaps(cone.features @ rewards)
        margins = gaps.margins(TOLERANCE * largest(rewards) + TIED * max(largest(gaps.values) / 100, self.max_reward))
        if (least := float(margins.min())) < 0:
            raise CheckFailed(f"the policy is not optimal under this reward: one change of action gains {-least:.3g}")
        objective = gaps.total - self.penalty * float(np.abs(rewards).sum())
        weights = process.mdp.choices.read(candidate.certificate.get("weights"), "weights")[process.choices]
        bound = max(self.max_reward * cone.bound(weights, self.penalty), objective)
        unit, own = min(self.max_reward, 1), cone.membership(process.rewards)
        return Verdict(
            Status.OPTIMAL if closes((bound - objective) / unit, objective / unit) else Status.FEASIBLE,
            objective=objective,
            bound=bound,
            metrics={
                "action_gap": gaps.total,
                "least_gap": least if least < np.inf else None,
                "nonzero_rewards": int(np.count_nonzero(np.abs(rewards) > TOLERANCE * self.max_reward)),
                "policy_is_optimal": own.optimal,
                "margin": own.margin,
            },
            solution={
                "rewards": LabelledArray(cone.labels, rewards, "reward"),
                "gaps": process.by_point(np.where(margins < np.inf, margins, 0), "gap"),
            },
            checks={"violation": max(-float(gaps.by_state.min()), largest(gaps.mixed)), "gap": bound - objective},
        )
