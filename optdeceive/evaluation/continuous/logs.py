"""Logs of numeric states and actions, in standard units, and how far from them a step lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Mask
from optdeceive.evaluation.episodes import Episodes
from optdeceive.io.table import Table

WAVES = 200  # random features
LANDMARKS, PROBES = 8_000, 2_000
REMOTE = 1.5  # times the distance within which 99.5% of the logs' own steps have a neighbour
WILD = 100  # times the range of 98% of a column's values


def components(table: Table, names: Sequence[str]) -> Floats:
    """A wild value, such as a sensor's −9999, would set the units, and squeeze all the others into a point."""
    found = np.column_stack([table.numbers(name) for name in names])
    low, high = np.quantile(found, [0.01, 0.99], axis=0, method="nearest")
    for row, at in np.argwhere((high > low) & (np.abs(found - low) > WILD * (high - low)))[:1].tolist():
        cause = f"{found[row, at]:g} is far outside the usual {low[at]:.4g} to {high[at]:.4g}"
        raise table.error(row, names[at], cause, "Correct it, leave its episode out, or take the column's logarithm.")
    return found


@dataclass(frozen=True, eq=False)
class Steps:
    episodes: Episodes
    states: Floats
    actions: Floats

    def __post_init__(self) -> None:
        numbers = len(self.states) * (WAVES + 2 * (self.states.shape[1] + self.actions.shape[1]))
        limits.require_within(numbers, limits.LEARNED_NUMBERS, "steps × features", "Use a sample of the episodes.")

    @cached_property
    def scales(self) -> tuple[Floats, Floats]:
        """The means and the standard deviations, of the states' components and then the actions'."""
        both = np.hstack([self.states, self.actions])
        return both.mean(axis=0), np.where((spreads := both.std(axis=0)) > 1e-12 * np.abs(both).max(axis=0), spreads, 1)

    def standard(self, states: Floats, actions: Floats) -> Floats:
        return (np.hstack([states, actions]) - self.scales[0]) / self.scales[1]

    @cached_property
    def own(self) -> Floats:
        return self.standard(self.states, self.actions)

    def features(self, standard: Floats) -> Floats:
        """A constant, the components, their squares, and random Fourier features."""
        random, size = np.random.default_rng(0), standard.shape[1]
        waves = random.standard_normal((size, WAVES)) * np.geomspace(0.5, 2, WAVES) / size**0.5
        angles = (standard @ waves + random.uniform(0, 2 * np.pi, WAVES)).astype(np.float32)
        return np.hstack([np.ones((len(standard), 1)), standard, standard**2 / 2, np.cos(angles)])

    def _distances(self, standard: Floats) -> Any:
        """To the nearest of some steps from one half of the episodes."""
        marks = self._some(self.episodes.halves.repeat(self.episodes.lengths) == 0, LANDMARKS)
        squares = (np.square(marks).sum(axis=1) - 2 * standard.astype(np.float32) @ marks.T).min(axis=1)
        return np.sqrt(np.maximum(squares + np.square(standard).sum(axis=1), 0))

    def _some(self, rows: Mask, most: int) -> Any:
        return self.own[np.random.default_rng(0).permutation(np.flatnonzero(rows))[:most]].astype(np.float32)

    @cached_property
    def _radius(self) -> float:
        others = self._some(self.episodes.halves.repeat(self.episodes.lengths) == 1, PROBES)
        return REMOTE * float(np.quantile(self._distances(others), 0.995)) + 0.01

    @cached_property
    def _habit(self) -> Any:
        """The logged actions' linear fit on the states."""
        states, actions = np.hsplit(self.own, [self.states.shape[1]])
        return np.linalg.lstsq(states, actions)[0]

    def reacting(self, rows: Any, states: Floats) -> Floats:
        """The actions of these rows, as that habit would change them in other states."""
        state_units, action_units = np.split(self.scales[1], [states.shape[1]])
        return self.actions[rows] + (states - self.states[rows]) / state_units @ self._habit * action_units

    def _views(self, standard: Floats) -> Floats:
        """The components, and how far each action is from that habit."""
        states, actions = np.hsplit(standard, [self.states.shape[1]])
        return np.hstack([standard, actions - states @ self._habit])

    @cached_property
    def _ranges(self) -> tuple[Floats, Floats]:
        low, high = np.quantile(self._views(self.own), [0.0005, 0.9995], axis=0)
        return low - (room := 0.05 * (high - low) + 1e-3), high + room

    def beyond_share(self, standard: Floats) -> float:
        """The share of these steps whose action lies beyond all logged ones, less what the logs' own policy gives."""
        size = self.states.shape[1]
        logged = self._views(self.own)[:, size:]
        views = self._views(standard)[:, size:]
        beyond = ((views < logged.min(axis=0)) | (views > logged.max(axis=0))).any(axis=1)
        return max(float(beyond.mean()) - 2 * views.shape[1] / len(views), 0.0)

    def remote_share(self, standard: Floats, weights: Floats) -> float:
        """The weighted share of these steps that lie far from all logged ones."""
        drawn = np.random.default_rng(0).choice(len(weights), PROBES, p=weights / weights.sum())
        steps, (low, high) = standard[drawn].clip(-1e6, 1e6), self._ranges
        outside = ((views := self._views(steps)) < low) | (views > high)  # among many components, distance hides one
        return float(np.mean(outside.any(axis=1) | (self._distances(steps) > self._radius)))
