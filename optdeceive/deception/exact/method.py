"""The soft Bellman equation at one price, and the search for the price that meets a budget or a target."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from optdeceive.core.arrays import Floats, dot, largest
from optdeceive.core.errors import OUT_OF_TIME, NoAnswer, OutOfTime
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.deception.exact.scene import Scene
from optdeceive.deception.tradeoff import price_for
from optdeceive.markov.bellman import hard_optimum, soft_optimum
from optdeceive.markov.chain import IllConditioned
from optdeceive.markov.graph import end_components

ACCURACY = 1e-9  # of the budget or the target


@dataclass(frozen=True, eq=False)
class Response:
    """The policy with the most price × gains − divergence, and its values, in nats."""

    scene: Scene
    settings: Settings
    price: float
    values: Floats
    policy: Floats
    nearby_visits: Floats | None = None
    message: str | None = None

    @cached_property
    def visits(self) -> Floats:
        return self.scene.visits(self.scene.arena, self.policy, self.settings, self.nearby_visits)

    @cached_property
    def gain(self) -> float:
        arena = self.scene.arena
        return self.scene.head_start + dot(self.visits, arena.total(self.policy * self.scene.gains(arena)))

    @cached_property
    def kl(self) -> float:
        scene, arena = self.scene, self.scene.arena
        visits = self.visits if arena.discount == 1 else scene.visits(arena.undiscounted, self.policy, self.settings)
        return dot(visits, scene.watch.divergences(self.policy))


def respond(scene: Scene, price: float, settings: Settings, near: Response | None = None) -> Response:
    arena, watch, gains = scene.arena, scene.watch, price * scene.gains(scene.arena)
    if arena.open_ended:  # from a policy that ends, each improvement ends too
        start = hard_optimum(arena, gains - watch.boldness, 1e-9, settings).values
    else:
        start = near.values * (price / near.price) if near else np.zeros(arena.size)
    try:
        optimum = soft_optimum(
            arena, gains, start, 1e-12 if watch.sees_actions else 1e-11, settings, backup=watch.backup
        )
    except IllConditioned:
        if arena.open_ended and (paying := end_components(arena) & (gains > 0)).any():
            cause = f"A policy can loop through {arena.named(arena.owning(paying))}, and may gain by that for ever."
            raise NoAnswer("failed", f"{cause} Give a horizon, a discount below 1, or a higher weight.") from None
        raise
    return Response(scene, settings, price, optimum.values, optimum.policy, near.visits if near else None)


def solve(scene: Scene, settings: Settings) -> Response:
    problem, arena = scene.problem, scene.arena
    if problem.weight:
        return respond(scene, 1 / problem.weight, settings)
    if problem.reach and (plain := _without_deviating(scene, settings)):
        return plain
    tried: dict[float, tuple[float, Response]] = {}
    size = largest(scene.gains(arena)) or 1.0

    def excess(price: float) -> float:
        if price not in tried:
            settings.tick(f"trying price {price:.4g}")
            nearest = min(tried, key=lambda known: abs(np.log(known / price)), default=None)
            found = respond(scene, price, settings, tried[nearest][1] if nearest else None)
            tried[price] = _excess(found, size), found
        return tried[price][0]

    try:
        excess(price := price_for(excess, 1 / size, 1e-15 / size, 1e150 / size, ACCURACY))
        return tried[price][1]
    except OutOfTime:
        sign = 1 if problem.reach else -1
        if not (met := [price for price, (over, _) in tried.items() if sign * over >= 0]):
            raise
        best = tried[min(met, key=lambda price: sign * price)][1]
        return replace(best, settings=UNLIMITED, nearby_visits=best.visits, message=OUT_OF_TIME)


def _excess(response: Response, size: float) -> float:
    """By what share it is above the target or the budget. A spare budget that could save nothing counts as spent."""
    problem = response.scene.problem
    if problem.reach:
        return response.gain / problem.reach.probability - 1
    assert problem.max_kl
    spare = problem.max_kl - response.kl
    return 0.0 if 0 < spare / response.price < 1e-8 * max(abs(response.gain), min(size, 1)) else -spare / problem.max_kl


def _without_deviating(scene: Scene, settings: Settings) -> Response | None:
    """The reference, if it meets the target. NoAnswer is raised if no policy does."""
    assert scene.problem.reach
    arena, wanted = scene.arena, scene.problem.reach.probability * (1 - ACCURACY)
    most = scene.head_start + dot(arena.start, hard_optimum(arena, scene.gains(arena), 1e-12, settings).values)
    if most < wanted:
        cause = f"The states can be reached with a probability of at most {most:.10g}"
        barred = not scene.whole.unnoticed.all()
        raise NoAnswer("infeasible", f"{cause}{', without a step that the reference never takes' * barred}.")
    with suppress(IllConditioned):  # the reference may all but never end
        plain = Response(scene, settings, 0.0, np.zeros(arena.size), scene.reference(arena))
        return plain if plain.gain >= wanted else None
    return None
