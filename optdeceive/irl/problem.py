"""The kind `irl`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
import orjson
from pydantic import Field, PrivateAttr, WithJsonSchema

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import CheckFailed, InputError, refuse_parameters
from optdeceive.core.labels import LabelledArray, frame
from optdeceive.core.problem import Candidate, Data, Problem, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Number
from optdeceive.io.files import files_read
from optdeceive.irl import report
from optdeceive.irl.cone import Basis, Cone, Membership
from optdeceive.irl.max_margin import MaxMargin
from optdeceive.markov.best import best_reward
from optdeceive.markov.generated import grid_table
from optdeceive.markov.graph import stranded
from optdeceive.markov.mdp import MDP
from optdeceive.markov.policies import read_observed_policy
from optdeceive.markov.sources import MDP_SHORTHANDS, DynamicsField
from optdeceive.program.program import Program

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Irl(Problem):
    """The rewards under which an observed policy of an MDP is optimal."""

    kind = "irl"
    sizes = "states", 9, limits.STATES // 2
    suite = 100, 300, 1_000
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

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        """The policy is the best one for a reward that is then left out."""
        table = dict(grid_table(size, generator))
        policy = best_reward(MDP.from_table(frame(table), discount=0.9)).policy
        del table["reward"]
        taken = policy.labels[np.flatnonzero(policy.values)].parts
        return {"mdp": {"file": Data(".csv", table), "discount": 0.9}, "policy": Data(".csv", taken)}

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
        cone = self._cone
        return cone.membership(cone.process.rewards if rewards is None else cone.features @ self._given(rewards))

    def _given(self, rewards: Any) -> Floats:
        labels = self._cone.labels
        try:
            if isinstance(rewards, list | tuple | np.ndarray):
                rewards = LabelledArray(labels, np.array(rewards, dtype=float).reshape(len(labels)))
            return labels.read(rewards, "the reward")
        except (CheckFailed, ValueError) as fault:
            raise InputError(str(fault), f"Give a number for each {' and '.join(labels.parts)}.") from None

    def run(self, method: str, settings: Settings) -> Candidate:
        return MaxMargin(self._cone, self.max_reward, self.penalty).run(settings)

    def check(self, candidate: Candidate) -> Verdict:
        return MaxMargin(self._cone, self.max_reward, self.penalty).check(candidate)

    def program(self, method: str | None = None, **parameters: Any) -> Program:
        refuse_parameters(parameters, "Change the problem with `replace`.")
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
