"""The kind `radar-risk`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, Self

import numpy as np
from pydantic import Field, model_validator

from optdeceive.core import limits
from optdeceive.core.arrays import Ints
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Problem, Status, Verdict
from optdeceive.core.records import table_of
from optdeceive.core.result import Result
from optdeceive.core.sampling import chance_interval, disagree, fresh_seed
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count
from optdeceive.radar.risk import report
from optdeceive.radar.risk.radar import Radar
from optdeceive.radar.risk.scene import Defences, Interferer, Reflector
from optdeceive.radar.risk.trials import NEAR, RATES, Trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_PROGRAM = "radar-risk has no program: it is simulated", "Solve it without a solver."
NOTABLE_FALSE_ALARMS = 0.02  # of the frames


class RadarRisk(Problem):
    """How often a modelled interferer gives an FMCW radar a phantom, a hidden or a displaced object."""

    kind = "radar-risk"
    sizes = "trials", 10, limits.RADAR_TRIALS

    radar: Radar = Field({}, validate_default=True, description="Its waveform and its CFAR.")
    target: Reflector = Field({}, validate_default=True, description="The real object.")
    interferer: Interferer = Field({}, validate_default=True, description="Its power, its errors and its aim.")
    defences: Defences = Field({}, validate_default=True, description="Those to try, and their settings.")
    trials: Annotated[Count, Field(ge=10, le=limits.RADAR_TRIALS)] = Field(200, description="Frames for each rate.")

    @model_validator(mode="after")
    def _is_physical(self) -> Self:
        radar, defences = self.radar, self.defences
        farthest, fastest = (radar.samples - 1) * radar.range_bin, ((radar.chirps - 1) // 2) * radar.speed_bin
        for key, own in (("target", self.target), ("interferer", self.interferer)):
            if abs(own.speed) > fastest:
                raise InputError(
                    f"the radar tells speeds only up to {fastest:.4g} m/s", "Lower it.", key=(key, "speed")
                )
            earlier = own.range - own.speed * defences.track_seconds * ("consistency" in defences.tried)
            if not (own.range <= farthest and 0 <= earlier <= farthest):
                cause = (
                    f"the radar sees from 0 to {farthest:.4g} m, which must hold the object in both frames of its track"
                )
                raise InputError(cause, "Move it, or shorten `track_seconds`.", key=(key, "range"))
        apart = abs(self.target.range - self.interferer.range), abs(self.target.speed - self.interferer.speed)
        if max(apart[0] / radar.range_bin, apart[1] / radar.speed_bin) <= 2 * NEAR:
            remedy = f"Put it over {2 * NEAR:g} cells away, in range or in speed."
            raise InputError("the phantom cannot be told from the target", remedy, key=("interferer", "range"))
        idle = radar.chirp_us - radar.samples / radar.rate_msps
        if "chirp_jitter" in defences.tried and defences.chirp_jitter_us > idle:
            cause = f"the chirps would overlap: each is idle for only {idle:.4g} µs"
            raise InputError(cause, "Give less jitter, or longer chirps.", key=("defences", "chirp_jitter_us"))
        if "consistency" in defences.tried and defences.track_seconds < (frame := 1e-6 * radar.chirps * radar.chirp_us):
            raise InputError(f"a frame takes {frame:.3g} s", "Give at least that.", key=("defences", "track_seconds"))
        if self.interferer.smear > min(radar.samples, radar.chirps):
            raise InputError("the smear is wider than the map", "Give fewer cells.", key=("interferer", "smear"))
        return self

    @property
    def _trials(self) -> Trials:
        return Trials(self.radar, self.target, self.interferer, self.defences)

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        distance, speed, power = generator.uniform([50, -20, 20], [200, 20, 40]).round(1).tolist()
        return {"target": {"range": distance, "speed": speed}, "interferer": {"power_db": power}, "trials": size}

    @property
    def methods(self) -> tuple[str, ...]:
        return ("simulation",)

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("defences",)

    def content(self) -> Iterator[Any]:
        yield self.model_dump_json().encode()

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            raise InputError(*NO_PROGRAM)
        seed = settings.seed or 0
        return Candidate({}, self._counted(seed, settings), backend="numba", seed=seed)

    def _counted(self, seed: int, settings: Settings) -> dict[str, Ints]:
        counts, chance_phantoms = self._trials.run(self.trials, seed, settings)
        return {"counts": counts.ravel(), "chance_phantoms": np.array([chance_phantoms])}

    def check(self, candidate: Candidate) -> Verdict:
        names, trials = list(self._trials.settings), self.trials
        reader = Reader(candidate.certificate)
        counts = reader.indices("counts", len(names) * (len(RATES) + 2), trials + 1)
        counts, records = counts.reshape(len(names), -1), list[dict[str, Any]]()
        if (counts[:, 0] + counts[:, -2] - counts[:, -1] != counts[0, 0]).any():
            raise CheckFailed("the detections that were lost and gained do not add up")
        figures = np.array([counts / trials, *chance_interval(counts, trials)])
        for at, name in enumerate(names):
            own = dict(zip(RATES, figures[:, at].T, strict=False))
            own["detection_cost"] = (figures[:, at, -2] - figures[[0, 2, 1], at, -1]) * bool(at) + 0.0
            cells = {
                rate + end: float(cell)
                for rate in own
                for end, cell in zip(("", "_low", "_high"), own[rate], strict=True)
            }
            records.append({"defence": name, **cells})
        shown = {rate: (records[0], rate) for rate in RATES} | {
            f"defended_{rate}": (records[-1], rate) for rate in RATES
        }
        metrics = {name: record[rate] for name, (record, rate) in shown.items()}
        intervals = {name: [record[f"{rate}_low"], record[f"{rate}_high"]] for name, (record, rate) in shown.items()}
        if "chance_phantoms" in reader:
            (phantoms,) = reader.indices("chance_phantoms", 1, trials + 1).tolist()
            metrics["chance_phantom"] = phantoms / trials
            intervals["chance_phantom"] = [float(end) for end in chance_interval(phantoms, trials)]
        message = None
        if intervals["false_alarm"][0] > NOTABLE_FALSE_ALARMS:
            message = (
                f"Without the interferer, {metrics['false_alarm']:.0%} of the frames already hold a false object."
                " Read `phantom` and `false_object` against that baseline, or lower `radar.false_alarm`."
            )
        return Verdict(Status.ESTIMATE, message, metrics=metrics, intervals=intervals, solution={"defences": records})

    def retest(self, result: Result) -> list[str]:
        again = self._counted(fresh_seed(), UNLIMITED)
        names = [name for name in again if name in result.certificate]
        claimed, fresh = (np.concatenate([counts[name] for name in names]) for counts in (result.certificate, again))
        if disagree(claimed, self.trials, fresh, self.trials, len(fresh)).any():
            raise CheckFailed("the rates do not agree with fresh frames")
        return ["The rates were drawn afresh. They hold for this model of an interferer, and for no real one."]

    def program(self, method: str | None = None, **parameters: Any) -> NoReturn:
        raise InputError(*NO_PROGRAM)

    def tables(self, result: Result) -> dict[str, Columns]:
        return {name: table_of(records) for name, records in result.solution.items()}

    def describe(self, result: Result) -> list[str]:
        return report.describe(self.radar, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        report.draw(self._trials, result, figure)
