"""Path-integral control, one step at a time: roll out from the current state, draw one path, take its first action.

Averaging the actions instead, as MPPI does, would narrow their spread, and a supervisor could see that.
"""

import random
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PrivateAttr

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, NoAnswer, quoted
from optdeceive.core.settings import Settings
from optdeceive.core.spec import Count
from optdeceive.deception.sampled.keys import Samples, Simulated
from optdeceive.deception.sampled.rare.mixture import Mixture, Weighted
from optdeceive.deception.sampled.sampling import Sampler
from optdeceive.deception.sampled.weights import relative, tilted
from optdeceive.deception.tradeoff import Positive
from optdeceive.dynamics.compiler.tracing import Trace
from optdeceive.dynamics.paths import Paths
from optdeceive.dynamics.rollouts import Move, Rollouts, Stream

SAMPLES = 10_000
HELD = 2**21  # costs at once
COLLAPSED = "one rollout outweighs all the others, so the action may be far from optimal: use more samples"


@dataclass(frozen=True)
class Planner:
    """It chooses among so many rollouts from a state. They follow the reference, or a mixture of routes."""

    rollouts: Rollouts
    weight: float
    samples: int
    mixture: Mixture | None

    def episodes(self, count: int, settings: Settings) -> Paths:
        seed = settings.seed or 0
        generator = np.random.default_rng([seed, 2])

        def move(t: int, states: Floats, totals: Floats) -> Move:
            settings.tick(f"step {t} of {self.rollouts.simulator.steps}")
            return self.move(t, states, totals, Stream(seed, t << 32), generator.random(count))

        return self.rollouts.follow(count, move)

    def move(self, t: int, states: Floats, totals: Floats, stream: Stream, spots: Floats, warn: bool = False) -> Move:
        """From each state, the first step of one of its rollouts, drawn by weight. `spots` are uniform numbers."""
        chosen = []
        together = max(HELD // self.samples, 1)
        for first in range(0, len(states), together):
            logs = self._log_weights(t, states[first : first + together], stream, first * self.samples)
            below = np.cumsum(relative(logs)[0], axis=1)
            if warn and self.samples >= 100 and (below[:, -1] < 2).any():
                warnings.warn(COLLAPSED, stacklevel=3)
            chosen.append((below <= spots[first : first + together, None] * below[:, -1:]).sum(axis=1))
        ids = np.concatenate(chosen) + self.samples * np.arange(len(states))
        if self.mixture is None:
            return self.rollouts.step(t, states, totals, ids, stream)
        return self.mixture.step(self.rollouts, t, states, totals, ids, self.samples, stream)

    def _log_weights(self, t: int, states: Floats, stream: Stream, first_id: int) -> Floats:
        """A row for each state."""
        if self.mixture is None:
            costs = self.rollouts.costs_ahead(t, states, self.samples, stream, first_id)
            log_shares: Floats | float = 0.0
        else:
            costs, log_shares = self._steered(self.mixture, t, states, stream, first_id)
        if np.isinf(least := costs.min(axis=1, keepdims=True).astype(float)).any():
            cause = f"At step {t}, all {self.samples:,} rollouts from the state are forbidden by an infinite cost."
            raise NoAnswer("failed", f"{cause} Try more samples, or softer costs.")
        return tilted(costs, self.weight, least) + log_shares

    def _steered(self, mixture: Mixture, t: int, states: Floats, stream: Stream, first_id: int) -> Weighted:
        def roll_out(piece: range) -> Weighted:
            own = np.arange(piece.start, piece.stop)
            return mixture.roll_out(self.rollouts, t, states[own // self.samples], first_id + own, self.samples, stream)

        pieces = self.rollouts.each(roll_out, self.rollouts.pieces(len(states) * self.samples))
        return Weighted(*(np.concatenate(part).reshape(len(states), -1) for part in zip(*pieces, strict=True)))


class Controller(Simulated):
    """Call `act` from your own loop. Unless seeded, each call takes a new key from the secure generator."""

    weight: Positive
    samples: Samples = SAMPLES
    seed: Annotated[Count, Field(ge=0)] | None = None

    _random: random.Random | None = PrivateAttr()
    _mixture: Mixture | None = PrivateAttr()
    _searched: Trace | None = PrivateAttr()  # the model as it was at the last search
    _acted: bool = PrivateAttr()  # since then

    def __init__(self, simulator: Any = None, weight: Any = None, **fields: Any) -> None:
        super().__init__(**{"simulator": simulator, "weight": weight, **fields})
        self._random = None if self.seed is None else random.Random(self.seed)
        self._search(self.rollouts())  # so that the first action waits neither for this nor for the compiler

    def act(self, t: int, x: Any) -> Floats:
        """The action for the state x at step t. The model's parameters are read anew, so they may change."""
        if not (isinstance(t, Integral) and 0 <= t < self.model.steps):
            raise InputError(f"there is no step {quoted(t)}", f"Give one from 0 to {self.model.steps - 1}.")
        state = self.model.state(x, "x")[None]
        rollouts = self.rollouts()
        if self._is_stale(t, rollouts):
            self._search(rollouts)
        self._acted = True
        source = self._random or random.SystemRandom()
        stream = Stream(source.getrandbits(64), source.getrandbits(64))
        planner = Planner(rollouts, self.weight, self.samples, self._mixture)
        move = planner.move(t, state, np.zeros(1), stream, np.array([source.random()]), warn=True)
        return move.actions[0].astype(int if self.model.signature.numbered else float)

    def _search(self, rollouts: Rollouts) -> None:
        seed = (self._random or random.SystemRandom()).getrandbits(63)
        self._mixture = Sampler(rollouts, self.weight, None, Settings(seed=seed)).mixture(self.samples)
        self._searched = rollouts.traced
        self._acted = False

    def _is_stale(self, t: int, rollouts: Rollouts) -> bool:
        """A changed model is searched again at once if routes are in use, and otherwise when an episode begins.

        Changes to a model that is not compiled cannot be seen, so it is searched for each episode.
        """
        if rollouts.traced is None or self._searched is None:
            return t == 0 and self._acted
        return (t == 0 or self._mixture is not None) and not rollouts.traced.equals(self._searched)
