"""Compiled loops for large processes. Import this only when one is needed: loading numba takes a third of a second.

Indices are unsigned, which spares each access a test for negatives.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from optdeceive.core.compiled import Array

ONE = np.uint64(1)
NEAR, SHORT = np.uint64(4096), 16  # the incomplete factorisation skips far or long rows, which cost more than they gain
kernel = njit(cache=True, nogil=True, error_model="numpy")
vectorised = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def exponentiate(x: Array) -> None:
    """Overwrite x ≤ 0 with exp(x). Unlike calls to libm, this vectorises."""
    for i in range(len(x)):
        value = max(x[i], -700.0)
        twos = np.floor(value * 1.4426950408889634 + 0.5)
        rest = value - twos * 0.693147180369123816490 - twos * 1.90821492927058770002e-10  # log 2, in two parts
        series = 1.0
        for order in range(13, 0, -1):
            series = 1 + series * rest * (1 / order)
        x[i] = series * np.int64((np.int64(twos) + 1023) << 52).view(np.float64) * (value > -700)


@njit(cache=True, forceinline=True)
def _expected(indptr: Array, indices: Array, data: Array, pair: Any, values: Array) -> float:
    total, k, stop = 0.0, np.uint64(indptr[pair]), np.uint64(indptr[pair + ONE])
    while k < stop:  # a range would be unrolled, which is slower on rows this short
        total += data[k] * values[indices[k]]
        k += ONE
    return total


@kernel
def _score(structure: Any, discount: float, rewards: Array, values: Array, low: int, high: int, found: Any) -> None:
    """For some states: Q = r + γ P V, its maximum, and the first pair that has it."""
    (first, indptr, indices, data), (scores, most, choices) = structure, found
    for state in range(low, high):
        best, choice, pair, end = -np.inf, np.uint64(first[state]), np.uint64(first[state]), first[state + ONE]
        while pair < end:
            scores[pair] = score = rewards[pair] + discount * _expected(indptr, indices, data, pair, values)
            # Without a branch, the cache misses of successive pairs overlap.
            best, choice = max(best, score), max(choice, pair * np.uint64(score > best))
            pair += ONE
        most[state], choices[state] = best, choice


@kernel
def soft_backup(
    structure: Any, layers: Array, discount: float, rewards: Array, values: Array, backed: Array, policy: Array
) -> None:
    """One backup, last layer first. If `backed` is `values`, that solves a process with a horizon."""
    first, choices = structure[0], np.empty(len(backed), dtype=np.uint32)
    for layer in range(len(layers) - 1, 0, -1):
        low, high = layers[layer - 1], layers[layer]
        _score(structure, discount, rewards, values, low, high, (policy, backed, choices))
        for state in range(low, high):
            pair, end, most = np.uint64(first[state]), np.uint64(first[state + ONE]), backed[state]
            while pair < end:
                policy[pair] -= most
                pair += ONE
        exponentiate(policy[first[low] : first[high]])
        for state in range(low, high):
            pair, end, total = np.uint64(first[state]), np.uint64(first[state + ONE]), 0.0
            while pair < end:
                total += policy[pair]
                pair += ONE
            pair, share = np.uint64(first[state]), 1 / total
            while pair < end:
                policy[pair] *= share
                pair += ONE
            backed[state] += math.log(total)


@kernel
def hard_backup(
    structure: Any, layers: Array, discount: float, rewards: Array, values: Array, beta: float, reference: Array,
    backed: Array, choices: Array, scores: Array,
) -> None:  # fmt: skip
    """As soft_backup, but with the maximum, and with the reference acting instead with chance beta."""
    first = structure[0]
    for layer in range(len(layers) - 1, 0, -1):
        low, high = layers[layer - 1], layers[layer]
        _score(structure, discount, rewards, values, low, high, (scores, backed, choices))
        for state in range(low, high if beta else low):
            total = 0.0
            for pair in range(first[state], first[state + ONE]):
                total += reference[pair] * scores[pair]
            backed[state] += beta * (total - backed[state])


@kernel
def sweep(structure: Any, discount: float, rewards: Array, values: Array) -> None:
    """Gauss-Seidel maximisation in place, down the states and up again. On a map, one pass carries news all across."""
    first, indptr, indices, data = structure
    size = len(values)
    for step in range(2 * size):
        state, best = np.uint64(size - 1 - step if step < size else step - size), -np.inf
        for pair in range(first[state], first[state + ONE]):
            best = max(best, rewards[pair] + discount * _expected(indptr, indices, data, pair, values))
        values[state] = best


@kernel
def pack(structure: Any, discount: float, choices: Array, packed: Array, columns: Array, weights: Array) -> None:
    """Update γ P for a deterministic policy, whose rows are padded to one width. `packed` is the policy held so far."""
    _, indptr, indices, data = structure
    for state in range(len(choices)):
        if packed[state] != choices[state]:
            packed[state] = pair = choices[state]
            for slot in range(len(columns)):
                k = indptr[pair] + slot
                real = k < indptr[pair + 1]
                columns[slot, state] = indices[k] if real else state
                weights[slot, state] = discount * data[k] if real else 0.0


@kernel
def split(structure: Any, discount: float, policy: Array, lower: Any, upper: Any, pivots: Array, excess: Array) -> None:
    """Write I − γ P_π as pivots · (I − lower − upper + excess), with the pivots of an incomplete LU factorisation."""
    first, indptr, indices, data = structure
    (lower_ptr, lower_at, lower_data), (upper_ptr, upper_at, upper_data) = lower, upper
    sums, met = np.zeros(len(pivots)), np.empty(len(pivots) + 1, dtype=np.uint32)
    below, above = np.uint64(0), np.uint64(0)
    lower_ptr[0] = upper_ptr[0] = 0
    for state in range(np.uint64(len(pivots))):
        count = np.uint64(0)
        for pair in range(first[state], first[state + ONE]):
            share, k, stop = discount * policy[pair], np.uint64(indptr[pair]), np.uint64(indptr[pair + ONE])
            while share > 1e-150 and k < stop:
                met[count] = column = indices[k]
                count += np.uint64(sums[column] == 0)
                sums[column] += share * data[k] + 1e-300
                k += ONE
        pivot = diagonal = 1 - sums[state]
        for at in range(count):
            column = met[at]
            if (column < state) & (state < column + NEAR):
                begin, end = upper_ptr[column], upper_ptr[column + ONE]
                for back in range(begin, end if end - begin <= SHORT else begin):
                    pivot -= sums[column] * upper_data[back] * (upper_at[back] == state)
        pivots[state], excess[state] = pivot, diagonal / pivot - 1
        for at in range(count):  # writes to both triangles, and advances in one: there is no branch to mispredict
            lower_at[below] = upper_at[above] = column = met[at]
            lower_data[below] = upper_data[above] = sums[column] / pivot
            below += np.uint64(column < state)
            above += np.uint64(column > state)
            sums[column] = 0
        lower_ptr[state + ONE], upper_ptr[state + ONE] = below, above


@kernel
def substitute(triangle: Any, is_upper: bool, transposed: bool, x: Array) -> None:
    """Overwrite x with (I − triangle)⁻¹ x, or with its transpose's."""
    indptr, indices, data = triangle
    for step in range(len(x)):
        row = np.uint64(len(x) - 1 - step if is_upper != transposed else step)
        k, stop, own = np.uint64(indptr[row]), np.uint64(indptr[row + ONE]), x[row]
        while transposed and k < stop:
            x[indices[k]] += data[k] * own
            k += ONE
        while k < stop:
            own += data[k] * x[indices[k]]
            k += ONE
        x[row] = own


