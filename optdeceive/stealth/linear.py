"""A linear plant's whole answer: the worst attack, and whichever defences and trials were asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from optdeceive.core import compiled
from optdeceive.core.labels import LabelledArray
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.settings import Settings
from optdeceive.program.solvers import find_solver
from optdeceive.stealth.attack import Attack
from optdeceive.stealth.authentication import Authentication
from optdeceive.stealth.detectors import Detectors
from optdeceive.stealth.given import GivenPlant
from optdeceive.stealth.protection import Protection


@dataclass(frozen=True, eq=False)
class Linear:
    given: GivenPlant
    attack: Attack
    protection: Protection | None
    authentication: Authentication | None
    detectors: Detectors | None

    methods: ClassVar = ("riccati",)

    @property
    def table_names(self) -> tuple[str, ...]:
        defences = ["protected"] * bool(self.protection) + ["authenticated"] * bool(self.authentication)
        return "innovations", "attack", "errors", *defences

    def content(self) -> Iterator[Any]:
        given = self.given
        noises = given.process_noise.given, given.sensor_noise.given
        for matrix in (given.A, given.C, *noises, self.attack.reach.compromised):
            yield np.ascontiguousarray(matrix, dtype="<f8")
        if given.time_base.continuous:
            yield np.array([given.time_base.dt], dtype="<f8")

    def run(self, settings: Settings) -> Candidate:
        solver = find_solver(settings.solver).name if settings.solver else None
        return self.around(self.attack.innovations(settings), solver, settings.without_solver())

    def around(self, innovations: Any, solver: str | None, settings: Settings) -> Candidate:
        """The trials come first, since the defences have an answer even at the time limit."""
        parts = [self.detectors.run(innovations, settings)] if self.detectors else []
        parts += [defence.run(settings) for defence in (self.protection, self.authentication) if defence]
        solution = {"innovations": LabelledArray(self.attack.labels[0], innovations, "shift")}
        return Candidate(
            solution | {name: value for part in parts for name, value in part.solution.items()},
            {name: value for part in parts for name, value in part.certificate.items()},
            solver=solver,
            backend=None if solver else compiled.backend(),
            seed=(settings.seed or 0) if self.detectors else None,
        )

    def check(self, candidate: Candidate) -> Verdict:
        whole = self.attack.check(candidate)
        whole = replace(whole, message=" ".join(filter(None, (*self.given.repairs, whole.message))) or None)
        parts: list[Any] = [self.protection, self.authentication, self.detectors]
        for part in filter(None, parts):
            own = part.check(candidate.solution, candidate.certificate)
            whole = replace(
                whole,
                status=whole.status if own.status is Status.OPTIMAL else own.status,
                message=" ".join(filter(None, (whole.message, own.message))) or None,
                metrics={**whole.metrics, **own.metrics},
                solution={**whole.solution, **own.solution},
                intervals={**whole.intervals, **own.intervals},
            )
        return whole

    def retest(self, result: Result) -> list[str]:
        notes = ["That no cheaper sensors meet all the threats is reported by HiGHS."] * bool(self.protection)
        if self.detectors:
            self.detectors.retest(result.solution["innovations"].values, result.certificate)
        return notes + ["The detectors' rates were drawn afresh."] * bool(self.detectors)
