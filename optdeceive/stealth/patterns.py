"""The sparsest schedule that breaks some patterns wherever they are placed.

A pattern is true at the steps that it needs open. Matching them all at once is an automaton, whose state is the set of
partial matches, as the bits of one number.
"""

from collections.abc import Sequence

import numpy as np

from optdeceive.core.arrays import Ints, Mask

MOST_STATES = 20_000
MOST_CELLS = 200_000_000  # states × steps


def _automaton(patterns: Sequence[Mask], most: int) -> Ints | None:
    """Each state's successors after an open step and an authenticated one. State 0 is a completed match."""
    firsts = lasts = wild = used = 0
    for pattern in patterns:
        firsts, lasts = firsts | 1 << used, lasts | 1 << used + len(pattern) - 1
        wild, used = wild | sum(1 << used + at for at in np.flatnonzero(~pattern).tolist()), used + len(pattern)
    states, numbers, table = [0], {0: 1}, [0, 0]
    for state in states:
        for after in (opened := state << 1 | firsts, opened & wild):
            if not after & lasts and after not in numbers:
                states.append(after)
                numbers[after] = len(states)
            table.append(0 if after & lasts else numbers[after])
        if len(states) > most:
            return None
    return np.reshape(table, (-1, 2))


def sparsest(patterns: Sequence[Mask], horizon: int) -> tuple[Mask, int] | None:
    """Also the number of the automaton's states; or None, if they are too many. Among equals, it waits longest."""
    if (table := _automaton(patterns, min(MOST_STATES, MOST_CELLS // horizon))) is None:
        return None
    needed, choices = np.zeros(len(table), dtype=np.int32), np.empty((horizon, len(table)), dtype=bool)
    needed[0], (opened, closed) = horizon + 1, np.ascontiguousarray(table.T)
    for t in reversed(range(horizon)):
        free, paid = needed.take(opened), needed.take(closed) + 1
        choices[t], needed = paid < free, np.minimum(free, paid)
    schedule, state = np.zeros(horizon, dtype=bool), 1
    for t in range(horizon):
        schedule[t] = choices[t, state]
        state = table[state, int(schedule[t])]
    return schedule, len(table)
