"""Rare goals drawn at random, on which the search was not developed: a family by the seed, and then its numbers."""

from typing import NamedTuple

import numpy as np

from benchmarks import goal_families as families
from benchmarks.goal_families import distance, well


class Scale(NamedTuple):
    """A walk whose end has the deviation `spread`, a goal so far out, and a penalty that makes it worth having."""

    steps: int
    std: float
    spread: float
    far: float
    penalty: float
    weight: float


def _direction(random, dimensions):
    direction = random.normal(size=dimensions)
    return direction / np.linalg.norm(direction)


def ball(random, scale):
    dimensions = random.integers(1, 6)
    radius = scale.spread * random.uniform(0.15, 0.7)
    slope = random.choice([0, 1]) * scale.weight / scale.spread
    place = scale.far * _direction(random, dimensions)
    return families.radial(place, scale.steps, scale.std, lambda d: slope * d + scale.penalty * (d > radius))


def terraces(random, scale):
    radius = scale.spread * random.uniform(0.2, 0.5)
    place = scale.far * _direction(random, 3)
    return families.radial(
        place, scale.steps, scale.std, lambda d: scale.penalty * (0.6 * (d > radius) + 0.4 * (d > 3 * radius))
    )


def saturating_bowl(random, scale):
    width = scale.spread * random.uniform(0.2, 1)
    place = scale.far * _direction(random, 4)
    return families.radial(place, scale.steps, scale.std, lambda d: scale.penalty * np.tanh((d / width) ** 2))


def three_wells(random, scale):
    places = [share * scale.far * _direction(random, 2) for share in (0.2, 0.75, 1)]
    depths = scale.penalty * np.array([0.15, random.uniform(0.6, 0.9), 1])
    widths = scale.spread * random.uniform(0.25, 0.9, 3)

    def final_cost(x):
        return 1.5 * scale.penalty + sum(well(x, *each) for each in zip(places, depths, widths, strict=True))

    return families.planar(scale.steps, scale.std, final_cost)


def diamond_behind_a_lure(random, scale):
    place = scale.far * _direction(random, 2)
    size = scale.spread * random.uniform(0.4, 0.8)

    def final_cost(x):
        lure = 0.5 * scale.weight * distance(x, -0.3 * place) / scale.spread
        return lure + np.where(np.abs(x - place).sum(axis=-1) < size, 0, scale.penalty)

    return families.planar(scale.steps, scale.std, final_cost)


def goal_on_the_way(random, scale):
    at = int(random.integers(scale.steps // 3, scale.steps - 1))
    shrink = (at / scale.steps) ** 0.5
    radius = shrink * scale.spread * random.uniform(0.2, 0.7)
    place = shrink * scale.far * _direction(random, 3)
    return families.radial(place, scale.steps, scale.std, lambda d: scale.penalty * (d > radius), at)


def two_goals_in_turn(random, scale):
    leg = 0.5 * scale.far
    end = leg + random.choice([-1, 1]) * leg
    width = scale.spread * random.uniform(0.1, 0.3)
    return families.waypoint(
        scale.steps,
        scale.std,
        scale.steps // 2,
        lambda x: 0.7 * scale.penalty * (abs(x - leg) > width),
        lambda x: 0.7 * scale.penalty * (abs(x - end) > width),
    )


def oscillator(random, scale):
    turn, damping = random.uniform(0.1, 0.6), random.uniform(0.9, 1)
    transition = damping * np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    lags = np.arange(scale.steps)
    gain = np.linalg.norm(damping**lags * np.sin(turn * lags))
    width = scale.spread * random.uniform(0.05, 0.4)
    return families.linear(
        transition, [0, 1], scale.steps, scale.spread / gain, lambda x: scale.penalty * (abs(x + scale.far) > width)
    )


def reward_for_staying(random, scale):
    edge = round(random.uniform(2, 3), 2)
    pull, toll = random.uniform(0.02, 0.06), scale.weight * random.uniform(1.2, 2)
    return families.drifting(30, 0.2, lambda x: -pull * x, lambda x: abs(x - edge - 0.4) > 0.4, toll, np.zeros_like, 6)


def discrete_moves(random, scale):
    chances = random.dirichlet(np.full(4, 12))
    place = np.rint(20 * _direction(random, 2))
    penalty = 50 * scale.weight
    return families.lattice(36, families.COMPASS, chances, lambda x: penalty * (distance(x, place) > 2.5))


FAMILIES = (
    ball,
    terraces,
    saturating_bowl,
    three_wells,
    diamond_behind_a_lure,
    goal_on_the_way,
    two_goals_in_turn,
    oscillator,
    reward_for_staying,
    discrete_moves,
)


def drawn_goal(seed):
    """Its name, the goal, and the weight."""
    random = np.random.default_rng([seed, 17])
    steps = int(random.integers(6, 50))
    std, weight = 10 ** random.uniform(-1.3, 0.5, 2)
    deviations = random.uniform(4.5, 7)
    spread = std * steps**0.5
    scale = Scale(
        steps, std, spread, deviations * spread, weight * (deviations**2 / 2 + random.uniform(10, 25)), weight
    )
    family = FAMILIES[seed % len(FAMILIES)]
    return f"{family.__name__.replace('_', ' ')}, {seed}", family(random, scale), weight
