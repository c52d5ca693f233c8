"""The keys that describe the agent, which `mask` and `mask-noisy` share, and what both report of any responses."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import orjson
from pydantic import Field, PrivateAttr, WrapValidator

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Data, Problem
from optdeceive.core.result import Result
from optdeceive.core.spec import LabelList, Spec, spelt
from optdeceive.io.files import files_read
from optdeceive.masking import reading
from optdeceive.masking.agent import Agent, Point, Rule
from optdeceive.masking.budgets import BudgetFamily
from optdeceive.masking.families import Family
from optdeceive.masking.functions import Budget, Utility
from optdeceive.preference.generated import random_prices
from optdeceive.preference.observed import Numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OVERSPEND = 1e-6  # of the limit: what an outside solver's tolerance may leave


def _or_own(own: type) -> WrapValidator:
    """A user's object passes as it is, and a family's name alone stands for the family with its defaults."""

    def validate(given: Any, as_family: Any) -> Any:
        if callable(given):
            raise InputError("this is a bare function", f"Wrap it as od.{own.__name__}(function).")
        return given if isinstance(given, own) else as_family({"family": given} if isinstance(given, str) else given)

    return WrapValidator(validate)


def random_agent(probes: int, generator: np.random.Generator) -> dict[str, Any]:
    columns = {f"good{good}": prices for good, prices in enumerate(random_prices(probes, generator).T)}
    return {"probes": Data(".csv", columns), "utility": {"family": "power", "exponent": 0.5}}


class Tastes(Spec):
    utility: Annotated[Family, _or_own(Utility)] = Field(description="A family, or from Python an od.Utility.")
    budget: Annotated[BudgetFamily, _or_own(Budget)] = Field(
        BudgetFamily.model_construct(), description="A family, or from Python an od.Budget. Linear by default."
    )
    multipliers: Annotated[Literal["auto", "fitted", "naive"], spelt("auto", "fitted", "naive")] = Field(
        "auto",
        description="Whether each λ is fitted at the response sent, or kept from the naive one. "
        "`auto` fits them unless a tiny move could change one much.",
    )

    @property
    def rule(self) -> Rule:
        return self.multipliers

    def agent_for(self, probes: Floats, goods: list[str]) -> Agent:
        agent = reading.make_agent(probes, goods, self.utility, self.budget)
        return replace(agent, rule=self.rule)


class Probed(Problem, Tastes):
    revision = 2
    shorthands: ClassVar = {name: f"utility.{name}" for name in ("family", "weights", "exponent", "shift")}

    probes: Numbers = Field(description="Rows of positive numbers, or a table with a column for each good.")
    goods: LabelList = Field((), description="The goods' names; of a table, the columns to take.")

    _agent: Agent = PrivateAttr()

    def __init__(self, probes: Any = None, utility: Any = None, **fields: Any) -> None:
        super().__init__(**{"probes": probes, "utility": utility, **fields})
        with files_read() as files:
            numbers, goods = reading.read_probes(probes, self.goods)
        if isinstance(probes, str | os.PathLike):
            self.__dict__["probes"] = files[0]  # so that `replace` finds it from any folder
        self._origin, self._agent = replace(self.origin, files=tuple(files)), self.agent_for(numbers, goods)
        if not self.agent.linear:
            limits.require_within(len(numbers), limits.ENTANGLED, "probes with such budgets", "Mask them in parts.")

    @property
    def agent(self) -> Agent:
        return self._agent

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("responses",)

    def following(self, **changes: Any) -> Self:
        problem = self.replace(**changes)
        if not changes.keys() & Probed.model_fields.keys() and problem.rule == self.rule:
            problem._agent = self._agent  # which holds the naive responses
        return problem

    def content(self) -> Iterator[Any]:
        """A user's function is known by some of its values, to a precision on which machines agree."""
        agent = self.agent
        yield agent.probes.astype("<f8")
        yield orjson.dumps([len(agent), agent.limit, self.multipliers != "naive"])
        if isinstance(self.utility, Family) and isinstance(self.budget, BudgetFamily):
            utility: Any = agent.utility
            names = [self.utility.family, self.budget.family]
            yield orjson.dumps([*names, utility.weights.tolist(), utility.parameter, *vars(agent.budget).values()])
        else:
            bundles = reading.trial_bundles(few := replace(agent, probes=agent.probes[:50]))
            yield " ".join(f"{value:.5e}" for value in np.r_[bundles.ravel(), few.levels(bundles).ravel()]).encode()

    def sent(self, solution: Mapping[str, Any]) -> Point:
        """A result's responses, which must be affordable."""
        agent = self.agent
        try:
            x = np.array(solution["responses"], dtype=float)
        except (KeyError, TypeError, ValueError):
            raise CheckFailed("the responses are not rows of numbers") from None
        if x.shape != agent.probes.shape:
            raise CheckFailed("the responses do not have a number for each probe and good")
        faults = {
            "is negative, or not a number": lambda: ~((x >= 0) & (x <= 2 * agent.most)).all(axis=1),
            "is empty, or lacks an essential good": lambda: ~x.any(axis=1) | (agent.essential & (x == 0)).any(axis=1),
            "is over its budget": lambda: agent.spent(x) > agent.limit * (1 + OVERSPEND),
        }
        for fault, where in faults.items():
            if (wrong := where()).any():
                raise CheckFailed(f"the response to probe {np.argmax(wrong)} {fault}")
        return agent.at(x)

    def figures(self, point: Point, reader: Reader) -> tuple[dict[str, Any], dict[str, list[float]], dict[str, Floats]]:
        """The metrics of any responses, their intervals, and the solution."""
        from optdeceive.masking.audit import check_audit

        naive, (audit, intervals) = self.agent.naive, check_audit(point, reader)
        if (gains := (point.levels - naive.levels) / (naive.multipliers * self.agent.limit)).max() > 10 * OVERSPEND:
            raise CheckFailed(
                f"the naive response to probe {gains.argmax()} is only a local optimum: this one is better"
            )
        x = point.responses
        traces = point.used & (x < 1e-4 * self.agent.most) & (np.abs(x - naive.responses) > 0.01 * x)
        metrics = {
            "distance": float(((point.responses - naive.responses) ** 2).sum()),
            "utility_loss": max(float((naive.levels - point.levels).sum()), 0.0),
            "naive_utility": float(naive.levels.sum()),
            "traces": int(traces.any(axis=1).sum()) * self.agent.fitted,
        }
        return metrics | audit, intervals, {"responses": point.responses, "naive_responses": naive.responses.copy()}

    def tables(self, result: Result) -> dict[str, Columns]:
        if not result.solution:
            return {}
        agent, parts = self.agent, {"probe": self.agent.probes, "naive": result.solution["naive_responses"]}
        parts["response"] = result.solution["responses"]
        columns = {f"{name} {good}": rows[:, at] for name, rows in parts.items() for at, good in enumerate(agent.goods)}
        return {"responses": {"probe": np.arange(len(agent)), **columns}}

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.masking.plot import draw

        draw(self.sent(result.solution), result, figure)
