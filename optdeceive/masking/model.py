"""A sparse convex program that models the mask near some responses.

It has the rows linearised, and each response's own curvature made positive.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, Mask, Sparse
from optdeceive.core.labels import Labels
from optdeceive.masking.goal import Attempt
from optdeceive.program.program import LazyRows, Program, Squares, Variables

WIDEST = 8.0  # the trust region, in multiples of an amount
LEAST_KEPT = 0.3  # of an essential good, in one step; less once it is plainly on its way out
FAINT = 1e-9  # of the budget
FLATTEST = 0.05  # curvature, in units of the stiffness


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
    def faint(self) -> Mask:
        """Essential amounts so small that only their logarithms matter. Their steps are in those."""
        point = self.attempt.point
        return point.agent.essential & (point.responses < FAINT * point.agent.most)

    @cached_property
    def roots(self) -> Sparse:
        point, curvature = self.attempt.point, self.attempt.curvature()
        if self.faint.any():  # by the chain rule
            diagonals = np.einsum("kii->ki", curvature)
            diagonals[self.faint] += self.attempt.pull(point)[self.faint] / point.responses[self.faint]
        free = self.natural * point.used
        curvature *= free[:, :, None] * free[:, None] / self.unit
        own = np.sqrt(np.maximum(np.abs(np.einsum("kii->ki", curvature)), 1))  # a tiny amount's can be huge
        values, vectors = np.linalg.eigh((curvature + curvature.mT) / (2 * own[:, :, None] * own[:, None]))
        roots = vectors.mT * np.sqrt(np.maximum(np.abs(values), FLATTEST) / 2)[..., None]
        return by_blocks(roots * (own * self.sizes / self.natural)[:, None])

    def scaled(self, values: Floats, jacobian: Sparse) -> tuple[Floats, Sparse]:
        jacobian.data *= self.sizes.ravel()[jacobian.indices]
        return values, jacobian

    def rows(self, keys: Ints) -> tuple[Floats, Sparse]:
        return self.scaled(*self.attempt.goal.linearised(self.attempt.point, keys))

    @cached_property
    def worth(self) -> Floats:
        return self.attempt.goal.worth(self.attempt.point)

    def steps_in(self, program: Program, radius: float) -> tuple[Variables, dict[Variables, Floats]]:
        """Add the steps and the budgets to a program. Return the steps, and the linear part of the cost.

        Lost utility is split into that of unspent budget and the rest, since the rest alone can be very small.
        """
        goal, point, agent = self.attempt.goal, self.attempt.point, self.attempt.goal.agent
        x, free = point.responses, point.used & (np.arange(len(agent)) >= goal.first_free)[:, None]
        reach = radius * (x + agent.soft) * free
        kept = LEAST_KEPT * agent.essential * np.where(x < 0.05 * agent.naive.responses, 0.1, 1)
        least = np.minimum(np.maximum(agent.floors, kept * x), x)
        down = np.where(self.faint, x * np.log(np.minimum(agent.floors / (x + ~self.faint), 1)), least - x)
        lower, upper = (end / self.sizes for end in (np.maximum(down, -reach), reach))
        step = program.variables("step", agent.labels, lower.ravel(), upper.ravel())
        probes, room = Labels({"probe": agent.numbers}), agent.limit - point.spent
        terms = {step: by_blocks((point.slopes[1] * self.sizes)[:, None])}
        slopes = goal.cost_slopes(point) + self.worth[:, None] * point.slopes[1]
        costs = {step: (slopes * self.sizes * free).ravel() / self.unit}
        if not goal.by_distance:
            unspent = program.variables("unspent", probes, lower=0)
            terms[unspent], costs[unspent] = sparse.diags_array(self.unit / self.worth), np.ones(len(agent))
        program.rows("budget", probes, terms, lower=-np.inf if goal.by_distance else room, upper=room)
        return step, costs

    def responses(self, steps: Floats) -> Floats:
        point = self.attempt.point
        x, change = point.responses, steps.reshape(self.sizes.shape) * self.sizes
        moved = x + change
        moved[self.faint] = x[self.faint] * np.exp(change[self.faint] / x[self.faint])
        return np.where(point.used, np.maximum(moved, np.minimum(point.agent.floors, point.responses)), 0)


def pair_labels(attempt: Attempt, keys: Ints) -> Labels:
    numbers = attempt.goal.agent.numbers
    k, j = np.divmod(keys % len(numbers) ** 2, len(numbers))
    return Labels({"probe": numbers[k], "other": numbers[j]})


def in_users_units(attempt: Attempt) -> Program:
    """The model with all its rows, and with the responses as variables. Its objective estimates the mask's cost."""
    goal, agent, model, program = attempt.goal, attempt.goal.agent, Model(attempt, 1.0), Program()
    response = program.variables("response", agent.labels, lower=0)
    step, costs = model.steps_in(program, WIDEST)
    terms = {response: sparse.eye_array(len(step)), step: -sparse.diags_array(model.sizes.ravel())}
    program.rows("moved", agent.labels, terms, equal=attempt.point.responses.ravel())
    constant = attempt.cost - model.worth @ (agent.limit - attempt.point.spent)
    costs[program.variables("cost_so_far", None, constant, constant)] = np.ones(1)
    program.minimize(costs, Squares(step, model.roots))

    def add_family(name: str, at: int) -> None:
        every = (rows := goal.families[at]).every(len(agent))

        def build(keys: Ints) -> tuple[Labels, Any, Floats]:
            values, jacobian = model.scaled(*rows.linearised(attempt.point, keys))
            return pair_labels(attempt, keys), {step: -jacobian}, values

        def violated(x: Floats) -> Ints:
            values, jacobian = model.scaled(*rows.linearised(attempt.point, every))
            excess = values + jacobian @ x[step.span]
            return every[np.argsort(-excess)[: min((excess > 1e-9 * agent.limit).sum(), 5 * len(agent))]]

        initial = attempt.keys[attempt.keys // len(agent) ** 2 == at] % len(agent) ** 2
        program.lazy_rows.append(LazyRows(name, len(every), lambda: every, lambda: initial, violated, build))

    for at, name in enumerate(("target", "order")[: len(goal.families)]):
        add_family(name, at)
    return program
