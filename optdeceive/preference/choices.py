"""Observed choices, grouped by subject, and the way that kernels run over groups of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
import orjson

from optdeceive.core.arrays import Floats, Ints, Mask, offsets, ranges
from optdeceive.core.compiled import Array, Kernel, worth_compiling
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import Coded, Labels, Lookup, label
from optdeceive.core.threads import in_threads, thread_count
from optdeceive.preference.kernels.ratios import STRICT, TIE, WEAK, Budgets

Cost: TypeAlias = Callable[[Floats], float]
LEAST_TASK, MOST_TASK = 1e5, 5e7  # in pairs: enough to repay a thread, and few enough to show progress


@dataclass(frozen=True, eq=False)
class Choices:
    """Subject i made the observations first[i] to first[i + 1], in the order of their rows."""

    subjects: Sequence[str]
    first: Ints
    headings: Sequence[Sequence[str]]  # of the quantities and of any prices, if they came from columns
    budgets: Budgets
    costs: Sequence[Cost] = ()  # of each observation, where budgets are not linear
    names: Coded | None = None  # of each observation, where the long form gives them
    on_offer: Mask | None = None  # [observation, good], if some budgets lack a good; its price is then held as 0

    def __len__(self) -> int:
        return len(self.budgets.spend)

    @property
    def goods(self) -> Sequence[str]:
        return self.headings[0] if self.headings else [f"good {at}" for at in range(self.budgets.quantities.shape[1])]

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.first)

    @cached_property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.subjects)), self.sizes)

    @cached_property
    def numbers(self) -> Ints:
        """Each observation's number among its subject's, from 0."""
        return np.arange(len(self)) - self.first[self.owners]

    @cached_property
    def labels(self) -> Labels:
        observations = Coded([str(number) for number in range(self.sizes.max())], self.numbers)
        return Labels({"subject": Coded(self.subjects, self.owners), "observation": observations})

    @cached_property
    def by_subject(self) -> "Groups":
        return self.in_order(np.arange(len(self)))

    @cached_property
    def by_budget(self) -> "Groups":
        """By subject too, but in an order that depends on neither the rows' order nor the units, and so for draws."""
        fractions, exponents = np.frexp((self.budgets.prices / self.budgets.spend[:, None]).T[::-1])
        return self.in_order(np.lexsort((*np.ldexp(fractions.round(9), exponents), self.owners)))

    def in_order(self, order: Ints) -> "Groups":
        """A group for each subject, from an order that keeps the subjects in their places."""
        return Groups(self, order, self.first[:-1], self.first[1:])

    def by_rank(self, ranks: Ints) -> "Groups":
        """A group for each rank that a subject has, in rising order."""
        keys = np.sort((self.first[self.owners] + ranks) << 32 | self.by_subject.order)  # faster than a stable argsort
        order, keys = keys & (2**32 - 1), keys >> 32
        bounds = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
        return Groups(self, order, bounds[:-1], bounds[1:])

    def reduce(self, operation: np.ufunc, values: Any) -> Any:
        """One value for each subject, from one for each observation."""
        return operation.reduceat(values, self.first[:-1])

    def ratios(self, t: Ints, s: Ints) -> Floats:
        """R[t, s], with ties at exactly 1. The sum is in the kernels' order, and so rounds as theirs does."""
        prices, bundles, spend, _, tabulated = self.budgets
        return snapped(prices[t, bundles[s, 0].astype(int)] if tabulated else cost_of(prices[t], bundles[s]) / spend[t])

    def differ(self, t: Ints, s: Ints) -> Mask:
        one, other = self.budgets.quantities[t], self.budgets.quantities[s]
        return (np.abs(one - other) > TIE * np.maximum(one, other)).any(axis=-1)

    @cached_property
    def varied(self) -> Mask:
        """The subjects who chose two different bundles."""
        return self.reduce(np.logical_or, self.differ(np.arange(len(self)), self.first[self.owners]))

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.subjects)

    def position(self, subject: object) -> int:
        """Where a named subject stands. None will do if there is only one."""
        if subject is None and len(self.subjects) > 1:
            raise InputError(
                f"there are {len(self.subjects):,} subjects", f"Name one, such as {quoted(self.subjects[0])}."
            )
        return 0 if subject is None else int(self.lookup.require([label(subject)], "subject")[0])

    def of_subjects(self, positions: Sequence[int]) -> Self:
        sizes = self.sizes[list(positions)]
        rows = ranges(self.first[list(positions)], sizes)
        return replace(
            self,
            subjects=[self.subjects[position] for position in positions],
            first=offsets(sizes),
            budgets=Budgets(*(part[rows] for part in self.budgets[:4]), self.budgets.tabulated),  # type: ignore[call-arg]
            costs=[self.costs[row] for row in rows] if self.costs else (),
            names=None if self.names is None else self.names[rows],
            on_offer=None if self.on_offer is None else self.on_offer[rows],
        )

    def content(self) -> Iterator[Any]:
        yield orjson.dumps([self.subjects, self.sizes.tolist(), self.budgets.tabulated])
        for numbers in (self.budgets.prices, self.budgets.quantities):
            yield (numbers + 0.0).astype("<f8", copy=False)  # −0 is 0


