"""A sequence of sparse convex programs, each a model of the mask near the latest responses.

The model has the rows linearised, and each response's own curvature made positive. Rows enter as they near binding.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.core.errors import NoAnswer, OutOfTime, quoted
from optdeceive.core.labels import Labels
from optdeceive.core.settings import Settings
from optdeceive.masking.goal import Attempt
from optdeceive.program.program import Program, Squares, Variables
from optdeceive.program.solvers import Solver, find_solver

STEPS = 300
PATIENCE = 25  # after so many steps, a creeping descent is wound up
WIDEST = 8.0  # the trust region, in multiples of an amount
LEAST_KEPT = 0.3  # of an essential good, in one step
FLATTEST = 0.05  # curvature, in units of the stiffness
CLARABEL = {"max_step_fraction": 0.99, "max_iter": 100, "direct_solve_method": "qdldl"}


def by_blocks(blocks: Floats) -> Sparse:
    """The block-diagonal matrix of an array (probes, rows, goods)."""
    count, height, goods = blocks.shape
    columns = np.arange(count * goods).reshape(count, 1, goods).repeat(height, axis=1)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), goods * np.arange(count * height + 1)))


@dataclass(frozen=True, eq=False)
class Model:
    """Near an attempt. The objective is in multiples of `unit`, and the steps are scaled to suit it."""

    attempt: Attempt
    unit: float

    @cached_property
    def natural(self) -> Floats:
        """The change in each amount that costs about `unit`."""
        return np.sqrt(self.unit / self.attempt.goal.stiffness(self.attempt.point))

    @cached_property
    def sizes(self) -> Floats:
        """What a step of 1 adds to each amount."""
        return np.minimum(self.natural, self.attempt.point.responses + self.attempt.goal.agent.soft)

    @cached_property
    def roots(self) -> Sparse:
        free = self.natural * self.attempt.point.used
        curvature = self.attempt.curvature() * free[:, :, None] * free[:, None] / self.unit
        own = np.sqrt(np.maximum(np.abs(np.einsum("kii->ki", curvature)), 1))  # a tiny amount's can be huge
        values, vectors = np.linalg.eigh((curvature + curvature.mT) / (2 * own[:, :, None] * own[:, None]))
        roots = vectors.mT * np.sqrt(np.maximum(np.abs(values), FLATTEST) / 2)[..., None]
        return by_blocks(roots * (own * self.sizes / self.natural)[:, None])

    def scaled(self, values: Floats, jacobian: Sparse) -> tuple[Floats, Sparse]:
        jacobian.data *= self.sizes.ravel()[jacobian.indices]
        return values, jacobian

    def rows(self, keys: Ints) -> tuple[Floats, Sparse]:
        return self.scaled(*self.attempt.goal.linearised(self.attempt.point, keys))

    def steps_in(self, program: Program, radius: float) -> tuple[Variables, Floats]:
        """Add the steps and the budgets to a program. Return the steps, and the cost's gradient."""
        goal, point, agent = self.attempt.goal, self.attempt.point, self.attempt.goal.agent
        x, free = point.responses, point.used & (np.arange(len(agent)) >= goal.first_free)[:, None]
        reach = radius * (x + agent.soft) * free
        least = np.minimum(np.maximum(agent.floors, LEAST_KEPT * x * agent.essential), x)
        lower, upper = (end / self.sizes for end in (np.maximum(least - x, -reach), reach))
        step = program.variables("step", agent.labels, lower.ravel(), upper.ravel())
        prices = by_blocks((point.slopes[1] * self.sizes)[:, None])
        program.rows("budget", Labels({"probe": agent.numbers}), {step: prices}, upper=agent.limit - point.spent)
        return step, (goal.cost_slopes(point) * self.sizes * free).ravel() / self.unit

    def responses(self, steps: Floats) -> Floats:
        point = self.attempt.point
        moved = point.responses + steps.reshape(self.sizes.shape) * self.sizes
        return np.where(point.used, np.maximum(moved, np.minimum(point.agent.floors, point.responses)), 0)


def solver_for(settings: Settings) -> Solver:
    solver = find_solver(settings.solver or "clarabel")
    return replace(solver, options={**solver.options, **CLARABEL}) if solver.name == "clarabel" else solver


