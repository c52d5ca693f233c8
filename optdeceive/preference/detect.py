"""The kind `detect`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn

import numpy as np
import orjson
from pydantic import BeforeValidator, Field, WrapValidator

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, listed
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import fresh_seed
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number, Spec
from optdeceive.preference import detect_report
from optdeceive.preference.choices import Choices
from optdeceive.preference.detection import Detector, studentised
from optdeceive.preference.generated import noisy_chooser
from optdeceive.preference.matching import Headings, Labelled, by_good, keep_labels, names_of
from optdeceive.preference.observed import Observed
from optdeceive.preference.testability import untestable_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRIAL_PAIRS = 1e9  # by default, the trials for size and power look at about this many pairs each


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, Real | str) else value


Deviation = Annotated[Number, Field(ge=0, le=1e100)]
Entry = Annotated[Number, Field(ge=-1e200, le=1e200)]
Deviations = Annotated[
    list[Deviation],
    WrapValidator(keep_labels),
    BeforeValidator(_listed, Deviation | list[Deviation] | dict[str, Deviation]),
]
Entries = Annotated[list[Entry], WrapValidator(keep_labels, list[Entry] | dict[str, Entry])]
Covariance = Annotated[list[Entries], WrapValidator(keep_labels, list[Entries] | dict[str, Entries])]


class Noise(Spec):
    """Gaussian noise on the quantities, with mean 0, independent between observations."""

    one_of = ("std", "covariance")

    std: Deviations | None = Field(
        None, description="The standard deviation: one for all goods, or one for each, in order or by name."
    )
    covariance: Covariance | None = Field(None, description="Between goods, in order or by name.")

    @property
    def names(self) -> Sequence[str] | None:
        """The goods as its own labels name them, if it has any."""
        parts = [self.std, self.covariance, *(self.covariance or [])]
        return next(filter(None, map(names_of, parts)), None)

    def in_order(self, headings: Headings, name: str = "noise") -> "Noise":
        """The same noise as plain lists, in the order of the goods."""
        if self.covariance is None:
            return self.replace(std=by_good(self.std, headings, (name, "std")))

        def ordered(line: list[Any]) -> Any:
            """If only one axis of the matrix has names, the other follows it."""
            if self.names and not names_of(line) and len(line) == len(self.names):
                line = Labelled(line, self.names)
            return by_good(line, headings, (name, "covariance"))

        return self.replace(covariance=[ordered(row) for row in ordered(self.covariance)])

    @property
    def exchangeable(self) -> bool:
        """Whether it is the same in any order of the goods."""
        if self.std is not None:
            return len(set(self.std)) <= 1
        rows = list(enumerate(self.covariance or []))
        variances = {entry for i, row in rows for j, entry in enumerate(row) if i == j}
        covariances = {entry for i, row in rows for j, entry in enumerate(row) if i != j}
        return len(variances) <= 1 and len(covariances) <= 1

    def root(self, goods: int, name: str = "noise") -> Floats:
        """A matrix that turns standard normal numbers into this noise."""
        if self.std is not None:
            if len(self.std) not in (1, goods):
                cause = f"there are {len(self.std)} deviations for {goods} goods"
                raise InputError(cause, "Give one, or one for each.", key=(name, "std"))
            return np.eye(goods) * self.std
        key, rows = (name, "covariance"), self.covariance or []
        if [len(row) for row in rows] != [goods] * goods:
            raise InputError(
                f"this is not a {goods} by {goods} matrix", "Give a row and a column for each good.", key=key
            )
        scales = np.sqrt(np.abs(np.diag(rows)))
        correlation = rows / np.outer(scales + (scales == 0), scales + (scales == 0))
        values, vectors = np.linalg.eigh(correlation)
        if np.abs(correlation - correlation.T).max() > 1e-9 or values.min() < -1e-9:
            raise InputError("this is not symmetric and positive semidefinite", "Correct it.", key=key)
        return scales[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


Significance = Annotated[Number, Field(ge=1e-5, lt=1, description="The chance of a false rejection, at most.")]
Samples = Annotated[Count, Field(ge=1, le=limits.DRAWS)] | None


def detector_for(
    choices: Choices, noise: Noise, significance: float, samples: int | None, trials: int | None
) -> Detector:
    """With the default numbers of draws, where none are given."""
    samples = samples or max(9_999, round(50 / significance) - 1)
    affordable = min(int(TRIAL_PAIRS / (choices.sizes**2).sum()), 1000)
    trials = (affordable if affordable >= 10 else 0) if trials is None else trials
    root = noise.root(len(choices.goods))
    detector = Detector(studentised(choices, root), root, significance, samples, trials)
    if detector.rank < 1:
        remedy = f"Give at least {math.ceil(1 / significance)}."
        raise InputError("so few samples can never reject at this significance", remedy, key=("samples",))
    return detector


class Detect(Observed):
    """A test for a utility maximiser whose choices are seen through noise."""

    kind = "detect"
    sizes = "observations", 2, limits.OBSERVATIONS
    revision = 2
    noisy = True
    shorthands: ClassVar = {"std": "noise.std", "covariance": "noise.covariance"}

    noise: Noise = Field(description="The law of the noise on the quantities.")
    significance: Significance = 0.05
    samples: Samples = Field(None, description="Draws of the noise for the threshold.")
    trials: Annotated[Count, Field(ge=0, le=limits.DRAWS)] | None = Field(
        None, description="Simulated choosers for size and for power."
    )

    def __init__(self, data: Any = None, **fields: Any) -> None:
        super().__init__(data, **fields)
        if self.good is not None and not (self.goods or self.noise.names or self.noise.exchangeable):
            cause = "the noise differs between the goods, and the long form gives them no order"
            remedy = f"List {listed(self.choices.goods)} under `goods`, in its order, or give it by their names."
            raise InputError(cause, remedy, key=("noise",))
        _ = self.detector  # making it validates the noise and the samples

    @cached_property
    def ordered_noise(self) -> Noise:
        return self.noise.in_order(self.choices.headings)

    @cached_property
    def detector(self) -> Detector:
        return detector_for(self.choices, self.ordered_noise, self.significance, self.samples, self.trials)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return noisy_chooser(size, 0.1, generator) | {"noise": {"std": 0.1}}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("simulation",)

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("subjects",)

    def content(self) -> Iterator[Any]:
        yield from self.choices.content()
        noise = self.ordered_noise
        yield orjson.dumps(
            [noise.std, noise.covariance, self.significance, self.detector.samples, self.detector.trials]
        )

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            self.program()
        certificate, message = self.detector.run(settings), None
        if certificate["trials"][0] < self.detector.trials:
            message = "The time limit passed before size and power were simulated."
        return Candidate({}, certificate, message, backend=compiled.backend(), seed=int(settings.seed or 0))

    def _evidence(self, certificate: Mapping[str, Any], seed: int | None) -> Mapping[str, Any]:
        """The data and the seed settle every figure, so a certificate that has no critical values is made afresh."""
        return certificate if "critical_values" in certificate else self.detector.run(replace(UNLIMITED, seed=seed))

    def check(self, candidate: Candidate) -> Verdict:
        verdict = self.detector.check(self._evidence(candidate.certificate, candidate.seed))
        return replace(verdict, message=untestable_note(self.choices))

    def retest(self, result: Result) -> list[str]:
        self.detector.retest(self._evidence(result.certificate, result.seed), replace(UNLIMITED, seed=fresh_seed()))
        return [
            "the statistic is exact, and the estimates agree with fresh draws",
            "the threshold's interval is not checked",
        ]

    def program(self, method: str | None = None, **parameters: Any) -> NoReturn:
        remedy = "Solve it without a solver. The kind `preference` has the Afriat LP."
        raise InputError("detect has no program: its statistic is a worst cycle, and the rest is simulation", remedy)

    def tables(self, result: Result) -> dict[str, Columns]:
        return {"subjects": result.solution["subjects"].columns} if result.solution else {}

    def describe(self, result: Result) -> list[str]:
        return detect_report.describe(self.detector, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        detect_report.draw(self.detector, result, figure)
