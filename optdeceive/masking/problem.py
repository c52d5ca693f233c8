"""The kind `mask`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
import orjson
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, refuse_parameters
from optdeceive.core.problem import Candidate, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number, spelt
from optdeceive.io.tables import require_same_rows
from optdeceive.masking import check, methods, report
from optdeceive.masking.agent import Rule
from optdeceive.masking.goal import Goal
from optdeceive.masking.probed import Probed, random_agent
from optdeceive.preference.detect import Noise
from optdeceive.preference.matching import array_by_good

if TYPE_CHECKING:
    from optdeceive.masking.failure import Failure
    from optdeceive.program.program import Program

Cost = Annotated[Literal["distance", "utility"], spelt("distance", "utility")]
Margin = Annotated[Number, Field(ge=-1e100, le=1e100)]
Fraction = Annotated[Number, Field(ge=0, le=1e6)]
PAIR_DRAWS = 1e9  # by default, a simulation of noisy probes looks at about this many slacks


class Mask(Probed):
    """The least change to an agent's responses after which its utility barely explains them."""

    kind = "mask"
    sizes = "probes", 2, limits.PROBES
    suite = 10, 30, 100
    one_of: ClassVar = ("margin", "margin_fraction")

    margin: Margin | None = Field(None, description="The target, in the units of the utility.")
    margin_fraction: Fraction | None = Field(None, description="The target, as a share of the naive margin.")
    slack: Annotated[Literal["largest", "smallest", "average"], spelt("largest", "smallest", "average")] = Field(
        "largest", description="Which slack is the margin."
    )
    cost: Cost = Field("distance", description="What to minimise: squared distance, or lost utility.")
    keep_garp: bool = Field(False, description="Whether the responses must still pass GARP.")
    probe_noise: Noise | None = Field(None, description="The law of the noise through which the probes are seen.")
    noise_model: Annotated[Literal["kept", "refitted", "recomputed"], spelt("kept", "refitted", "recomputed")] = Field(
        "kept", description="For each draw of that noise: all is kept, λ is refitted, or the mask is recomputed."
    )
    max_failure: Annotated[Number, Field(ge=1e-12, lt=0.5)] | None = Field(
        None, description="The most that the proved chance of missing the target under that noise may be."
    )
    samples: Annotated[Count, Field(ge=1, le=limits.DRAWS)] | None = Field(None, description="Draws of that noise.")

    def __init__(self, probes: Any = None, utility: Any = None, **fields: Any) -> None:
        super().__init__(probes, utility, **fields)
        if self.ordered_noise is None:
            for key in self.model_fields_set & {"noise_model", "max_failure", "samples"}:
                raise InputError("this is for noisy probes", "Give `probe_noise` too, or leave it out.", key=(key,))
        elif not self.agent.linear or self.slack != "largest":
            cause = "noisy probes are defined only for linear budgets and the largest slack"
            raise InputError(cause, "Leave out `budget` and `slack`.", key=("probe_noise",))
        else:
            deviations = np.linalg.norm(self.ordered_noise.root(len(self.agent.goods), "probe_noise"), axis=1)
            if self.noise_model == "recomputed" and (near := (self.agent.probes < 2 * deviations).any(axis=1)).any():
                cause = f"the noise often makes probe {near.argmax()} negative, and it then has no best response"
                raise InputError(cause, "Give less noise, or another `noise_model`.", key=("probe_noise",))

    @property
    def rule(self) -> Rule:
        """A fitted λ has no limit, so one response that nearly drops a good could drag any average down alone."""
        return "naive" if self.multipliers == "auto" and self.slack == "average" else self.multipliers

    @cached_property
    def ordered_noise(self) -> Noise | None:
        return None if self.probe_noise is None else self.probe_noise.in_order([self.agent.goods], "probe_noise")

    @cached_property
    def goal(self) -> Goal:
        target = (
            (self.margin_fraction or 0.0) * self.agent.naive.margins[self.slack] if self.margin is None else self.margin
        )
        return Goal(self.agent, target + 0.0, self.slack, self.cost == "distance")

    @cached_property
    def failure(self) -> "Failure | None":
        if self.ordered_noise is None:
            return None
        from optdeceive.masking.failure import Failure

        root = self.ordered_noise.root(len(self.agent.goods))
        return Failure(self.goal, root, self.noise_model, self.draws, self.keep_garp, self.max_failure)

    @property
    def draws(self) -> int:
        affordable = int(np.clip(PAIR_DRAWS / len(self.agent) ** 2, 200, 10_000))
        return self.samples or {"kept": 10_000, "refitted": affordable, "recomputed": 100}[self.noise_model]

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return random_agent(size, generator) | {"margin_fraction": 0.5}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("convex", "nlp", "global")

    def content(self) -> Iterator[Any]:
        yield from super().content()
        yield orjson.dumps([self.margin, self.margin_fraction, self.slack, self.cost, self.keep_garp])
        if noise := self.ordered_noise:
            yield orjson.dumps([noise.std, noise.covariance, self.noise_model, self.max_failure, self.draws])

    @property
    def beyond_exact_model(self) -> list[str]:
        """The keys that only the method `convex` honours."""
        extras = {"keep_garp": self.keep_garp, "max_failure": self.max_failure, "slack": self.slack == "smallest"}
        return list(filter(extras.get, extras))

    def require_exact_model(self, method: str) -> None:
        most = limits.GLOBAL_PROBES if method == "global" else limits.EXACT_PROBES
        limits.require_within(len(self.agent), most, f"probes for the method {method}", "Use the method `convex`.")
        for key in self.beyond_exact_model:
            raise InputError(f"the method {method} cannot honour this", "Use the method `convex`.", key=(key,))

    def tradeoff(self, points: int) -> TradeOff:
        """It stops short of 0, where responses merge, and one solve takes longer than all the others."""
        cost = "distance" if self.cost == "distance" else "utility_loss"
        return TradeOff("margin_fraction", (np.arange(points, 0, -1) / points).tolist(), "margin", cost)

    def run(self, method: str, settings: Settings) -> Candidate:
        return methods.run(self, method, settings)

    def check(self, candidate: Candidate) -> Verdict:
        return check.check(self, candidate)

    def retest(self, result: Result) -> list[str]:
        return check.retest(self, result)

    def program(self, method: str | None = None, at: Any = None, **parameters: Any) -> "Program":
        """`convex`: the model near the responses `at`; by default the last of the sequence, whose optimum is the mask.

        `nlp`: the exact model, starting `at` responses, by default the naive ones. `global` also chooses the goods.
        """
        refuse_parameters(parameters, "It takes `method` and `at`.")
        method = self.choose_method(method)
        require_same_rows({"probes": self.probes, "at": at}, ("at",))
        program = methods.program(self, method, array_by_good(at, [self.agent.goods], ("at",)))

        def judge(values: Floats) -> Result:
            began = time.perf_counter()
            return self.judge(methods.outside(self, values, replace(UNLIMITED, solver="outside")), method, began)

        program.judge = judge
        return program

    def describe(self, result: Result) -> list[str]:
        return report.describe_mask(self, result) if result.solution else []