@dataclass(eq=False)
class Descent:
    """`best` is the cheapest attempt that meets the goal, or else the latest, even if the time limit interrupts."""

    best: Attempt
    settings: Settings

    def run(self) -> Attempt:
        now, goal, solver = self.best, self.best.goal, solver_for(self.settings)
        scan = goal.scan(now.point)[0]
        excess, radius = max(scan.worst.max(), 0.0), WIDEST / 2
        usual = max(excess, goal.scan(goal.agent.naive)[0].worst.max(), 1e-9 * goal.agent.limit)
        values, jacobian = Model(now, 1.0).rows(scan.keys[[np.argmax(scan.values)]])
        least = usual**2 / max((jacobian.data**2).sum(), 1e-300)  # about what mending the worst row alone costs
        keys = np.union1d(now.keys, scan.keys[scan.values > -0.01 * usual])
        urgency, history, idle, model = 100.0, [(now.cost, excess)], 0, None
        for turn in range(STEPS):
            self.settings.tick(f"convex program {turn + 1}: cost {now.cost:.6g}, {len(keys):,} rows")
            if model is None or model.attempt is not now:
                model = Model(now, max(now.cost / len(goal.agent), least))
            price = urgency * max(now.cost, least) / usual
            trial, left, length = self._step(model, solver, keys, radius, price, usual)
            scan, met = goal.scan(trial.point)
            trial, reached = replace(trial, met=met), max(scan.worst.max(), 0.0)
            weight = min(2 * trial.weights.sum(), price)
            merits = [cost + weight * breach for cost, breach in history]
            merit, small = trial.cost + weight * reached, length <= 1e-10 * max(trial.cost, least)
            offered = scan.keys[scan.values > -min(0.01 * usual, reached)]
            if merit > max(merits[-4:]) and not small:
                if scan.keys[np.argmax(scan.values)] in keys:
                    moved = np.abs(trial.point.responses - now.point.responses)
                    radius = (moved / (now.point.responses + goal.agent.soft)).max() / 3
                keys = np.union1d(keys, offered)
                if radius < 1e-12:
                    break
                continue
            if left > 0.5 * excess and not met:  # the model would rather pay for the breach than mend it
                urgency *= 10
            idle = 0 if merit < min(merits) - (1e-7 if turn < PATIENCE else 2e-5) * trial.cost else idle + 1
            radius = min(2 * radius, WIDEST) if idle < 3 else radius / 2
            keys = np.union1d(np.union1d(now.keys, trial.keys), offered)
            now, excess = trial, reached
            history.append((now.cost, excess))
            if not self.best.met or (met and now.cost <= self.best.cost * (1 + 1e-7)):
                self.best = now
            if (met and (small or idle > 10)) or urgency > 1e9:
                break
        return self.best

    def _step(
        self, model: Model, solver: Solver, keys: Ints, radius: float, price: float, usual: float
    ) -> tuple[Attempt, float, float]:
        """The model's optimum, with a `price` on any breach of the rows; that breach; and the step's squared length."""
        now, agent = model.attempt, model.attempt.goal.agent
        step, gradient = model.steps_in(program := Program(), radius)
        values, jacobian = model.rows(keys)
        breach = program.variables("breach", None, lower=0)
        program.rows("target", pair_labels(now, keys), {step: jacobian, breach: np.full(len(keys), -usual)}, upper=-values)
        program.minimize({step: gradient, breach: np.array([price * usual / model.unit])}, Squares(step, model.roots))
        solution = solver.solve(program, self.settings)
        if solution.status == "limit" and self.settings.seconds_left <= 0:
            raise OutOfTime
        if solution.values is None or solution.duals is None or not np.isfinite(solution.values).all():
            raise NoAnswer("failed", f"{solver.name} ended with {quoted(solution.report)} on a convex program.")
        steps = np.clip(solution.values[step.span], step.lower, step.upper)
        prices, weights = np.split(np.maximum(-solution.duals * model.unit, 0), [len(agent)])
        kept = weights > 1e-7 * weights.max(initial=0)
        x, naive = agent.affordable(model.responses(steps)), agent.naive
        # An interior-point solver moves even the responses that no row touches, by a little.
        idle = (abs(jacobian).T @ kept == 0).reshape(x.shape) & (np.abs(x - naive.responses) <= 1e-3 * model.sizes)
        idle = (idle & (naive.used == now.point.used)).all(axis=1) & (np.arange(len(x)) >= now.goal.first_free)
        x[idle], prices[idle] = naive.responses[idle], 0 if now.goal.by_distance else naive.multipliers[idle]
        point = agent.at(x)
        trial = Attempt(now.goal, point, False, prices, keys[kept], weights[kept])
        return trial, solution.values[-1] * usual, model.unit * ((steps * (model.sizes / model.natural).ravel()) ** 2).sum()


def pair_labels(attempt: Attempt, keys: Ints) -> Labels:
    numbers = attempt.goal.agent.numbers
    k, j = np.divmod(keys % len(numbers) ** 2, len(numbers))
    return Labels({"probe": numbers[k], "other": numbers[j]})
