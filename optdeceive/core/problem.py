"""What a kind must provide, and what passes between its methods and its check."""

import hashlib
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import PrivateAttr

from optdeceive.core.errors import CheckFailed, InputError, quoted, suggestion
from optdeceive.core.labels import Columns, LabelledArray
from optdeceive.core.settings import Settings
from optdeceive.core.spec import Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.random import Generator

    from optdeceive.core.result import Result
    from optdeceive.program.program import Program

GAP_TOLERANCE = 1e-6
AGREEMENT = 1e-8  # of a saved figure with the recomputed one; allows for another machine's rounding
REFUTED = "The answer failed the check"


class Status(StrEnum):
    """From the strongest to the weakest."""

    OPTIMAL = "optimal"
    COMPUTED = "computed"
    LOCAL = "local"
    ESTIMATE = "estimate"
    FEASIBLE = "feasible"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    FAILED = "failed"

    @property
    def answered(self) -> bool:
        return self not in (Status.INFEASIBLE, Status.UNBOUNDED, Status.FAILED)


def closes(gap: float, objective: float) -> bool:
    """Whether a gap is small enough to count as none."""
    return abs(gap) <= GAP_TOLERANCE * max(1.0, abs(objective))


@dataclass(frozen=True)
class Candidate:
    """A method's unchecked answer, with the evidence for it."""

    solution: Mapping[str, Any] = field(default_factory=dict)
    certificate: Mapping[str, Any] = field(default_factory=dict)
    message: str | None = None
    solver: str | None = None
    backend: str | None = None
    seed: int | None = None


@dataclass(frozen=True)
class Verdict:
    """What the check makes of a candidate. Only a check awards a status that counts as answered."""

    status: Status
    message: str | None = None
    objective: float | None = None
    bound: float | None = None
    metrics: Mapping[str, Any] = field(default_factory=dict)
    solution: Mapping[str, Any] = field(default_factory=dict)
    checks: Mapping[str, float] = field(default_factory=dict)
    intervals: Mapping[str, list[Any]] = field(default_factory=dict)  # an end that is None is open


@dataclass(frozen=True)
class Origin:
    """Where a problem came from: the files read, and the keys that were overridden."""

    files: tuple[Path, ...] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Schedule:
    """Actions drawn for use, and the totals that they really have."""

    columns: Columns
    totals: Mapping[str, float]
    summary: str


@dataclass(frozen=True)
class TradeOff:
    """Values of a key, along which one metric is given up for another."""

    key: str
    values: Sequence[Any]
    x: str
    y: str


@dataclass(frozen=True)
class Data:
    """What a generated instance keeps in a file of its own: columns for `.csv`, or else a model that can `write`."""

    extension: str
    content: Any


class Problem(Spec):
    """A frozen, validated instance of one kind."""

    kind: ClassVar[str]
    sizes: ClassVar[tuple[str, int, int]]
    """What the size of a generated instance counts, and its least and most."""
    suite: ClassVar[tuple[int, ...]] = ()
    """Its sizes in the standard suite, for a kind whose programs are worth comparing solvers on."""
    revision: ClassVar[int] = 1
    """Raised when the same instance and answer give other figures, or more, than they did in a release."""
    trusted_parts: ClassVar[tuple[str, ...]] = ()
    """Small parts of the solution that the check takes as given. Each is saved with a digest."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @property
    def origin(self) -> Origin:
        return self._origin

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the validated data, which ties a result to its instance."""
        digest = hashlib.sha256(self.kind.encode())
        for part in self.content():
            digest.update(memoryview(part).nbytes.to_bytes(8, "little"))
            digest.update(part)
        return digest.hexdigest()

    def choose_method(self, method: str | None) -> str:
        chosen = (method or self.methods[0]).lower()
        if chosen not in self.methods:
            raise InputError(f"this problem has no method {quoted(method)}", suggestion(method, self.methods))
        return chosen

    def judge(self, candidate: Candidate, method: str, began: float) -> "Result":
        """Check a candidate, and make it a result."""
        from optdeceive.core.result import Result

        try:
            verdict = self.check(candidate)
        except CheckFailed as failure:
            verdict = Verdict(Status.FAILED, f"{REFUTED}: {failure}.")
        return Result.of(self, method, candidate, verdict, time.perf_counter() - began)

    def tables(self, result: "Result") -> dict[str, Columns]:
        return {name: part.columns for name, part in result.solution.items() if isinstance(part, LabelledArray)}

    @property
    def result_type(self) -> "type[Result]":
        """A kind whose answers have further uses gives them a subclass."""
        from optdeceive.core.result import Result

        return Result

    def tradeoff(self, points: int) -> TradeOff | None:
        """The curve that `frontier` traces by default, if there is one."""
        return None

    def following(self, **changes: Any) -> Self:
        """As `replace`, for the next point of a sweep. A kind may hand on its work, so solve such copies in turn."""
        return self.replace(**changes)

    def former_reading(self) -> "tuple[Problem, str] | None":
        """The problem that a release took this instance for, if that is another, and how the two differ.

        Results that it saved carry that problem's hash.
        """
        return None

    def retest(self, result: "Result") -> list[str]:
        """For `verify`: draw any estimates afresh, or raise CheckFailed. The lines say what was taken on trust."""
        return []

    def sample(self, result: "Result", steps: int | None, seed: int | None) -> Schedule:
        """Draw actions for use: from the operating system's secure generator, unless seeded."""
        raise InputError(
            f"a result of {self.kind} holds no policy to draw from",
            "Sample a result of randomize, randomize-team, deceive-mdp, deceive, track or robust.",
        )

    @classmethod
    @abstractmethod
    def generated(cls, size: int, generator: "Generator") -> dict[str, Any]:
        """The keys of a random instance."""

    @property
    @abstractmethod
    def methods(self) -> tuple[str, ...]:
        """The methods that apply, the default first."""

    @property
    @abstractmethod
    def table_names(self) -> tuple[str, ...]:
        """The tables that an answer will have."""

    @abstractmethod
    def content(self) -> Iterator[Any]:
        """Buffers that hold all the data on which an answer depends. Saved results rely on their never changing."""

    @abstractmethod
    def run(self, method: str, settings: Settings) -> Candidate:
        """Find a candidate, or raise NoAnswer."""

    @abstractmethod
    def check(self, candidate: Candidate) -> Verdict:
        """Judge a candidate from the data and its certificate alone, or raise CheckFailed."""

    @abstractmethod
    def program(self, method: str | None = None, **parameters: Any) -> "Program":
        """The method's formulation, for a solver, a file or a user's own model."""

    @abstractmethod
    def describe(self, result: "Result") -> list[str]:
        """The lines of the summary that are particular to the kind."""

    @abstractmethod
    def draw(self, result: "Result", figure: "Figure") -> None:
        """Plot an answer."""
