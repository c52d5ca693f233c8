"""The kind `radar-cloud`."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn

import numpy as np
import orjson
from pydantic import Field, PrivateAttr

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, Mask
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Candidate, Problem, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import skewed_mean_interval
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Count, Number, Source
from optdeceive.core.threads import in_threads
from optdeceive.io.files import anchored, files_read
from optdeceive.learn.keys import Fitting, require_extra
from optdeceive.radar.cloud import report
from optdeceive.radar.cloud.cfar import tuned_cfar
from optdeceive.radar.cloud.frames import Frames, read_frames, read_maps, split
from optdeceive.radar.cloud.grid import Grid
from optdeceive.radar.cloud.rooms import Rooms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_PROGRAM = "radar-cloud has no program: it is learned", "Solve it without a solver."
FEWEST_GROUPS = 5  # of frames, for an interval
STRETCHES = 10
TOO_FEW = f"Under {FEWEST_GROUPS} rooms are held out, which cannot tell the mean score: the intervals span the grid."


def _independent_groups(rooms: Ints) -> Ints:
    """A room's frames are alike. If no two frames share a room, neighbours may still be, so stretches stand in."""
    names, groups = np.unique(rooms, return_inverse=True)
    if len(names) < len(rooms):
        return groups
    return np.arange(len(rooms)) * min(STRETCHES, len(rooms)) // len(rooms)


def _interval(scores: Floats, groups: Ints, grid: Grid) -> list[float]:
    """Of the mean over the frames, from each group's share of the deviations from it."""
    if (count := groups.max() + 1) < FEWEST_GROUPS:
        return [0.0, 2 * grid.ranges * grid.range_bin]  # no two cells are further apart
    by_group = scores.mean() + np.bincount(groups, scores - scores.mean()) * count / len(scores)
    return np.maximum(skewed_mean_interval(by_group), 0).tolist()


