"""The solver-neutral formulation: labelled variables, sparse rows and a few typed terms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.labels import LabelledArray, Labels, label
from optdeceive.core.result import Result
from optdeceive.io.files import PathLike

if TYPE_CHECKING:
    from optdeceive.program.cvxpy import CvxpyModel

Term: TypeAlias = Literal["squares", "relative entropy", "products", "formulas"]
LINEAR: frozenset[Term] = frozenset()
QUADRATIC: frozenset[Term] = frozenset({"squares"})
CONIC: frozenset[Term] = QUADRATIC | {"relative entropy"}
SMOOTH: frozenset[Term] = CONIC | {"products", "formulas"}


@dataclass(frozen=True, eq=False)
class Block:
    """Labelled variables or rows, which take the positions `span` among all of their sort."""

    name: str
    labels: Labels
    span: slice
    lower: Floats
    upper: Floats

    def __len__(self) -> int:
        return len(self.lower)

    @cached_property
    def _positions(self) -> dict[tuple[str, ...], int]:
        return {row: position for position, row in enumerate(self.labels)}

    def position(self, *labels: Any) -> int:
        """Of the member with these labels, within the block."""
        if (found := self._positions.get(wanted := tuple(map(label, labels)))) is None:
            remedy = suggestion(", ".join(wanted), map(", ".join, self.labels))
            raise InputError(f"{self.name} has no member {quoted(', '.join(wanted))}", remedy)
        return found


@dataclass(frozen=True, eq=False)
class Variables(Block):
    initial: Floats

    def __getitem__(self, positions: Any) -> Ints:
        """Some of these variables, as columns of the program."""
        return np.arange(self.span.start, self.span.stop)[positions]


@dataclass(frozen=True, eq=False)
class Rows(Block):
    terms: Mapping[Variables, Sparse]


@dataclass(frozen=True, eq=False)
class LazyRows:
    """Rows lower ≤ Σ matrix @ variables, of which few bind. Each has a whole number as its key."""

    name: str
    count: int
    every: Callable[[], Ints]
    initial: Callable[[], Ints]  # enough to keep the program bounded
    violated: Callable[[Floats], Ints]  # some rows that these values of all variables break, if they break any
    build: Callable[[Ints], tuple[Labels, Mapping[Variables, Sparse], ArrayLike]]  # labels, terms and lower

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True, eq=False)
class Products:
    """The rows x[result] = x[left] · x[right]."""

    name: str
    labels: Labels
    result: Ints
    left: Ints
    right: Ints


@dataclass(frozen=True, eq=False)
class RelativeEntropy:
    """Σ x[top] log(x[top] / x[bottom]), or Σ x[top] log x[top] without a bottom. It is convex.

    With `at_most`, it is no part of the objective: it must not exceed the variable in that column.
    """

    top: Ints
    bottom: Ints | None = None
    at_most: int | None = None


@dataclass(frozen=True, eq=False)
class Squares:
    """The sum of the squares of matrix @ variables."""

    variables: Variables
    matrix: Sparse

    def over(self, count: int) -> Sparse:
        """The matrix, with a column for each of the program's variables."""
        matrix = sparse.csr_array(self.matrix)
        columns = matrix.indices + self.variables.span.start
        return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], count))

    def hessian(self, count: int) -> Sparse:
        matrix = self.over(count)
        return 2 * (matrix.T @ matrix)


Convex: TypeAlias = RelativeEntropy | Squares


@dataclass(frozen=True, eq=False)
class Matrices:
    """The linear part as plain arrays: row_lower ≤ matrix @ x ≤ row_upper and lower ≤ x ≤ upper."""

    cost: Floats
    matrix: Sparse
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats


def _join(parts: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *parts])


def _assembled(rows: list[Rows], width: int) -> Sparse:
    """From the entries themselves: on small programs, stacking the blocks would take longer than solving."""
    none = np.empty(0, dtype=np.int32)
    entries = [(np.empty(0), none, none)]
    for block in rows:
        numbers = np.arange(block.span.start, block.span.stop, dtype=np.int32)
        for variables, matrix in block.terms.items():
            entries.append((matrix.data, numbers.repeat(np.diff(matrix.indptr)), matrix.indices + variables.span.start))
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, tuple(places)), (sum(map(len, rows)), width))


