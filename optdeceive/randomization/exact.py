"""Maximum weighted entropy: a soft Bellman equation for given multipliers, and Newton's method on those."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints, dot, scatter
from optdeceive.core.settings import Settings
from optdeceive.markov.bellman import hard_optimum, soft_optimum
from optdeceive.markov.chain import Chain, IllConditioned
from optdeceive.markov.loops import loop_tolls
from optdeceive.randomization.multipliers import GAP, descend
from optdeceive.randomization.scene import Target
from optdeceive.randomization.trail import Prediction

DENSE_ROWS = 100
DENSE_ENTRIES = 20_000_000
ROUGH = 0.05  # nats


class SoftResponse:
    """The policy with the most weighted entropy + multipliers · totals. Its `entropy` includes any bonus."""

    def __init__(
        self,
        target: Target,
        settings: Settings,
        multipliers: Floats,
        guess: Floats,
        tolerance: float,
        ceiling: float = math.inf,
        near: "SoftResponse | Prediction | None" = None,
    ) -> None:
        """Solve the soft Bellman equation to `tolerance` nats, and everything else to match."""
        self.target, self.settings, self.multipliers, self.tolerance = target, settings, multipliers, tolerance
        region, rows = target.region, target.rows
        rewards = rows.priced(multipliers) if target.bonus is None else rows.priced(multipliers) + target.bonus
        optimum = soft_optimum(region, rewards, guess, tolerance, settings, ceiling, near=near.chain if near else None)
        self.values, self.policy = optimum.values, optimum.policy
        self.chain: Chain = Chain(region, optimum.policy, settings, optimum.chain)
        accuracy = target.flow_tolerance * min(max(tolerance * 3e10, 1), 1e8)
        self.visits: Floats = np.maximum(self.chain.visits(accuracy, near.visits if near else None), 0)
        self.flows, self.steps = self.chain.flows(self.visits), float(self.visits.sum())
        self.totals, self.sizes = rows.matrix @ self.flows, rows.sizes(self.flows)
        value = dot(region.start, self.values) + dot(self.visits, optimum.backed - self.values)
        self.entropy = value - dot(multipliers, self.totals)
        self.settled = tolerance <= 2 * self.finest
        self.row_values: dict[int, Floats] = dict(near.row_values) if near else {}

    @property
    def finest(self) -> float:
        region = self.target.region
        return 1e-12 if region.open_ended else 0.1 * GAP * max(1.0, self.entropy) / region.longest

    def curvature(self, rows: Ints) -> Any:
        """The covariance, under the flows, of the rows' advantages."""
        matrix, count = self.target.rows.matrix, len(self.flows)
        if len(rows) > 1 and (len(rows) > DENSE_ROWS or len(rows) * count > DENSE_ENTRIES):
            self.row_values = {}
            return _Curvature(self, matrix[rows])
        advantages, earlier, self.row_values = np.empty((len(rows), count)), self.row_values, {}
        accuracy = (min(0.03, 3 * self.tolerance**0.5 + 1e-3) if len(rows) == 1 else 1e-6) / self.steps
        for advantage, row in zip(advantages, rows.tolist(), strict=True):
            span = slice(*matrix.indptr[row : row + 2])
            rewards = scatter(matrix.data[span], matrix.indices[span], count)
            reach = self.sizes[row] / max(1, abs(self.multipliers[row]) * self.sizes[row] / self.steps)
            self.row_values[row] = self.chain.values(rewards, accuracy * reach, earlier.get(row))
            advantage[:] = self.target.region.advantage(self.policy, rewards, self.row_values[row])
        advantages *= np.sqrt(self.flows)
        return advantages @ advantages.T if len(rows) > 1 else np.array([[dot(advantages[0], advantages[0])]])

    def moved(self, multipliers: Floats, gain: float, ceiling: float) -> "SoftResponse | None":
        change = multipliers - self.multipliers
        guess = sum((change[row] * values for row, values in self.row_values.items()), self.values)
        tolerance = min(max(0.1 * gain / self.steps, self.finest), 1e-12 if self.target.region.open_ended else ROUGH)
        try:
            return SoftResponse(self.target, self.settings, multipliers, guess, tolerance, ceiling, self)
        except IllConditioned:  # a step too far, towards policies that hardly ever end
            return None


