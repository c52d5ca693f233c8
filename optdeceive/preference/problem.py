"""The kind `preference`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import orjson
from pydantic import AfterValidator, Field, WithJsonSchema

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import CheckFailed, InputError, quoted, refuse_parameters, suggestion
from optdeceive.core.labels import Columns, column_key
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import disagree, fresh_seed
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, LabelList
from optdeceive.preference import measures, report
from optdeceive.preference.generated import noisy_chooser
from optdeceive.preference.measures import MEASURES
from optdeceive.preference.observed import Numbers, Observed
from optdeceive.preference.power import find_power
from optdeceive.preference.result import PreferenceResult
from optdeceive.preference.search import Search
from optdeceive.preference.testability import untestable_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optdeceive.program.program import Program

PROGRAMS = {"afriat": "utility", "margin": "min_slack"}


def _known_measures(given: tuple[str, ...]) -> tuple[str, ...]:
    """In the table's order, and with GARP, on which the others build."""
    spellings = {column_key(name): name for name in MEASURES}
    for position, name in enumerate(given):
        if column_key(name) not in spellings:
            raise InputError(f"there is no measure {quoted(name)}", suggestion(name, MEASURES), key=(position,))
    wanted = {"garp", *(spellings[column_key(name)] for name in given)}
    return tuple(name for name in MEASURES if name in wanted)


ONE_MEASURE = {"enum": list(MEASURES)}
Measures = Annotated[
    LabelList,
    AfterValidator(_known_measures),
    WithJsonSchema({"anyOf": [ONE_MEASURE, {"type": "array", "items": ONE_MEASURE}]}),
]


