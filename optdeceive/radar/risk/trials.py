"""Frames with and without an interferer, and what the radar makes of them under each defence."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads
from optdeceive.radar.risk.radar import LIGHT, Radar, phasors
from optdeceive.radar.risk.scene import Defences, Interferer, Reflector

SCENES = "clean", "phantom", "hidden", "displaced"
RATES = "detection", "phantom", "hidden", "displaced", "false_object", "flagged", "false_alarm"
NEAR = 2.5  # cells, within which an object is the one that was meant
FITTING = 1.5  # cells, within which two frames agree
BLOCK = 8


@dataclass(frozen=True, eq=False)
class Trials:
    radar: Radar
    target: Reflector
    interferer: Interferer
    defences: Defences

    @property
    def settings(self) -> dict[str, tuple[str, ...]]:
        tried = tuple(dict.fromkeys(self.defences.tried))
        return {"none": (), **{name: (name,) for name in tried}, **({"all": tried} if len(tried) > 1 else {})}

    def _interference(self, place: Floats, smear: int, lateness: Any, slope_error: float, codes: Any) -> Any:
        """Its delay beyond the radar's chirp sets the beat frequency, and the receiver drops what is out of band."""
        radar, (distance, speed) = self.radar, place
        fast, slow = ((np.arange(size) - size / 2) / size for size in (radar.samples, radar.chirps))
        bins = (distance + lateness * LIGHT / 2) / radar.range_bin
        sweep = smear + slope_error * radar.slope_mhz_per_us * (radar.samples / radar.rate_msps) ** 2
        cycles = speed / radar.speed_bin * slow + smear * slow**2 / 2 + lateness * radar.carrier_ghz * 1e9
        size = max(smear, 1) * math.sqrt(10 ** (self.interferer.power_db / 10) / (radar.samples * radar.chirps))
        by_chirp = size * phasors(cycles + codes) * ((bins >= 0) & (bins < radar.samples))
        return by_chirp[:, None] * phasors(np.multiply.outer(bins, fast) + sweep * fast**2 / 2)

    def maps(self, used: Collection[str], seed: list[int], earlier: bool = False, noise: Any = None) -> list[Any]:
        """For each scene. Every defence meets the same draws, so that the differences are its own."""
        radar, target, interferer, defences = self.radar, self.target, self.interferer, self.defences
        random, ago = np.random.default_rng([*seed, earlier]), defences.track_seconds * earlier
        fade, timing, slope_error = random.exponential(), *random.standard_normal(2)
        frame_jitter, chirp_jitter, codes = random.uniform(-0.5, 0.5, (3, radar.chirps))
        delays = defences.frame_jitter_us * frame_jitter[0] * ("frame_jitter" in used)
        delays = delays + (defences.chirp_jitter_us * chirp_jitter if "chirp_jitter" in used else 0)
        coded, slips = "phase_codes" in used, random.normal(0, defences.phase_error / (2 * np.pi), radar.chirps)
        strength = target.snr_db + 10 * math.log10(fade) * target.swerling
        echo = radar.echo(target.range - ago * target.speed, target.speed, strength, delays)
        clean = echo * phasors(slips * coded)[:, None] + (radar.noise(random) if noise is None else noise)
        errors = 1e-9 * interferer.timing_error_ns * timing - 1e-6 * delays, interferer.slope_error * slope_error
        aim = np.array([interferer.range - ago * interferer.speed * interferer.consistent, interferer.speed])
        phantom = self._interference(aim, 0, *errors, codes * coded)
        cover = np.array([target.range - ago * target.speed, target.speed])
        smear = self._interference(cover, interferer.smear, *errors, codes * coded)
        return [radar.power(frame) for frame in (clean, clean + phantom, clean + smear, clean + phantom + smear)]

    def _near(self, objects: Floats, places: Any, cells: float) -> Mask:
        """By object and place."""
        apart = np.abs(objects[:, None, :2] - places) / [self.radar.range_bin, self.radar.speed_bin]
        return (apart <= cells).all(axis=2)

    def _alarms(self, power: Any) -> bool:
        rows, columns = (size // BLOCK for size in power.shape)
        loud = power[: rows * BLOCK, : columns * BLOCK] > 10 ** (self.defences.monitor_db / 10)
        return bool(
            loud.reshape(rows, BLOCK, -1).sum(axis=1).reshape(rows, columns, BLOCK).sum(axis=2).max() > 0.6 * BLOCK**2
        )

    def outcomes(self, used: Collection[str], now: list[Any], before: list[Any] | None) -> list[bool]:
        """In the order of RATES, and then a phantom without the interferer. A flagged frame is not believed."""
        places, found = [[own.range, own.speed] for own in (self.target, self.interferer)], []
        for at, power in enumerate(now):
            objects = self.radar.objects(power, "ordered_cfar" in used)
            if before is not None:
                expected = objects[:, :2] - np.outer(objects[:, 1], [self.defences.track_seconds, 0])
                objects = objects[
                    self._near(self.radar.objects(before[at], "ordered_cfar" in used), expected, FITTING).any(axis=0)
                ]
            near, believed = self._near(objects, places, NEAR), not ("monitor" in used and self._alarms(power))
            found.append((believed, near[:, 0].any(), near[:, 1].any(), not near[:, 0].all()))
        believed, real, fake, stray = np.array(found).T
        successes = [real[0], fake[1], real[0] and not real[2], fake[3] and real[0] and not real[3]]
        return [
            *(believed & successes),
            (believed & stray)[1:].any(),
            not believed[1:].all(),
            stray[0] or not believed[0],
            believed[0] and fake[0],
        ]

    def run(self, trials: int, seed: int, settings: Settings) -> tuple[Ints, int]:
        """By defence: the trials with each outcome, and then those that lost, and gained, the undefended detection.

        Also the trials in which the undefended radar finds the phantom although the interferer is absent.
        """

        def trial(number: int) -> Any:
            settings.tick()
            noises = [self.radar.noise(np.random.default_rng([seed, number, frame, 1])) for frame in range(2)]
            known, rows = dict[Any, list[Any]](), []

            def maps(used: Collection[str], earlier: bool) -> list[Any]:
                key = frozenset(used) & {"chirp_jitter", "frame_jitter", "phase_codes"}, earlier
                known[key] = known.get(key) or self.maps(used, [seed, number], earlier, noises[earlier])
                return known[key]

            for used in self.settings.values():
                rows.append(self.outcomes(used, maps(used, False), maps(used, True) if "consistency" in used else None))
            found = np.array(rows)
            seen = found[:, 0]
            return np.column_stack([found[:, :-1], seen < seen[0], seen > seen[0], found[:, -1]])

        counts = np.sum(in_threads(trial, range(trials), lambda done: settings.report(f"simulating: {done}")), axis=0)
        return counts[:, :-1], int(counts[0, -1])
