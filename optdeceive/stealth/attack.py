"""The worst attack on a linear plant: finding it, checking it, and its program."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, largest
from optdeceive.core.errors import CheckFailed, InputError
from optdeceive.core.labels import LabelledArray, Labels
from optdeceive.core.problem import GAP_TOLERANCE, Candidate, Status, Verdict
from optdeceive.core.settings import Settings
from optdeceive.program.program import Program, Squares
from optdeceive.program.solvers import find_solver, solved_values
from optdeceive.stealth.reach import Reach

LOG_LARGEST = math.log(np.finfo(float).max)
TOLERANCE = 1e-6
DOUBT = "A repeated eigenvalue is too sensitive to place, and the plant may be stable. Give A in a triangular form."


def logarithm(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def exponential(value: float) -> float | None:
    return math.exp(value) if value < LOG_LARGEST else None


@dataclass(frozen=True, eq=False)
class Attack:
    reach: Reach
    budget: float

    @property
    def length(self) -> float:
        """Of the whitened shifts of all steps together."""
        return math.sqrt(2 * self.budget)

    @cached_property
    def labels(self) -> tuple[Labels, Labels]:
        """By step and sensor, and by step and state."""
        steps, (sensors, states) = range(1, self.reach.horizon + 1), self.reach.plant.C.shape
        return Labels.product(step=steps, sensor=range(sensors)), Labels.product(step=steps, state=range(states))

    @property
    def log_bound(self) -> float:
        return logarithm(self.length * self.reach.worst[0]) + self.reach.growth * self.reach.horizon

    def innovations(self, settings: Settings) -> Floats:
        """A solver is given the convex part: the stealthiest way along the worst direction."""
        if not settings.solver:
            return self.length * self.reach.innovations(self.reach.worst[1]).ravel()
        program, solver = self.program(), find_solver(settings.solver)
        found = solved_values(solver.solve(program, settings), solver.name)[program.variable_blocks["innovation"].span]
        return found * math.sqrt(self.budget / (self.divergence(found) or 1))

    def divergence(self, innovations: Floats) -> float:
        return 0.5 * float(np.square(innovations.reshape(self.reach.horizon, -1) @ self.reach.whitening.T).sum())

    def check(self, candidate: Candidate) -> Verdict:
        reach, plant, (by_sensor, by_state) = self.reach, self.reach.plant, self.labels
        shifts = by_sensor.read(candidate.solution.get("innovations"), "the innovations").reshape(reach.horizon, -1)
        if not (kl := self.divergence(shifts)) <= self.budget * (1 + TOLERANCE):
            raise CheckFailed(f"the attack's KL is {kl:.7g}, and the budget {self.budget:.7g}")
        scaled, forged = reach.follow(shifts)
        if not forged <= TOLERANCE * self.length:
            raise CheckFailed("the innovations cannot arise without forging a sensor that is not compromised")
        earlier = np.vstack([np.zeros(scaled.shape[1]), scaled[:-1]]) / math.exp(reach.growth)
        terms = scaled, -earlier @ plant.A.T, reach.fading[:, None] * shifts @ plant.filter[1].T
        residual = largest(sum(terms) / plant.units) / (max(largest(term / plant.units) for term in terms) or 1)
        log_error = logarithm(float(np.hypot.reduce(scaled[-1], initial=0))) + reach.growth * reach.horizon
        gap = 0.0 if self.log_bound == log_error else self.log_bound - log_error
        if not (residual <= TOLERANCE and gap >= -10 * TOLERANCE):
            raise CheckFailed("the errors do not follow from the innovations, to the tolerance")
        with np.errstate(all="ignore"):
            units = np.exp(reach.growth * np.arange(1, reach.horizon + 1))[:, None]
            errors = scaled * units
            attack = np.where(reach.compromised, shifts - earlier @ (plant.C @ plant.A).T * units, 0)
        steps = int(np.append((np.abs(np.hstack([errors, attack])) < 1e300).all(axis=1), False).argmin())
        solution = {"innovations": LabelledArray(by_sensor, shifts.ravel(), "shift")}
        for name, labels, values in (("attack", by_sensor, attack[:steps]), ("errors", by_state, errors[:steps])):
            solution[name] = LabelledArray(labels[: values.size], values.ravel())
        doubtful = reach.attackable and plant.doubtful(reach.radius)
        overflow = f"The error overflows, so the tables of the attack and the errors end at step {steps:,}."
        return Verdict(
            Status.OPTIMAL if gap <= GAP_TOLERANCE else Status.FEASIBLE,
            message=" ".join([overflow] * (steps < reach.horizon) + [DOUBT] * doubtful) or None,
            objective=exponential(log_error),
            bound=exponential(max(self.log_bound, log_error)),
            metrics={
                "attackable": reach.attackable,
                "max_error": exponential(log_error),
                "log10_max_error": log_error / math.log(10) if log_error > -math.inf else None,
                "kl": kl,
                "kl_budget": self.budget,
                "growth": reach.radius if reach.attackable else None,
                "usual_error": math.sqrt(
                    max(plant.filter[0].trace() - np.square(plant.filter[1] @ reach.root).sum(), 0)
                ),
            },
            solution=solution,
            checks={"residual": residual, "forged": forged} | ({"gap": gap} if math.isfinite(gap) else {}),
        )

    def program(self, direction: Floats | None = None, error: float | None = None) -> Program:
        """The least KL with direction · last error = error. By default both are the worst attack's."""
        reach, plant, (by_sensor, by_state) = self.reach, self.reach.plant, self.labels
        direction = reach.worst[1] if direction is None else direction
        if error is None:
            span = self.length * float(np.hypot.reduce(direction @ reach.levers, initial=0))
            error = exponential(logarithm(span) + reach.growth * reach.horizon)
        if error is None or not abs(error) < 1e18:
            raise InputError("the error is beyond what a solver can hold", "Use a shorter horizon, or no solver.")
        limits.require_within(reach.horizon * plant.C.size, limits.UNROLLED, "coefficients", "Use a shorter horizon.")
        program, now, before = Program(), sparse.eye_array(reach.horizon), sparse.eye_array(reach.horizon, k=-1)
        free = np.tile(np.where(reach.compromised, np.inf, 0), reach.horizon)
        attack, shift = program.variables("attack", by_sensor, -free, free), program.variables("innovation", by_sensor)
        errors, unit = program.variables("error", by_state), sparse.eye_array(len(shift))
        sensed = sparse.kron(before, plant.C @ plant.A)
        program.rows("sensing", by_sensor, {shift: unit, errors: -sensed, attack: -unit}, equal=0)
        moved = sparse.eye_array(len(errors)) - sparse.kron(before, plant.A)
        program.rows("filter", by_state, {errors: moved, shift: sparse.kron(now, plant.filter[1])}, equal=0)
        program.rows("harm", None, {errors: np.pad(direction, (len(errors) - len(direction), 0))}, equal=error)
        program.minimize(None, Squares(shift, sparse.kron(now, reach.whitening / math.sqrt(2))))
        return program
