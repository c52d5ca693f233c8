"""CFAR and clustering on a map of power, by range and speed. Both axes wrap round, as an FFT's do."""

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf


@Leaf
def _add(target: Array, source: Array) -> None:
    for at in range(len(target)):
        target[at] += source[at]


@Leaf
def _count_below(counts: Array, source: Array, levels: Array) -> None:
    for at in range(len(counts)):
        counts[at] += np.float32(source[at] < levels[at])


@Kernel
def _wrapped(power: Array, reach: int) -> Array:
    rows, columns = power.shape
    padded = np.empty((rows + 2 * reach, columns + 2 * reach), np.float32)
    for row in range(len(padded)):
        source, target = power[(row - reach) % rows], padded[row, reach:]
        for column in range(columns):
            target[column] = source[column]
        for column in range(reach):
            padded[row, column], target[columns + column] = source[columns - reach + column], source[column]
    return padded


@Kernel
def averaging_cfar(power: Array, guard: int, reach: int, factor: float, hits: Array) -> None:
    """The ring of training cells is summed in bands, since subtracting the guard cells would lose a faint floor."""
    (rows, columns), padded = hits.shape, _wrapped(power, reach)
    sides, whole = np.zeros((len(padded), columns), np.float32), np.zeros((len(padded), columns), np.float32)
    for row in range(len(padded)):
        for shift in range(2 * reach + 1):
            _add(sides[row] if abs(shift - reach) > guard else whole[row], padded[row, shift : shift + columns])
        _add(whole[row], sides[row])
    total = np.empty(columns, np.float32)
    for row in range(rows):
        total[:] = 0
        for shift in range(2 * reach + 1):
            _add(total, whole[row + shift] if abs(shift - reach) > guard else sides[row + shift])
        own = padded[row + reach, reach:]
        for column in range(columns):
            hits[row, column] = own[column] > np.float32(factor) * total[column]


@Kernel
def ordered_cfar(power: Array, guard: int, reach: int, factor: float, rank: int, hits: Array) -> None:
    """A cell beats the factor times the training cell of this rank exactly if so many lie below its own share."""
    (rows, columns), padded = hits.shape, _wrapped(power, reach)
    counts, levels = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for row in range(rows):
        for column in range(columns):
            counts[column], levels[column] = 0, padded[row + reach, column + reach] / factor
        for down in range(2 * reach + 1):
            for across in range(2 * reach + 1):
                if max(abs(down - reach), abs(across - reach)) > guard:
                    _count_below(counts, padded[row + down, across : across + columns], levels)
        for column in range(columns):
            hits[row, column] = counts[column] >= rank


@Kernel
def clusters(power: Array, hits: Array, found: Array) -> int:
    """For each group of touching hits: its centre of power, and its peak. It clears the hits, and counts the groups."""
    (rows, columns), count = hits.shape, 0
    waiting = np.empty((hits.sum(), 2), np.int64)
    for first in np.flatnonzero(hits):
        waiting[0, 0], waiting[0, 1], size = first // columns, first % columns, 1
        if not hits[waiting[0, 0], waiting[0, 1]]:
            continue
        hits[waiting[0, 0], waiting[0, 1]] = False
        total = down = across = peak = 0.0
        while size:
            size -= 1
            row, column = waiting[size, 0], waiting[size, 1]
            own = float(power[row % rows, column % columns])
            total, down, across, peak = total + own, down + own * row, across + own * column, max(peak, own)
            for i in range(row - 1, row + 2):
                for j in range(column - 1, column + 2):
                    if hits[i % rows, j % columns]:
                        hits[i % rows, j % columns], waiting[size, 0], waiting[size, 1] = False, i, j
                        size += 1
        found[count, 0], found[count, 1], found[count, 2] = down / total, across / total, peak
        count += 1
    return count
