"""The exact model of a mask in Pyomo, for a local solver (`nlp`) or for SCIP (`global`)."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.calculus.derivatives import Modes, differentiate
from scipy import sparse

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, NoAnswer, OutOfTime, quoted
from optdeceive.core.labels import Labels
from optdeceive.core.problem import GAP_TOLERANCE
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.masking.agent import Point
from optdeceive.masking.bounds.boxes import ends
from optdeceive.masking.functions import Own
from optdeceive.masking.goal import Attempt, Goal
from optdeceive.masking.search import RANK, descend
from optdeceive.program.program import Program, Squares
from optdeceive.program.solvers import find_solver

SECONDS = 120  # on as few as three probes, SCIP may never close the gap


class Symbol:
    """A Pyomo expression that NumPy's functions accept, so that a formula for arrays can be run on variables."""

    def __init__(self, expression: Any) -> None:
        self.expression = expression


def _lifted(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(np.ndim(operand) for operand in operands):
            return NotImplemented
        plain = [operand.expression if isinstance(operand, Symbol) else float(operand) for operand in operands]
        return Symbol(function(*plain[:: -1 if reflected else 1]))

    return method


for _name in ("add", "sub", "mul", "truediv", "pow", "neg"):
    setattr(Symbol, f"__{_name}__", _lifted(getattr(operator, _name)))
    setattr(Symbol, f"__r{_name}__", _lifted(getattr(operator, _name), reflected=True))
for _name, _function in {"sqrt": pyo.sqrt, "log": pyo.log, "exp": pyo.exp, "log1p": lambda x: pyo.log(1 + x)}.items():
    setattr(Symbol, _name, _lifted(_function))


def _traced(part: Any, name: str, x: list[Any], *fixed: Floats) -> Any:
    """The utility's `value` or the budget's `cost`, of these variables."""
    arguments, function = [*fixed, np.array([Symbol(variable) for variable in x])], getattr(part, name)
    if isinstance(part, Own):
        function = part.function.function
        arguments = [argument[None] for argument in arguments] if part.function.at_once else arguments
    try:
        return np.ravel(function(*arguments))[0].expression
    except Exception as fault:
        remedy = "Write it with arithmetic and NumPy's sqrt, log, log1p and exp, or use the method `convex`."
        raise InputError(f"a function cannot be put into Pyomo ({quoted(fault)})", remedy) from fault


def exact_program(
    goal: Goal, start: Point, choose_goods: bool, radius: float, settings: Settings = UNLIMITED
) -> Program:
    """Unless the solver is to choose them, the goods in use are those of the start."""
    agent, count, naive = goal.agent, len(goal.agent), goal.agent.naive
    program, probes, (low, high) = Program(), Labels({"probe": agent.numbers}), ends(agent, radius)
    optional = choose_goods & ~agent.essential & (naive.responses <= radius)
    used, high = start.used | choose_goods, np.maximum(low, high)
    bounds = (low * (used & ~optional)).ravel(), (high * used).ravel()
    response = program.variables("response", agent.labels, *bounds, start.responses.ravel())
    level = program.variables("level", probes, upper=naive.levels + 1e-6 * goal.scale, initial=start.levels)
    least, most = naive.multipliers * (not agent.fitted), naive.multipliers * (np.inf if agent.fitted else 1)
    program.variables("multiplier", probes, least, most, start.multipliers)
    if goal.by_distance:
        change = program.variables("change", agent.labels, initial=(start.responses - naive.responses).ravel())
        unit = sparse.eye_array(len(change), format="csr")
        program.rows("changed", agent.labels, {response: unit, change: -unit}, equal=naive.responses.ravel())
        program.minimize(plus=Squares(change, unit))
    else:
        loss, unit = program.variables("loss", probes, initial=goal.costs(start)), sparse.eye_array(count, format="csr")
        program.rows("lost", probes, {level: unit, loss: unit}, equal=naive.levels)
        program.minimize({loss: np.ones(count)})

    def formulas(block: Any) -> None:
        names, levels, multipliers = agent.numbers.names, list(block.level.values()), list(block.multiplier.values())
        x = [[block.response[name, good] for good in agent.goods] for name in names]
        block.in_use = pyo.Var([(k, i) for k, i in np.argwhere(optional).tolist()], domain=pyo.Binary, initialize=1)
        block.utility, block.budget, block.fit = (pyo.Constraint(names) for _ in range(3))
        block.amounts, block.slack, total = pyo.ConstraintList(), pyo.Constraint(pyo.Any), 0

        def cost(k: int, j: int) -> Any:
            if agent.linear:
                return sum(map(operator.mul, agent.probes[k].tolist(), x[j]))
            return _traced(agent.budget, "cost", x[j], agent.probes[k])

        for k, name in enumerate(names):
            settings.tick(f"building the exact model: probe {k:,} of {count:,}")
            value, spent, flags = _traced(agent.utility, "value", x[k]), cost(k, k), used[k].astype(int).tolist()
            block.utility[name], block.budget[name] = levels[k] == value, spent <= agent.limit
            for good in np.flatnonzero(optional[k]).tolist():
                flags[good] = block.in_use[k, good]
                block.amounts.add(x[k][good] >= low[k, good] * flags[good])
                block.amounts.add(x[k][good] <= high[k, good] * flags[good])
            if optional[k].all():
                block.amounts.add(sum(flags) >= 1)
            if agent.fitted:
                slopes = (differentiate(part, wrt_list=x[k], mode=Modes.reverse_symbolic) for part in (value, spent))
                misfits = (flag * p * (g - multipliers[k] * p) for flag, g, p in zip(flags, *slopes, strict=True))
                block.fit[name] = sum(misfits) == 0
            for j in set(range(count)) - {k}:
                slack = levels[k] + multipliers[k] * (cost(k, j) - spent) - levels[j]
                if goal.slack == "largest":
                    block.slack[name, names[j]] = slack <= goal.target
                else:
                    total += slack
        if goal.slack == "average":
            block.slack["average"] = total / (count * (count - 1)) <= goal.target

    program.formulas = formulas
    return program


def _finished(goal: Goal, values: Floats, settings: Settings) -> Attempt:
    """Convex steps take a solver's answer from its tolerance to ours, and find its multipliers."""
    x = goal.agent.tidied(values)
    x = goal.agent.affordable(np.where(x.any(axis=1, keepdims=True), x, goal.agent.floors))
    return descend(goal, x, settings.without_solver())


def solve_nlp(goal: Goal, settings: Settings) -> Attempt:
    """From the naive responses, and from two points on their way to one bundle."""
    solver, naive, ends = find_solver(settings.solver or "ipopt"), goal.agent.naive, []
    try:
        for share in (0.0, 0.4, 0.8):
            start = goal.agent.at(goal.agent.affordable((1 - share) * naive.responses + share * goal.common))
            solution = solver.solve(exact_program(goal, start, False, np.inf, settings), settings)
            if solution.values is not None:
                ends.append(_finished(goal, solution.values, settings))
    except OutOfTime:
        ends.append(goal.attempt(naive))
    if not ends:
        raise NoAnswer("failed", f"{solver.name} ended with {quoted(solution.report)}, and failed from each start.")
    return min(ends, key=RANK)


def solve_globally(best: Attempt, proved: float, settings: Settings) -> tuple[Attempt, float | None, str | None]:
    """The best mask, the solver's bound, and any message. A known mask and bound shorten the search."""
    solver, goal = find_solver(settings.solver or "scip"), best.goal
    if solver.name != "scip":
        raise InputError(f"{solver.name} proves no global optimum", "Leave the solver out, or use the method `nlp`.")
    usual = {"limits/primal": proved * (1 + GAP_TOLERANCE)} | (
        {} if settings.deadline < np.inf else {"limits/time": SECONDS}
    )
    solver = replace(solver, options={**solver.options, **usual})
    radius = 1.001 * best.cost**0.5 + 1e-5 * goal.agent.most.max() if best.met and goal.by_distance else np.inf
    try:
        solution = solver.solve(exact_program(goal, best.point, True, radius, settings), settings)
    except OutOfTime:
        return best, None, None
    if solution.status == "infeasible" and not best.met:
        raise NoAnswer("infeasible", f"{solver.name} reports that no responses reach this margin. Any from 0 can be.")
    if solution.status not in ("solved", "limit"):
        raise NoAnswer("failed", f"{solver.name} ended with {quoted(solution.report)}.")
    if solution.values is not None:
        grace = replace(settings, deadline=settings.deadline + 0.5)
        best = min(best, _finished(goal, solution.values, grace), key=RANK)
    stopped = f"SCIP stopped with {quoted(solution.report)}. Without a time limit of yours, it has {SECONDS} s."
    return best, solution.bound, stopped if solution.status == "limit" else None
