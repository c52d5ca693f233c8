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


def untestable(choices: Choices) -> Mask:
    """The subjects whose budgets never meet. Revealed preferences then lead only inwards, and close no strict cycle."""
    prices, _, spend, quantities, tabulated = choices.budgets
    if tabulated:
        return choices.sizes == 1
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
    names = Coded(choices.subjects, np.flatnonzero(untestable(choices))).tolist()
    if not names:
        return None
    if count == 1:
        return "No two budgets cross, so any choices would pass: these data cannot test utility maximisation."
    return (
        f"No two budgets cross for {len(names):,} of {count:,} subjects, so any choices would pass: {listed(names, 3)}."
    )
