"""The recovered utility, and what it and the data say of demand on a new budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import CheckFailed, InputError, NoAnswer, quoted
from optdeceive.core.labels import Coded, Labels
from optdeceive.core.settings import UNLIMITED
from optdeceive.preference.choices import Choices
from optdeceive.preference.kernels.ratios import TIE, WEAK

ACCURACY = 1e-7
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
        try:
            if (array := np.asarray(given, dtype=float)).shape[-1:] == (len(self.choices.goods),):
                return array
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"{quoted(given)} is not {what}", f"Give {len(self.choices.goods)} numbers, one for each good."
        )

    def demand(self, prices: Any, expenditure: float = 1.0) -> Demand:
        """What is bought on the budget prices · q ≤ expenditure."""
        budgets, prices = self.choices.budgets, self._by_good(prices, "a list of prices")
        if budgets.tabulated:
            raise InputError("demand is defined only for linear budgets", "Maximise the utility yourself.")
        if prices.ndim != 1 or not (0 < expenditure < np.inf and ((prices > 0) & (prices < np.inf)).all()):
            raise InputError(
                "a price or the expenditure is not a positive number", "Give one budget, with no free good."
            )
        most = expenditure / prices  # the unknowns are budget shares, which are free of units
        ratios, affordable = budgets.prices * most / budgets.spend[:, None], budgets.quantities @ (1 / most) <= WEAK
        unit = (slopes := self.multipliers * budgets.spend).min()
        shares, best = _maximin(((self.levels - self.levels.min())[:, None] + slopes[:, None] * (ratios - 1)) / unit)
        # The utility has flat pieces. Among equally good bundles, one that was really chosen is the better guess.
        seen = np.flatnonzero(affordable & ((self.levels - self.levels.min()) / unit >= best - 1e-10 * (1 + abs(best))))
        worse = ratios[self._revealed_worse(affordable)] - 1
        ends = [[_most(sign * share, worse) for share in np.eye(len(most))] for sign in (-1, 1)]
        bundle = budgets.quantities[seen[0]].copy() if len(seen) else shares * most
        lower, upper = np.clip(np.negative(ends[0]), 0, 1) * most, np.clip(ends[1], 0, 1) * most
        return Demand(bundle, np.minimum(lower, bundle) + 0.0, np.maximum(upper, bundle))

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


def _over_shares(gain: Floats, rows: Floats, lifted: bool) -> tuple[Floats, Floats]:
    """Maximise gain · z (+ v) over shares z with rows @ z ≥ 0 (or v, if lifted). Return z, and the rows' weights."""
    from optdeceive.program.program import Program
    from optdeceive.program.solvers import find_solver

    def numbered(count: int) -> Labels:
        return Labels({"number": Coded([""], np.zeros(count, dtype=int))})

    program = Program()
    shares = program.variables("share", numbered(len(gain)), lower=0)
    value = program.variables("value", None, *(() if lifted else (0, 0)))
    program.rows("observed", numbered(len(rows)), {shares: rows, value: -np.ones(len(rows))}, lower=0)
    program.rows("whole", None, {shares: np.ones(len(gain))}, equal=1)
    program.maximize({shares: gain, value: np.ones(1)})
    solution = find_solver("highs").solve(program, UNLIMITED)
    if solution.status != "solved" or solution.values is None or solution.duals is None:
        raise NoAnswer("failed", f"HiGHS ended with {quoted(solution.report)} on an LP for the demand.")
    return np.maximum(solution.values[shares.span], 0), np.maximum(-solution.duals[:-1], 0)


def _maximin(rows: Floats) -> tuple[Floats, float]:
    """The shares with the greatest least row, and that value, confirmed by the dual."""
    shares, weights = _over_shares(np.zeros(rows.shape[1]), rows, True)
    shares, weights = shares / shares.sum(), weights / weights.sum()
    value = float((rows @ shares).min())
    if (weights @ rows).max() - value > ACCURACY * (1 + (weights @ np.abs(rows)).max()):
        raise CheckFailed("the demand is not proved to maximise the utility")
    return shares, value


def _most(gain: Floats, rows: Floats) -> float:
    """The most of gain · z with rows @ z ≥ 0. It comes from the dual, and so is a bound whatever the solver did."""
    return float((gain + _over_shares(gain, rows + TIE, False)[1] @ rows).max()) if len(rows) else float(gain.max())
