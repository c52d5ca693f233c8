"""Transitions from a table with one row for each."""

from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import quoted
from optdeceive.core.labels import Coded, Lookup, fold
from optdeceive.io.table import Layout, Table
from optdeceive.io.tables import read_table
from optdeceive.markov.assembly import SUM_TOLERANCE, Transitions

LAYOUT = Layout(labels=("state", "action", "next_state"), numbers=("probability", "reward"))


def table_transitions(source: Any, rewarded: bool) -> Transitions:
    table = read_table(source, LAYOUT if rewarded else LAYOUT.with_optional("reward"))
    state, action, successor = (table.labels(name) for name in LAYOUT.labels)
    probability = table.numbers("probability")
    action = _one_spelling(table, "action", action, state, probability)
    state = _one_spelling(table, "state", state, action, probability)
    positions = Lookup(state.names).positions(successor.names)
    unknown = np.flatnonzero(positions < 0)
    positions[unknown] = len(state.names) + np.arange(len(unknown))
    return Transitions(
        states=[*state.names, *(successor.names[code] for code in unknown.tolist())],
        state=state.codes,
        action=action,
        next_state=positions[successor.codes],
        probability=probability,
        reward=table.numbers("reward", 0.0),
        further={heading: partial(table.numbers, heading) for heading in table.further},
        error=table.error,
    )


def _one_spelling(table: Table, column: str, names: Coded, other: Coded, probability: Floats) -> Coded:
    """Merge labels that differ only in letter case, unless the probabilities show that they are meant to differ.

    `A` and `a` differ if each has whole rows beside the same label of the other column. They are one if either has
    only part of a distribution. For states, anything else is ambiguous.
    """
    letters = "".join(names.names)
    if letters == fold(letters) or len((folded := Coded.of(map(fold, names.names))).names) == len(names.names):
        return names
    rows = np.flatnonzero(np.bincount(folded.codes)[folded.codes][names.codes] > 1)
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for key, chance in zip(
        zip(names.codes[rows].tolist(), other.codes[rows].tolist(), strict=True), probability[rows], strict=True
    ):
        totals[key] += chance
    whole = Counter((folded.at(code), beside) for (code, beside), total in totals.items() if total >= 1 - SUM_TOLERANCE)
    distinct = {group for (group, _), count in whole.items() if count > 1}
    split = {folded.at(code) for (code, _), total in totals.items() if total < 1 - SUM_TOLERANCE}
    first: dict[str, str] = {}
    spelt = [name if fold(name) in distinct else first.setdefault(fold(name), name) for name in names.names]
    for code, (name, usual) in enumerate(zip(names.names, spelt, strict=True)):
        if column == "state" and name != usual and fold(name) not in split:
            cause = f"{quoted(name)} and {quoted(usual)} differ only in letter case, and may be one state or two"
            raise table.error(int(np.argmax(names.codes == code)), column, cause, "Spell them alike, or rename one.")
    return Coded.of(spelt)[names.codes]
