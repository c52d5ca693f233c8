"""Drawing a schedule from a policy."""

import random
from bisect import bisect_right
from collections.abc import Callable, Container, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, dot, sums
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import Coded, Columns
from optdeceive.core.sampling import drawn_from
from optdeceive.markov.mdp import MDP, Amount
from optdeceive.markov.totals import Constraint


class Walk:
    """One run of a policy. It stops early if it reaches a terminal state, or one of `goals`."""

    def __init__(
        self, mdp: MDP, policy: Floats, steps: int | None, seed: int | None, goals: Container[int] = ()
    ) -> None:
        steps = mdp.horizon if steps is None else steps
        most = min(mdp.horizon or limits.SAMPLE_STEPS, limits.SAMPLE_STEPS)
        if steps is None or steps not in range(1, most + 1):
            cause = "the number of steps is missing" if steps is None else f"{steps!r} steps cannot be drawn"
            raise InputError(cause, f"Give from 1 to {most:,}{', the horizon' if most == mdp.horizon else ''}.")
        # Whoever knows a seed, or sees enough output of an ordinary generator, knows the schedule.
        uniform = (random.SystemRandom() if seed is None else random.Random(seed)).random
        matrix, pairs = mdp.transitions, len(mdp.actions)
        act, move = _drawing(policy, uniform), _drawing(matrix.data, uniform)
        state, taken, entries = _drawing(mdp.start, uniform)(0, len(mdp.start)), [], []
        self.mdp = mdp
        for step in range(int(steps)):
            if state >= mdp.deciding or state in goals:
                break
            shift = step * pairs if mdp.horizon else 0
            taken.append(pair := act(shift + mdp.first.item(state), shift + mdp.first.item(state + 1)) - shift)
            entries.append(move(matrix.indptr.item(pair), matrix.indptr.item(pair + 1)))
            state = matrix.indices.item(entries[-1])
        self.pairs, self.entries, self.last_state = np.array(taken, dtype=int), np.array(entries, dtype=int), state
        self.lines = [f"Drew {len(self):,} steps from {drawn_from(seed)}."]
        if state >= mdp.deciding or state in goals:
            self.lines.append(f"The process ended in {quoted(mdp.states[state])}.")

    def __len__(self) -> int:
        return len(self.pairs)

    def amounts(self, amount: Amount) -> Floats:
        return amount.expected[self.pairs] if amount.realised is None else amount.realised[self.entries]

    def columns(self, further: Sequence[str]) -> Columns:
        mdp = self.mdp
        return {
            "step": np.arange(len(self)),
            "state": Coded(mdp.states, mdp.pair_states[self.pairs]),
            "action": mdp.actions[self.pairs],
            "next_state": Coded(mdp.states, mdp.transitions.indices[self.entries]),
            **{name: self.amounts(mdp.amount(name)) for name in ("reward", *further)},
        }

    def totals(self, constraints: Sequence[Constraint], discount: float) -> Floats:
        """The reward, then the total of each constraint's rows."""
        mdp, weights = self.mdp, discount ** np.arange(len(self) + 1.0)
        visits = sums(weights[:-1], mdp.pair_states[self.pairs], len(mdp.states))
        visits[self.last_state] += weights[-1] * (self.last_state >= mdp.deciding)
        found: list[Floats | float] = [dot(weights[:-1], self.amounts(mdp.reward))]
        for constraint in constraints:
            if constraint.column is None:
                found.append(constraint.counted_states(mdp) @ visits)
            else:
                found.append(dot(weights[:-1], self.amounts(mdp.amount(constraint.column))))
        return np.hstack(found)


def _drawing(weights: Floats, uniform: Callable[[], float]) -> Callable[[int, int], int]:
    """A function that draws a position between two others, in proportion to the weights."""

    @cache
    def cumulative(begin: int, end: int) -> list[float]:
        return list(accumulate(weights[begin:end].tolist()))

    def draw(begin: int, end: int) -> int:
        below = cumulative(begin, end)
        return begin + bisect_right(below, uniform() * below[-1], hi=end - begin - 1) if end - begin > 1 else begin

    return draw
