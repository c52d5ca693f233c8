"""The mean of the worst k of m returns: its value, its LP, and the adversaries' weights that bound it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats
from optdeceive.core.labels import LabelledArray, Labels
from optdeceive.core.problem import Status, Verdict, closes
from optdeceive.program.program import Program, Solution, Variables


@dataclass(frozen=True, eq=False)
class Worst:
    names: Sequence[str]
    count: int

    @cached_property
    def labels(self) -> Labels:
        return Labels.product(adversary=self.names)

    def among(self, returns: Floats) -> Any:
        return np.argsort(returns, kind="stable")[: self.count]

    def mean(self, returns: Floats) -> float:
        return float(returns[self.among(returns)].mean())

    def objective(self, program: Program) -> dict[Variables, Any]:
        """Maximise level − Σ shortfall / k. These terms join the returns in `limit`."""
        level, shortfall = program.variables("level", None), program.variables("shortfall", self.labels, lower=0)
        program.maximize({level: np.ones(1), shortfall: np.full(len(shortfall), -1 / self.count)})
        return {level: -np.ones(len(shortfall)), shortfall: sparse.eye_array(len(shortfall))}

    def limit(self, program: Program, terms: Mapping[Variables, Any]) -> None:
        """return + shortfall ≥ level."""
        program.rows("against", self.labels, terms, lower=0)

    def weights_in(self, program: Program, solution: Solution) -> Floats:
        duals = solution.duals
        return self.admissible(
            np.zeros(len(self.names)) if duals is None else -duals[program.row_blocks["against"].span]
        )

    def admissible(self, weights: Floats) -> Floats:
        """Nearby weights from 0 to 1/k that add up to 1. Under any such, the mean return is at least the worst k's."""
        weights = np.clip(weights, 0, 1 / self.count)
        room, lacking = 1 / self.count - weights, 1 - weights.sum()
        if lacking > 1e-12:
            weights = weights + lacking * room / room.sum()
        return weights / weights.sum() + 0.0

    def figures(self, returns: Floats) -> dict[str, Any]:
        extremes = {"worst_return": float(returns.min()), "mean_return": float(returns.mean())}
        return {"value": self.mean(returns), **extremes}

    def verdict(self, returns: Floats, weights: Floats, bound: float, unit: float, solution: dict[str, Any]) -> Verdict:
        """`unit` is the size of a typical return, which the tolerance follows if it is below 1."""
        value, unit = self.mean(returns), min(unit, 1) or 1
        gap, known = max(bound - value, 0.0), bool(np.isfinite(bound))
        parts = {"returns": (returns, "return"), "adversaries": (weights, "weight")}
        return Verdict(
            Status.OPTIMAL if closes(gap / unit, value / unit) else Status.FEASIBLE,
            objective=value,
            bound=value + gap if known else None,
            metrics=self.figures(returns),
            solution=solution | {name: LabelledArray(self.labels, *part) for name, part in parts.items()},
            checks={"gap": gap} if known else {},
        )
