"""Many episodes of a POMDP, simulated side by side, and as a table."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.core.labels import Coded
from optdeceive.markov.pomdp import POMDP

Uniform = Callable[[int], Floats]


class Dice:
    """Draws an entry from each of some rows of a sparse matrix, whose rows are distributions."""

    def __init__(self, matrix: Sparse, uniform: Uniform) -> None:
        self.matrix, self.uniform, self.below = matrix, uniform, np.append(0, np.cumsum(matrix.data))
        self.strides = [2**power for power in range(int(np.diff(matrix.indptr).max() - 1).bit_length())][::-1]

    def entries(self, rows: Ints) -> Ints:
        """By bisection within each row: a search of the whole matrix would miss the cache at every step."""
        low, high, below = self.matrix.indptr.take(rows), self.matrix.indptr.take(rows + 1), self.below
        spots = (least := below.take(low)) + self.uniform(len(rows)) * (below.take(high) - least)
        for stride in self.strides:
            ahead = np.minimum(low + stride, high - 1)
            low += (ahead - low) * (below.take(ahead) <= spots)
        return low

    def columns(self, rows: Ints) -> Ints:
        return self.matrix.indices[self.entries(rows)].astype(np.int64)


class World:
    def __init__(self, model: POMDP, uniform: Uniform) -> None:
        matrices = sparse.csr_array(model.mdp.start[None]), model.mdp.transitions, model.sensing
        self.model, (self.starts, self.moves, self.senses) = model, (Dice(matrix, uniform) for matrix in matrices)

    def start(self, count: int) -> Ints:
        return self.starts.columns(np.zeros(count, dtype=int))

    def step(self, states: Ints, actions: Ints) -> tuple[Ints, Ints, Ints]:
        """The entries of the transitions that happen, the next states, and the joint observations."""
        entries = self.moves.entries(states * self.model.width + actions)
        following = self.moves.matrix.indices[entries].astype(np.int64)
        return entries, following, self.senses.columns(following * self.model.width + actions)


def step_columns(model: POMDP, states: Ints, actions: Ints, following: Ints, observations: Ints) -> dict[str, Coded]:
    """A team has a column for each agent's action and observation."""

    def by_agent(what: str, joint: Ints, names: Sequence[Sequence[str]]) -> dict[str, Coded]:
        parts = np.unravel_index(joint, tuple(map(len, names)))
        headings = [f"{what}_{agent}" for agent in model.agents] if len(names) > 1 else [what]
        return {heading: Coded(own, part) for heading, own, part in zip(headings, names, parts, strict=True)}

    return {
        "state": Coded(model.states, states),
        **by_agent("action", actions, model.actions),
        "next_state": Coded(model.states, following),
        **by_agent("observation", observations, model.observations),
    }
