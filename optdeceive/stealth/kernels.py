"""The recursions over the horizon."""

import math

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf


@Leaf
def _reflect(array: Array, row: int, begin: int) -> None:
    """Gather a row's entries from `begin` on into its diagonal one, by a reflection of the columns."""
    pivot, width, size = array[row, row], array.shape[1], 0.0
    for column in range(begin, width):
        size += array[row, column] * array[row, column]
    if size > 1e-300:
        length = -math.copysign(math.sqrt(size + pivot * pivot), pivot)
        head = pivot - length
        for other in range(row + 1, len(array)):
            share = head * array[other, row]
            for column in range(begin, width):
                share += array[row, column] * array[other, column]
            share /= length * head
            array[other, row] += share * head
            for column in range(begin, width):
                array[other, column] += share * array[row, column]
        array[row, row] = length
    for column in range(begin, width):
        array[row, column] = 0.0


@Leaf
def _settled(before: Array, after: Array) -> bool:
    """Whether only rounding, and the signs of the columns, tell two roots apart."""
    for row in range(len(before)):
        change = length = 0.0
        for column in range(row + 1):
            change += abs(abs(before[row, column]) - abs(after[row, column]))
            length += abs(after[row, column])
        if change > 2e-15 * length:
            return False
    return True


@Kernel
def riccati(forms: Array, watched: Array, chosen: Array, seen: int, fading: Array, roots: Array, gains: Array) -> None:
    """The square-root recursion of P′ = F (P⁻¹ + DᵀD)⁻¹ Fᵀ + M Mᵀ, and its gains F P Dᵀ (I + D P Dᵀ)⁻¹.

    A form has the rows [D 0; F M], with `watched` rows of D. Each row keeps its own relative accuracy. The states
    from `seen` on are in units that shrink by `fading`, so what enters them from outside does too.
    """
    size, sensors = roots.shape[1], gains.shape[2]
    array = np.zeros((forms.shape[1], forms.shape[2]))
    for t in range(len(chosen)):
        form, count, root = forms[chosen[t]], watched[chosen[t]], roots[t]
        rows, width = count + size, forms.shape[2]
        work = array[:rows, :width]
        for row in range(rows):
            outside = fading[t] if row - count >= seen else 1.0
            for column in range(count + size):
                work[row, column] = 1.0 if column == row < count else 0.0
            for inner in range(size):
                entry = form[row, inner] * (outside if inner < seen else 1.0)
                for column in range(inner + 1):
                    work[row, count + column] += entry * root[inner, column]
            for column in range(size, width - count):
                work[row, count + column] = form[row, column] * outside
        for row in range(rows):
            _reflect(work, row, max(row + 1, count))
        for row in range(size):
            for column in range(row + 1):
                roots[t + 1, row, column] = work[count + row, count + column]
            for column in range(min(count, sensors) - 1, -1, -1):
                gain = work[count + row, column]
                for later in range(column + 1, count):
                    gain -= gains[t, row, later] * work[later, column]
                gains[t, row, column] = gain / work[column, column]
        if len(forms) == 1 and seen == size and _settled(root, roots[t + 1]):
            for later in range(t + 1, len(chosen)):
                for row in range(size):
                    for column in range(size):
                        roots[later + 1, row, column] = roots[t + 1, row, column]
                    for column in range(sensors):
                        gains[later, row, column] = gains[t, row, column]
            return


@Kernel
def propagate(maps: Array, states: Array, backwards: bool) -> None:
    """Add each state's rows, through that step's map, to the next; or backwards through its transpose."""
    size = maps.shape[1]
    for step in range(len(maps)):
        t = len(maps) - 1 - step if backwards else step
        for row in range(states.shape[1]):
            for i in range(size):
                if backwards:
                    entry = states[t + 1, row, i]
                    for j in range(size if abs(entry) > 1e-290 else 0):
                        states[t, row, j] += entry * maps[t, i, j]
                else:
                    for j in range(size):
                        states[t + 1, row, i] += maps[t, i, j] * states[t, row, j]
