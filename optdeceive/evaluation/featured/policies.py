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

    def chances(self, actions: Ints) -> Floats:
        """Its probability of each row's action."""
        if self.probabilities is None:
            return (self.entries == actions).astype(float)
        places = np.multiply(self.entries, self.probabilities.shape[1], dtype=np.intp)
        places += actions
        return self.probabilities.take(places)

    def novel(self, logged_actions: int) -> Floats:
        """Its probability in each row of an action that was never logged, or of none."""
        if self.probabilities is None:
            return (self.entries == logged_actions).astype(float)
        return self.probabilities[:, logged_actions:].sum(axis=1)[self.entries]

    def unlisted(self) -> Floats:
        """1 in each row for which it has no action."""
        return np.zeros(len(self.entries)) if self.lacking is None else self.lacking.astype(float)
