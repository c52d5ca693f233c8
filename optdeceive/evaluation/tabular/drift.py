"""Whether what follows a state and an action depends on the step, and the logs with the step in their states."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optdeceive.core.arrays import Floats, Ints, largest, sums
from optdeceive.core.labels import Coded
from optdeceive.evaluation.tabular.candidates import Policy
from optdeceive.evaluation.tabular.logs import Logs, distinct

FALSE_ALARMS = 1e-3  # a bound, over all steps and pairs together


def _surprises(logs: Logs, pairs: Ints, counts: Floats) -> Floats:
    """Each row's reward, and a random mark of its next state, less their means for its pair."""
    rewards, size, owners = logs.episodes.rewards, len(counts), logs.edge_pairs
    excess = rewards - (sums(rewards, pairs, size) / counts).take(pairs)
    excess /= max(float(excess.std()), 1e-6 * largest(rewards)) or 1
    marks = np.random.default_rng(0).standard_normal(logs.size + 2)[logs.edge_targets]
    followed = np.bincount(logs.edges).astype(float) * (logs.edge_targets <= logs.size)
    marks -= (sums(followed * marks, owners, size) / np.maximum(sums(followed, owners, size), 1))[owners]
    return excess + (marks * (followed > 0)).take(logs.edges)


def drifts(logs: Logs) -> bool:
    """Whether the surprises lean one way at some step, or have a trend for some pair."""
    steps, pairs = logs.episodes.steps, logs.edge_pairs.take(logs.edges)
    surprises = _surprises(logs, pairs, counts := np.bincount(pairs).astype(float))
    variances = np.bincount(pairs, squares := np.square(surprises)) / counts
    lateness = steps - (np.bincount(pairs, steps) / counts).take(pairs)
    totals = np.append(np.bincount(steps, surprises), np.bincount(pairs, surprises * lateness))
    # A rare outcome fools the group's own spread where it is absent, and the usual spread where it is present.
    own = np.append(np.bincount(steps, squares), np.bincount(pairs, squares * np.square(lateness, out=lateness)))
    usual = np.append(np.bincount(steps, variances.take(pairs)), variances * np.bincount(pairs, lateness))
    return bool((totals**2 > 2 * np.log(len(totals) / FALSE_ALARMS) * (np.maximum(own, usual) + 1)).any())


def by_step(logs: Logs, policies: Sequence[Policy]) -> tuple[Logs, list[Policy]]:
    pairs = logs.edge_pairs[logs.edges]
    keys, codes = distinct(
        logs.episodes.steps * logs.size + logs.states.codes[pairs], logs.episodes.horizon * logs.size
    )
    steps, states = np.divmod(keys, logs.size)
    names = [f"{logs.states.names[state]} at step {step}" for step, state in zip(steps, states, strict=True)]
    layered = Logs.of_rows(
        logs.episodes, Coded(names, codes), logs.actions[pairs], "Pool the steps with `stationary: true`."
    )
    plain = logs.pairs_of(states[layered.states.codes], layered.actions.codes)
    return layered, [replace(own, chances=own.chances[plain], listed=own.listed[states]) for own in policies]