@vectorised
def _dot(x: Array, y: Array) -> float:
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@vectorised
def _step(x: Array, residual: Array, length: float, direction: Array, image: Array) -> float:
    total, factor = x.dtype.type(0), x.dtype.type(length)
    for i in range(len(x)):
        x[i] += factor * direction[i]
    for i in range(len(x)):
        residual[i] -= factor * image[i]
        total += residual[i] * residual[i]
    return total


@vectorised
def _apply(padded: Any, triangles: Any, x: Array, out: Array, scratch: Array) -> None:
    """The product with a preconditioned I − γ P, which is given in one of two forms."""
    if padded is not None:
        columns, weights, shift = padded
        total = x.dtype.type(0)
        for i in range(len(x)):
            total += x[i]
        lift = x.dtype.type(shift * total / len(x))  # moves the eigenvalue of the constant vector from 1 − γ to 1
        for i in range(len(x)):
            out[i] = x[i] + lift
        for slot in range(len(columns)):
            at, weight = columns[slot], weights[slot]
            for i in range(len(x)):
                out[i] -= weight[i] * x[at[i]]
    if triangles is not None:  # between its two triangular factors, at the cost of one product (Eisenstat's trick)
        left, right, excess, transposed = triangles
        for i in range(len(x)):
            scratch[i] = x[i]
        substitute(right, not transposed, transposed, scratch)
        for i in range(len(x)):
            out[i] = x[i] + (excess[i] - 1) * scratch[i]
        substitute(left, transposed, transposed, out)
        for i in range(len(x)):
            out[i] += scratch[i]


@vectorised
def bicgstab(padded: Any, triangles: Any, work: Array, scalars: Array, target: float, rounds: int) -> float:
    """Continue BiCGSTAB for some rounds, and return the squared norm of the preconditioned residual."""
    x, residual, shadow, direction, image, second = work[0], work[1], work[2], work[3], work[4], work[5]
    rho, alpha, omega = scalars[0], scalars[1], scalars[2]
    error = _dot(residual, residual)
    for _ in range(rounds):
        if not error > target:
            break
        previous, rho = rho, _dot(shadow, residual)
        beta, damping = x.dtype.type(rho / previous * alpha / omega), x.dtype.type(omega)
        for i in range(len(x)):
            direction[i] = residual[i] + beta * (direction[i] - damping * image[i])
        _apply(padded, triangles, direction, image, work[6])
        alpha = rho / _dot(shadow, image)
        error = _step(x, residual, alpha, direction, image)
        if error > target:
            _apply(padded, triangles, residual, second, work[6])
            omega = _dot(second, residual) / _dot(second, second)
            error = _step(x, residual, omega, residual, second)
    scalars[0], scalars[1], scalars[2] = rho, alpha, omega
    return error
