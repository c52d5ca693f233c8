"""Simulators with rare goals, each beside the law of its total cost, from quadrature and not from sampling."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import optdeceive as od

COMPASS = [(1, 0), (-1, 0), (0, 1), (0, -1)]
IRRATIONAL_TURNS = (5**0.5 - 1) / 2, 2**0.5
FARTHEST = 14  # standard deviations that a quadrature covers


@dataclass(frozen=True)
class Goal:
    """Under the reference, a path costs `costs[i]` with the chance `chances[i]`."""

    simulator: od.Simulator
    costs: np.ndarray
    chances: np.ndarray

    def figures(self, weight):
        """Those of the optimal policy and of the reference."""
        possible = self.chances > 0
        costs, chances = self.costs[possible], self.chances[possible] / self.chances.sum()
        log_z = special.logsumexp(-costs / weight, b=chances)
        policy = np.exp(np.log(chances) - costs / weight - log_z)
        cost = policy @ np.where(np.isinf(costs), 0, costs)
        kl = -cost / weight - log_z
        return {
            "value": -weight * log_z,
            "achieved_value": -weight * log_z,
            "expected_cost": cost,
            "kl": kl,
            "zero_cost_probability": min(policy[costs == 0].sum(), 1),
            "detection_error": np.minimum(policy, chances).sum(),
            "detection_error_floor": np.exp(-kl) / 2,
            "reference_cost": chances @ costs,
            "reference_zero_cost_probability": chances[costs == 0].sum(),
        }


def distance(x, place):
    return np.sqrt(((x - np.asarray(place)) ** 2).sum(axis=-1))


def well(x, place, depth, width):
    return -depth * np.exp(-np.square(distance(x, place) / width))


def outside_box(x, place, half_width):
    return (np.abs(x - np.asarray(place)) > half_width).any(axis=-1)


def _midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def _jitters(axis, turn):
    """Shifts within a cell, which keep a grid from lining up with the edge of a step in the cost."""
    return (np.arange(len(axis)) * turn % 1 - 0.5) * (axis[1] - axis[0])


def _walk(dimensions, steps, reference, cost=None, final_cost=None):
    return od.Simulator(np.zeros(dimensions), steps, lambda t, x, u: x + u, cost, final_cost, lambda t, x: reference)


def radial(place, steps, std, of_distance, at=None):
    """A Gaussian walk that pays for its distance from a place: at the end, or at the step `at`."""
    noise = od.Gaussian(np.zeros(len(place)), std)
    if at is None:
        simulator = _walk(len(place), steps, noise, final_cost=lambda x: of_distance(distance(x, place)))
    else:
        simulator = _walk(
            len(place), steps, noise, lambda t, x, u: np.where(t == at, of_distance(distance(x, place)), 0)
        )
    spread, far = std * (at or steps) ** 0.5, np.linalg.norm(place)
    roots = _midpoints(0, (far + FARTHEST * spread) ** 0.5, 200_000)  # the cells are finest near the place
    density = stats.ncx2.pdf((roots**2 / spread) ** 2, len(place), (far / spread) ** 2)
    return Goal(simulator, of_distance(roots**2), density * roots**3)


def planar(steps, std, final_cost):
    """A Gaussian walk in the plane, with any final cost."""
    spread = std * steps**0.5
    axis = _midpoints(-10 * spread, 10 * spread, 1501)
    across, along = (_jitters(axis, turn) for turn in IRRATIONAL_TURNS)
    ends = np.stack([axis[:, None] + across, axis + along[:, None]], axis=-1).reshape(-1, 2)
    chances = np.exp(-np.square(ends / spread).sum(axis=1) / 2)
    return Goal(_walk(2, steps, od.Gaussian([0, 0], std), final_cost=final_cost), final_cost(ends), chances)


def linear(transition, push, steps, std, of_place):
    """x′ = transition x + push u, with a final cost on the first component."""
    transition, push = np.array(transition, dtype=float), np.array(push, dtype=float)
    effects = [(np.linalg.matrix_power(transition, lag) @ push)[0] for lag in range(steps)]
    spread = std * np.linalg.norm(effects)
    ends = _midpoints(-FARTHEST * spread, FARTHEST * spread, 400_000)
    simulator = od.Simulator(
        np.zeros(len(push)),
        steps,
        lambda t, x, u: x @ transition.T + u * push,
        final_cost=lambda x: of_place(x[..., 0]),
        reference=lambda t, x: od.Gaussian(0, std),
    )
    return Goal(simulator, of_place(ends), stats.norm.pdf(ends, scale=spread))


def line(steps, std, of_place):
    return linear([[1]], [1], steps, std, of_place)


def waypoint(steps, std, at, on_the_way, of_end):
    """A walk on the line that pays for its place at the step `at`, and at the end."""
    axis = _midpoints(-10, 10, 2500)
    middles = std * at**0.5 * (axis[:, None] + _jitters(axis, IRRATIONAL_TURNS[0]))
    legs = std * (steps - at) ** 0.5 * axis
    chances = stats.norm.pdf(middles, scale=std * at**0.5) * stats.norm.pdf(axis)
    simulator = _walk(
        1,
        steps,
        od.Gaussian(0, std),
        lambda t, x, u: np.where(t == at, on_the_way(x[..., 0]), 0),
        lambda x: of_end(x[..., 0]),
    )
    return Goal(simulator, (on_the_way(middles) + of_end(middles + legs)).ravel(), chances.ravel())


def drifting(steps, std, drift, charged, toll, of_end, extent):
    """x′ = x + drift(x) + u. Each state where `charged` holds costs the toll. Edges must be multiples of 0.01."""
    places = _midpoints(-extent, extent, int(200 * extent))
    moves = 0.01 * stats.norm.pdf(places[:, None], places + drift(places), std)
    chances = np.zeros((len(places), steps + 1))  # by place, and number of tolls paid
    chances[:, int(charged(np.zeros(1))[0])] = 0.01 * stats.norm.pdf(places, drift(np.zeros(1)), std)
    for _ in range(steps - 1):
        chances = moves @ np.where(charged(places)[:, None], np.roll(chances, 1, axis=1), chances)
    simulator = od.Simulator(
        [0],
        steps,
        lambda t, x, u: x + drift(x) + u,
        lambda t, x, u: np.where(charged(x[..., 0]), toll, 0),
        lambda x: of_end(x[..., 0]),
        lambda t, x: od.Gaussian(0, std),
    )
    tolls = np.r_[0, toll * np.arange(1, steps + 1)]
    return Goal(simulator, (of_end(places)[:, None] + tolls).ravel(), chances.ravel())


def lattice(steps, moves, chances, final_cost):
    """A walk on the plane's whole numbers, by discrete moves of up to 1 along each axis."""
    mass = np.zeros((2 * steps + 1,) * 2)
    mass[steps, steps] = 1
    for _ in range(steps):
        mass = sum(chance * np.roll(mass, move, (0, 1)) for move, chance in zip(moves, chances, strict=True))
    ends = np.argwhere(np.ones(mass.shape)) - float(steps)
    return Goal(_walk(2, steps, od.Categorical(chances, moves), final_cost=final_cost), final_cost(ends), mass.ravel())


def uniform(steps, of_place):
    """A walk on the line, with steps that are uniform from −1 to 1."""
    cells = 1000  # of one step; the sums of their midpoints are midpoints again, for an odd number of steps
    mass = np.ones(1)
    for _ in range(steps):
        mass = np.convolve(mass, np.full(cells, 1 / cells))
    ends = (np.arange(len(mass)) - (len(mass) - 1) / 2) * 2 / cells
    return Goal(_walk(1, steps, od.Uniform(-1, 1), final_cost=lambda x: of_place(x[..., 0])), of_place(ends), mass)


def uncompiled(goal):
    """The same goal, with a final cost that the compiler cannot follow."""
    model = goal.simulator
    simulator = od.Simulator(
        model.start,
        model.steps,
        model.step,
        model.cost,
        lambda x: model.final_cost(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)),
        model.reference,
    )
    return Goal(simulator, goal.costs, goal.chances)
