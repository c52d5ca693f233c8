"""The kind `irl`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
import orjson
from pydantic import Field, PrivateAttr, WithJsonSchema

from optdeceive.core.arrays import Floats, largest, scatter
from optdeceive.core.errors import CheckFailed, InputError, NoAnswer, OutOfTime, quoted
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate, Problem, Status, Verdict, closes
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Number
from optdeceive.io.files import files_read
from optdeceive.irl import report
from optdeceive.irl.cone import Basis, Cone
from optdeceive.markov.graph import stranded
from optdeceive.markov.policies import read_observed_policy
from optdeceive.markov.sources import MDP_SHORTHANDS, DynamicsField
from optdeceive.program.program import Program
from optdeceive.program.solvers import Solver, find_solver

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIMPLEX_STATES = 600  # above this, Clarabel is several times faster than any algorithm of HiGHS
TOLERANCE = 1e-7  # of max_reward
ROUNDING = 1e-11  # of the largest value


@dataclass(frozen=True)
class Membership:
    """Whether the policy is optimal under a reward. A negative margin is what one change of action would gain."""

    optimal: bool
    margin: float | None
    state: str | None  # where the margin is least


class Irl(Problem):
    """The rewards under which an observed policy of an MDP is optimal."""

    kind = "irl"
    shorthands: ClassVar = MDP_SHORTHANDS

    mdp: DynamicsField = Field(description="A path, or a mapping with a source and options. Its reward is optional.")
    policy: Annotated[Any, WithJsonSchema({"type": ["string", "object"]})] = Field(
        description="A table, or a mapping of states to actions."
    )
    max_reward: Annotated[Number, Field(ge=1e-100, le=1e100)] = Field(
        1.0, description="Each reward lies within ± this."
    )
    penalty: Annotated[Number, Field(ge=0, le=1e12)] = Field(
        0.0, description="The weight of Σ |reward|, which makes it sparse."
    )
    rewards_for: Basis = Field(
        "states", description="Acting in a state, arriving in one, or each action in each state."
    )

    _cone: Cone = PrivateAttr()

    def __init__(self, mdp: Any = None, policy: Any = None, **fields: Any) -> None:
        super().__init__(**{"mdp": mdp, "policy": policy, **fields})
        try:
            with files_read() as files:
                widened, policy = read_observed_policy(self.mdp, policy)
            process, chances = widened.process, policy.values[widened.process.choices]
            if (stuck := stranded(process, chances)).any():
                cause = f"with discount 1 the policy must end, but it never does from {process.named(stuck)}"
                raise InputError(cause, "Give a discount below 1, or a horizon.")
        except InputError as error:
            error.key = () if error.file else ("policy",)
            raise
        self._origin = replace(self.origin, files=(*self.mdp.files, *files))
        self._cone = Cone(process, chances, self.rewards_for)
        reached = LabelledArray(policy.labels[process.choices], chances, policy.name)
        self.__dict__["policy"] = reached  # so that `replace` reads no file again

    @property
    def methods(self) -> tuple[str, ...]:
        return ("lp",)

    @property
    def table_names(self) -> tuple[str, ...]:
        return "rewards", "gaps"

    def content(self) -> Iterator[Any]:
        yield from self.mdp.content()
        yield orjson.dumps([self.max_reward, self.penalty, self.rewards_for])
        yield np.ascontiguousarray(self._cone.process.choices, dtype="<i8")
        yield np.ascontiguousarray(self._cone.policy, dtype="<f8")

    def membership(self, rewards: Any = None) -> Membership:
        """Test the MDP's own reward, or one in the form of the solution's `rewards`: labelled, or as an array."""
        cone, process = self._cone, self._cone.process
        of_pairs = process.rewards if rewards is None else cone.features @ self._given(rewards)
        gaps = cone.gaps(of_pairs)
        margins = gaps.margins(100 * ROUNDING * max(largest(gaps.values), largest(of_pairs)))
        if (least := float(margins.min())) == np.inf:
            return Membership(True, None, None)
        return Membership(least >= 0, least, " / ".join(self.mdp.points.at(process.points[margins.argmin()])))

    def _given(self, rewards: Any) -> Floats:
        labels = self._cone.labels
        try:
            if isinstance(rewards, list | tuple | np.ndarray):
                rewards = LabelledArray(labels, np.array(rewards, dtype=float).reshape(len(labels)))
            return labels.read(rewards, "the reward")
        except (CheckFailed, ValueError) as fault:
            raise InputError(str(fault), f"Give a number for each {' and '.join(labels.parts)}.") from None

    def run(self, method: str, settings: Settings) -> Candidate:
        """A cone with no interior can defeat either usual solver, so the other then tries. The reward 0 always fits."""
        usual = ["highs", "clarabel"][:: 1 if self._cone.process.size <= SIMPLEX_STATES else -1]
        program, notes = self._cone.program(1.0, self.penalty), []  # the LP is homogeneous in max_reward
        best, objective = (
            self._candidate(np.zeros(len(self._cone.labels)), np.zeros(len(self._cone.policy)), None),
            -np.inf,
        )
        for solver in map(find_solver, [settings.solver] if settings.solver else usual):
            try:
                verdict = self.check(candidate := self._solve(program, solver, settings))
            except (NoAnswer, CheckFailed) as fault:
                if settings.solver and not isinstance(fault, OutOfTime):
                    raise
                notes.append(f"{solver.name}: {str(fault).rstrip('.')}.")
                continue
            assert verdict.objective is not None
            if verdict.status is Status.OPTIMAL or verdict.objective > objective:
                best, objective = candidate, verdict.objective
            if verdict.status is Status.OPTIMAL:
                break
            notes.append(f"{solver.name} did not prove its answer best.")
        return replace(best, message=" ".join(notes + ["This is only the reward 0."] * (best.solver is None)) or None)

    def _solve(self, program: Program, solver: Solver, settings: Settings) -> Candidate:
        solution, cone = solver.solve(program, settings), self._cone
        if solution.status == "limit":
            raise OutOfTime
        if solution.status != "solved" or solution.values is None:
            raise NoAnswer("failed", f"The solver ended with {quoted(solution.report)}.")
        duals = (
            np.zeros(len(cone.policy)) if solution.duals is None else solution.duals[program.row_blocks["optimal"].span]
        )
        rewards, gaps = (solution.values[program.variable_blocks[name].span] for name in ("reward", "gap"))
        # A reward that gains nothing is arbitrary, and 0 says so.
        telling = (np.abs(rewards) > 1e-10) & (gaps.sum() > TOLERANCE)
        return self._candidate(np.where(telling, np.clip(rewards, -1, 1) * self.max_reward, 0.0), -duals, solver.name)

    def _candidate(self, rewards: Floats, weights: Floats, solver: str | None) -> Candidate:
        choices = self.mdp.choices
        certificate = {
            "weights": LabelledArray(choices, scatter(weights, self._cone.process.choices, len(choices)), "weight")
        }
        return Candidate({"rewards": LabelledArray(self._cone.labels, rewards, "reward")}, certificate, solver=solver)

    def check(self, candidate: Candidate) -> Verdict:
        cone, process = self._cone, self._cone.process
        rewards = cone.labels.read(candidate.solution.get("rewards"), "rewards")
        if largest(rewards) > self.max_reward * (1 + TOLERANCE):
            raise CheckFailed(f"a reward of size {largest(rewards):.7g} is beyond max_reward")
        gaps = cone.gaps(cone.features @ rewards)
        tolerance = TOLERANCE * largest(rewards) + ROUNDING * max(largest(gaps.values), 100 * self.max_reward)
        if (margin := float(gaps.margins(tolerance).min())) < 0:
            raise CheckFailed(f"the policy is not optimal under this reward: one change of action gains {-margin:.3g}")
        objective = gaps.total - self.penalty * float(np.abs(rewards).sum())
        weights = self.mdp.choices.read(candidate.certificate.get("weights"), "weights")[process.choices]
        bound, own = max(self.max_reward * cone.bound(weights, self.penalty), objective), self.membership()
        by_state = np.where(np.isfinite(gaps.by_state) & (gaps.by_state > tolerance), gaps.by_state, 0)
        return Verdict(
            Status.OPTIMAL
            if closes((bound - objective) / min(self.max_reward, 1), objective / min(self.max_reward, 1))
            else Status.FEASIBLE,
            objective=objective,
            bound=bound,
            metrics={
                "action_gap": gaps.total,
                "least_gap": margin if margin < np.inf else None,
                "nonzero_rewards": int(np.count_nonzero(np.abs(rewards) > TOLERANCE * self.max_reward)),
                "policy_is_optimal": own.optimal,
                "margin": own.margin,
            },
            solution={
                "rewards": LabelledArray(cone.labels, rewards, "reward"),
                "gaps": process.by_point(by_state, "gap"),
            },
            checks={"violation": max(-float(gaps.by_state.min()), largest(gaps.mixed)), "gap": bound - objective},
        )

    def program(self, method: str | None = None, **parameters: Any) -> Program:
        for key in parameters:
            raise InputError(f"the program has no parameter {quoted(key)}", "Change the problem with `replace`.")
        chosen, program = self.choose_method(method), self._cone.program(self.max_reward, self.penalty)

        def judge(values: Floats) -> Result:
            began, own = time.perf_counter(), self.run(chosen, UNLIMITED)
            rewards = LabelledArray(self._cone.labels, values[program.variable_blocks["reward"].span], "reward")
            return self.judge(Candidate({"rewards": rewards}, own.certificate, solver="outside"), chosen, began)

        program.judge = judge
        return program

    def describe(self, result: Result) -> list[str]:
        return report.describe(result, self.membership() if self.mdp.reward.expected.any() else None, self.penalty)

    def draw(self, result: Result, figure: "Figure") -> None:
        report.draw(result, figure)
