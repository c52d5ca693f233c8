"""The kind `mask-noisy`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, NoReturn

import numpy as np
import orjson
from pydantic import Field

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError
from optdeceive.core.problem import Candidate, Status, TradeOff, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import chance_interval, disagree, fresh_seed
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number
from optdeceive.masking import report
from optdeceive.masking.agent import Point
from optdeceive.masking.audit import Observer, predict, retest_audit
from optdeceive.masking.confusion import Confusion
from optdeceive.masking.probed import Probed, random_agent
from optdeceive.masking.spsa import Spsa
from optdeceive.preference.detect import Noise, Samples, Significance, detector_for
from optdeceive.preference.detection import Detector


class MaskNoisy(Probed):
    """Responses that make the noisy detector reject the true utility, for little of that utility."""

    kind = "mask-noisy"
    sizes = "probes", 2, limits.PROBES
    revision = 2
    shorthands: ClassVar = {**Probed.shorthands, "std": "noise.std", "covariance": "noise.covariance"}

    noise: Noise = Field(description="The law of the noise through which the responses are seen.")
    significance: Significance = 0.05
    weight: Annotated[Number, Field(ge=0, le=1e100)] = Field(description="The utility that certain confusion is worth.")
    samples: Samples = Field(None, description="Draws of the noise for the threshold, and for the confusion.")
    trials: Annotated[Count, Field(ge=0, le=limits.DRAWS)] | None = Field(None, description="For the rejection rate.")
    spsa: Spsa = Field(Spsa.model_construct(), description="The settings of that method.")

    def __init__(self, probes: Any = None, utility: Any = None, **fields: Any) -> None:
        super().__init__(probes, utility, **fields)
        if not self.agent.linear:
            raise InputError("the detector is defined only for linear budgets", "Leave it out.", key=("budget",))
        if not self.ordered_noise.root(len(self.agent.goods)).any():
            raise InputError("there is no noise", "Give some, or use the kind `mask`.", key=("noise",))
        _ = self.detector

    @cached_property
    def ordered_noise(self) -> Noise:
        return self.noise.in_order([self.agent.goods])

    @cached_property
    def detector(self) -> Detector:
        """It needs only the probes, so any affordable responses will do."""
        seen = Observer(self.agent.at(self.agent.spending_all(self.agent.most))).choices
        return detector_for(seen, self.ordered_noise, self.significance, self.samples, self.trials)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return random_agent(size, generator) | {"noise": {"std": 0.05}, "weight": 0.1 * size}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("gradient", "spsa")

    def content(self) -> Iterator[Any]:
        yield from super().content()
        draws = self.detector.samples, self.detector.trials
        noise = self.ordered_noise
        yield orjson.dumps([noise.std, noise.covariance, self.significance, self.weight, *draws])

    def _extremes(self, settings: Settings) -> Floats:
        return next(self.detector.extremes(settings))[1][0]

    def _threshold(self, settings: Settings) -> float:
        return float(self._extremes(settings)[-self.detector.rank])

    def confusion(self, threshold: float) -> Confusion:
        return Confusion(self.agent, self.detector.root, threshold, self.weight)

    def tradeoff(self, points: int) -> TradeOff:
        weights = (self.weight or float(np.abs(self.agent.naive.levels).mean())) * np.geomspace(0.01, 10, points)
        return TradeOff("weight", weights.tolist(), "utility_loss", "confusion")

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            self.program()
        seed, patient = int(settings.seed or 0), replace(settings, deadline=np.inf)  # the time limit is the search's
        threshold = self._threshold(patient)
        confusion, random = self.confusion(threshold), np.random.default_rng([seed, 5])
        if method == "spsa":
            point = self.spsa.run(confusion, random, settings)
        else:
            from optdeceive.masking.smoothed import by_gradient

            point = by_gradient(confusion, random, settings)
        message = report.CUT_SHORT if settings.seconds_left <= 0 else None
        certificate = self._estimates(point, threshold, patient) | predict(point, seed)
        return Candidate({"responses": point.responses}, certificate, message, backend=compiled.backend(), seed=seed)

    def _estimates(self, point: Point, threshold: float, settings: Settings) -> dict[str, Any]:
        counts = {name: np.array([count]) for name, count in self._counts(point, threshold, settings).items()}
        return {"critical_value": np.array([threshold]), **counts}

    def _evidence(self, point: Point, certificate: Mapping[str, Any], seed: int | None) -> Reader:
        """The responses and the seed settle the estimates, so they are drawn here if there is no critical value."""
        if "critical_value" in certificate:
            return Reader(certificate)
        settings = replace(UNLIMITED, seed=seed)
        return Reader({**certificate, **self._estimates(point, self._threshold(settings), settings)})

    def _counts(self, point: Point, threshold: float, settings: Settings) -> dict[str, int]:
        """On noise that the search has not seen."""
        settings.report("estimating on fresh noise")
        confusion, detector, counts = self.confusion(threshold), self.detector, {}
        for name, seen in (("confusion", point), ("naive_confusion", self.agent.naive)):
            counts[name] = confusion.count(seen, detector.samples, np.random.default_rng([settings.seed or 0, 6]))
        if detector.trials:
            counts["rejection_rate"] = int(
                detector.rejections(np.array([threshold]), True, settings, point.responses)[0]
            )
        return counts

    def _draws(self) -> dict[str, int]:
        rate = {"rejection_rate": self.detector.trials} if self.detector.trials else {}
        return dict.fromkeys(("confusion", "naive_confusion"), self.detector.samples) | rate

    def check(self, candidate: Candidate) -> Verdict:
        point = self.sent(candidate.solution)
        reader = self._evidence(point, candidate.certificate, candidate.seed)
        figures, intervals, solution = self.figures(point, reader)
        metrics: dict[str, Any] = {"rejection_rate": None, "threshold": float(reader.floats("critical_value", 1)[0])}
        for name, draws in self._draws().items():
            hits = int(reader.indices(name, 1, draws + 1)[0])
            metrics[name], intervals[name] = hits / draws, list(map(float, chance_interval(hits, draws)))
        objective = figures["utility_loss"] - self.weight * metrics["confusion"]
        metrics |= figures | {"smallest_slack": point.margins["smallest"]}
        return Verdict(Status.ESTIMATE, None, objective, None, metrics, solution, intervals=intervals)

    def retest(self, result: Result) -> list[str]:
        point = self.sent(result.solution)
        reader = self._evidence(point, result.certificate, result.seed)
        threshold = float(reader.floats("critical_value", 1)[0])
        fresh, detector = replace(UNLIMITED, seed=fresh_seed()), self.detector
        retest_audit(point, reader)
        reached = int((self._extremes(fresh) >= threshold).sum())
        if disagree(detector.rank, detector.samples, reached, detector.samples, 5):
            raise CheckFailed("the threshold does not agree with fresh draws")
        for (name, draws), found in zip(
            self._draws().items(), self._counts(point, threshold, fresh).values(), strict=True
        ):
            if disagree(reader.numbers(name, 1)[0], draws, found, draws, 5):
                raise CheckFailed(
                    f"{name} is given as {result.metrics[name]:.4g}, but fresh draws give {found / draws:.4g}"
                )
        return ["the estimates agree with fresh draws", "that no responses are better is not checked"]

    def program(self, method: str | None = None, **parameters: Any) -> NoReturn:
        raise InputError("mask-noisy has no program: its objective is sampled", "Solve it without a solver.")

    def describe(self, result: Result) -> list[str]:
        return report.describe_noisy(self.agent, result) if result.solution else []
