"""The backup against a supervisor who sees only states. It has no closed form, so each state solves a small program."""

import math
from typing import Any

import numpy as np

from optdeceive.core.compiled import Array, Kernel, Leaf

GAP = 1e-12  # nats
ROUNDS = 300
SHRINK = 0.03  # of the barrier's weight, beside the gap. It never rises, since that can cycle


@Kernel
def blend(
    structure: Any, signals: Any, discount: float, gains: Array, values: Array, backed: Array, policy: Array,
    low: int, high: int,
) -> None:  # fmt: skip
    """For some states, the last first: maximise scores · π − KL(π P ‖ q)."""
    (first, indptr, indices, data), (begins, emit_ptr, emit_at, emit_data, log_usual) = structure, signals
    for state in range(high - 1, low - 1, -1):
        begin, count = int(first[state]), int(first[state + 1]) - int(first[state])
        scores, emits = np.empty(count), np.zeros((count, begins[state + 1] - begins[state]))
        for action in range(count):
            ahead = 0.0
            for k in range(indptr[begin + action], indptr[begin + action + 1]):
                ahead += data[k] * values[indices[k]]
            scores[action] = gains[begin + action] + discount * ahead
            for k in range(emit_ptr[begin + action], emit_ptr[begin + action + 1]):
                emits[action, emit_at[k] - begins[state]] = emit_data[k]
        most = scores.max()
        usual = log_usual[begins[state] : begins[state + 1]]
        backed[state] = most + _interior_point(scores - most, emits, usual, policy[begin : begin + count])


@Kernel
def _interior_point(scores: Array, emits: Array, log_usual: Array, policy: Array) -> float:
    """Primal-dual steps, until no action's slope is more than GAP above the policy's own. That is the value."""
    count, signals = emits.shape
    work, system, chances = np.empty((4, count)), np.empty((count, count)), np.empty(signals)
    slopes, duals, move, level = work[0], work[1], work[2], work[3]
    policy[:] = 1 / count
    value, centre = 0.0, math.inf
    for turn in range(ROUNDS):
        slopes[:] = scores
        for signal in range(signals):
            chance = 0.0
            for action in range(count):
                chance += policy[action] * emits[action, signal]
            ratio, chances[signal] = math.log(chance) - log_usual[signal], chance
            for action in range(count):
                slopes[action] -= emits[action, signal] * ratio
        value, steepest = 0.0, -math.inf
        for action in range(count):
            value, steepest = value + policy[action] * slopes[action], max(steepest, slopes[action])
        if steepest - value <= GAP:
            break
        centre = min(centre, SHRINK * (steepest - value) / count)  # at the centre itself, the gap is below count × it
        if turn == 0:
            duals[:] = 2 * steepest - value - slopes
        for action in range(count):
            for other in range(action + 1):
                curvature = 0.0
                for signal in range(signals):
                    curvature += emits[action, signal] * emits[other, signal] / chances[signal]
                system[action, other] = curvature
            system[action, action] = system[action, action] * (1 + 1e-14) + duals[action] / policy[action]
            move[action], level[action] = slopes[action] - value + centre / policy[action], 1.0
        _solve_both(system, move, level)
        balance, length = move.sum() / level.sum(), 1.0
        for action in range(count):
            move[action] -= balance * level[action]
            if move[action] * length < -0.995 * policy[action]:
                length = -0.995 * policy[action] / move[action]
        for action in range(count):
            aimed = (centre - duals[action] * move[action]) / policy[action]
            duals[action] = max(duals[action] + length * (aimed - duals[action]), 0.005 * duals[action])
            policy[action] += length * move[action]
        policy /= policy.sum()
    return value


@Leaf
def _solve_both(system: Array, one: Array, other: Array) -> None:
    """In place, by elimination in the lower triangle of a positive definite matrix."""
    count = len(one)
    for pivot in range(count):
        for row in range(pivot + 1, count):
            factor = system[row, pivot] / system[pivot, pivot]
            one[row] -= factor * one[pivot]
            other[row] -= factor * other[pivot]
            for column in range(pivot + 1, row + 1):
                system[row, column] -= factor * system[column, pivot]
    for pivot in range(count - 1, -1, -1):
        for row in range(pivot + 1, count):
            one[pivot] -= system[row, pivot] * one[row]
            other[pivot] -= system[row, pivot] * other[row]
        one[pivot] /= system[pivot, pivot]
        other[pivot] /= system[pivot, pivot]
