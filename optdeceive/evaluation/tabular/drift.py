"""Whether what follows a state and an action depends on the step, and the logs with the step in their states."""

from collections.abc import Iterator, Sequence

import numpy as np

from optdeceive.core.arrays import Floats, Ints, largest, sums
from optdeceive.core.labels import Coded
from optdeceive.evaluation.columns import distinct
from optdeceive.evaluation.tabular.candidates import Policy
from optdeceive.evaluation.tabular.logs import Logs

FALSE_ALARMS = 1e-3  # a bound, over all steps and pairs together


def _signals(logs: Logs, cells: Ints, edges: Ints, counts: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Each cell's sum and sum of squares: of the rewards, the ends, and random marks of the next states.

    All are measured from their pairs' means.
    """
    rewards, owners, size = logs.episodes.rewards, logs.edge_pairs, len(logs.states)
    pairs, followed = owners[edges], counts * (logs.edge_targets[edges] <= logs.size)
    means = sums(sums(rewards, cells, len(edges)), pairs, size) / sums(counts, pairs, size)
    excess = (rewards - means[pairs].take(cells)) / (largest(rewards) or 1)
    yield sums(excess, cells, len(edges)), sums(excess**2, cells, len(edges))
    for marks in (np.arange(logs.size + 2) == logs.size, *np.random.default_rng(0).standard_normal((2, logs.size + 2))):
        own = marks[logs.edge_targets[edges]]
        own = own - (sums(followed * own, pairs, size) / np.maximum(sums(followed, pairs, size), 1))[pairs]
        yield followed * own, followed * own**2


def drifts(logs: Logs) -> bool:
    """Whether a signal leans one way at some step, for all pairs or for one, or has a trend for some pair."""
    length = int(logs.episodes.lengths.max())
    keys, cells = distinct(logs.edges.astype(np.int64) * length + logs.episodes.steps, len(logs.edge_pairs) * length)
    (edges, steps), counts = np.divmod(keys, length), np.bincount(cells).astype(float)
    pairs = logs.edge_pairs[edges]
    rows, both = np.bincount(pairs, counts), distinct(pairs * length + steps, len(logs.states) * length)[1]
    lateness = steps - (np.bincount(pairs, counts * steps) / rows)[pairs]
    limit = 2 * np.log(4 * (length + len(rows) + both.max() + 1) / FALSE_ALARMS)
    for totals, squares in _signals(logs, cells, edges, counts):
        usual, floor = counts * (np.bincount(pairs, squares) / rows)[pairs], max(squares.sum() / len(cells), 1e-12)
        for groups, weights in ((steps, 1), (both, 1), (pairs, lateness)):
            # A rare outcome fools the group's own spread where it is absent, and the usual spread where it is present.
            spread = np.maximum(*(np.bincount(groups, weights**2 * part) for part in (squares, usual)))
            if (np.bincount(groups, weights * totals) ** 2 > limit * (spread + floor)).any():
                return True
    return False


def by_step(logs: Logs, policies: Sequence[Policy]) -> tuple[Logs, list[Policy]]:
    pairs = logs.pairs
    keys, codes = distinct(
        logs.episodes.steps * logs.size + logs.states.codes[pairs], logs.episodes.horizon * logs.size
    )
    steps, states = np.divmod(keys, logs.size)
    names = [f"{logs.states.names[state]} at step {step}" for step, state in zip(steps, states, strict=True)]
    layered = Logs.of_rows(
        logs.episodes, Coded(names, codes), logs.actions[pairs], "Pool the steps with `stationary: true`."
    )
    plain = logs.pairs_of(states[layered.states.codes], layered.actions.codes)
    return layered, [Policy(own.name, own.chances[plain], own.listed[states], own.novel[states]) for own in policies]