class RadarCloud(Problem):
    """Point clouds from coarse radar frames, by a U-Net, scored on rooms that it never saw."""

    kind = "radar-cloud"
    revision = 2
    sizes = "rooms", 5, 4_000
    one_of = ("rooms", "frames")
    shorthands: ClassVar = {key: f"training.{key}" for key in Fitting.model_fields}

    rooms: Rooms | None = Field(None, description="Simulate the frames.")
    frames: Source = Field(None, description="An .npz file with the arrays `frames`, `occupancy` and perhaps `room`.")
    predict: Source = Field(None, description="An .npz file with more `frames`, whose clouds are wanted.")
    grid: Grid = Field({}, validate_default=True, description="The cells of the frames and the clouds.")
    held_out: Annotated[Number, Field(gt=0, le=0.5)] = Field(0.15, description="The share of the rooms to test on.")
    width: Annotated[Count, Field(ge=1, le=256)] = Field(16, description="The channels of the U-Net's first level.")
    training: Fitting = Field({}, validate_default=True, description="1,500 steps of 8 frames by default.")

    _parts: dict[str, Frames] = PrivateAttr(default_factory=dict)
    _wanted: Any = PrivateAttr(None)

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        with files_read() as files:
            if rooms := self.rooms:
                numbers = rooms.count * rooms.views * rooms.chirps * self.grid.ranges * self.grid.azimuths
                limits.require_within(numbers, limits.FRAME_NUMBERS, "numbers in the frames", "Use fewer rooms.")
                if len(split(rooms.count, self.held_out)["testing"]) * rooms.views < 2:
                    raise InputError("only one frame would be held out", "Give more.", key=("rooms", "count"))
            else:
                self._parts = read_frames(self.frames, self.grid, self.held_out)
            if self.predict is not None:
                like = rooms.frames(self.grid, 0)[0] if rooms else self._parts["training"].maps
                self._wanted = read_maps(self.predict, like)
        self._origin = replace(self.origin, files=tuple(files))
        vars(self).update(frames=anchored(self.frames), predict=anchored(self.predict))

    def part(self, name: str, settings: Settings = UNLIMITED) -> Frames:
        """The frames for `training`, `tuning` or `testing`."""
        if name not in self._parts and (rooms := self.rooms):

            def simulate(room: int) -> Any:
                settings.tick(f"simulating room {room + 1:,} of {rooms.count:,}")
                return *rooms.frames(self.grid, room), np.full(rooms.views, room)

            found = in_threads(simulate, split(rooms.count, self.held_out)[name])
            self._parts[name] = Frames(*map(np.concatenate, zip(*found, strict=True)))
        return self._parts[name]

    @classmethod
    def generated(cls, size: int, generator: np.random.Generator) -> dict[str, Any]:
        return {
            "rooms": {"count": size, "seed": int(generator.integers(2**31))},
            "width": 8,
            "training": {"steps": 3 * size},
        }

    @property
    def methods(self) -> tuple[str, ...]:
        return "unet", "cfar"

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("scores", "points", "predicted")[: 2 + (self._wanted is not None)]

    @cached_property
    def _identity(self) -> bytes:
        """All on which a trained network depends, beside its budget."""
        digest = hashlib.sha256(
            orjson.dumps([self.rooms and self.rooms.model_dump(), self.grid.model_dump(), self.held_out, self.width])
        )
        for array in () if self.rooms else (array for part in self._parts.values() for array in part):
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()

    def content(self) -> Iterator[Any]:
        yield self._identity
        yield self.training.identity
        yield b"" if self._wanted is None else np.ascontiguousarray(self._wanted)

    def predictor(self, method: str | None = None, settings: Settings = UNLIMITED) -> Callable[[Any], Mask]:
        """The function from frames to their occupied cells. It trains, unless the checkpoint holds a finished run."""
        if self.choose_method(method) == "cfar":
            predict = tuned_cfar(self.grid, self.part("tuning", settings), settings)
        else:
            require_extra("radar", "the U-Net")
            from optdeceive.radar.cloud.unet import trained_unet

            parts = self.part("training", settings), self.part("tuning", settings)
            predict = trained_unet(self.grid, *parts, self.width, self.training, self._identity, settings)
        return lambda maps: predict(read_maps(maps, self.part("tuning").maps))

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            raise InputError(*NO_PROGRAM)
        predictors = {name: self.predictor(name, settings) for name in dict.fromkeys([method, "cfar"])}
        clouds = {name: np.flatnonzero(own(self.part("testing", settings).maps)) for name, own in predictors.items()}
        solution = {"points": clouds[method]}
        if self._wanted is not None:
            solution["predicted"] = np.flatnonzero(predictors[method](self._wanted))
        backend = "numpy" if method == "cfar" else import_module("optdeceive.learn.loop").backend()
        return Candidate(solution, {"cfar_points": clouds["cfar"]}, backend=backend, seed=settings.seed or 0)

    def clouds(self, given: Any, name: str) -> Mask:
        """From the numbers of the occupied cells, counted through all frames."""
        count = len(self._wanted if name == "predicted" else self.part("testing").truths)
        found = np.zeros((count, self.grid.ranges, self.grid.azimuths), dtype=bool)
        found.flat[Reader(given).indices(name, None, found.size)] = True
        return found

    def check(self, candidate: Candidate) -> Verdict:
        truths, names = self.part("testing").truths, report.SCORES
        clouds = {name: self.clouds(candidate.solution, name) for name in self.table_names[1:]}
        both = clouds["points"], self.clouds(candidate.certificate, "cfar_points")
        scores = np.vstack([self.grid.distances(own, truths) for own in both])
        groups = _independent_groups(self.part("testing").rooms)
        intervals = {name: _interval(own, groups, self.grid) for name, own in zip(names, scores, strict=True)}
        return Verdict(
            Status.ESTIMATE,
            message=TOO_FEW if groups.max() + 1 < FEWEST_GROUPS else None,
            objective=float(scores[0].mean()),
            metrics=dict(zip(names, scores.mean(axis=1).tolist(), strict=True)) | {"frames": len(truths)},
            intervals=intervals,
            solution={"scores": scores.T, **{name: np.flatnonzero(own) for name, own in clouds.items()}},
        )

    def retest(self, result: Result) -> list[str]:
        return ["The clouds were scored again. That they came from the frames alone is not checked."]

    def program(self, method: str | None = None, **parameters: Any) -> NoReturn:
        raise InputError(*NO_PROGRAM)

    def tables(self, result: Result) -> dict[str, Columns]:
        return report.tables(self, result) if result.solution else {}

    def describe(self, result: Result) -> list[str]:
        return report.describe(self, result) if result.solution else []

    def draw(self, result: Result, figure: "Figure") -> None:
        report.draw(self, result, figure)