def cost_of(prices: Floats, bundles: Floats) -> Floats:
    total = prices[..., 0] * bundles[..., 0]
    for good in range(1, prices.shape[-1]):
        total += prices[..., good] * bundles[..., good]
    return total


def snapped(ratios: Floats) -> Floats:
    return np.where((ratios >= STRICT) & (ratios <= WEAK), 1.0, ratios)


def _each(budgets: Budgets, order: Array, begins: Array, ends: Array, arguments: Any) -> None:
    for group in range(len(begins)):
        work(budgets, order[begins[group] : ends[group]], *arguments)  # type: ignore[name-defined] # noqa: F821


@cache
def _on_each(kernel: Kernel) -> Kernel:
    return Kernel(_each, work=kernel)


@dataclass(frozen=True, eq=False)
class Groups:
    """Disjoint sets of observations, each within one subject: group g is order[begins[g]:ends[g]]."""

    choices: Choices
    order: Ints
    begins: Ints
    ends: Ints

    def __len__(self) -> int:
        return len(self.begins)

    def __getitem__(self, chosen: Any) -> "Groups":
        return Groups(self.choices, self.order, self.begins[chosen], self.ends[chosen])

    @cached_property
    def sizes(self) -> Ints:
        return self.ends - self.begins

    @cached_property
    def shared(self) -> "Groups":
        """Those of more than one observation, which alone can hold a cycle."""
        return self[self.sizes > 1]

    @cached_property
    def members(self) -> Ints:
        """All the groups' observations, one group after another."""
        return self.order[ranges(self.begins, self.sizes)]

    @cached_property
    def leaders(self) -> Ints:
        """The first member of each."""
        return self.order[self.begins]

    @property
    def owners(self) -> Ints:
        return self.choices.owners[self.leaders]

    def reduce(self, operation: np.ufunc, of_members: Any) -> Any:
        return operation.reduceat(of_members, offsets(self.sizes)[:-1])

    def run(
        self, kernel: Kernel, *arguments: Any, passes: float = 1, report: Callable[[str], None] | None = None
    ) -> None:
        """Call kernel(budgets, members, *arguments) for each group. It makes about so many passes over their pairs."""
        if not len(self):
            return
        budgets, done = self.choices.budgets, np.cumsum(self.sizes.astype(float) ** 2 * passes)
        compiled = worth_compiling(done[-1] * (budgets.bundles.shape[1] + 4))
        each = _on_each(kernel).compiled if compiled else _on_each(kernel)
        size = min(max(done[-1] / (4 * thread_count()), LEAST_TASK), MOST_TASK)
        bounds = np.unique(np.r_[0, np.searchsorted(done, np.arange(size, done[-1], size), "right"), len(self)])

        def task(span: slice) -> None:
            each(budgets, self.order, self.begins[span], self.ends[span], arguments)

        in_threads(task, [slice(*span) for span in pairwise(bounds.tolist())], report)
