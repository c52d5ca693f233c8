"""An FMCW radar, from the dechirped signal to a list of objects."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import fft, optimize, special

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import InputError
from optdeceive.core.spec import Count, Number, Spec, spelt
from optdeceive.radar.risk import kernels

LIGHT = 299_792_458.0
RANK = 0.75  # of the training cells, for the ordered statistic
Positive = Annotated[Number, Field(ge=1e-3, le=1e6)]
Side = Annotated[Count, Field(ge=8, le=limits.RADAR_SIDE)]


def phasors(cycles: Any) -> Any:
    angles = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    return np.cos(angles) + 1j * np.sin(angles)


class Radar(Spec):
    """A frame is complex samples, by chirp and sample. Its noise has the power 1."""

    carrier_ghz: Positive = 77.0
    slope_mhz_per_us: Positive = 4.04
    rate_msps: Positive = Field(7.38, description="Millions of complex samples a second.")
    samples: Side = Field(128, description="In each chirp.")
    chirps: Side = Field(256, description="In each frame.")
    chirp_us: Positive = Field(24.3, description="From the start of one chirp to the next.")
    window: Annotated[Literal["hann", "none"], spelt("hann", "none", hanning="hann")] = "hann"
    false_alarm: Annotated[Number, Field(ge=1e-15, le=0.1)] = Field(1e-7, description="The CFAR's, for each cell.")
    guard: Annotated[Count, Field(ge=0, le=8)] = Field(2, description="Cells on each side of the one under test.")
    training: Annotated[Count, Field(ge=1, le=10)] = Field(4, description="The width of the ring of cells round those.")

    @model_validator(mode="after")
    def _is_physical(self) -> Self:
        sampling = self.samples / self.rate_msps
        faults = {
            "chirp_us": (sampling > self.chirp_us, f"the samples take {sampling:.4g} µs, which is longer than a chirp"),
            "slope_mhz_per_us": (
                self.slope_mhz_per_us * sampling > 250 * self.carrier_ghz,
                "a chirp sweeps more than a quarter of the carrier",
            ),
            "rate_msps": (
                self.rate_msps / self.slope_mhz_per_us > self.chirp_us,
                "the echo from the farthest range bin would arrive after its chirp",
            ),
            "training": (2 * self.reach >= min(self.samples, self.chirps), "the CFAR's window is wider than the map"),
            "guard": (self.window == "hann" and self.guard < 2, "a Hann window spreads a cell over two on each side"),
        }
        for key, (faulty, cause) in faults.items():
            if faulty:
                raise InputError(cause, "Change it, or the settings that it depends on.", key=(key,))
        return self

    @property
    def reach(self) -> int:
        return self.guard + self.training

    @property
    def wavelength(self) -> float:
        return LIGHT / self.carrier_ghz / 1e9

    @property
    def range_bin(self) -> float:
        """In metres."""
        return LIGHT * self.rate_msps / (2e6 * self.slope_mhz_per_us * self.samples)

    @property
    def speed_bin(self) -> float:
        """In metres a second."""
        return self.wavelength / (2e-6 * self.chirps * self.chirp_us)

    def echo(self, distance: float, speed: float, snr_db: float = 0.0, delays_us: Any = 0.0) -> Any:
        """`snr_db` is that of the target's cell without a window. `delays_us` shifts the starts of the chirps."""
        if not 0 <= distance < self.samples * self.range_bin:
            cause = f"the radar sees from 0 to {self.samples * self.range_bin:.4g} m"
            raise InputError(cause, "Move the target.", key=("distance",))
        starts = 1e-6 * (np.arange(self.chirps) * self.chirp_us + delays_us)
        slow = phasors(2 * (distance + speed * starts) / self.wavelength)
        fast = phasors(distance / self.range_bin * np.arange(self.samples) / self.samples)
        return np.outer(slow * math.sqrt(10 ** (snr_db / 10) / (self.samples * self.chirps)), fast)

    def noise(self, random: np.random.Generator) -> Any:
        parts = random.standard_normal((self.chirps, 2 * self.samples), np.float32) * np.float32(0.5**0.5)
        return parts.view(np.complex64)

    def _taper(self, size: int) -> Floats:
        taper = 1 - np.cos(2 * np.pi * np.arange(size) / size) * (self.window == "hann")
        return taper / np.linalg.norm(taper)

    @cached_property
    def _weights(self) -> Any:
        """The window, and a turn of each chirp that puts speed 0 in the middle."""
        turns = phasors(np.arange(self.chirps) * (self.chirps // 2) / self.chirps)
        return np.outer(self._taper(self.chirps) * turns, self._taper(self.samples)).astype(np.complex64)

    def _require_shape(self, given: Any, key: str) -> None:
        if np.shape(given) != self._weights.shape:
            raise InputError(f"its shape is {np.shape(given)}", f"Give {self._weights.shape}.", key=(key,))

    def power(self, frame: Any) -> Any:
        """The range-Doppler map, by speed and range, over the noise's power. Speed 0 is in row chirps // 2."""
        self._require_shape(frame, "frame")
        spectrum = fft.fft2(np.multiply(frame, self._weights, dtype=np.complex64), overwrite_x=True)
        power = np.square(spectrum.real) + np.square(spectrum.imag)
        if not np.isfinite(power[0, 0]):
            raise InputError("it holds NaN, or a number that is too large", "Correct it.", key=("frame",))
        return power

    @cached_property
    def _spectrum(self) -> Floats:
        """The eigenvalues of the training cells' covariance. Without a window, all are 1."""
        steps = np.arange(-self.reach, self.reach + 1)
        across = [fft.fft(self._taper(size) ** 2).real[steps - steps[:, None]] for size in (self.chirps, self.samples)]
        ring = (np.maximum.outer(np.abs(steps), np.abs(steps)) > self.guard).ravel()
        return np.linalg.eigvalsh(np.kron(*across)[np.ix_(ring, ring)])

    @cached_property
    def factor(self) -> float:
        """Over the training cells' mean. The false alarms are Π (1 + factor · eigenvalue / n)⁻¹, window or not."""
        shares = self._spectrum / len(self._spectrum)
        return optimize.brentq(lambda at: np.log1p(at * shares).sum() + math.log(self.false_alarm), 0, 1e9)

    @cached_property
    def ordered_factor(self) -> float:
        """Over the ranked training cell. With a window it is approximate, and counts the cells as fewer."""
        count = len(self._spectrum)
        independent = count**2 / np.square(self._spectrum).sum()
        rank = math.ceil(RANK * count) * independent / count

        def excess(at: float) -> float:
            rest = independent - rank + 1
            return special.betaln(rest + at, rank) - special.betaln(rest, rank) - math.log(self.false_alarm)

        return optimize.brentq(excess, 0, 1e12)

    def detect(self, power: Any, ordered: bool = False) -> Mask:
        """The cells that pass the cell-averaging CFAR, or the ordered-statistic one."""
        self._require_shape(power, "power")
        if not np.isfinite(np.max(power)):
            raise InputError("it holds NaN or an infinity", "Give what `power` returns.", key=("power",))
        hits, count = np.empty(power.shape, dtype=bool), len(self._spectrum)
        given = np.ascontiguousarray(power, np.float32), self.guard, self.reach
        if ordered:
            kernels.ordered_cfar.compiled(*given, self.ordered_factor, math.ceil(RANK * count), hits)
        else:
            kernels.averaging_cfar.compiled(*given, self.factor / count, hits)
        return hits

    def objects(self, power: Any, ordered: bool = False) -> Floats:
        """A row for each cluster of detections: its range, its speed, and its peak in dB over the noise."""
        found = np.empty((np.count_nonzero(hits := self.detect(power := np.asarray(power), ordered)), 3))
        rows, columns, peaks = found[: kernels.clusters.compiled(power, hits, found)].T
        speeds = ((rows + 0.5) % self.chirps - 0.5 - self.chirps // 2) * self.speed_bin
        return np.column_stack([((columns + 0.5) % self.samples - 0.5) * self.range_bin, speeds, 10 * np.log10(peaks)])
