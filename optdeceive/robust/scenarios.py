"""The worst-k policy of an MDP whose adversaries are reward scenarios."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import orjson
from scipy import sparse

from optdeceive.core.arrays import Floats, largest
from optdeceive.core.errors import NoAnswer
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate, Schedule, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import Settings
from optdeceive.markov.bellman import hard_optimum, value_range
from optdeceive.markov.best import FULL_ACCURACY, ending_part
from optdeceive.markov.chain import policy_visits, visit_tolerance
from optdeceive.markov.flows import FlowProgram, flow_program
from optdeceive.markov.mdp import MDP
from optdeceive.markov.mixtures import mixture
from optdeceive.markov.policies import saved_policy
from optdeceive.markov.process import Process
from optdeceive.markov.schedule import Walk
from optdeceive.markov.totals import Totals
from optdeceive.program.program import Program
from optdeceive.program.solvers import find_solver, solved_values
from optdeceive.robust.payoffs import Game
from optdeceive.robust.worst import Worst

FEW_SCENARIOS = 64
FAR = 1e4  # standard units


class _Master:
    """The policies so far are the rows of a payoff matrix."""

    feasible = True

    def __init__(self, worst: Worst, settings: Settings) -> None:
        self.worst, self.settings = worst, settings
        self.game: Game | None = None

    def solve(self, totals: Floats) -> tuple[Floats, Floats]:
        """Each call has one more policy. The units are chosen afresh as their number doubles, or if one is far out."""
        game = self.game
        if game and len(totals) < 2 * game.size and largest(column := game.standard(totals[-1])) < FAR:
            game.kept.add(np.append(column, 1))
        else:
            game = self.game = Game(totals, self.worst)
        return game.equilibrium(game.kept.solve(self.settings), "highs")

    def owed(self, prices: Floats) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Scenarios:
    mdp: MDP
    worst: Worst

    methods: ClassVar = ("lp",)
    table_names: ClassVar = ("strategy", "visits", "returns", "adversaries")

    @cached_property
    def process(self) -> Process:
        return ending_part(self.mdp.process)

    @cached_property
    def amounts(self) -> Floats:
        """Scenarios × the MDP's pairs."""
        return np.array([self.mdp.amount(name).expected for name in self.worst.names])

    def _rewards(self, process: Process) -> Floats:
        return self.amounts[:, process.choices % len(self.mdp.actions)]

    def content(self) -> Iterator[Any]:
        yield from self.mdp.content()
        yield orjson.dumps(self.worst.names)
        yield np.ascontiguousarray(self.amounts, dtype="<f8")

    def _built(self, unit: float = 1.0) -> FlowProgram:
        built = flow_program(self.process)
        returns = sparse.csr_array(self._rewards(self.process) / unit) @ built.pick
        self.worst.limit(built.program, {built.flow: returns, **self.worst.objective(built.program)})
        return built

    def _by_lp(self, settings: Settings) -> tuple[Floats, Floats, Floats, str]:
        unit = float(np.median(np.abs(self.amounts[self.amounts != 0]))) if self.amounts.any() else 1.0
        built, solver, process = self._built(unit), find_solver(settings.solver or "highs"), self.process
        if not (settings.solver or process.small):
            settings = replace(settings, options={"solver": "ipm"})
        if (solution := solver.solve(built.program, settings)).status == "unbounded" and process.open_ended:
            cause = "The value has no limit: a policy can loop for ever, and gain each time round."
            raise NoAnswer("unbounded", f"{cause} Give a horizon, or a discount below 1.")
        flows, weights = solved_values(solution, solver.name), self.worst.weights_in(built.program, solution)
        if process.open_ended and solution.duals is not None:  # at these weights, a loop may just break even
            values = unit * solution.duals[built.program.row_blocks["balance"].span]
        else:
            values = hard_optimum(process, weights @ self._rewards(process), FULL_ACCURACY, settings).values
        return flows[built.columns], weights, values, solver.name

    def _policy(self, flows: Floats) -> LabelledArray:
        policy = self.process.normalise(flows, self.process.uniform)
        return LabelledArray(self.mdp.choices, self.process.full_policy(policy), "probability")

    def run(self, method: str, settings: Settings) -> Candidate:
        """A large MDP is solved as a game over the policies that dynamic programming supplies one by one."""
        process, count, solver = self.process, len(self.worst.names), None
        if settings.solver or process.small or process.open_ended or count > FEW_SCENARIOS:
            flows, weights, values, solver = self._by_lp(settings)
        else:
            rewards, free = self._rewards(process), np.full(count, np.inf)
            rows = Totals(self.worst.names, sparse.csr_array(rewards), -free, free, np.zeros(count))
            master = _Master(self.worst, settings)
            values, weights, flows, _ = mixture(process, rows, master, rewards.mean(axis=0), settings, gap=2e-7)
        solution = {"strategy": self._policy(flows), "adversaries": LabelledArray(self.worst.labels, weights)}
        proof = {"values": process.by_point(values, "value")}
        return Candidate(solution, proof, solver=solver, backend=None if solver else "numba")

    def check(self, candidate: Candidate) -> Verdict:
        mdp, whole, arena = self.mdp, self.mdp.process, self.process
        full = saved_policy(mdp, candidate.solution.get("strategy"))
        visits = policy_visits(whole, policy := full[whole.choices], visit_tolerance(whole, 1e-3))
        weights = self.worst.admissible(self.worst.labels.read(candidate.solution.get("adversaries"), "the weights"))
        values = mdp.points.read(candidate.certificate.get("values"), "the certificate's values")[arena.points]
        unit = largest(self.amounts)
        bound = value_range(arena, weights @ self._rewards(arena), values, False, float(visits.sum()), unit)[1]
        solution = {
            "strategy": LabelledArray(mdp.choices, full, "probability"),
            "visits": whole.by_point(visits, "visits"),
        }
        return self.worst.verdict(
            self._rewards(whole) @ (policy * whole.spread(visits)), weights, bound, unit, solution
        )

    def program(self) -> Program:
        return self._built().program

    def outside(self, program: Program, values: Floats, own: Candidate) -> Candidate:
        policy = self._policy(values[program.variable_blocks["flow"][self.process.choices]])
        return Candidate({**own.solution, "strategy": policy}, own.certificate, solver="outside")

    def sample(self, result: Result, steps: int | None, seed: int | None) -> Schedule:
        walk, names = Walk(self.mdp, result.solution["strategy"].values, steps, seed), self.worst.names
        discounts = self.mdp.discount ** np.arange(len(walk))
        totals = {name: float(discounts @ walk.amounts(self.mdp.amount(name))) for name in names}
        value = self.worst.mean(np.array(list(totals.values())))
        columns = {name: part for name, part in walk.columns(names).items() if name != "reward" or name in names}
        return Schedule(columns, totals, "\n".join([*walk.lines, f"Its own totals have the value {value:.6g}."]))
