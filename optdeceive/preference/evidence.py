"""What the checks of all measures are made of: rankings that rule cycles out, and cycles that exist."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask, offsets
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, quoted
from optdeceive.core.problem import Status
from optdeceive.core.records import Lists
from optdeceive.preference.choices import Choices, Groups, snapped
from optdeceive.preference.kernels.checking import least_onwards

STATUSES = list(Status)
COMPUTED = STATUSES.index(Status.COMPUTED)


def computed_where(exact: Mask, otherwise: Status) -> Ints:
    """Statuses as positions in STATUSES, so that the weakest is the largest."""
    return np.where(exact, COMPUTED, STATUSES.index(otherwise))


@dataclass(frozen=True)
class Finding:
    """One measure, checked: its fields, each with a value for every subject. The first is the measure itself."""

    fields: Mapping[str, Any]
    statuses: Any = COMPUTED
    checks: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Cycles:
    """At most one for each subject. Each observation is preferred to the next, and the last to the first."""

    choices: Choices
    nodes: Ints

    @cached_property
    def lengths(self) -> Ints:
        return np.bincount(self.choices.owners[self.nodes], minlength=len(self.choices.subjects))

    @cached_property
    def present(self) -> Mask:
        return self.lengths > 0

    @cached_property
    def bounds(self) -> Ints:
        return offsets(self.lengths)

    @cached_property
    def successors(self) -> Ints:
        following = np.roll(self.nodes, -1)
        following[self.bounds[1:][self.present] - 1] = self.nodes[self.bounds[:-1][self.present]]
        return following

    @cached_property
    def ratios(self) -> Floats:
        return self.choices.ratios(self.nodes, self.successors)

    def reduce(self, operation: np.ufunc, of_edges: Any, otherwise: Any) -> Any:
        """One value for each subject."""
        values = np.full(len(self.lengths), otherwise)
        values[self.present] = operation.reduceat(of_edges, self.bounds[:-1][self.present])
        return values

    @property
    def weak(self) -> Mask:
        return self.reduce(np.maximum, self.ratios, np.inf) <= 1

    @property
    def listed(self) -> Lists:
        return Lists(self.choices.numbers[self.nodes], self.bounds)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Ranks for the observations of some subjects."""

    choices: Choices
    ranks: Ints
    subjects: Mask

    @cached_property
    def levels(self) -> Groups:
        return self.choices.by_rank(self.ranks)

    def _least(self, groups: Groups, skipped: Ints) -> Floats:
        least = np.full(len(self.choices), np.inf)
        groups.run(least_onwards, skipped, least)
        return least

    @cached_property
    def upwards(self) -> Floats:
        """Each observation's least ratio to one of a higher rank."""
        choices, levels, skipped = self.choices, self.levels, np.empty(len(self.choices), dtype=int)
        skipped[levels.order] = np.repeat(levels.ends - choices.first[levels.owners], levels.sizes)
        return self._least(choices.in_order(levels.order)[self.subjects], skipped)

    def sideways(self, subjects: Mask) -> Floats:
        """Each observation's least ratio to another of its own rank."""
        shared = self.levels.shared
        return self._least(shared[subjects[shared.owners]], np.zeros(len(self.choices), dtype=int))

    @property
    def not_downwards(self) -> Floats:
        """Any cycle has an edge that does not lead down, so at that edge's node its ratio is at least this."""
        return np.minimum(self.upwards, self.sideways(self.subjects))


class Evidence(Reader):
    """A certificate, read against the data."""

    def __init__(self, choices: Choices, certificate: Mapping[str, Any]) -> None:
        super().__init__(certificate)
        self.choices = choices

    def ranking(self, name: str, subjects: Mask) -> Ranking:
        choices = self.choices
        return Ranking(choices, self.indices(name, len(choices), choices.sizes[choices.owners]), subjects)

    def cycles(self, name: str) -> Cycles:
        cycles = Cycles(self.choices, self.indices(name, None, len(self.choices)))
        if (np.diff(self.choices.owners[cycles.nodes]) < 0).any() or (cycles.nodes == cycles.successors).any():
            raise CheckFailed(f"{name} does not hold one cycle after another")
        return cycles

    def require(self, holds: Mask, claim: str) -> None:
        """For every subject."""
        if not holds.all():
            raise CheckFailed(f"for subject {quoted(self.choices.subjects[int(np.argmin(holds))])}, {claim}")

    def least(self, ratios: Floats) -> Floats:
        return snapped(self.choices.reduce(np.minimum, ratios))

    @cached_property
    def components(self) -> Ranking:
        """Ranks that no weak edge climbs, so that each cycle stays within one."""
        ranking = self.ranking("ranks", np.ones(len(self.choices.subjects), dtype=bool))
        self.require(self.least(ranking.upwards) > 1, "an observation is revealed preferred to one ranked above it")
        return ranking

    @cached_property
    def violations(self) -> Cycles:
        """The cycles that break GARP. A subject without one is shown to pass."""
        cycles = self.cycles("garp_cycles")
        violating = cycles.weak & (cycles.reduce(np.minimum, cycles.ratios, 1.0) < 1)
        self.require(violating == cycles.present, "the cycle does not break GARP")
        self.require(self.least(self.components.sideways(~violating)) >= 1, "the ranks do not prove GARP")
        return cycles

    @property
    def fails(self) -> Mask:
        return self.violations.present
