"""What the methods of all measures start from: the strong components, and which of them break GARP."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask
from optdeceive.core.settings import Settings
from optdeceive.preference.choices import Choices, Groups
from optdeceive.preference.kernels.cycles import components, violation
from optdeceive.preference.kernels.ratios import WEAK

Certificate = dict[str, Any]


def cycle_list(groups: Groups, places: Ints, scores: Floats | None = None) -> Ints:
    """From the cycles that a kernel numbered along, each subject's with the least score, or else its shortest."""
    members = groups.members
    on_cycle = places[members] >= 0
    lengths = groups.reduce(np.add, on_cycle.astype(int))
    ranked = np.lexsort((lengths if scores is None else scores, groups.owners))
    ranked = ranked[lengths[ranked] > 0]
    chosen = np.zeros(len(groups), dtype=bool)
    chosen[ranked[np.diff(groups.owners[ranked], prepend=-1) > 0]] = True
    nodes = members[on_cycle & chosen.repeat(groups.sizes)]
    cycles = np.empty_like(nodes)
    cycles[(np.cumsum(lengths[chosen]) - lengths[chosen]).repeat(lengths[chosen]) + places[nodes]] = nodes
    return cycles


@dataclass(eq=False)
class Search:
    choices: Choices
    settings: Settings
    samples: int = 0
    notes: list[str] = field(default_factory=list)  # what was stopped or went wrong

    def stage(self, name: str) -> Callable[[str], None]:
        """Announce a stage, and return what reports progress in it."""
        self.settings.report(name)
        return lambda done: self.settings.report(f"{name}: {done}")

    def per_observation(self, value: Any) -> Any:
        return np.full(len(self.choices), value)

    @cached_property
    def ranks(self) -> Ints:
        ranks = self.per_observation(0)
        self.choices.by_subject.run(components, self.per_observation(WEAK), ranks, report=self.stage("GARP"))
        return ranks

    @cached_property
    def levels(self) -> Groups:
        """The strong components."""
        return self.choices.by_rank(self.ranks)

    def places_of_violations(self, any_change: bool, only_pairs: bool) -> Ints:
        places = self.per_observation(-1)
        self.levels.shared.run(violation, any_change, only_pairs, places)
        return places

    @cached_property
    def places(self) -> Ints:
        """Each observation's place on its component's violation of GARP, or −1."""
        return self.places_of_violations(False, False)

    @cached_property
    def garp_cycles(self) -> Ints:
        return cycle_list(self.levels.shared, self.places)

    @cached_property
    def violating(self) -> Groups:
        shared = self.levels.shared
        return shared[shared.reduce(np.maximum, self.places[shared.members]) >= 0]

    @cached_property
    def fails(self) -> Mask:
        return self.choices.reduce(np.maximum, self.places) >= 0
