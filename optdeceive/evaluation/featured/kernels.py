"""The regression's passes over the rows.

A row's regressors are a constant, its standardised numbers, and one indicator for each text feature. `numbers` and
`indicators` have a row for each feature, and the latter holds the place of the regressor that is 1.
"""

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf


@Leaf
def standardise(numbers: Array, scaling: Array, row: int, regressors: Array) -> None:
    for feature in range(len(numbers)):
        value = (numbers[feature, row] - scaling[0, feature]) * scaling[1, feature]
        regressors[1 + feature] = value if np.isfinite(value) else 0.0  # an empty cell counts as the mean


@Kernel
def accumulate(
    numbers: Array,
    scaling: Array,
    indicators: Array,
    rows: Array,
    halves: Array,
    actions: Array,
    targets: Array,
    gram: Array,
    moments: Array,
) -> None:
    """Add the rows to the lower triangle of X'X, and to Y'X, for their half and their action."""
    dense = 1 + len(numbers)
    regressors = np.ones(dense)
    for at in range(len(rows)):
        row = rows[at]
        own_gram = gram[halves[at], actions[row]]
        own_moments = moments[halves[at], actions[row]]
        standardise(numbers, scaling, row, regressors)
        for first in range(dense):
            value = regressors[first]
            for second in range(first + 1):
                own_gram[first, second] += value * regressors[second]
        for text in range(len(indicators)):
            place = indicators[text, row]
            for second in range(dense):
                own_gram[place, second] += regressors[second]
            for other in range(text + 1):
                own_gram[place, indicators[other, row]] += 1.0
        for target in range(len(targets)):
            value = targets[target, at]
            for first in range(dense):
                own_moments[target, first] += value * regressors[first]
            for text in range(len(indicators)):
                own_moments[target, indicators[text, row]] += value


@Kernel
def design(numbers: Array, scaling: Array, indicators: Array, rows: Array, found: Array) -> None:
    """The rows' regressors. `found` must be 0 wherever an indicator may stand."""
    for at in range(len(rows)):
        found[at, 0] = 1.0
        standardise(numbers, scaling, rows[at], found[at])
        for text in range(len(indicators)):
            found[at, indicators[text, rows[at]]] = 1.0


@Kernel
def choose(predictions: Array, halves: Array, rows: Array, actions: Array, ends: Array, found: Array) -> None:
    """The value of each row's action, as the other half predicts it. A line runs far off, so it is kept in `ends`."""
    for at in range(len(rows)):
        value = predictions[at, 1 - halves[at], actions[rows[at]]]
        found[rows[at]] = min(max(value, ends[0]), ends[1])


@Kernel
def average(
    predictions: Array, halves: Array, rows: Array, entries: Array, probabilities: Array, ends: Array, found: Array
) -> None:
    """The same, for the mean over actions that have these probabilities."""
    for at in range(len(rows)):
        other = 1 - halves[at]
        entry = entries[rows[at]]
        total = 0.0
        for action in range(probabilities.shape[1]):
            total += probabilities[entry, action] * min(max(predictions[at, other, action], ends[0]), ends[1])
        found[rows[at]] = total
