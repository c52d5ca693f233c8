"""The ideal route for a discrete reference that reaches few states, by the backward recursion of Todorov (2006).

Every option is tried in every state, so no goal is missed, however rare it is and however flat the cost.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled.rare.mixture import Mixture
from optdeceive.deception.sampled.rare.routes import LEAST_CHANCE, OptionRoute, Steering, drawn_options, route_family
from optdeceive.deception.sampled.weights import DEFENCE, relative
from optdeceive.dynamics.driven import Driven
from optdeceive.dynamics.rollouts import Rollouts
from optdeceive.dynamics.simulator import Simulator

KEPT_DIGITS = 0.8  # the share of a state's digits that tell it from others
MOST_STATES = 2**14  # at one step
MOST_MOVES = 2**21  # options of states, over all steps
MOST_NUMBERS = 2**23  # in the states that those lead to


def state_keys(states: Floats) -> Floats:
    """A number for each state, which ignores rounding. Should two states share one, the route is only the poorer."""
    bits = int(KEPT_DIGITS * np.finfo(states.dtype).nmant)
    fractions, exponents = np.frexp(states)
    fractions, carries = np.frexp(np.rint(fractions * 2.0**bits))
    keys = np.zeros(states.shape[1])
    for row, part in enumerate([*fractions, *(exponents + carries)]):
        keys += math.exp(math.sin(row + 1)) * part.astype(float)  # factors with no rational relation
    return keys


class Layer(NamedTuple):
    """The states of one step, in the order of their keys. The other arrays are by option and state."""

    keys: Floats
    states: Floats
    chances: Floats
    costs: Floats
    successors: Ints

    def find(self, states: Floats) -> Ints:
        """A real plant may leave the model's states, and then the nearest stands in."""
        keys = state_keys(states)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        unknown = self.keys[places] != keys
        if unknown.any():
            from scipy.spatial import KDTree

            places[unknown] = KDTree(self.states.T).query(np.nan_to_num(states[:, unknown].T).clip(-1e30, 1e30))[1]
        return places


@dataclass(frozen=True)
class TableRoute(Steering):
    """It sees the reference's chances, and below them the optimal ones. It follows the latter if it `steers`."""

    layers: list[Layer]
    factors: list[Floats]  # of the chances, by step, option and state
    steers: bool

    def see(self, simulator: Simulator, t: int, states: Floats) -> Floats:
        chances = OptionRoute.see(simulator, t, states)
        optimal = chances * self.factors[t].take(self.layers[t].find(states), axis=1)
        return np.vstack([chances, optimal / optimal.sum(axis=0)])

    @staticmethod
    def noise(simulator: Simulator, seen: Floats, choices: Floats) -> Floats:
        return OptionRoute.noise(simulator, seen[: len(choices)], choices)

    def choose(self, t: int, seen: Floats, normal: Floats) -> Floats:
        usual, optimal = np.split(seen, 2)
        return drawn_options(optimal if self.steers else usual, normal)

    @np.errstate(divide="ignore")
    def log_ratios(self, t: int | slice, seen: Floats, choices: Floats) -> Floats:
        usual, optimal = (np.einsum("...on,...on->...n", part, choices) for part in np.split(seen, 2, axis=-2))
        return np.log((optimal if self.steers else usual) / usual)


@dataclass(frozen=True)
class StateGraph:
    """All that the reference can do. A move that meets a fault of the model counts as forbidden."""

    layers: list[Layer]
    final_costs: Floats

    @classmethod
    def of(cls, rollouts: Rollouts, settings: Settings) -> Self | None:
        """None unless the reference is discrete, reaches few states, and has a law in each of them."""
        simulator = rollouts.simulator
        if route_family(simulator) is not OptionRoute:
            return None
        states = simulator.start[:, None].astype(rollouts.dtype)
        keys = state_keys(states)
        moves_left = min(MOST_MOVES, MOST_NUMBERS // len(states))
        layers = []
        for t in range(simulator.steps):
            settings.tick()
            try:
                chances = OptionRoute.see(simulator, t, states)
            except InputError:
                return None
            moves_left -= chances.size
            if moves_left < 0 or len(keys) > MOST_STATES:
                return None
            batch = Driven(rollouts, np.tile(states, len(chances)))
            batch.totals[chances.ravel() < 2 * LEAST_CHANCE] = np.inf
            batch.step(t, (np.cumsum(chances, axis=0) - chances / 2).ravel())
            allowed = batch.totals < np.inf
            if not allowed.any():
                return None
            reached = batch.states[:, allowed]
            next_keys, firsts, places = np.unique(state_keys(reached), return_index=True, return_inverse=True)
            successors = np.zeros(chances.size, dtype=np.int64)
            successors[allowed] = places
            costs = np.where(allowed, batch.totals, np.inf).astype(float)
            layers.append(Layer(keys, states, chances, costs.reshape(chances.shape), successors.reshape(chances.shape)))
            keys = next_keys
            states = reached[:, firsts]
        return cls(layers, Driven(rollouts, states).finish())

    @np.errstate(over="ignore", divide="ignore")
    def mixture(self, weight: float) -> Mixture:
        """The reference, and the optimal policy. A state from which all paths are forbidden keeps its chances."""
        log_z = -self.final_costs / weight
        factors = []
        for layer in reversed(self.layers):
            gains, peaks = relative((log_z[layer.successors] - layer.costs / weight).T)
            means = (layer.chances * gains.T).sum(axis=0)
            log_z = np.log(means) + peaks[:, 0]
            factors.append(np.where(means > 0, gains.T, 1))
        route = TableRoute(self.layers, factors[::-1], steers=True)
        no_origin = np.zeros((len(self.layers), 1, 1))
        return Mixture([replace(route, steers=False), route], np.array([DEFENCE, 1 - DEFENCE]), no_origin)
