"""A user's own frames, and the split of any frames into those for training, tuning and testing."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Ints, Mask
from optdeceive.core.errors import InputError, quoted
from optdeceive.io.files import locate
from optdeceive.io.tables import read_arrays
from optdeceive.radar.cloud.grid import Grid

PARTS = "training", "tuning", "testing"
TUNING = 0.1


class Frames(NamedTuple):
    maps: Any  # by frame, chirp, range and azimuth
    truths: Mask
    rooms: Ints


def split(count: int, held_out: float) -> dict[str, range]:
    """Of so many rooms, in their order, so that no room is in two parts."""
    testing, tuning = max(round(held_out * count), 1), max(round(TUNING * count), 1)
    bounds = 0, count - testing - tuning, count - testing, count
    return dict(zip(PARTS, map(range, bounds, bounds[1:]), strict=True))


def _arrays(source: Any, key: str) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Also the place for an error to name."""
    if isinstance(source, str | os.PathLike):
        return read_arrays(path := locate(source)), {"file": path}
    if not isinstance(source, Mapping | np.ndarray):
        raise InputError(f"{quoted(source)} holds no frames", "Give an .npz file, or a mapping of arrays.", key=(key,))
    return source if isinstance(source, Mapping) else {"frames": source}, {"key": (key,)}


def _array(arrays: Mapping[str, Any], name: str, shape: tuple[int | str, ...], place: dict[str, Any]) -> Any:
    wanted = f"Give real numbers of the shape ({', '.join(map(str, shape))}). The key `grid` sets the last two sizes."
    if name not in arrays:
        raise InputError(f"the array `{name}` is missing", wanted, **place)
    found = np.asarray(arrays[name])
    fits = found.ndim == len(shape) and all(
        type(size) is str or size == own for size, own in zip(shape, found.shape, strict=True)
    )
    if not (fits and found.size and found.dtype.kind in "biuf"):
        raise InputError(f"the array `{name}` is {found.dtype} of the shape {found.shape}", wanted, **place)
    for at, frame in enumerate(found):
        if not np.abs(frame.astype(np.float32)).max() <= 6e4:
            cause = f"frame {at} of `{name}` holds NaN, or a number beyond ±60,000"
            raise InputError(cause, "Give logarithms of magnitudes, with a floor under them.", **place)
    return found


def read_maps(source: Any, like: Any) -> Any:
    """Frames of the shape and in the units of those known ones."""
    arrays, place = _arrays(source, "predict")
    found = _array(arrays, "frames", ("frames", *like.shape[1:]), place)
    (mean, spread), (usual, unit) = (
        (own.mean(), own.std()) for own in (found[:8, 0].astype(float), like[:8, 0].astype(float))
    )
    if abs(mean - usual) > 3 * unit or not unit / 6 <= spread <= 4 * unit:
        cause = f"these frames are {mean:.3g} ± {spread:.3g}, and those for training {usual:.3g} ± {unit:.3g}"
        raise InputError(cause, "Give both in the same units.", **place)
    return found


def read_frames(source: Any, grid: Grid, held_out: float) -> dict[str, Frames]:
    """Without the array `room`, each frame counts as one, and the last frames are held out."""
    arrays, place = _arrays(source, "frames")
    maps = _array(arrays, "frames", ("frames", "chirps", grid.ranges, grid.azimuths), place)
    truths = _array(arrays, "occupancy", (len(maps), grid.ranges, grid.azimuths), place)
    if not np.isin(truths, (0, 1)).all() or not truths.any():
        raise InputError(
            "the array `occupancy` is all 0, or holds other numbers", "Give 1 for a point, else 0.", **place
        )
    if (rooms := np.asarray(arrays.get("room", np.arange(len(maps))))).shape != (len(maps),):
        raise InputError(f"the array `room` has the shape {rooms.shape}", "Give a label for each frame.", **place)
    names, rooms = np.unique(rooms.astype(str) if rooms.dtype.hasobject else rooms, return_inverse=True)
    parts = {part: np.isin(rooms, own) for part, own in split(len(names), held_out).items()}
    if len(names) < 3 or min(parts["training"].sum(), parts["testing"].sum()) < 2:
        raise InputError("there are too few rooms or frames to hold some out", "Give at least ten.", **place)
    return {part: Frames(maps[own], truths[own] > 0, rooms[own]) for part, own in parts.items()}
