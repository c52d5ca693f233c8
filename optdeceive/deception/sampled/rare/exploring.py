"""Exploration that needs no slope of the cost: splitting towards rarely visited cells, as in flat-histogram sampling.

At each step a grid is laid over the states. A cell that the reference reaches with the chance p gets rollouts in
proportion to a small power of p, and so does each option of a discrete reference.
"""

import math

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask
from optdeceive.core.errors import InputError
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled.rare.mixture import seen_by
from optdeceive.deception.sampled.rare.routes import OptionRoute, drawn_options, reference_noise, route_family
from optdeceive.deception.sampled.weights import draw_parents
from optdeceive.dynamics.driven import Driven
from optdeceive.dynamics.rollouts import Rollouts

FLATTENING = 0.2  # the power of the chances
CELLS = 1024
GRIDDED = 10  # components at one step, each of which is at least halved
LARGEST_BATCH = 16_384  # rollouts
MOST_BATCHES = 64
EXPLORERS, EXPLORED_STEPS = 2, 50  # at most, for each rollout that is asked for
OPTION_EXPLORERS = 1024  # where the cost has slopes, and only rare options and sequences of them may hide
MOST_RECORDED = 2**22  # numbers in a batch
STEPWISE = {"lookup", "floor", "ceil", "rint", "trunc"}  # operations that softening leaves flat


def _hides_slopes(rollouts: Rollouts) -> bool:
    """Whether a goal may not show from afar, even on the softened cost."""
    if rollouts.traced is None:
        return True
    tapes = {run.stage.tape for run in rollouts.traced.runs}
    return any(instruction.op in STEPWISE for tape in tapes for instruction in tape.instructions)


def explore(
    rollouts: Rollouts, weight: float, samples: int, random: np.random.Generator, settings: Settings
) -> list[Floats]:
    """The noise of the best paths that it meets, each by step, draw and path. Its effort goes by `samples`."""
    simulator = rollouts.simulator
    if _hides_slopes(rollouts):
        count = math.ceil(samples * min(EXPLORERS, EXPLORED_STEPS / simulator.steps))
    elif route_family(simulator) is OptionRoute:
        count = OPTION_EXPLORERS
    else:
        return []
    size = min(count, LARGEST_BATCH, MOST_RECORDED // (simulator.steps * simulator.signature.draws))
    settings.report("exploring")
    found = []
    for _ in range(min(count // size, MOST_BATCHES)):
        try:
            found += _batch(rollouts, weight, size, random, settings)
        except InputError:  # a discrete reference has no law out there, and a model need not be defined so far
            continue
    return found


def _batch(
    rollouts: Rollouts, weight: float, size: int, random: np.random.Generator, settings: Settings
) -> list[Floats]:
    """The cheapest path, and that which adds most to Z. Nothing if all are forbidden."""
    simulator = rollouts.simulator
    batch = Driven(rollouts, np.tile(simulator.start[:, None], size))
    shares = np.ones(size)  # of the reference's chance
    noises = []
    lineage = []
    for t in range(simulator.steps):
        settings.tick()
        shares *= batch.totals < np.inf
        if not shares.any():
            return []
        cells = _cells(batch.states, shares > 0, random)
        masses = np.maximum(np.bincount(cells, shares), 1e-300)
        children = shares * (masses ** (FLATTENING - 1))[cells]
        parents = draw_parents(children[None], random.random(1))
        shares = (masses ** (1 - FLATTENING))[cells[parents]]
        batch.states[...] = batch.states.take(parents, axis=1)
        batch.totals[...] = batch.totals[parents]
        normal, ratios = _step(batch, t, random)
        shares *= ratios
        shares /= shares.max()
        noises.append(normal)
        lineage.append(parents)
    costs = batch.finish()
    with np.errstate(divide="ignore", over="ignore"):
        exponents = costs / weight - np.log(shares)
    chosen = np.unique([np.lexsort([exponents, costs])[0], np.argmin(exponents)])
    path = []
    for normal, parents in zip(reversed(noises), reversed(lineage), strict=True):
        path.append(normal[:, chosen])
        chosen = parents[chosen]
    return [np.array(path[::-1])]


def _step(batch: Driven, t: int, random: np.random.Generator) -> tuple[Floats, Floats | float]:
    """Move the batch on. Return its standard normal noise, and the likelihood ratios of the reference."""
    simulator = batch.rollouts.simulator
    normal = random.standard_normal((simulator.signature.draws, len(batch.totals)))
    if route_family(simulator) is not OptionRoute:
        batch.step(t, reference_noise(simulator, normal))
        return normal, 1.0
    from scipy.special import ndtri

    chances = seen_by(OptionRoute.reference(simulator), batch, t)
    flattened = chances**FLATTENING
    choices = drawn_options(flattened, normal)
    uniform = OptionRoute.noise(simulator, chances, choices)
    batch.step(t, uniform)
    ratios = (choices * chances / flattened).sum(axis=0) * flattened.sum(axis=0)
    return ndtri(uniform.clip(1e-100, 1 - 2**-53)), ratios


def _cells(states: Floats, live: Mask, random: np.random.Generator) -> Ints:
    """Each rollout's cell, in a grid over the range of the live ones."""
    inside = (states if live.all() else np.where(live, states, states[:, [np.argmax(live)]])).astype(float, copy=False)
    lows = inside.min(axis=1)
    widths = inside.max(axis=1) / 2 - lows / 2
    varying = random.permutation(np.flatnonzero(widths > 0))[:GRIDDED]
    bins = round(CELLS ** (1 / max(len(varying), 1)))
    cells = np.zeros(states.shape[1], dtype=np.int64)
    for component in varying:
        places = (inside[component] / 2 - lows[component] / 2) / widths[component]
        cells = cells * bins + (places * (bins - 1e-6)).astype(np.int64)
    return cells
