"""From the keys of an instance to a validated agent."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, listed, quoted
from optdeceive.core.labels import column_key
from optdeceive.io.matrices import as_number
from optdeceive.io.table import Layout, Table
from optdeceive.io.tables import read_table
from optdeceive.masking.agent import Agent
from optdeceive.masking.budgets import BudgetFamily, Linear
from optdeceive.masking.families import Family
from optdeceive.masking.functions import Batched, Budget, Own, Utility
from optdeceive.preference.matching import array_by_good, first_names

LARGEST = 1e30
COUNTERS = {"probe", "id", "index", "k", "t", "no", "number", "step", "trial", "unnamed0"}
COUNTERS |= {"time", "timestamp", "epoch", "date", "year"}


def read_probes(given: Any, goods: Sequence[str]) -> tuple[Floats, list[str]]:
    """The probes, and the names of the goods."""
    if isinstance(given, str | os.PathLike | Mapping) or hasattr(given, "columns"):
        table = read_table(given, Layout((), tuple(goods)))
        table.require_no_total()
        names = list(goods) or _columns_of_goods(table)
        probes = np.column_stack([table.numbers(name) for name in names] or [np.empty((len(table), 0))])
        _require_positive(probes, lambda row, good, *message: table.error(row, names[good], *message))
    else:
        probes, names = named_rows(given, goods)
    require_names(names, probes.shape[1])
    if len(probes) < 2:
        raise InputError("probe 0 is the only one", "Give at least two: a margin compares them.", key=("probes",))
    limits.require_within(len(probes), limits.PROBES, "probes", "Mask them in parts.")
    return probes, names


def require_names(names: Sequence[str], count: int) -> None:
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"{listed(names)} are not {count} different names", "Name each good once.", key=("goods",))


def named_rows(given: Any, goods: Sequence[str], first: int = 0) -> tuple[Floats, list[str]]:
    """Rows of probes, and the goods. If those are not known yet, the first row with labels names them."""
    names = list(goods)
    if isinstance(given, list | tuple):
        names = names or list(first_names(given) or ())
        given = array_by_good(given, [names] if names else (), ("probes",))
    probes = rows_of_numbers(given, first)
    return probes, names or [f"good {number}" for number in range(probes.shape[1])]


def _columns_of_goods(table: Table) -> list[str]:
    """All but those that number or name the probes."""
    names = [name for name in table.further if not table.holds_text(name)]
    steps = {name: np.diff(table.numbers(name)) for name in names}
    names = [name for name in names if not (column_key(name) in COUNTERS and (steps[name] > 0).all())]
    for name in names if len(names) > 2 else ():
        if (steps[name] == 1).all() and (len(table) > 2 or name == "0"):
            cause = f"the column {quoted(name)} counts the rows, and may not be a good"
            raise InputError(cause, "List the columns of the goods under `goods`.", file=table.source)
    return names


def rows_of_numbers(given: Any, first: int = 0) -> Floats:
    """`first` is the number of the first probe."""

    def error(row: int, good: int, cause: str, remedy: str) -> InputError:
        return InputError(cause, remedy, key=("probes", first + row))

    if not isinstance(given, list | tuple | np.ndarray) or getattr(given, "ndim", 1) == 0 or not len(given):
        raise InputError(f"{quoted(given)} holds no probes", "Give rows of numbers, or a table.", key=("probes",))
    numeric = isinstance(given, np.ndarray) and given.dtype.kind in "fiu" and given.ndim == 2
    if not numeric:
        given = [list(map(as_number, row)) if isinstance(row, list) else row for row in given]
    for at, row in enumerate(() if numeric else given):
        if not hasattr(row, "__len__") or isinstance(row, str | Mapping) or not all(map(_is_number, row)):
            raise error(at, 0, f"probe {first + at} is {quoted(row)}", "Give a number for each good.")
        if len(row) != len(given[0]):
            cause = f"probe {first + at} has {len(row)} numbers, and probe {first} has {len(given[0])}"
            raise error(at, 0, cause, "Give a number for each good.")
    probes: Floats = np.ma.filled(np.ma.array(given, dtype=float, copy=True), np.nan)
    _require_positive(probes, error, first)
    return np.ascontiguousarray(probes)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, float | np.number) or (type(cell) is int and abs(cell) < 1e300)


def _require_positive(probes: Floats, error: Callable[[int, int, str, str], InputError], first: int = 0) -> None:
    if probes.shape[1] < 2:
        raise InputError("there are fewer than two goods", "Give each probe a number for each good.", key=("probes",))
    limits.require_within(probes.shape[1], limits.GOODS, "goods", "Give a row for each probe, not a column.")
    for row, good in np.argwhere(~((probes >= 1 / LARGEST) & (probes <= LARGEST)))[:1].tolist():
        fault = "out of range" if probes[row, good] > 0 else "not positive"
        cause = f"probe {first + row} holds {probes[row, good]:g}, which is {fault}"
        raise error(row, good, cause, f"Give numbers from {1 / LARGEST:g} to {LARGEST:g}.")


def make_agent(probes: Floats, goods: Sequence[str], utility: Family | Utility, budget: BudgetFamily | Budget) -> Agent:
    """A user's functions are tried on every budget, so that a fault shows before anything is solved."""
    if not isinstance(budget.limit, Real) or not 0 < budget.limit < LARGEST:
        raise InputError(f"the limit {quoted(budget.limit)} is not a positive number", "Give one.", key=("budget",))
    formula = utility.formula(len(goods), [goods]) if isinstance(utility, Family) else None
    essential = np.full(len(goods), bool(formula and formula.essential))
    agent = Agent(probes, goods, formula, Linear(), float(budget.limit), essential)
    if isinstance(budget, Budget):
        agent = replace(agent, budget=_own(budget.cost, budget.gradient, "budget", probes, agent.most / len(goods)))
    else:
        agent = replace(agent, budget=budget.formula())
    middle = agent.spending_all(agent.most)
    if isinstance(utility, Utility):
        agent = replace(agent, utility=_own(utility.value, utility.gradient, "utility", middle))
    parts = {"utility": (agent.utility, ()), "budget": (agent.budget, (probes,))}
    owns = {key: (part, fixed) for key, (part, fixed) in parts.items() if isinstance(part, Own)}
    for own, fixed in owns.values():
        essential |= own.steep(*fixed, middle)
    samples = trial_bundles(agent)
    agent.levels(samples)
    for key, (own, fixed) in owns.items():
        own.soft[:] = 0.01 * np.median(agent.most, axis=0) * ~essential
        if own.given_gradient:
            given, found = own.gradient(*fixed, samples), own.differenced(*fixed, samples)
            rounding = 1e-9 * np.abs(own.value(*fixed, samples))[..., None] / (samples + own.soft)
            agrees = (np.abs(given - found) <= 1e-5 * np.abs(found) + rounding).all(-1)
            agent.require(agrees, samples, key, "the gradient differs from the function's", "Correct it, or omit it.")
    agent.slopes(samples, samples > 0)
    return agent


def _own(function: Any, gradient: Any, key: str, *samples: Floats) -> Own:
    """The last sample is varied, so that functions of many rows cannot agree with those of one by chance."""
    varied = *samples[:-1], samples[-1][:1] * np.random.default_rng(0).uniform(0.3, 1, (4, samples[-1].shape[1]))
    given = None if gradient is None else Batched.of(gradient, key, True, *varied)
    return Own(Batched.of(function, key, False, *varied), given, np.zeros(samples[-1].shape[1]))


def trial_bundles(agent: Agent) -> Floats:
    """On each budget: the middle, half of it, and nearly each end."""
    mixes = np.r_[np.ones((1, len(agent.goods))), np.maximum(np.eye(len(agent.goods)), 0.01)]
    bundles = agent.spending_all(mixes[:, None] * agent.most)
    return np.concatenate([bundles, bundles[:1] / 2])
