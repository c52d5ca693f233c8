"""The recovered utility, and what it and the data say of demand on a new budget."""

from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import InputError, NoAnswer, listed, quoted
from optdeceive.core.labels import Coded, Labels
from optdeceive.core.settings import UNLIMITED
from optdeceive.preference.choices import Choices
from optdeceive.preference.demand import ACCURACY, best_shares
from optdeceive.preference.kernels.ratios import TIE, WEAK

CELLS = 2**22  # of bundles × observations at a time


@dataclass(frozen=True)
class Demand:
    """The recovered utility's choice, and the range of each good over all utilities that explain the data."""

    bundle: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False, repr=False)
class RecoveredUtility:
    """u(q) = min over t of levels[t] + multipliers[t] · (cost_t(q) − cost_t(q_t))."""

    choices: Choices
    levels: Floats
    multipliers: Floats

    def __repr__(self) -> str:
        return f"<Utility of {len(self.choices.goods)} goods, from {len(self.levels):,} observations>"

    def __call__(self, bundles: Any) -> Any:
        """The utility of a bundle, or of each in an array whose last axis holds the goods."""
        bundles = self._by_good(bundles, "a bundle")
        rows = bundles.reshape(-1, bundles.shape[-1])
        pieces = np.array_split(rows, 1 + len(rows) * len(self.levels) // CELLS)
        values = [(self.levels + self.multipliers * excess_costs(self.choices, piece)).min(axis=1) for piece in pieces]
        return np.concatenate(values).reshape(bundles.shape[:-1])[()]

    def _by_good(self, given: Any, what: str) -> Floats:
        """Anything with labels is matched by them, if the goods have names."""
        goods, headings = self.choices.goods, self.choices.headings
        if hasattr(given, "keys") and headings:
            if not (names := next((names for names in headings if all(name in given for name in names)), None)):
                raise InputError(f"{what} has the labels {listed(list(given.keys()))}", f"Label it {listed(goods)}.")
            given = np.stack([np.asarray(given[name]) for name in names], axis=-1)
        with suppress(TypeError, ValueError):
            if (array := np.asarray(given, dtype=float)).shape[-1:] == (len(goods),):
                return array
        raise InputError(f"{quoted(given)} is not {what}", f"Give {len(goods)} numbers, one for each good.")

    def demand(self, prices: Any, expenditure: float = 1.0) -> Demand:
        """What is bought on the budget prices · q ≤ expenditure."""
        budgets, prices = self.choices.budgets, self._by_good(prices, "a list of prices")
        if budgets.tabulated:
            raise InputError("demand is defined only for linear budgets", "Maximise the utility yourself.")
        numbers = [*prices, expenditure]
        if not all(isinstance(number, Real) and 0 < float(number) < np.inf for number in numbers):
            raise InputError("a price or the expenditure is not a positive number", "Give one budget, no good free.")
        most = expenditure / prices  # the unknowns are budget shares, which are free of units
        bundle, gaps = self.choose(most[None])[0], budgets.prices * most / budgets.spend[:, None] - 1
        affordable = budgets.quantities @ (1 / most) <= WEAK
        worse = gaps[self._revealed_worse(affordable)]
        ends = [[_most(sign * share, worse) for share in np.eye(len(most))] for sign in (-1, 1)]
        lower, upper = np.clip(np.negative(ends[0]), 0, 1) * most, np.clip(ends[1], 0, 1) * most
        return Demand(bundle, np.minimum(lower, bundle) + 0.0, np.maximum(upper, bundle))

    def choose(self, most: Floats) -> Floats:
        """The best bundle on each of many linear budgets, given by the most that they buy of each good."""
        budgets, slopes = self.choices.budgets, self.multipliers * self.choices.budgets.spend
        shares, best = best_shares(self.levels, slopes, most[..., None] * (budgets.prices.T / budgets.spend) - 1)
        # The utility has flat pieces. Among equally good bundles, one that was really chosen is the better guess.
        seen = ((1 / most) @ budgets.quantities.T <= WEAK) & (self.levels + ACCURACY * slopes >= best[:, None])
        chosen = budgets.quantities[np.where(seen, self.levels, -np.inf).argmax(axis=1)]
        return np.where(seen.any(axis=1)[:, None], chosen, shares * most)

    def _revealed_worse(self, affordable: Mask) -> Mask:
        """The observations that a new choice is revealed preferred to. At their prices, it cannot cost less."""
        reached, waiting = affordable.copy(), np.flatnonzero(affordable).tolist()
        while waiting and len(rest := np.flatnonzero(~reached)):
            found = rest[self.choices.ratios(np.array([waiting.pop()]), rest) <= 1]
            reached[found] = True
            waiting += found.tolist()
        return reached


def excess_costs(choices: Choices, bundles: Floats) -> Floats:
    """What each bundle costs beyond the choice, on each budget."""
    budgets = choices.budgets
    if not budgets.tabulated:
        return bundles @ budgets.prices.T - budgets.spend
    pairs = zip(choices.costs, budgets.quantities, strict=True)
    return np.column_stack(
        [np.array([cost(bundle) for bundle in bundles.copy()], float) - cost(own.copy()) for cost, own in pairs]
    )


def _most(gain: Floats, rows: Floats) -> float:
    """The most of gain · z over shares with rows @ z ≥ 0. It comes from the dual, so is always a bound."""
    from optdeceive.program.program import Program
    from optdeceive.program.solvers import find_solver

    def numbered(count: int) -> Labels:
        return Labels({"number": Coded([""], np.zeros(count, dtype=int))})

    if not len(rows):
        return float(gain.max())
    program = Program()
    shares = program.variables("share", numbered(len(gain)), lower=0)
    program.rows("observed", numbered(len(rows)), {shares: rows + TIE}, lower=0)
    program.rows("whole", None, {shares: np.ones(len(gain))}, equal=1)
    program.maximize({shares: gain})
    solution = find_solver("highs").solve(program, UNLIMITED)
    if solution.status != "solved" or solution.duals is None:
        raise NoAnswer("failed", f"HiGHS ended with {quoted(solution.report)} on an LP for the demand.")
    return float((gain + np.maximum(-solution.duals[:-1], 0) @ rows).max())
