"""Limits on expected, discounted totals: as users state them, and as rows over a process's flows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, WrapValidator, model_validator
from scipy import sparse

from optdeceive.core.arrays import ROUNDING, Floats, Mask, Sparse, dot
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.spec import Label, LabelList, Number, Spec
from optdeceive.markov.mdp import MDP
from optdeceive.markov.process import Process

FEASIBILITY_TOLERANCE = 1e-7
Visits = Annotated[LabelList, WrapValidator(lambda given, as_list: "each" if str(given) == "each" else as_list(given))]


class Constraint(Spec):
    """Limits on the expected, discounted number of visits to some states, or on the total of a column."""

    one_of: ClassVar[tuple[str, ...]] = ("visits", "column")

    name: Label
    visits: Visits | None = Field(None, description="Some states, or `each` for a limit on every one.")
    column: Label | None = Field(None, description="A further column of the MDP's table.")
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if self.min is None and self.max is None:
            raise InputError("the constraint has no limit", "Give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InputError("`min` is above `max`", "Swap or correct them.", key=("min",))
        if self.visits == ():
            raise InputError("the list is empty", "Name some states, or write `each`.", key=("visits",))
        return self

    @property
    def for_each(self) -> bool:
        return isinstance(self.visits, str)

    def row_names(self, mdp: MDP) -> list[str]:
        return [f"{self.name}.{state}" for state in mdp.states[: mdp.deciding]] if self.for_each else [self.name]

    def counted_states(self, mdp: MDP) -> Sparse:
        """A row for each limit, with a 1 for each state whose visits it counts."""
        if self.for_each:
            return sparse.eye_array(mdp.deciding, len(mdp.states), format="csr")
        states = np.unique(mdp.lookup.require(self.visits or (), "state", ("visits",)))
        return sparse.csr_array((np.ones(len(states)), states, [0, len(states)]), shape=(1, len(mdp.states)))


@dataclass(frozen=True, eq=False)
class Totals:
    """The rows lower ≤ matrix @ flows ≤ upper. A multiplier is positive for a lower limit, negative for an upper."""

    names: Sequence[str]
    matrix: Sparse
    lower: Floats
    upper: Floats
    initial: Floats  # what the start adds to each total; the limits are net of it

    @classmethod
    def of(cls, mdp: MDP, constraints: Sequence[Constraint]) -> Self:
        """The constraints' rows over the MDP's pairs."""
        names: list[str] = []
        rows, numbers = [], []
        for position, constraint in enumerate(constraints):
            try:
                matrix, initial = _rows(mdp, constraint)
            except InputError as error:
                error.key = () if error.file else ("constraints", position, *(error.key or ("column",)))
                raise
            names += constraint.row_names(mdp)
            low = -np.inf if constraint.min is None else constraint.min
            high = np.inf if constraint.max is None else constraint.max
            rows.append(matrix)
            numbers.append(np.stack([low - initial, high - initial, initial]))
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"two are named {quoted(repeated[0])}", "Rename one.", key=("constraints",))
        matrix = sparse.vstack(rows, format="csr") if rows else sparse.csr_array((0, len(mdp.actions)))
        return cls(names, matrix, *np.hstack([np.empty((3, 0)), *numbers]))

    def __len__(self) -> int:
        return len(self.lower)

    def on(self, process: Process) -> Self:
        """From rows over the MDP's pairs to rows over the process's."""
        if not len(self):
            return replace(self, matrix=sparse.csr_array((0, len(process.choices))))
        return replace(self, matrix=self.matrix.tocsc()[:, process.choices % self.matrix.shape[1]].tocsr())

    def after(self, name: str, row: Floats, lower: float, initial: float = 0.0) -> "Totals":
        """These rows below one more, which has a lower limit."""
        matrix, columns = self.matrix, np.arange(len(row), dtype=np.int32)
        parts = np.append(row, matrix.data), np.append(columns, matrix.indices), np.append(0, matrix.indptr + len(row))
        stacked = sparse.csr_array(parts, shape=(len(self) + 1, len(row)))
        limits = np.append(lower, self.lower), np.append(np.inf, self.upper), np.append(initial, self.initial)
        return Totals([name, *self.names], stacked, *limits)

    def floored(self, lower: float) -> Self:
        """With another lower limit on the first row. What depends only on the matrix is shared."""
        rows = replace(self, lower=np.append(lower, self.lower[1:]))
        vars(rows).update(_absolute=self._absolute, _transposed=self._transposed, units=self.units)
        return rows

    @cached_property
    def _absolute(self) -> Sparse:
        return abs(self.matrix)

    @cached_property
    def _transposed(self) -> Sparse:
        return self.matrix.T

    @cached_property
    def units(self) -> Floats:
        """Each row's typical coefficient."""
        sums = self._absolute @ np.ones(self.matrix.shape[1])
        return np.where(sums > 0, sums, 1) / np.maximum(np.diff(self.matrix.indptr), 1)

    def sizes(self, flows: Floats) -> Floats:
        """What a violation is measured against: the total without cancellation."""
        return self._absolute @ flows + 1e-9 * self.units

    def priced(self, multipliers: Floats) -> Floats:
        """The reward that the multipliers put on each pair."""
        return self._transposed @ multipliers

    def admissible(self, multipliers: Floats) -> Floats:
        """A solver's multipliers, without the noise that has the wrong sign."""
        return multipliers * np.isfinite(np.where(multipliers > 0, self.lower, self.upper))

    def owed(self, multipliers: Floats) -> float:
        """The least of multipliers · totals within the limits; −inf if a multiplier has no limit behind it."""
        return dot(multipliers, self._pressed(multipliers))

    def _pressed(self, multipliers: Floats) -> Floats:
        return np.where(multipliers > 0, self.lower, np.where(multipliers < 0, self.upper, 0))

    def surely_owed(self, multipliers: Floats) -> float:
        """The same, less all that rounding could have added."""
        return self.owed(multipliers) - ROUNDING * dot(np.abs(multipliers), np.abs(self._pressed(multipliers)))

    def excess(self, totals: Floats) -> Floats:
        """How far each total is above its upper limit, or (negative) below its lower."""
        return totals - np.clip(totals, self.lower, self.upper)

    def violations(self, flows: Floats) -> Floats:
        return np.abs(self.excess(self.matrix @ flows)) / self.sizes(flows)

    def met_by(self, flows: Floats, tolerance: float = FEASIBILITY_TOLERANCE) -> bool:
        return bool((self.violations(flows) <= tolerance).all())

    @cached_property
    def barring(self) -> Mask:
        """The rows that rule out their pairs altogether, as a limit of zero visits to a no-fly zone does."""
        ones = np.ones(self.matrix.shape[1])
        sums, sizes = self.matrix @ ones, self._absolute @ ones
        return (sizes > 0) & (((self.upper == 0) & (sums == sizes)) | ((self.lower == 0) & (sums == -sizes)))

    def barred(self) -> Mask:
        return self.barring @ self._absolute > 0


def _rows(mdp: MDP, constraint: Constraint) -> tuple[Sparse, Floats]:
    if constraint.column is not None:
        return sparse.csr_array(mdp.amount(constraint.column).expected[None]), np.zeros(1)
    counted = constraint.counted_states(mdp)
    matrix, ending = counted[:, mdp.pair_states], counted[:, mdp.deciding :]
    if ending.nnz:  # a terminal state has no flow of its own, so arrivals are counted
        matrix = matrix + mdp.discount * ending @ mdp.transitions[:, mdp.deciding :].T
    return matrix, ending @ mdp.start[mdp.deciding :]
