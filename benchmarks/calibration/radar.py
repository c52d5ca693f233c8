"""`radar-risk`, against closed forms and a long run; `radar-cloud`, against the same predictor on many new rooms."""

from functools import cache, partial

import numpy as np

import optdeceive as od
from benchmarks.calibration.claims import Case, Interval
from optdeceive.core.problem import Candidate
from optdeceive.radar.cloud.grid import Grid
from optdeceive.radar.cloud.rooms import Rooms

SMALL_RADAR = {"samples": 32, "chirps": 32}
TRAINING_CELLS = 144
LONG_RUN = 6_000
GRID = {"ranges": 24, "azimuths": 16, "range_bin": 0.3}
POOL = 600  # rooms; the held-out ones are drawn from these, so their mean score is the truth
VIEWS = 4


def swerling_detection(seed):
    """A fading target in the middle of a cell, without a window."""
    snr_db = np.random.default_rng(seed).uniform(8, 25)
    radar = od.Radar(**SMALL_RADAR, window="none")
    target = {"range": 15 * radar.range_bin, "speed": 5 * radar.speed_bin, "snr_db": snr_db}
    result = od.solve(od.RadarRisk(radar=radar, target=target, defences={"tried": []}, trials=40), seed=seed)
    excess = radar.false_alarm ** (-1 / TRAINING_CELLS) - 1
    truth = (1 + excess / (1 + 10 ** (snr_db / 10))) ** -TRAINING_CELLS
    return [Interval("detection", *result.intervals["detection"], truth)]


def defended_rates(trials, seed):
    """Each rate with its interval, for a weak target and a noisy CFAR."""
    problem = od.RadarRisk(
        radar=SMALL_RADAR | {"false_alarm": 2e-4},
        target={"snr_db": 16},
        interferer={"power_db": 16, "range": 150, "smear": 12},
        defences={"tried": ["ordered_cfar", "monitor"], "monitor_db": 15},
        trials=trials,
    )
    result = od.solve(problem, seed=seed)
    rates = {name: (result.metrics[name], *ends) for name, ends in result.intervals.items()}
    last = result.solution["defences"][-1]
    return rates | {"detection_cost": [last[f"detection_cost{end}"] for end in ("", "_low", "_high")]}


@cache
def long_run():
    return defended_rates(LONG_RUN, seed=10**9)


def rates_beside_a_long_run(seed):
    return [Interval(name, low, high, long_run()[name][0]) for name, (_, low, high) in defended_rates(20, seed).items()]


@cache
def pool():
    """By room and view: the frames, and their true clouds."""
    rooms = [Rooms(chirps=4, views=VIEWS, seed=17).frames(Grid(**GRID), room) for room in range(POOL + 3)]
    return tuple(map(np.array, zip(*rooms, strict=True)))


def cloud_problem(rooms, labelled):
    """The CFAR is always tuned on the same rooms: the pool's last three, over and over."""
    chosen = np.r_[POOL + np.arange(len(rooms)) % 3, rooms]
    frames, occupancy = (np.concatenate(part[chosen]) for part in pool())
    labels = {"room": np.arange(len(frames)) // VIEWS} if labelled else {}
    return od.RadarCloud(frames={"frames": frames, "occupancy": occupancy, **labels}, grid=GRID, held_out=0.5)


@cache
def tuned(count, labelled):
    """The predictor's clouds in each room of the pool, and its mean scores there."""
    problem = cloud_problem(np.arange(count), labelled)
    frames, occupancy = (np.concatenate(part[:POOL]) for part in pool())
    clouds = problem.predictor("cfar")(frames)
    return clouds.reshape(POOL, VIEWS, -1), problem.grid.distances(clouds, occupancy).mean(axis=1)


def held_out_rooms(count, labelled, seed):
    """The predictor is the same in each run, so only the check, which makes the intervals, is repeated."""
    rooms = np.random.default_rng(seed).integers(POOL, size=count)
    clouds, truths = tuned(count, labelled)
    points = np.flatnonzero(clouds[rooms])
    verdict = cloud_problem(rooms, labelled).check(Candidate({"points": points}, {"cfar_points": points}))
    for name, truth in zip(("chamfer", "median_distance"), truths, strict=True):
        yield Interval(name, *verdict.intervals.get(name, (None, None)), float(truth))


CASES = [
    Case("radar-risk: a fading target", swerling_detection),
    Case("radar-risk: beside a long run", rates_beside_a_long_run),
    Case("radar-cloud: 75 rooms held out", partial(held_out_rooms, 75, True)),
    Case("radar-cloud: 10 rooms", partial(held_out_rooms, 10, True)),
    Case("radar-cloud: 5 rooms", partial(held_out_rooms, 5, True)),
    Case("radar-cloud: 13 rooms, unlabelled", partial(held_out_rooms, 13, False)),
]
