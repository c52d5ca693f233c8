"""Simulated rooms: what a ray would hit from the radar's place, and the frames of a radar with four receivers."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import fft

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.spec import Count, Number, Spec
from optdeceive.radar.cloud.grid import Grid
from optdeceive.radar.risk.radar import phasors

RECEIVERS, RAYS = 4, 3  # rays to each azimuth bin
DOPPLER = 0.15  # the most cycles from one chirp to the next, as the radar drives ahead
GHOST = 0.12  # the amplitude of a second bounce


class Rooms(Spec):
    """Rectangles that fill from a third to most of the grid's reach, with up to five boxes."""

    count: Annotated[Count, Field(ge=5, le=limits.ROOMS)] = 500
    views: Annotated[Count, Field(ge=1, le=1_000)] = Field(4, description="Frames in each, from random places.")
    chirps: Annotated[Count, Field(ge=1, le=256)] = 40
    snr_db: Annotated[Number, Field(ge=-20, le=100)] = Field(
        20.0, description="Of a rough wall halfway out, in a chirp."
    )
    seed: Annotated[Count, Field(ge=0, lt=2**63)] = 0

    def frames(self, grid: Grid, room: int) -> tuple[Any, Any]:
        """Log magnitudes by view, chirp, range and azimuth; and the cells that the rays hit."""
        random, reach = np.random.default_rng([self.seed, room]), grid.ranges * grid.range_bin
        size, count = reach * random.uniform(0.35, 0.85, 2), random.integers(6)
        boxes = [(0j, size, 0.0)]
        boxes += [
            (
                complex(*(size * random.uniform(-0.45, 0.45, 2))),
                reach * random.uniform(0.04, 0.15, 2),
                random.uniform(0, np.pi),
            )
            for _ in range(count)
        ]
        corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
        ends = np.array([middle + (corners * sides) @ [1, 1j] * np.exp(1j * turn) for middle, sides, turn in boxes])
        walls, roughness = (
            (ends.ravel(), (np.roll(ends, -1, axis=1) - ends).ravel()),
            random.uniform(0.4, 1.6, ends.size),
        )
        frames = np.empty((self.views, self.chirps, grid.ranges, grid.azimuths), np.float16)
        truths, angles = np.zeros(frames[:, 0].shape, dtype=bool), grid.angles(RAYS * grid.azimuths)
        for frame, truth in zip(frames, truths, strict=True):
            for _ in range(100):  # until it stands clear of every box
                place = complex(*(size * random.uniform(-0.4, 0.4, 2)))
                if all(abs(place - middle) > 0.5 * np.hypot(*sides) + 0.03 * reach for middle, sides, _ in boxes[1:]):
                    break
            rays = np.exp(1j * (random.uniform(0, 2 * np.pi) - angles))
            distances, wall = _cast(np.full(len(rays), place), rays, *walls)
            normals = 1j * walls[1][wall] / np.abs(walls[1][wall])
            facing = (rays * normals.conj()).real
            further, other = _cast(place + rays * distances * (1 - 1e-9), rays - 2 * facing * normals, *walls)
            strengths = roughness[wall] * (np.abs(facing) + 3 * np.exp(-(1 - facing**2) / 0.02))
            both = np.r_[distances, distances + further] / grid.range_bin, np.r_[strengths, GHOST * roughness[other]]
            frame[:] = self._sensed(grid, *both, np.tile(angles, 2), random)
            bins = np.rint(distances / grid.range_bin).astype(int)
            truth[bins[bins < grid.ranges], np.flatnonzero(bins < grid.ranges) // RAYS] = True
        return frames, truths

    def _sensed(self, grid: Grid, bins: Floats, strengths: Floats, angles: Floats, random: np.random.Generator) -> Any:
        """Each hit is a scatterer of random phase. A cell's part of a wall sends the inverse cube of its distance."""
        amplitudes = strengths * (grid.ranges / 2 / np.maximum(bins, 2)) ** 1.5 * (bins < grid.ranges - 0.5)
        amplitudes *= 10 ** (self.snr_db / 20) / (RAYS * grid.azimuths / 8) ** 0.5
        slow = np.outer(np.arange(self.chirps), random.uniform(0, DOPPLER) * np.cos(angles)) + random.random(len(bins))
        across = phasors(np.outer(np.arange(RECEIVERS), np.sin(angles) / 2)) * amplitudes.astype(np.float32)
        signal = (phasors(slow)[:, None] * across) @ phasors(np.outer(bins, np.arange(grid.ranges) / grid.ranges))
        noise = random.standard_normal((*signal.shape[:2], 2 * grid.ranges), np.float32).view(np.complex64)
        taper = 1 - np.cos(2 * np.pi * np.arange(grid.ranges, dtype=np.float32) / grid.ranges)
        profiles = fft.fft((signal + noise * (grid.ranges * RECEIVERS / 3) ** 0.5) * taper) / (grid.ranges * RECEIVERS)
        beams = profiles.transpose(0, 2, 1) @ phasors(
            -np.outer(np.arange(RECEIVERS), np.sin(grid.angles(grid.azimuths)) / 2)
        )
        return 20 * np.log10(np.abs(beams) + 1e-3)


def _cast(origins: Any, rays: Any, starts: Any, spans: Any) -> tuple[Floats, Ints]:
    """Points are complex numbers. For each ray: how far the first wall is, and which."""
    apart, crossing = starts - origins[:, None], (rays.conj()[:, None] * spans).imag + 1e-300
    distances, shares = (apart.conj() * spans).imag / crossing, (apart.conj() * rays[:, None]).imag / crossing
    distances = np.where((distances > 0) & (shares >= 0) & (shares <= 1), distances, 1e9)
    return distances.min(axis=1), distances.argmin(axis=1)