@dataclass(eq=False)
class Program:
    """Maximise gain · x − a convex term (`sense` 1), or minimise cost · x + one (`sense` −1), subject to the rows.

    `formulas` adds, to the Pyomo block that holds the variables, any constraints that fit no typed term.
    """

    variable_blocks: dict[str, Variables] = field(default_factory=dict)
    row_blocks: dict[str, Rows] = field(default_factory=dict)
    product_blocks: list[Products] = field(default_factory=list)
    lazy_rows: list[LazyRows] = field(default_factory=list)
    sense: int = -1
    linear: Mapping[Variables, Floats] = field(default_factory=dict)
    entropy: RelativeEntropy | None = None
    squares: Squares | None = None
    formulas: Callable[[Any], None] | None = None
    judge: Callable[[Floats], Result] | None = None

    def variables(
        self,
        name: str,
        labels: Labels | None,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        initial: ArrayLike = 0.0,
    ) -> Variables:
        """Add variables: one for each label, or a single one. `initial` is where a local solver starts."""
        block = self._block(name, labels, self.variable_blocks, lower, upper)
        self.variable_blocks[name] = Variables(**vars(block), initial=np.full(len(block), initial, dtype=float))
        return self.variable_blocks[name]

    def rows(
        self,
        name: str,
        labels: Labels | None,
        terms: Mapping[Variables, Any],
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        equal: ArrayLike | None = None,
    ) -> Rows:
        """Add the rows lower ≤ Σ matrix @ variables ≤ upper."""
        block = self._block(name, labels, self.row_blocks, *((lower, upper) if equal is None else (equal, equal)))
        matrices = {}
        for variables, given in terms.items():
            matrices[variables] = matrix = sparse.csr_array(given.reshape(len(block), len(variables)), copy=True)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            _require_finite(matrix.data, name)
        self.row_blocks[name] = Rows(**vars(block), terms=matrices)
        return self.row_blocks[name]

    def products(self, name: str, labels: Labels, result: Ints, left: Ints, right: Ints) -> None:
        self.product_blocks.append(Products(name, labels, result, left, right))

    def maximize(self, gain: Mapping[Variables, Floats] | None = None, less: Convex | None = None) -> None:
        self.minimize(gain, less)
        self.sense = 1

    def minimize(self, cost: Mapping[Variables, Floats] | None = None, plus: Convex | None = None) -> None:
        self.sense, self.linear = -1, cost or {}
        self.entropy, self.squares = (None, plus) if isinstance(plus, Squares) else (plus, None)

    @staticmethod
    def _block(name: str, labels: Labels | None, others: Mapping[str, Block], *bounds: ArrayLike) -> Block:
        labels = Labels({}) if labels is None else labels
        lower, upper = (np.full(len(labels), bound, dtype=float) for bound in bounds)
        if name in others or not (lower <= upper).all():
            raise InputError(f"{name} is added twice, or its bounds are NaN or cross", "Correct the builder.")
        begin = sum(map(len, others.values()))
        return Block(name, labels, slice(begin, begin + len(labels)), lower, upper)

    @property
    def terms(self) -> set[Term]:
        """The sorts of nonlinear term in the program."""
        present: dict[Term, Any] = {"squares": self.squares, "relative entropy": self.entropy}
        present |= {"products": self.product_blocks, "formulas": self.formulas}
        return {term for term, parts in present.items() if parts}

    def with_rows(self, keys: Mapping[str, Ints]) -> "Program":
        """A copy in which these lazy rows are ordinary ones, after all the others, and the rest are left out."""
        copy = replace(self, row_blocks=dict(self.row_blocks), lazy_rows=[])
        for family in self.lazy_rows:
            copy.rows(family.name, *family.build(keys[family.name]))
        return copy

    def expanded(self) -> "Program":
        """The program with every lazy row written out."""
        remedy = "Solve it with a named solver, which adds only the rows that it needs, or use fewer observations."
        limits.require_within(sum(map(len, self.lazy_rows)), limits.LAZY_ROWS, "rows to write out", remedy)
        return self.with_rows({family.name: family.every() for family in self.lazy_rows})

    def matrices(self) -> Matrices:
        if self.lazy_rows:
            return self.expanded().matrices()
        columns, rows = list(self.variable_blocks.values()), list(self.row_blocks.values())
        cost = _join([self.linear.get(block, np.zeros(len(block))) for block in columns])
        _require_finite(cost, "the objective")
        return Matrices(
            cost=cost,
            matrix=_assembled(rows, len(cost)),
            row_lower=_join([block.lower for block in rows]),
            row_upper=_join([block.upper for block in rows]),
            lower=_join([block.lower for block in columns]),
            upper=_join([block.upper for block in columns]),
        )

    def require_only(self, terms: frozenset[Term], holder: str, remedy: str) -> None:
        if extra := sorted(self.terms - terms):
            raise InputError(f"{holder} cannot take this program's {' and '.join(extra)}", remedy)

    def to_pyomo(self, block: Any = None) -> Any:
        """Fill a Pyomo block, or a new model, with the variables, the rows, and `objective` as an Expression."""
        from optdeceive.program.pyomo import to_pyomo

        return to_pyomo(self.expanded(), block)

    def to_cvxpy(self) -> "CvxpyModel":
        """The variables by name, the constraints, and the objective expression."""
        from optdeceive.program.cvxpy import to_cvxpy

        return to_cvxpy(self.expanded())

    def to_highs(self) -> Any:
        """A highspy.Highs that holds the program, with its names."""
        from optdeceive.program.highs import to_highs

        return to_highs(self.expanded())

    def write(self, path: PathLike) -> None:
        """Write an .mps, .lp, .nl or .cbf file."""
        from optdeceive.program.formats import write_program

        write_program(self, path)

    def column(self, name: str, *labels: Any) -> int:
        """The number of a variable in `to_highs` and in `matrices`."""
        return (block := _named(self.variable_blocks, name)).span.start + block.position(*labels)

    def row(self, name: str, *labels: Any) -> int:
        """The number of a row there."""
        return (block := _named(self.row_blocks, name)).span.start + block.position(*labels)

    def expression(self, variables: Any, name: str, *labels: Any) -> Any:
        """One variable, or what one row limits, in terms of what `to_cvxpy` returned, or of its variables."""
        variables = getattr(variables, "variables", variables)
        block = _named({**self.row_blocks, **self.variable_blocks}, name)
        at = block.position(*labels)
        if not isinstance(block, Rows):
            return variables[name][at]
        return sum(matrix[[at]].toarray()[0] @ variables[own.name] for own, matrix in block.terms.items())

    def values(self, solved: Any) -> dict[str, LabelledArray]:
        """What the user's own solve left in the variables, by block and label."""
        from optdeceive.program.values import values_in

        return _labelled(self.variable_blocks, values_in(solved, self), "value")

    def duals(self, solved: Any) -> dict[str, LabelledArray]:
        """By block and label: the change in the optimal objective for a unit rise in each row's bound."""
        from optdeceive.program.values import duals_in

        return _labelled((whole := self.expanded()).row_blocks, duals_in(solved, whole), "dual")

    def result(self, solved: Any) -> Result:
        """Check the values that the user's own solve left in what to_pyomo, to_cvxpy or to_highs returned."""
        from optdeceive.program.values import values_in

        return self.result_of(values_in(solved, self))

    def result_of(self, values: Floats) -> Result:
        if self.judge is None:
            raise InputError("this program's values answer no problem, so nothing can check them")
        return self.judge(values)

    def __repr__(self) -> str:
        rows: dict[str, Any] = {**self.row_blocks, **{f"lazy {family.name}": family for family in self.lazy_rows}}
        sizes = [", ".join(f"{n}[{len(b)}]" for n, b in blocks.items()) for blocks in (self.variable_blocks, rows)]
        return f"<Program to {'maximise' if self.sense > 0 else 'minimise'} over {sizes[0]}; rows {sizes[1]}>"


def _named(blocks: Mapping[str, Block], name: str) -> Block:
    if name not in blocks:
        raise InputError(f"the program has no such block as {quoted(name)}", suggestion(name, blocks))
    return blocks[name]


def _labelled(blocks: Mapping[str, Block], numbers: Floats, what: str) -> dict[str, LabelledArray]:
    return {name: LabelledArray(block.labels, numbers[block.span] + 0.0, what) for name, block in blocks.items()}


def _require_finite(values: Floats, name: str) -> None:
    if not np.isfinite(values).all():  # HiGHS would take NaN, and report an optimum
        raise InputError(f"{name} has a coefficient that is not finite", "Correct the data.")


@dataclass(frozen=True, eq=False)
class Solution:
    """What a solver returned, unchecked.

    A row's dual is the change in the optimal objective for a unit rise in its bound, whatever the sense or solver.
    """

    status: Literal["solved", "limit", "infeasible", "unbounded", "error"]
    report: str  # the status in the solver's own words
    values: Floats | None = None
    duals: Floats | None = None
    basis: Any = None  # for a warm start
    lazy_keys: Mapping[str, Ints] = field(default_factory=dict)  # the lazy rows in use, whose duals come last
    bound: float | None = None  # on the objective, from branch and bound
