"""Path-integral control, one step at a time: roll out from the current state, draw one path, take its first action.

Averaging the actions instead, as MPPI does, would narrow their spread, and a supervisor could see that.
"""

import random
import warnings
from numbers import Integral
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PrivateAttr

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError, NoAnswer, quoted
from optdeceive.core.settings import Settings
from optdeceive.core.spec import Count
from optdeceive.deception.sampled.keys import Samples, Simulated
from optdeceive.deception.sampled.weights import tilted
from optdeceive.deception.tradeoff import Positive
from optdeceive.dynamics.paths import Paths
from optdeceive.dynamics.rollouts import Rollouts, Stream

SAMPLES = 10_000
HELD = 2**21  # costs at once
COLLAPSED = "one rollout outweighs all the others, so the action may be far from optimal: use more samples"


def _choose(
    rollouts: Rollouts,
    t: int,
    states: Floats,
    weight: float,
    samples: int,
    stream: Stream,
    spots: Floats,
    warn: bool = False,
) -> Ints:
    """For each state, the id of one of its rollouts, drawn with a chance ∝ exp(−cost / λ)."""
    chosen, together = [], max(HELD // samples, 1)
    for first in range(0, len(states), together):
        costs = rollouts.costs_ahead(t, states[first : first + together], samples, stream, first * samples)
        if np.isinf(least := costs.min(axis=1, keepdims=True).astype(float)).any():
            cause = f"At step {t}, all {samples:,} rollouts from the state are forbidden by an infinite cost."
            raise NoAnswer("failed", f"{cause} Try more samples, or softer costs.")
        below = np.cumsum(np.exp(tilted(costs, weight, least)), axis=1)
        if warn and samples >= 100 and (below[:, -1] < 2).any():
            warnings.warn(COLLAPSED, stacklevel=3)
        chosen.append((below <= spots[first : first + together, None] * below[:, -1:]).sum(axis=1))
    return np.concatenate(chosen) + samples * np.arange(len(states))


def episodes(rollouts: Rollouts, weight: float, samples: int, count: int, settings: Settings) -> Paths:
    """The first step's rollouts are those of a batch with the same seed."""
    seed, steps = settings.seed or 0, rollouts.simulator.steps
    generator = np.random.default_rng([seed, 2])

    def choose(t: int, states: Floats) -> tuple[Ints, Stream]:
        settings.tick(f"step {t} of {steps}")
        stream = Stream(seed, t << 32)
        return _choose(rollouts, t, states, weight, samples, stream, generator.random(count)), stream

    return rollouts.follow(count, choose)


class Controller(Simulated):
    """Call `act` from your own loop. Unless seeded, each call takes a new key from the secure generator."""

    weight: Positive
    samples: Samples = SAMPLES
    seed: Annotated[Count, Field(ge=0)] | None = None

    _random: random.Random | None = PrivateAttr()

    def __init__(self, simulator: Any = None, weight: Any = None, **fields: Any) -> None:
        super().__init__(**{"simulator": simulator, "weight": weight, **fields})
        self._random = None if self.seed is None else random.Random(self.seed)
        self.rollouts()  # so that the first action does not wait for the compiler

    def act(self, t: int, x: Any) -> Floats:
        """The action for the state x at step t. The model's parameters are read anew, so they may change."""
        if not (isinstance(t, Integral) and 0 <= t < self.model.steps):
            raise InputError(f"there is no step {quoted(t)}", f"Give one from 0 to {self.model.steps - 1}.")
        source, rollouts, state = self._random or random.SystemRandom(), self.rollouts(), self.model.state(x, "x")[None]
        stream = Stream(source.getrandbits(64), source.getrandbits(64))
        chosen = _choose(rollouts, t, state, self.weight, self.samples, stream, np.array([source.random()]), warn=True)
        rows = rollouts.advance(rollouts.at(state), None, chosen, t, t + 1, stream)[0]
        return rollouts.host(rows)[rollouts.size + 1 :, 0].astype(int if self.model.signature.numbered else float)
