"""The forms in which an unused column may drive both actions and outcomes: its values, its dates, or with others."""

import warnings
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.labels import Coded
from optdeceive.io.table import Column

BINS = 2, 8  # an ordered column is cut at its median, and into eighths
EPOCH_SECONDS = 1e9, 3e9  # numbers in this range may be times, from 2001 to 2065
MOST_LEVELS = 8  # of a text column, in a joint score
MOST_REGRESSORS = 250
JOINT_ROWS = 50_000  # to which a joint score is fitted, from each half
PENALTY = 10.0


def views(column: Column) -> list[Ints]:
    """Ways to group the rows: by the column's own values, by ranges of them, and by the parts of a date."""
    if isinstance(column, Coded):
        ranks = np.argsort(np.argsort(np.array(column.names, dtype=object)))[column.codes]
    else:
        ranks = np.unique(column, return_inverse=True)[1]
    repeats = ranks.max() < max(len(ranks) / 2, min(BINS))
    return [*([ranks] if repeats else []), *ranges(ranks), *_calendar(column)]


def ranges(ranks: Ints) -> Iterator[Ints]:
    counts = np.bincount(ranks)
    quantiles = (np.cumsum(counts) - counts / 2) / len(ranks)
    for bins in BINS:
        if bins < len(counts):
            yield (quantiles * bins).astype(int)[ranks]


def _calendar(column: Column) -> Iterator[Ints]:
    """The hour, the weekday, the month, and the order in time. Day and month may stand in either order."""
    import pandas as pd

    if isinstance(column, Coded):
        if not any(map(str.isdigit, column.names[0])):
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pandas remarks on how it reads each order
            if pd.isna(pd.to_datetime(column.names[0], errors="coerce", utc=True)):
                return
            readings = [pd.to_datetime(column.names, errors="coerce", utc=True, dayfirst=day) for day in (False, True)]
        times = max(readings, key=lambda reading: reading.notna().sum())[column.codes]
    elif EPOCH_SECONDS[0] < column.min() and column.max() < EPOCH_SECONDS[1]:
        times = pd.to_datetime(column, unit="s")
    else:
        return
    for part in (times.hour, times.day_of_week, times.month):
        yield part.fillna(0).to_numpy(dtype=int)
    yield from ranges(np.unique(times.asi8, return_inverse=True)[1])


def joint_scores(columns: Mapping[str, Column], response: Floats) -> Iterator[Floats]:
    """Predictions of the response from all the columns, and from their products too. Each half predicts the other."""
    singles = [regressor for column in columns.values() for regressor in _regressors(column)][:MOST_REGRESSORS]
    if len(columns) < 2 or len(singles) < 2:
        return
    pairs = list(combinations(range(len(singles)), 2))
    yield _cross_fitted(singles, [], response)
    if len(singles) + len(pairs) <= MOST_REGRESSORS:
        yield _cross_fitted(singles, pairs, response)


def _regressors(column: Column) -> Iterator[Floats]:
    """Standardised, with an empty cell at the mean."""
    if isinstance(column, Coded):
        levels = range(1, len(column.names)) if len(column.names) <= MOST_LEVELS else ()
        plain = [1.0 * (column.codes == level) for level in levels]
    else:
        plain = [column]
    for values in plain:
        known = values[np.isfinite(values)]
        if len(known) and np.ptp(known):
            yield np.nan_to_num((values - known.mean()) / known.std(), posinf=0, neginf=0)


def _cross_fitted(singles: list[Floats], pairs: list[tuple[int, int]], response: Floats) -> Floats:
    scores = np.zeros(len(response))
    halves = np.array_split(np.random.default_rng(0).permutation(len(response)), 2)
    for fitting, predicting in (halves, halves[::-1]):
        design = np.array(list(_terms(singles, pairs, fitting[:JOINT_ROWS])))
        gram = design @ design.T + PENALTY * np.eye(len(design))
        coefficients = np.linalg.solve(gram, design @ response[fitting[:JOINT_ROWS]])
        scores[predicting] = sum(map(np.multiply, coefficients, _terms(singles, pairs, predicting)))
    return scores


def _terms(singles: list[Floats], pairs: list[tuple[int, int]], rows: Ints) -> Iterator[Floats]:
    own = [single[rows] for single in singles]
    yield from own
    yield from (own[first] * own[second] for first, second in pairs)
