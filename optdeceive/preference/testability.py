"""Budgets on which any choices pass, so that a pass says nothing about the chooser."""

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import listed
from optdeceive.core.labels import Coded
from optdeceive.preference.choices import Choices
from optdeceive.preference.kernels.ratios import STRICT, WEAK


def _nested(outer: Floats, inner: Floats) -> Mask:
    """Whether two budgets are the same, or the second lies inside the first without touching it. Each is its prices
    over its expenditure."""
    same = (inner >= outer * STRICT) & (inner <= outer * WEAK)
    inside = (inner > outer * WEAK) | ((inner == 0) & (outer == 0))
    return same.all(axis=1) | inside.all(axis=1)


def untestable(choices: Choices, goods: Mask | None = None) -> Mask:
    """The subjects whose budgets never meet. Revealed preferences then lead only inwards, and close no strict cycle.

    `goods`, by subject and good, restricts each subject's budgets to some of the goods.
    """
    prices, _, spend, quantities, tabulated = choices.budgets
    if tabulated:
        return choices.sizes == 1
    if goods is not None:
        prices = prices * goods[choices.owners]
    # Comparing each subject's first and last budgets rules out most subjects, and spares sorting their rows.
    first, last = (prices[rows] / spend[rows, None] for rows in (choices.first[:-1], choices.first[1:] - 1))
    nested = _nested(first, last) | _nested(last, first)
    rows = np.flatnonzero(nested[choices.owners])
    budgets = prices[rows] / spend[rows, None]
    owners = choices.owners[rows]
    budgets = budgets[np.lexsort((budgets.sum(axis=1), owners))]
    meet = ~_nested(budgets[:-1], budgets[1:]) & (owners[:-1] == owners[1:])
    nested[owners[1:][meet]] = False
    nested[choices.owners[rows[(quantities[rows] < 0).any(axis=1)]]] = False  # noise can reach where they do cross
    return nested


def untestable_note(choices: Choices) -> str | None:
    """What to tell the user of such subjects, if there are any."""
    count = len(choices.subjects)
    if count > 1 and choices.sizes.max() == 1:
        return "Each subject has one observation, so nobody could have failed. Check the column `subject`."
    nested = untestable(choices)
    notes = [_note(choices, nested, "No two budgets cross", "any choices")]
    if not choices.budgets.quantities[choices.first[:-1]].all():  # else every good is bought, and at the outset
        bought = choices.reduce(np.logical_or, choices.budgets.quantities != 0)
        narrow = untestable(choices, bought) & ~nested
        single = bought.sum(axis=1) == 1
        notes += [
            _note(choices, narrow & single, "Only one good is ever bought", "any choices of it"),
            _note(choices, narrow & ~single, "No two budgets cross in the goods ever bought", "any choices of those"),
        ]
    return " ".join(filter(None, notes)) or None


def _note(choices: Choices, subjects: Mask, cause: str, passing: str) -> str | None:
    count = len(choices.subjects)
    names = Coded(choices.subjects, np.flatnonzero(subjects)).tolist()
    if not names:
        return None
    if count == 1:
        return f"{cause}, so {passing} would pass: these data cannot test utility maximisation."
    return f"{cause} for {len(names):,} of {count:,} subjects, so {passing} would pass: {listed(names, 3)}."
