"""A candidate policy in the logged states: the action that it takes in each, or each action's probability."""

from dataclasses import dataclass

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Policy:
    """Actions are numbered as in the logs, and one further number stands for all that were never logged."""

    name: str
    entries: Ints  # for each logged row: its row of `probabilities`, or without those its action
    probabilities: Floats | None = None
    unknown: str | None = None  # an example of what it does that was never logged
    lacking: Mask | None = None  # the rows for which its table has no action

    def chances(self, actions: Ints | int) -> Floats:
        """Its probability of each row's action."""
        if self.probabilities is None:
            return (self.entries == actions).astype(float)
        return self.probabilities[self.entries, actions]

    def unlisted(self) -> Floats:
        """1 in each row for which it has no action."""
        return np.zeros(len(self.entries)) if self.lacking is None else self.lacking.astype(float)

    def mean_of(self, action_values: Floats, rows: Ints) -> Floats:
        """The states' values in these rows."""
        if self.probabilities is None:
            return action_values[np.arange(len(rows)), self.entries[rows]]
        return np.einsum("ra,ra->r", action_values, self.probabilities.take(self.entries[rows], axis=0))
