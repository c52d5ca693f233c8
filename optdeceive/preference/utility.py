"""The recovered utility, and what it and the data say of demand on a new budget."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import InputError, NoAnswer, quoted
from optdeceive.core.labels import Coded, Labels, Lookup
from optdeceive.core.settings import UNLIMITED
from optdeceive.preference.choices import Choices
from optdeceive.preference.demand import ACCURACY, best_shares
from optdeceive.preference.kernels.ratios import TIE, WEAK
from optdeceive.preference.matching import Headings, array_by_good, first_names

CELLS = 2**22  # of bundles × observations at a time


@dataclass(frozen=True)
class Demand:
    """The recovered utility's choice, and the range of each good over all utilities that explain the data.

    Each has a number for every good that was priced, in the order of the goods.
    """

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
        bundles, _ = self._by_good(bundles, "bundles", self.choices.headings)
        if len(unseen := np.flatnonzero(~self._seen & bundles.reshape(-1, len(self._seen)).any(axis=0))):
            good = quoted(self.choices.goods[int(unseen[0])])
            cause = f"{good} was in none of this subject's budgets, so the data say nothing of its worth"
            raise InputError(cause, "Leave it out of the bundle.")
        return self.at(bundles)

    def at(self, bundles: Floats) -> Any:
        """The formula, for an array with every good on its last axis."""
        rows = bundles.reshape(-1, bundles.shape[-1])
        pieces = np.array_split(rows, 1 + len(rows) * len(self.levels) // CELLS)
        values = [(self.levels + self.multipliers * excess_costs(self.choices, piece)).min(axis=1) for piece in pieces]
        return np.concatenate(values).reshape(bundles.shape[:-1])[()]

    @cached_property
    def _seen(self) -> Mask:
        """The goods that were in some budget of this subject. In the long form, other subjects may have more."""
        on_offer = self.choices.on_offer
        return np.ones(len(self.choices.goods), dtype=bool) if on_offer is None else np.any(on_offer, axis=0)

    def _by_good(self, given: Any, key: str, headings: Headings) -> tuple[Floats, Mask]:
        """The numbers of all goods, and which were given. Those that the subject never saw may be left out, as 0."""
        goods = self.choices.goods
        covered = np.ones(len(goods), dtype=bool)
        if not self._seen.all() and (labels := first_names(given)):
            covered = self._seen | (Lookup(labels).positions(goods) >= 0)
            headings = [[goods[good] for good in np.flatnonzero(covered).tolist()]]
        # A row of a wide table has other columns too. The long form has no such rows, so there a stranger is an error.
        ordered = array_by_good(given, headings, (key,), others=self.choices.names is None)
        with suppress(TypeError, ValueError):
            array = np.asarray(ordered, dtype=float)
            for columns in (covered, self._seen):
                if array.shape[-1:] == (columns.sum(),):
                    numbers = np.zeros((*array.shape[:-1], len(goods)))
                    numbers[..., columns] = array
                    return numbers, columns
        remedy = f"Give {len(goods)} numbers, one for each good."
        raise InputError(f"{quoted(given)} is not {'a list of prices' if key == 'prices' else 'a bundle'}", remedy)

    def demand(self, prices: Any, expenditure: float = 1.0) -> Demand:
        """What is bought on the budget prices · q ≤ expenditure.

        Args:
            prices: One for each good, in order or by name. A good that was in none of the subject's budgets may be
                left out. If it is priced, the bundle has none of it, and the bounds allow for any taste for it.
            expenditure: What is spent.
        """
        budgets = self.choices.budgets
        prices, priced = self._by_good(prices, "prices", self.choices.headings[::-1])
        if budgets.tabulated:
            raise InputError("demand is defined only for linear budgets", "Maximise the utility yourself.")
        numbers = [*prices[..., priced], expenditure]
        if not all(isinstance(number, Real) and 0 < float(number) < np.inf for number in numbers):
            raise InputError("a price or the expenditure is not a positive number", "Give one budget, no good free.")
        bundle = np.zeros(len(prices))
        bundle[self._seen] = self._of_seen_goods().choose(expenditure / prices[None, self._seen])[0]
        bundle = bundle[priced]
        most = expenditure / prices[priced]  # the unknowns are budget shares, which are free of units
        gaps = budgets.prices[:, priced] * most / budgets.spend[:, None] - 1
        binding = self._revealed_worse(budgets.quantities[:, priced] @ (1 / most) <= WEAK)
        if self.choices.on_offer is not None:
            # A trace of a good that an old budget lacked puts any bundle outside it, so that budget rules nothing out.
            binding &= self.choices.on_offer[:, priced].all(axis=1)
        ends = [[_most(sign * share, gaps[binding]) for share in np.eye(len(most))] for sign in (-1, 1)]
        lower, upper = np.clip(np.negative(ends[0]), 0, 1) * most, np.clip(ends[1], 0, 1) * most
        return Demand(bundle, np.minimum(lower, bundle) + 0.0, np.maximum(upper, bundle))

    def _of_seen_goods(self) -> "RecoveredUtility":
        budgets = self.choices.budgets
        quantities = budgets.quantities[:, self._seen]
        budgets = budgets._replace(prices=budgets.prices[:, self._seen], bundles=quantities, quantities=quantities)
        return replace(self, choices=replace(self.choices, budgets=budgets, headings=(), on_offer=None))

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
