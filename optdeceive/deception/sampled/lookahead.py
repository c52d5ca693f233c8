"""A quadratic guess at the cost to go, so that resampling favours the rollouts that will turn out cheap.

Linear dynamics and quadratic costs are fitted to recorded steps, and the Riccati recursion runs back through them.
The guess only steers: a poor one adds variance, and no bias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.threads import limited_to

MOST_COMPONENTS = 24  # the fit has half their square in terms
PUSH, TRUSTED = 3, 5  # standard deviations
MOST_RECORDED = 3_000  # steps × components


class Step(NamedTuple):
    """One step of some rollouts. States have a row for each component, and `focus` says which rollouts matter."""

    before: Floats
    after: Floats
    costs: Floats
    focus: Floats

    def in_focus(self) -> "Step":
        """Without the rollouts that don't matter, such as forbidden ones, and with a focus that adds up to 1."""
        kept = Step(*(part[..., self.focus > 0] for part in self))
        return kept._replace(focus=kept.focus / kept.focus.sum())


class Guess(NamedTuple):
    """The cost to go over λ is ½ |roots d|² + slope · d, where d is the state less the centre."""

    centre: Floats
    roots: Floats
    slope: Floats

    @np.errstate(invalid="ignore", over="ignore")
    def at(self, states: Floats) -> Floats:
        """Without BLAS, whose rounding may depend on its threads. Forbidden rollouts may hold anything."""
        parts = np.einsum("rc,cn->rn", np.vstack([self.slope, self.roots]), states - self.centre[:, None])
        return np.nan_to_num(parts[0] + np.square(parts[1:]).sum(axis=0) / 2, nan=1e100).clip(-1e100, 1e100)


def guesses(record: Sequence[Step], weight: float) -> list[Guess]:
    """One for each step. The last step of the record is the final cost."""
    size = len(record[0].before)
    found = [Guess(np.zeros(size), np.zeros((0, size)), np.zeros(size))]
    with limited_to(1), np.errstate(all="ignore"):
        for step in reversed(record):
            found.append(_backed_up(step, found[-1], weight))
    return found[:0:-1]


def _backed_up(step: Step, later: Guess, weight: float) -> Guess:
    nothing = Guess(later.centre, later.roots[:0], 0 * later.slope)
    before, after, costs, focus = step.in_focus()
    if not (allowed := np.isfinite(costs)).any():
        return nothing
    costs = np.where(allowed, costs, costs[allowed].max() + 3 * weight) / weight
    focus = focus + 0.02 / len(focus)
    centre, whiten = _whitening(before, focus := focus / focus.sum())
    z = whiten @ (before - centre[:, None])
    # The next state is mean + moves z + noise.
    ahead = np.where(allowed, after, before) - later.centre[:, None]
    mean, moves = ahead @ focus, (ahead * focus) @ z.T
    noise = ahead - mean[:, None] - moves @ z
    curvature = later.roots.T @ later.roots
    softened = np.eye(len(mean)) + curvature @ (noise * focus) @ noise.T
    own_curvature, own_slope = _quadratic(z, costs, focus)
    if not (np.isfinite(softened).all() and np.isfinite(own_curvature).all()):
        return nothing
    *curvature, slope = np.linalg.lstsq(softened, np.column_stack([curvature, later.slope]), rcond=1e-15)[0].T
    values, vectors = np.linalg.eigh(own_curvature + moves.T @ curvature @ moves)
    slope = own_slope + moves.T @ (np.dot(curvature, mean) + slope)
    values = np.maximum(values, (np.abs(slope @ vectors) - PUSH) / TRUSTED)  # so that its least is not far off
    kept = values > 1e-3
    return Guess(centre, (vectors[:, kept] * np.sqrt(values[kept])).T @ whiten, slope @ whiten)


def _whitening(states: Floats, focus: Floats) -> tuple[Floats, Floats]:
    """The mean, and the matrix that leaves the directions in which the states vary, each with variance 1."""
    offsets = states - (centre := states @ focus)[:, None]
    spreads = np.sqrt(offsets**2 @ focus)
    scales = np.nan_to_num((spreads > 1e-6 * np.abs(centre)) / spreads)
    scaled = np.nan_to_num(offsets * scales[:, None])
    values, vectors = np.linalg.eigh((scaled * focus) @ scaled.T)
    return centre, (vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])).T * scales


def _quadratic(z: Floats, costs: Floats, focus: Floats) -> tuple[Floats, Floats]:
    """The Hessian and the gradient of a weighted least-squares fit."""
    upper, curvature = np.triu_indices(len(z)), np.zeros((len(z), len(z)))
    if not np.ptp(costs):
        return curvature, np.zeros(len(z))
    terms = np.vstack([np.ones(len(costs)), z, z[upper[0]] * z[upper[1]]]) * (root := np.sqrt(focus))
    fitted = np.linalg.solve(terms @ terms.T + 1e-6 * np.eye(len(terms)), terms @ (root * (costs - costs @ focus)))
    curvature[upper] = fitted[len(z) + 1 :]
    return curvature + curvature.T, fitted[1 : len(z) + 1]