class Preference(Observed):
    """Whether a utility maximiser made some choices, how nearly, and with what utility."""

    kind = "preference"
    sizes = "observations", 2, limits.OBSERVATIONS
    revision = 2
    suite = 30, 100, 300
    one_of = ("prices", "budgets")

    prices: Numbers = Field(None, description="The columns of prices. Without `data`, rows of numbers.")
    budgets: Annotated[Any, WithJsonSchema({"type": "object"})] = Field(
        None, description="From Python, in place of prices: each row's cost of a bundle, as a function."
    )
    measures: Measures = Field(("garp", "ccei"), description="What to compute. GARP is always included.")
    samples: Annotated[Count, Field(ge=1, le=limits.DRAWS)] = Field(1000, description="Random choosers for `power`.")

    def __init__(self, data: Any = None, **fields: Any) -> None:
        super().__init__(data, **fields)
        if "measures" not in self.model_fields_set and self.choices.budgets.spend.min() < 0:
            self.__dict__["measures"] = ("garp",)
        for name in self.measures:
            self._require_defined(name)

    def _require_defined(self, name: str) -> None:
        budgets, needs = self.choices.budgets, MEASURES[name].needs
        if budgets.tabulated and needs == "prices":
            raise InputError(f"{name} is defined only for linear budgets", "Leave it out.", key=("measures",))
        if needs == "expenditure" and budgets.spend.min() < 0:
            cause = f"{name} needs what was spent, but a budget's function is not finite at the empty bundle"
            raise InputError(cause, "List other measures, or give the budgets as costs in money.", key=("measures",))

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return noisy_chooser(size, 0.3, generator) | {"measures": ["garp", "ccei"]}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("exact",)

    @property
    def result_type(self) -> type[Result]:
        return PreferenceResult

    @property
    def table_names(self) -> tuple[str, ...]:
        if self.good is not None or {"houtman_maks", "varian", "utility"} & set(self.measures):
            return ("subjects", "observations")
        return ("subjects",)

    def content(self) -> Iterator[Any]:
        yield from self.choices.content()
        yield orjson.dumps([self.measures, self.samples if "power" in self.measures else None])

    def run(self, method: str, settings: Settings) -> Candidate:
        """A named solver gets the LPs that are asked for, or else the Afriat LP, which then confirms each GARP pass."""
        names, solver = self.measures, None
        if settings.solver:
            from optdeceive.program.solvers import find_solver

            solver = find_solver(settings.solver).name
            names = names if "min_slack" in names else _known_measures((*names, "utility"))
        return self._candidate(names, settings, solver)

    def _candidate(self, names: tuple[str, ...], settings: Settings, solver: str | None) -> Candidate:
        certificate = measures.find(search := Search(self.choices, settings, self.samples), names)
        seed = int(settings.seed or 0) if "power" in names else None
        return Candidate({}, certificate, " ".join(search.notes) or None, solver, compiled.backend(), seed)

    def check(self, candidate: Candidate) -> Verdict:
        """An LP's numbers are checked and reported wherever they came from."""
        offered = [measure for measure in PROGRAMS.values() if f"{measure}_levels" in candidate.certificate]
        verdict = measures.check(self.choices, candidate.certificate, _known_measures((*self.measures, *offered)))
        notes = [verdict.message, untestable_note(self.choices)]
        return replace(verdict, message=" ".join(filter(None, notes)) or None)

    def retest(self, result: Result) -> list[str]:
        notes = [f"the bound of {name} is solver-reported: it comes from branch and bound"
                 for name in ("houtman_maks", "varian") if name in self.measures]  # fmt: skip
        if "power" in self.measures:
            samples, claimed = result.metrics["samples"], np.asarray(result.certificate["power_failures"])
            fresh = find_power(Search(self.choices, replace(UNLIMITED, seed=fresh_seed()), samples))["power_failures"]
            if (wrong := disagree(claimed, samples, fresh, samples, len(fresh))).any():
                at = int(np.argmax(wrong))
                whose = f"the power of subject {quoted(self.choices.subjects[at])}"
                raise CheckFailed(
                    f"{whose} is given as {claimed[at] / samples:.4g}, but fresh draws give {fresh[at] / samples:.4g}"
                )
            notes.append("power agrees with fresh draws")
        return notes

    def program(self, method: str | None = None, subject: object = None, **parameters: Any) -> "Program":
        """The LP `afriat` or `margin`, for one subject or all. The default is `margin` if `min_slack` is a measure."""
        from optdeceive.preference.programs import afriat_program, margin_program

        refuse_parameters(parameters, "It takes `method` and `subject`.")
        if subject is not None:
            return self.replace(only=[self.choices.subjects[self.choices.position(subject)]]).program(method)
        if (name := (method or "exact").lower()) == "exact":
            name = "margin" if "min_slack" in self.measures else "afriat"
        if (measure := PROGRAMS.get(name, name)) not in PROGRAMS.values():
            raise InputError(f"there is no program {quoted(method)}", suggestion(method, PROGRAMS))
        self._require_defined(measure)
        built = afriat_program(self.choices) if measure == "utility" else margin_program(self.choices)
        built.program.judge = lambda values: self._judge(measure, values[built.level.span], values[built.slope.span])
        return built.program

    def _judge(self, measure: str, levels: Floats, slopes: Floats) -> Result:
        """Check an outside solver's numbers in place of our own."""
        began, choices = time.perf_counter(), self.choices
        own = self._candidate(_known_measures((*self.measures, measure)), UNLIMITED, "outside")
        numbers = {f"{measure}_levels": levels, f"{measure}_slopes": np.maximum(slopes, 0)}
        candidate = replace(own, certificate={**own.certificate, **numbers})
        if measure == "utility" and len(cycles := own.certificate["garp_cycles"]):
            message = f"Subject {quoted(choices.subjects[choices.owners[cycles[0]]])} fails GARP, so no numbers fit."
            return Result.of(self, "exact", candidate, Verdict(Status.FAILED, message), time.perf_counter() - began)
        return self.judge(candidate, "exact", began)

    def tables(self, result: Result) -> dict[str, Columns]:
        return report.tables(self.choices, result.solution["subjects"]) if result.solution else {}

    def describe(self, result: Result) -> list[str]:
        return report.describe(self.choices, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        from optdeceive.preference.plot import draw

        assert isinstance(result, PreferenceResult)
        draw(result, figure)