class _Curvature:
    """The curvature of too many rows to hold, as an operator. Each product takes two solves."""

    def __init__(self, response: SoftResponse, matrix: Any) -> None:
        self.response, self.matrix = response, matrix
        self._diagonal = matrix.power(2) @ response.flows

    def diagonal(self) -> Floats:
        """Only its rough size, for scaling."""
        return self._diagonal

    def __matmul__(self, change: Floats) -> Floats:
        response, rewards = self.response, change @ self.matrix
        chain, region = response.chain, response.target.region
        values = chain.solve(region.total(response.policy * rewards), False, 1e-7)
        shifted = response.flows * region.advantage(response.policy, rewards, values)
        return self.matrix @ (shifted + chain.flows(chain.solve(region.inflow(shifted), True, 1e-7)))


def responses(target: Target, settings: Settings, near: Floats | None = None) -> Iterator[SoftResponse]:
    """Ever better responses. The last one is the optimum. `near` holds the multipliers of a similar problem."""
    rows, best, margins = target.rows, target.best, np.full(len(target.rows), np.inf)
    if not target.at_best:  # aim just above the floor, so that rounding does not leave the answer just below
        margins[0] = min(1e-9 * max(best.scale, abs(target.floor)), GAP * (best.reward - target.floor))
        rows = rows.floored(rows.lower[0] + margins[0])
    starts: list[Callable[[Target, Settings], SoftResponse]]
    if target.region.open_ended:
        starts = [_ending_start]
    elif target.at_best:
        starts = [_plain_start]
    else:  # with constraints, a guessed start can be stuck among nearly deterministic policies; the plain one is slower
        starts = [_guessed_start if near is None else partial(_plain_start, multipliers=near), _plain_start]
    trail = None if target.region.open_ended or target.at_best else target.scene.trail
    if trail and (known := trail.predicted(best.reward - target.floor)):
        guess = SoftResponse(target, settings, known.multipliers, known.values, known.tolerance, near=known)
        if trail.accepts(guess):
            yield guess
            return
        starts.insert(0, lambda *_: guess)
    for start in starts:
        for response in descend(start(target, settings), rows, margins):
            yield response
            settings.tick(f"entropy {response.entropy:.7g} at reward {response.totals[0] + rows.initial[0]:.7g}")
        if target.rows.met_by(response.flows):
            if trail:
                trail.add(response)
            return


def _plain_start(target: Target, settings: Settings, multipliers: Floats | None = None) -> SoftResponse:
    multipliers = np.zeros(len(target.rows)) if multipliers is None else multipliers
    return SoftResponse(target, settings, multipliers, np.zeros(target.region.size), ROUGH)


def _guessed_start(target: Target, settings: Settings) -> SoftResponse:
    region, best = target.region, target.best
    room, reference = best.reward - target.floor, target.scene.reference_reward or 0.0
    keep = 1 - room / (best.reward - reference) if reference < target.floor else 0.0
    # A fit to grids and random MDPs. It saves a third of the steps.
    price = 0.7 * keep * (1 - keep) ** 0.48 * math.log(region.counts.max()) * region.longest / room
    guess = price * (best.values - target.rows.initial[0])
    return SoftResponse(target, settings, price * np.append(1, best.multipliers), guess, ROUGH)


def _ending_start(target: Target, settings: Settings) -> SoftResponse:
    """A response that ends soon. Tolls deter loops; where a policy can only nearly loop, the reward must."""
    region, rows, best = target.region, target.rows, target.best
    assert best.flows is not None
    choice, steps = math.log(region.counts.max()) + 0.1, float(best.flows.sum())
    tolls = 2 * choice * loop_tolls(region, rows, settings)
    thrift = choice * steps / max(best.scale, best.reward - target.floor, 1e-300) * np.append(1, best.multipliers)
    for weight in [0] if target.at_best else [0, *8.0 ** np.arange(9)]:
        multipliers = tolls + weight * thrift
        with suppress(IllConditioned):
            guess = hard_optimum(region, rows.priced(multipliers), 1e-9, settings).values
            response = SoftResponse(target, settings, multipliers, guess, 1e-12, dot(region.start, guess) + 1e6 * steps)
            if response.steps < 1e6 * steps:
                return response
    raise IllConditioned
