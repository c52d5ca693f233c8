"""The constraints of a mask, as families of smooth rows that must be at most 0. The row of (k, j) has the key k K + j.

A slack is divided by its multiplier. That leaves a row that is nearly linear, and finite where the multiplier is not.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.masking.agent import Agent, Point

TOP = 2  # rows that a scan offers for each probe, as the source and as the sink
SEPARATION = 1e-7  # of the limit, by which a response that ranks higher must be out of reach


class Scan(NamedTuple):
    keys: Ints
    values: Floats
    worst: Floats  # of each source


def highest(agent: Agent, block: Callable[[Ints, Ints], Floats], first_free: int = 0) -> Scan:
    """The highest few entries in each row and column of a matrix over the pairs, which is never held whole."""
    count, found, worst = len(agent), [], []
    every = np.arange(count)
    for piece in agent.pieces(every):
        values = block(piece, every)
        values[np.arange(len(piece)), piece] = -np.inf
        values[piece < first_free, :first_free] = -np.inf
        worst.append(values.max(axis=1))
        found.append(_tops(np.ascontiguousarray(values.T), every, piece * count))
        found.append(_tops(values, piece * count, every))
    keys, values = (np.concatenate(part[::2]) for part in zip(*found, strict=True))
    best = np.argsort(-values, axis=0)[:TOP]  # of each column, over all the pieces
    found[::2] = [(np.take_along_axis(keys, best, 0), np.take_along_axis(values, best, 0))] * len(worst)
    keys, values = (np.concatenate([array.ravel() for array in part]) for part in zip(*found, strict=True))
    keys, first = np.unique(keys[values > -np.inf], return_index=True)
    return Scan(keys, values[values > -np.inf][first], np.concatenate(worst))


def _tops(values: Floats, row_keys: Ints, column_keys: Ints) -> tuple[Ints, Floats]:
    """This overwrites what it takes."""
    rows, keys, tops = np.arange(len(values)), [], []
    for _ in range(TOP):
        columns = values.argmax(axis=1)
        keys.append(row_keys + column_keys[columns])
        tops.append(values[rows, columns])
        values[rows, columns] = -np.inf
    return np.array(keys), np.array(tops)


class Rows(ABC):
    @abstractmethod
    def scan(self, sources: Point, sinks: Point, first_free: int) -> Scan:
        """The rows that are nearest to binding, for the sources' responses against the sinks'."""

    @abstractmethod
    def hold(self, point: Point, worst: Floats) -> bool:
        """Whether a scan's worst values are within the tolerance."""

    @abstractmethod
    def linearised(self, point: Point, keys: Ints) -> tuple[Floats, Sparse]:
        """The values and the Jacobian."""

    @abstractmethod
    def pull(self, own: Point, others: Point, keys: Ints, weights: Floats) -> Floats:
        """The gradient of a weighted sum of rows by each response, taken at `own` while the rest stay at `others`."""

    @abstractmethod
    def every(self, count: int) -> Ints:
        """All keys, among so many probes."""


class PairRows(Rows):
    @abstractmethod
    def block(self, sources: Point, sinks: Point, k: Ints, j: Ints) -> Floats:
        """The values of all these sources against all these sinks."""

    @abstractmethod
    def terms(self, sources: Point, sinks: Point, k: Ints, j: Ints) -> tuple[Floats, Floats, Floats]:
        """For each pair: the value, and its gradients by the source's response and by the sink's."""

    def scan(self, sources: Point, sinks: Point, first_free: int) -> Scan:
        return highest(sources.agent, lambda k, j: self.block(sources, sinks, k, j), first_free)

    def linearised(self, point: Point, keys: Ints) -> tuple[Floats, Sparse]:
        count, goods = point.responses.shape
        pair = np.divmod(keys, count)
        values, *gradients = self.terms(point, point, *pair)
        columns = np.hstack([goods * probes[:, None] + np.arange(goods) for probes in pair])
        entries = np.hstack(gradients).ravel(), columns.ravel(), 2 * goods * np.arange(len(keys) + 1)
        return values, sparse.csr_array(entries, (len(keys), count * goods))

    def pull(self, own: Point, others: Point, keys: Ints, weights: Floats) -> Floats:
        (k, j), total = np.divmod(keys, len(own.agent)), np.zeros_like(own.responses)
        np.add.at(total, k, weights[:, None] * self.terms(own, others, k, j)[1])
        np.add.at(total, j, weights[:, None] * self.terms(others, own, k, j)[2])
        return total


def _gap_terms(sources: Point, sinks: Point, k: Ints, j: Ints) -> tuple[Floats, Floats, Floats]:
    budget, probes, x = sources.agent.budget, sources.agent.probes[k], sinks.responses[j]
    return budget.cost(probes, x) - sources.spent[k], -sources.slopes[1][k], budget.prices(probes, x)


