"""An attack tried against detectors on the filter's innovations. An alarm at any step of an episode counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.sampling import chance_interval, disagree, fresh_seed
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number, Spec
from optdeceive.core.threads import in_threads
from optdeceive.stealth.covariance import square_root
from optdeceive.stealth.reach import Reach

DETECTORS = {"chi2": "χ²", "cusum": "CUSUM", "likelihood": "likelihood ratio"}
RATES = "false_alarm", "hit"
TOGETHER = 2_000


class Simulate(Spec):
    """Try the worst attack against χ², CUSUM, and the likelihood-ratio test that knows the attack."""

    trials: Annotated[Count, Field(ge=100, le=limits.DRAWS)] = Field(4_000, description="Episodes for each rate.")
    false_alarm: Annotated[Number, Field(gt=0, lt=1)] = Field(0.05, description="For a whole episode.")


@dataclass(frozen=True, eq=False)
class Detectors:
    reach: Reach
    asked: Simulate

    def _statistics(self, innovations: Floats, seed: int, stream: int, settings: Settings) -> Floats:
        """By detector, without and with the attack, and by episode. The filter runs on the plant's own noises."""
        reach, plant, trials = self.reach, self.reach.plant, self.asked.trials
        (predicted, gain, _), (sensors, states) = plant.filter, plant.C.shape
        shifts, drift = innovations.reshape(reach.horizon, -1) @ reach.whitening.T, sensors + (2 * sensors) ** 0.5 / 2
        start, shaking, blurring = map(square_root, (predicted, plant.Q, plant.R))

        def run(begin: int) -> Floats:
            count, random = min(TOGETHER, trials - begin), np.random.default_rng([seed, stream, begin])
            error, total, found = start @ random.standard_normal((states, count)), 0.0, np.zeros((3, 2, count))
            for shift in shifts:
                settings.tick()
                innovation = plant.C @ error + blurring @ random.standard_normal((sensors, count))
                error = plant.A @ (error - gain @ innovation) + shaking @ random.standard_normal((states, count))
                white = reach.whitening @ innovation + np.multiply.outer([0, 1], shift)[:, :, None]
                squares = np.einsum("aie,aie->ae", white, white)
                total = np.maximum(total + squares - drift, 0)
                found[:2] = np.maximum(found[:2], [squares, total])
                found[2] += shift @ white
            return found

        return np.concatenate(in_threads(run, range(0, trials, TOGETHER)), axis=2)

    def run(self, innovations: Floats, settings: Settings) -> Candidate:
        """The thresholds come from episodes of their own."""
        settings.report("simulating the detectors")
        seed, level = settings.seed or 0, 1 - self.asked.false_alarm
        thresholds = np.quantile(self._statistics(innovations, seed, 0, settings)[:, 0], level, axis=1)
        alarms = (self._statistics(innovations, seed, 1, settings) > thresholds[:, None, None]).sum(axis=2)
        return Candidate({}, {"thresholds": thresholds, "alarms": alarms.ravel()})

    def check(self, solution: Mapping[str, Any], certificate: Mapping[str, Any]) -> Verdict:
        trials, names = self.asked.trials, [f"{detector}_{rate}" for detector in DETECTORS for rate in RATES]
        alarms = Reader(certificate).indices("alarms", len(names), trials + 1)
        intervals = dict(zip(names, np.transpose(chance_interval(alarms, trials)).tolist(), strict=True))
        return Verdict(
            Status.OPTIMAL, metrics=dict(zip(names, (alarms / trials).tolist(), strict=True)), intervals=intervals
        )

    def retest(self, innovations: Floats, certificate: Mapping[str, Any]) -> None:
        reader, trials = Reader(certificate), self.asked.trials
        thresholds, found = (
            reader.floats("thresholds", len(DETECTORS)),
            self._statistics(innovations, fresh_seed(), 1, UNLIMITED),
        )
        above, reaching = (
            (test(found, thresholds[:, None, None])).sum(axis=2) for test in (np.greater, np.greater_equal)
        )
        asked = np.full(len(DETECTORS), round(self.asked.false_alarm * trials))
        claimed = np.append(reader.numbers("alarms", above.size), asked)
        fresh = np.append(above, np.clip(asked, above[:, 0], reaching[:, 0]))
        if disagree(claimed, trials, fresh, trials, len(fresh)).any():
            raise CheckFailed("the detectors' rates do not agree with fresh episodes")
