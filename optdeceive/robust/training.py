"""Training a linear policy and its adversaries by augmented random search."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.settings import Settings
from optdeceive.core.spec import Count, Number, Spec
from optdeceive.io.checkpoints import Arrays, CheckpointPath
from optdeceive.robust.arenas import Arena

MEMORY = 0.9  # of the states' mean and spread, from one round to the next
EARLY = 15  # rounds
OUTLYING = 4.0  # standard deviations: tries that diverge must not shrink all later ones
SATURATION = 3.0  # the most for the usual size of a push, before it is clipped, over the strength
Positive = Annotated[Number, Field(gt=0, le=1e12)]


class Training(Spec):
    """The budget and the steps of the random search."""

    rounds: Annotated[Count, Field(ge=0, le=10**7)] = Field(300, description="Updates of our policy.")
    fresh_rounds: Annotated[Count, Field(ge=0, le=10**7)] = Field(
        100, description="Updates of the new adversary that judges it; 0 for none."
    )
    adversaries: Annotated[Count, Field(ge=1, le=limits.ADVERSARIES)] = Field(10, description="In the herd: m.")
    directions: Annotated[Count, Field(ge=2, le=10_000)] = Field(16, description="Tried both ways in each update.")
    repeats: Annotated[Count, Field(ge=1, le=10_000)] | None = Field(
        None, description="Episodes of each try: 16 for a simulator, and 1 for gymnasium."
    )
    step_size: Positive = Field(0.02, description="In the actions' units, for each standard deviation of a feature.")
    exploration: Positive = Field(0.03, description="The size of a try, in the same units.")
    survival_bonus: Number = Field(0.0, description="Taken off each step's reward, in training only.")
    checkpoint: CheckpointPath | None = Field(None, description="An .npz file to save to, and to resume from.")


class Trainer:
    """Each round has a generator of its own, so a resumed run is the same as an unbroken one."""

    def __init__(self, arena: Arena, training: Training, adversaries: int, seed: int, settings: Settings) -> None:
        self.arena, self.training, self.seed, self.settings = arena, training, seed, settings
        # A push is small beside our own action, and its tries must not be.
        self.their_unit = 5 * arena.strength if arena.strength < np.inf else 1.0
        size = len(arena.features)
        self.state: dict[str, Any] = {
            "ours": np.zeros((len(arena.actions), size + 1)),
            "theirs": np.zeros((adversaries, len(arena.pushes), size + 1)),
            "fresh": np.zeros((1, len(arena.pushes), size + 1)),
            "moments": np.zeros((3, size)),  # the weight, the mean and the variance
            "counts": np.zeros(3, dtype=np.int64),  # rounds, rounds of the fresh adversary, and steps
        }
        self.random, self.seen = np.random.default_rng(seed), list[Floats]()

    def restore(self, arrays: Arrays) -> None:
        self.state = {name: part.copy() for name, part in arrays.items()}

    def _returns(self, ours: Floats, theirs: Floats, noise: int) -> Floats:
        repeats = self.training.repeats or self.arena.usual_episodes
        played = self.arena.play(ours, theirs, repeats, noise, self.settings)
        self.state["counts"][2] += int(played.lengths.sum())
        self.seen.append(played.states)
        return (played.returns - self.training.survival_bonus * played.lengths).mean(axis=1)

    def _against(self, theirs: Floats, noise: int) -> Floats:
        return self._returns(np.broadcast_to(ours := self.state["ours"], (len(theirs), *ours.shape)), theirs, noise)

    def _directions(self, *shape: int) -> Floats:
        """Standard normal gains on the standardised features, as gains on the raw ones."""
        (_, mean, variance), tries = self.state["moments"], self.random.standard_normal(shape)
        varying = variance > 1e-20 * mean**2
        tries[..., :-1] *= varying / np.sqrt(np.where(varying, variance, 1))
        tries[..., -1] -= tries[..., :-1] @ mean
        return tries

    def _step(self, policy: Floats, score: Callable[[Floats], Floats], count: int, groups: int, unit: float) -> Floats:
        """Along the better half of the directions. Try i meets the opponent i % groups, and is judged among those."""
        tries = unit * self._directions(count, *policy.shape)
        scores = score(policy + self.training.exploration * np.concatenate([tries, -tries])).reshape(2, count)
        if not (finite := scores[np.isfinite(scores)]).size:
            return np.zeros(policy.shape)
        margin = np.ptp(finite) or 1 + abs(finite[0])
        scores = np.clip(scores, finite.min() - margin, finite.max() + margin)
        for group in range(groups):
            scores[:, group::groups] -= scores[:, group::groups].mean()
        best = np.argsort(-scores.max(axis=0), kind="stable")[: -(-count // 2)]
        scores = scores[:, best] / (np.abs(scores).max() or 1)
        slopes = (scores[0] - scores[1]) / (scores.std() or 1) / len(best)
        return self.training.step_size * np.tensordot(slopes, tries[best], 1)

    def _begin(self, phase: int) -> tuple[int, float]:
        """The round's noise, and the share of the step size that is left."""
        done = int(self.state["counts"][phase])
        self.random, self.seen = np.random.default_rng([self.seed, phase, done]), []
        return int(self.random.integers(2**62)), (1 + done / 100) ** -0.5

    def _end(self) -> None:
        if len(states := np.vstack(self.seen)):
            weight, mean, variance = self.state["moments"]
            reach = np.where(variance > 0, OUTLYING * variance**0.5, np.inf)
            states = np.clip(states, mean - reach, mean + reach)
            share = 1 / (weight := MEMORY * weight + 1)
            shift = states.mean(axis=0) - mean
            variance = (1 - share) * (variance + share * shift**2) + share * states.var(axis=0)
            if self.state["counts"][0] < EARLY:
                self._temper(mean, variance)
            self.state["moments"] = np.array([weight, mean + share * shift, variance])
        self.state["counts"][0] += 1

    def _temper(self, mean: Floats, variance: Floats) -> None:
        """Gains that were learned while the states hardly moved would be far too large once they do."""
        earlier = self.state["moments"][2]
        shrinking = np.sqrt(np.divide(earlier, variance, out=np.ones(len(mean)), where=variance > earlier))
        for gains in (self.state["ours"], self.state["theirs"]):
            gains[..., -1] += gains[..., :-1] @ (mean - shrinking * mean)
            gains[..., :-1] *= shrinking

    def _harden(self, theirs: Floats, chosen: Ints, noise: int, pace: float) -> None:
        """The chosen adversaries share the directions of one update."""
        count = max(-(-self.training.directions // len(chosen)), 2)
        for at in chosen:
            theirs[at] += pace * self._step(
                theirs[at], lambda tries: -self._against(tries, noise), count, 1, self.their_unit
            )
            # A push that is always at its limit answers to no small try, and would stop learning.
            _, mean, variance = self.state["moments"]
            sizes = np.sqrt(theirs[at, :, :-1] ** 2 @ variance + (theirs[at] @ np.append(mean, 1)) ** 2)
            theirs[at] /= np.maximum(sizes / (SATURATION * self.arena.strength or 1), 1)[:, None]

    def round(self, method: str, worst: int) -> float:
        """It gives the mean return of the policies that were tried."""
        (noise, pace), ours, theirs, met = self._begin(0), self.state["ours"], self.state["theirs"], []
        chosen = np.zeros(1, dtype=int)
        if not self.state["counts"][0]:  # the first round only measures the states, and scatters the herd
            met.append(self._against(theirs[:1], noise))
            self._end()
            if method != "nominal":
                theirs += 0.1 * self.their_unit / theirs.shape[2] ** 0.5 * self._directions(*theirs.shape)
            return float(np.mean(met))
        if method == "herd":
            returns = self._against(theirs, noise)
            chosen = np.argsort(returns, kind="stable")[:worst]
        elif method == "population":
            chosen = self.random.choice(len(theirs), worst, replace=False)
        if method != "nominal":
            self._harden(theirs, chosen, noise, pace)
        if method == "herd":
            returns[chosen] = self._against(theirs[chosen], noise)
            chosen = np.argsort(returns, kind="stable")[:worst]
        count = max(self.training.directions, len(chosen))
        opponents = theirs[np.tile(np.resize(chosen, count), 2)]

        def score(tries: Floats) -> Floats:
            met.append(self._returns(tries, opponents, noise))
            return met[-1]

        earlier, step = ours.copy(), pace * self._step(ours, score, count, len(chosen), 1.0)
        ours += step
        tried = np.array([met[0].reshape(2, -1)[:, at :: len(chosen)].min() for at in range(len(chosen))])
        if self._against(theirs[chosen], noise).sum() < tried.sum():  # a step over the edge of stability
            ours[:] = earlier
        self._end()
        return float(np.mean(met))

    def fresh_round(self) -> None:
        """Of an adversary that starts from no push, and has not met our policy in training."""
        self._harden(self.state["fresh"], np.zeros(1, dtype=int), *self._begin(1))
        self.state["counts"][1] += 1