@dataclass(frozen=True, eq=False)
class Slacks(PairRows):
    """(slack[k, j] − aim) / λ_k + ‖(β_j − β_k) @ cushion‖: for all pairs, or `only` for one."""

    aim: float
    tolerance: float
    cushion: Floats | None = None
    only: int | None = None

    def block(self, sources: Point, sinks: Point, k: Ints, j: Ints) -> Floats:
        values = (sources.levels[k] - self.aim)[:, None] - sinks.levels[j]
        values /= sources.multipliers[k, None]
        values += sources.gaps(k, sinks, j)
        if self.cushion is not None:
            values += distances(sources.responses[k] @ self.cushion, sinks.responses[j] @ self.cushion)
        return values

    def terms(self, sources: Point, sinks: Point, k: Ints, j: Ints) -> tuple[Floats, Floats, Floats]:
        values, by_source, by_sink = _gap_terms(sources, sinks, k, j)
        inverse = 1 / sources.multipliers[k, None]
        lead = inverse * (sources.levels[k] - sinks.levels[j] - self.aim)[:, None]
        by_source = by_source + inverse * (sources.slopes[0][k] - lead * sources.multiplier_slopes[k])
        values, by_sink = values + lead[:, 0], by_sink - inverse * sinks.slopes[0][j]
        if self.cushion is None:
            return values, by_source, by_sink
        apart = (sinks.responses[j] - sources.responses[k]) @ self.cushion
        lengths = np.linalg.norm(apart, axis=1)
        outwards = apart @ self.cushion.T / np.maximum(lengths, 1e-300)[:, None]
        return values + lengths, by_source - outwards, by_sink + outwards

    def scan(self, sources: Point, sinks: Point, first_free: int) -> Scan:
        if self.only is None:
            return super().scan(sources, sinks, first_free)
        keys, worst = np.array([self.only]), np.full(len(sources.agent), -np.inf)
        k, j = np.divmod(keys, len(worst))
        worst[k] = values = self.block(sources, sinks, k, j)[0]
        return Scan(keys, values, worst)

    def hold(self, point: Point, worst: Floats) -> bool:
        return bool((worst * point.multipliers).max() <= self.tolerance)

    def every(self, count: int) -> Ints:
        return np.flatnonzero(~np.eye(count, dtype=bool)) if self.only is None else np.array([self.only])


def distances(left: Floats, right: Floats) -> Floats:
    return np.sqrt(sum((ours[:, None] - theirs) ** 2 for ours, theirs in zip(left.T, right.T, strict=True)))


@dataclass(frozen=True, eq=False)
class Order(PairRows):
    """No response is revealed preferred to one of a higher rank, so GARP holds."""

    ranks: Ints

    def block(self, sources: Point, sinks: Point, k: Ints, j: Ints) -> Floats:
        values = SEPARATION * sources.agent.limit - sources.gaps(k, sinks, j)
        return np.where(self.ranks[k, None] < self.ranks[j], values, -np.inf)

    def terms(self, sources: Point, sinks: Point, k: Ints, j: Ints) -> tuple[Floats, Floats, Floats]:
        gaps, by_source, by_sink = _gap_terms(sources, sinks, k, j)
        return SEPARATION * sources.agent.limit - gaps, -by_source, -by_sink

    def hold(self, point: Point, worst: Floats) -> bool:
        return bool(worst.max() <= SEPARATION * point.agent.limit / 2)

    def every(self, count: int) -> Ints:
        return np.flatnonzero(self.ranks[:, None] < self.ranks)


@dataclass(frozen=True, eq=False)
class Average(Rows):
    """The one row (average slack − aim) / unit. The utility's levels cancel in it."""

    aim: float
    tolerance: float
    unit: float

    def _gaps(self, sources: Point, sinks: Point) -> Floats:
        """Each source's gaps to all other responses, added up."""
        agent = sources.agent
        if agent.linear:
            totals = agent.probes @ sinks.responses.sum(axis=0)
        else:
            pieces = agent.pieces(np.arange(len(agent)))
            totals = np.concatenate([agent.costs(piece, sinks.responses).sum(axis=1) for piece in pieces])
        return totals - sinks.spent - (len(agent) - 1) * sources.spent

    def _scale(self, point: Point) -> float:
        return self.unit * len(point.agent) * (len(point.agent) - 1)

    def scan(self, sources: Point, sinks: Point, first_free: int) -> Scan:
        now, changed = (point.multipliers * self._gaps(point, sinks) / self._scale(point) for point in (sinks, sources))
        value = now.sum() - self.aim / self.unit
        return Scan(self.every(0), np.array([value]), value + (changed - now))

    def hold(self, point: Point, worst: Floats) -> bool:
        return bool(worst.max() * self.unit <= self.tolerance)

    def linearised(self, point: Point, keys: Ints) -> tuple[Floats, Sparse]:
        gradient = self.pull(point, point, keys, np.ones(1)).reshape(1, -1)
        return self.scan(point, point, 0).values[keys], sparse.csr_array(gradient[keys])

    def pull(self, own: Point, others: Point, keys: Ints, weights: Floats) -> Floats:
        agent, prices = own.agent, own.slopes[1]
        if agent.linear:
            paid: Any = others.multipliers @ agent.probes
        else:
            paid = sum(
                np.tensordot(
                    others.multipliers[piece], agent.budget.prices(agent.probes[piece, None], own.responses), 1
                )
                for piece in agent.pieces(np.arange(len(agent)))
            )
        gradient = paid - (others.multipliers + (len(agent) - 1) * own.multipliers)[:, None] * prices
        gradient += own.multiplier_slopes * self._gaps(own, others)[:, None]
        return gradient * (weights.sum() / self._scale(own))

    def every(self, count: int) -> Ints:
        return np.zeros(1, dtype=int)
