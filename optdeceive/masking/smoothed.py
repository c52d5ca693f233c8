"""The method `gradient`: the indicator of a rejection is smoothed, and differentiated on fixed draws of the noise.

The smoothing is by the source's own noise, which all its rows share, and which is integrated in closed form.
"""

from contextlib import suppress
from operator import itemgetter

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import ndtr

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import OutOfTime
from optdeceive.core.settings import Settings
from optdeceive.masking.agent import CELLS, TRACE, Point
from optdeceive.masking.confusion import ROWS, Confusion, moved

STARTS = 4
PAIRS = 100  # the likeliest to reject, on which one descent works
MOST_MOVED = 50
DRAWS = 1000


def by_gradient(confusion: Confusion, random: np.random.Generator, settings: Settings) -> Point:
    agent = confusion.agent
    naive = best = agent.naive
    if not confusion.weight:
        return naive
    with suppress(OutOfTime):
        best, least, room = _descend(confusion, naive, random)
        base, worth = naive, confusion.weight
        for _ in range(min(len(agent), MOST_MOVED)):  # where one response cannot do it, several add their chances
            earlier = least
            for point in confusion.starts(base, worth, STARTS, random):
                settings.tick(f"descending: objective about {least - confusion.weight:.5g}")
                if (blur := _likeliest(confusion, point)[1]) > 2:
                    point = _descend(confusion, point, random, 2 * blur)[0]
                best, least, room = min((best, least, room), _descend(confusion, point, random), key=itemgetter(1))
            if least > earlier - 1e-3 * confusion.weight or room < 0.1:
                break
            base, worth = best, room * confusion.weight
        if room > 0.1:  # where the noise is large, so must the change be: each spends most where it spent least
            contrary = agent.at(agent.spending_all(agent.most * (1 - 0.99 * naive.responses / agent.most) ** 4))
            for _ in range(3):
                settings.tick()
                contrary = (end := _descend(confusion, contrary, random))[0]
                best, least, room = min((best, least, room), end, key=itemgetter(1))
        settings.tick()
        best = _descend(confusion, best, random)[0]  # with the rows that are now likeliest
    normals = confusion.draw(int(np.clip(CELLS // agent.probes.size, 20, DRAWS)), random)
    return min(naive, best, key=lambda point: confusion.objective(point, normals))


def _likeliest(confusion: Confusion, point: Point) -> tuple[Ints, float]:
    """The keys of the rows, and by how many deviations the first must be lucky."""
    keys, scores, most = [], [], PAIRS + 5 * moved(point).sum()
    for piece, hurdles in confusion.hurdles(point, point):
        scaled = (hurdles / confusion.spreads[piece, None]).ravel()
        places = np.argpartition(scaled, min(most, len(scaled) - 1))[:most]
        keys.append(piece[0] * len(point.agent) + places)
        scores.append(scaled[places])
    every, score = np.concatenate(keys), np.concatenate(scores)
    order = np.argsort(score)[:most]
    return np.sort(every[order[score[order] < max(score.min(), 1) + 1.5]]), score.min()


def _descend(
    confusion: Confusion, start: Point, random: np.random.Generator, blur: float = 1
) -> tuple[Point, float, float]:
    """Each moving response is the share of its budget that it spends, and the roots of its goods' shares in that.

    Return the end, its loss plus the worth of the chance that is still missing, and that chance.
    `blur` widens the smoothing, for a start at which the true chance is flat.
    """
    whole, pairs = confusion.agent, np.divmod(_likeliest(confusion, start)[0], len(confusion.agent))
    moving, places = np.unique(pairs, return_inverse=True)
    agent, (t, s), used = whole.facing(whole.probes[moving]), places.reshape(2, -1), start.used[moving]
    sources, first_rows, groups = np.unique(t, return_index=True, return_inverse=True)
    normals, white = random.standard_normal((*agent.probes.shape, DRAWS // 2)), agent.probes @ confusion.root
    noise, widths = np.einsum("pi,pin->pn", white[t], normals[s]), blur * np.linalg.norm(white[sources], axis=1)
    noise = np.hstack([noise, -noise]) - confusion.threshold * confusion.spreads[pairs[0], None]
    unit = min(confusion.weight, float(start.multipliers[moving].mean()) * agent.limit)
    top = whole.naive.levels[moving].sum()

    def responses(variables: Floats) -> Floats:
        spend, roots = np.split(variables.reshape(len(agent), -1), [1], axis=1)
        return spend * roots**2 / (roots**2).sum(axis=1, keepdims=True) * agent.most

    def objective(variables: Floats) -> tuple[float, Floats]:
        point = agent.at(responses(variables))
        values, by_source, by_sink = ROWS.terms(point, point, t, s)
        excess = noise - values[:, None]
        highest = np.maximum.reduceat(excess, first_rows)
        scores = highest / widths[:, None]
        misses = np.maximum(ndtr(-scores), 1e-300)
        escapes = misses.prod(axis=0)
        densities = np.exp(-(scores**2) / 2) / misses * escapes / (widths[:, None] * np.sqrt(2 * np.pi))
        weights = confusion.weight * (densities[groups] * (excess == highest[groups])).mean(axis=1, keepdims=True)
        slopes = -point.slopes[0]
        np.add.at(slopes, np.r_[t, s], np.r_[weights * by_source, weights * by_sink])
        spend, roots = np.split(variables.reshape(len(agent), -1), [1], axis=1)
        outwards = (slopes * point.responses).sum(axis=1, keepdims=True)
        by_roots = 2 * roots * (spend * slopes * agent.most - outwards) / (roots**2).sum(axis=1, keepdims=True)
        value = top - point.levels.sum() + confusion.weight * escapes.mean()
        return value / unit, np.c_[outwards / spend, by_roots].ravel() / unit

    shares, ones = start.responses[moving] / agent.most, np.ones(len(agent))
    first = np.c_[shares.sum(axis=1), np.sqrt(shares / shares.sum(axis=1, keepdims=True))]
    bounds = Bounds(np.minimum(np.c_[TRACE * ones, TRACE**0.5 * used], first).ravel(), np.c_[ones, 1.5 * used].ravel())
    options = {"maxiter": 40, "maxfun": 60, "ftol": 1e-5}
    found = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    x = whole.naive.responses.copy()
    x[moving] = responses(found.x)
    end = whole.at(whole.affordable(x))
    return end, found.fun * unit, (found.fun * unit - top + end.levels[moving].sum()) / confusion.weight
