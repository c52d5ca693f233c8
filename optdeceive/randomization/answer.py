"""A method's policy on its way to the check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, dot, scatter
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import UNLIMITED
from optdeceive.markov.process import Process
from optdeceive.randomization.scene import Target


@dataclass(frozen=True, eq=False)
class Answer:
    process: Process
    policy: Floats
    visits: Floats | None = None  # spares the check its own solve, but not its test of the residual
    proof: Mapping[str, Any] = field(default_factory=dict)
    message: str | None = None

    @classmethod
    def of_flows(cls, process: Process, flows: Floats, **more: Any) -> "Answer":
        return cls(process, process.normalise(flows, process.uniform), process.total(np.maximum(flows, 0)), **more)

    def entropy(self, additive: bool) -> float:
        if additive:
            whole = self.process.mdp.process
            return float(whole.surprise(self.process.full_policy(self.policy)[whole.choices]).sum())
        assert self.visits is not None
        return dot(self.visits, self.process.surprise(self.policy))

    def candidate(self, target: Target, solver: str | None = None) -> Candidate:
        process = self.process
        solution = {"policy": LabelledArray(process.mdp.choices, process.full_policy(self.policy), "probability")}
        if self.visits is not None:
            solution["visits"] = process.by_point(self.visits, "visits")
        backend = None if solver else "numpy" if target.scene.process.small else "numba"
        return Candidate(solution, target.certificate | dict(self.proof), self.message, solver, backend)


def best_flows(target: Target) -> Floats:
    """On the arena."""
    best = target.best
    if best.flows is not None:
        return best.flows
    return target.flows(best.process, best.policy, UNLIMITED)


def share_allowed(target: Target, flows: Floats, safe: Floats) -> float:
    """The largest β in [0, 1] for which β flows + (1 − β) safe meets the floor and the constraints, on the arena."""
    rows = target.scene.limits.after("reward_floor", target.scene.arena.rewards, target.floor)
    totals, broken = rows.matrix @ flows, rows.violations(flows) > 1e-12
    change = (totals - rows.matrix @ safe)[broken]
    needed = np.divide(rows.excess(totals)[broken], change, out=np.ones(len(change)), where=change != 0)
    return 1 - float(np.where(needed < 0, 1, needed).clip(max=1).max(initial=0))


def fallback(target: Target, near_misses: list[Answer]) -> Answer:
    """The most random of these answers and the reference, each mixed with a best policy until it is feasible."""
    scene, arena, safe = target.scene, target.scene.arena, best_flows(target)
    options = [safe]
    if arena is scene.process and isinstance(reference := scene.reference_flows(), np.ndarray):
        options.append(reference)
    for miss in near_misses:
        flows = target.flows(miss.process, miss.policy, UNLIMITED, miss.visits)
        options.append(scatter(flows, np.searchsorted(arena.choices, miss.process.choices), len(safe)))
    mixed = (Answer.of_flows(arena, safe + share_allowed(target, flows, safe) * (flows - safe)) for flows in options)
    return max(mixed, key=lambda answer: answer.entropy(scene.problem.entropy == "additive"))
