"""The method `convex`: a sequence of models, each near the latest responses. Rows enter as they near binding."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import largest
from optdeceive.core.errors import NoAnswer, quoted
from optdeceive.core.settings import Settings
from optdeceive.masking.goal import Attempt
from optdeceive.masking.model import WIDEST, Model, pair_labels
from optdeceive.program.program import Program, Squares
from optdeceive.program.solvers import find_solver

STEPS = 300
PATIENCE = 75  # after so many steps, a creeping descent is wound up
NEAR = 0.01  # of the usual breach: rows this near to binding enter
CLARABEL: dict[str, Any] = {
    "max_step_fraction": 0.99,
    "max_iter": 100,
    "direct_solve_method": "qdldl",
    "iterative_refinement_enable": False,
}


class Step(NamedTuple):
    end: Attempt
    breach: float  # of the rows, that the model leaves
    length: float  # in units of the cost
    reach: float  # in units of the amounts


class Descent:
    """A trust-region method. A step stands if its cost, plus a price on its worst breach, beats one of the last few.

    `best` is the cheapest attempt that meets the goal, or else the latest, even if the time limit interrupts.
    """

    def __init__(self, start: Attempt, settings: Settings) -> None:
        scan, met = start.goal.scan(start.point)
        self.best, self.goal, self.settings = replace(start, met=met), start.goal, settings
        self.solver = find_solver(settings.solver or "clarabel")
        highs = {"qp_iteration_limit": 1000 + 20 * start.point.responses.size}  # its method can cycle
        tuned = {"clarabel": CLARABEL, "highs": highs, "pyomo:highs": highs}.get(self.solver.name, {})
        self.solver = replace(self.solver, options={**self.solver.options, **tuned})
        agent, point = start.goal.agent, start.point
        self.history = [(start.cost, max(scan.worst.max(), 0.0))]
        naive = scan if start.cost == 0 else self.goal.scan(agent.naive)[0]
        self.usual = max(self.history[0][1], naive.worst.max(), 1e-9 * agent.limit)  # the size of a breach
        row = self.goal.linearised(point, scan.keys[[np.argmax(scan.values)]])[1]
        lever = row.data**2 @ (point.used / self.goal.stiffness(point)).ravel()[row.indices]
        whole = ((point.responses + agent.soft) ** 2 * self.goal.stiffness(point)).sum(axis=1).max()
        # About what mending the worst row alone costs.
        self.least = float(np.clip(self.usual**2 / max(lever, 1e-300), 1e-12 * whole, whole))
        self.keys = np.union1d(start.keys, scan.keys[scan.values > -NEAR * self.usual])
        self.radius, self.urgency, self.idle = WIDEST / 2, 100.0, 0

    def run(self) -> None:
        model = self._model(self.best)
        for turn in range(STEPS):
            now = model.attempt
            self.settings.tick(f"convex program {turn + 1}: cost {now.cost:.6g}, {len(self.keys):,} rows")
            price = self.urgency * max(now.cost, self.least) / self.usual
            if isinstance(step := self._step(model, price), str):
                self.radius /= 10
                if self.radius < 1e-3 and len(self.history) == 1 and not self.best.met and self.settings.solver:
                    raise NoAnswer("failed", f"{self.solver.name} ended with {quoted(step)} on a convex program.")
            elif accepted := self._judge(now, step, price, turn):
                model = self._model(accepted)
                if accepted.met and (self._small(step) or self.idle > 10):
                    return
            if self.radius < 1e-12 or self.urgency > 1e9:
                return

    def _model(self, attempt: Attempt) -> Model:
        return Model(attempt, max(attempt.cost / len(self.goal.agent), self.least))

    def _small(self, step: Step) -> bool:
        return step.length <= 1e-10 * max(step.end.cost, self.least)

    def _judge(self, now: Attempt, step: Step, price: float, turn: int) -> Attempt | None:
        """Take or refuse a step, and adjust the rows, the trust region and the price for the next."""
        scan, met = self.goal.scan(step.end.point)
        end, breach = replace(step.end, met=met), max(scan.worst.max(), 0.0)
        weight = min(2 * end.weights.sum(), price)
        merit, merits = end.cost + weight * breach, [cost + weight * excess for cost, excess in self.history]
        offered = scan.keys[scan.values > -min(NEAR * self.usual, breach)]
        if merit > max(merits[-4:]) and not self._small(step):
            if not breach or scan.keys[np.argmax(scan.values)] in self.keys:  # else a row was only missing
                self.radius = min(step.reach, self.radius) / 3
            self.keys = np.union1d(self.keys, offered)
            return None
        if step.breach > 0.5 * self.history[-1][1] and not met and step.reach < 0.9 * self.radius:
            self.urgency *= 10  # the model would rather pay for the breach than mend it
        late = turn / (PATIENCE if self.goal.target else PATIENCE / 3)  # at 0, responses merge, and never settle
        creep = 1e-7 if late < 1 else 2e-5 * late**2
        record = max(min(merits), self.best.cost if met and self.best.met else 0)
        self.idle = 0 if merit < record - creep * end.cost else self.idle + 1
        self.radius = min(2 * self.radius, WIDEST) if self.idle < 3 else self.radius / 2
        self.keys = np.union1d(np.union1d(now.keys, end.keys), offered)
        self.history.append((end.cost, breach))
        if not self.best.met or (met and end.cost <= self.best.cost * (1 + 1e-7) + 1e-9 * self.least):
            self.best = end
        return end

    def _step(self, model: Model, price: float) -> Step | str:
        """To the model's optimum, with a price on any breach of the rows; or else the solver's reason."""
        now, agent, keys, program = model.attempt, self.goal.agent, self.keys, Program()
        (step, costs), (values, jacobian) = model.steps_in(program, self.radius), model.rows(keys)
        breach = program.variables("breach", None, lower=0)
        terms = {step: jacobian, breach: np.full(len(keys), -self.usual)}
        program.rows("target", pair_labels(now, keys), terms, upper=-values)
        costs[breach] = np.array([price * self.usual / model.unit])
        program.minimize(costs, Squares(step, model.roots))
        solution = self.solver.solve(program, self.settings)
        self.settings.tick()
        if solution.values is None or solution.duals is None or not np.isfinite(solution.values).all():
            return solution.report if solution.values is None else "no duals"
        steps = np.clip(solution.values[step.span], step.lower, step.upper)
        prices, weights = np.split(-solution.duals * model.unit, [len(agent)])
        prices = np.maximum(prices + model.worth, 0)
        kept, naive = weights > 1e-7 * weights.max(initial=0), agent.naive
        x = agent.affordable(model.responses(steps))
        # An interior-point solver moves even the responses that no row touches, by a little.
        idle = (abs(jacobian).T @ kept == 0).reshape(x.shape) & (np.abs(x - naive.responses) <= 1e-3 * model.sizes)
        idle = (idle & (naive.used == now.point.used)).all(axis=1) & (np.arange(len(x)) >= self.goal.first_free)
        x[idle], prices[idle] = naive.responses[idle], 0 if self.goal.by_distance else naive.multipliers[idle]
        end = Attempt(self.goal, agent.at(x), False, prices, keys[kept], weights[kept])
        length = model.unit * ((steps * (model.sizes / model.natural).ravel()) ** 2).sum()
        reach = largest(steps * (model.sizes / (now.point.responses + agent.soft)).ravel())
        return Step(end, solution.values[-1] * self.usual, length, reach)
