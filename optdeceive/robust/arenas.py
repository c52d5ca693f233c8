"""Where linear policies meet adversaries: in a simulator's compiled rollouts, or in a gymnasium environment.

A policy is a matrix with a row for each component of its action, and a column for each feature and for a constant.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.dynamics.built_in import Given, identity, model_of
from optdeceive.dynamics.rollouts import Rollouts, Stream
from optdeceive.dynamics.simulator import Simulator
from optdeceive.io.environments import make_environment

FARTHEST = 1e30  # a state beyond this has diverged
GLIMPSES = 8  # of each rollout, for the spread of the states


class Played(NamedTuple):
    returns: Floats  # by pairing and episode; −inf where an episode diverged or was forbidden
    lengths: Floats
    states: Floats  # a sample of them


class Arena:
    """An adversary adds its push, within ± `strength`, to the last components of the action."""

    features: Sequence[str]
    actions: Sequence[str]
    pushes: Sequence[str]
    strength: float
    steps: int  # of an episode, at most
    usual_episodes: int
    backend: str
    identity: bytes
    note: str | None = None

    def play(self, ours: Floats, theirs: Floats, episodes: int, seed: int, settings: Settings) -> Played:
        """Each of our policies meets the adversary at its position. All pairings have the same noise."""
        raise NotImplementedError

    def _require_modest(self) -> None:
        gains = (len(self.actions) + len(self.pushes)) * (len(self.features) + 1)
        limits.require_within(gains, limits.GAINS, "gains of a policy and an adversary", "Use fewer components.")


def _split(form: tuple[int, int, int, float], whole: Any, drawn: Any) -> tuple[Any, Any]:
    """The state and the action, from a rollout that carries its two policies as further components."""
    size, actions, pushes, strength = form
    x, parts = whole[..., :size], [drawn[..., at] for at in range(drawn.shape[-1])]
    for row in range(actions + pushes):
        gains = whole[..., size + row * (size + 1) : size + (row + 1) * (size + 1)]
        output = np.sum(gains[..., :size] * x, axis=-1) + gains[..., size]
        at = row if row < actions else row - actions - pushes
        parts[at] = parts[at] + (output if row < actions else np.clip(output, -strength, strength))
    return x, np.stack(parts, axis=-1)


def _step(step: Any, form: Any, t: int, whole: Any, drawn: Any) -> Any:
    return np.concatenate([step(t, *_split(form, whole, drawn)), whole[..., form[0] :]], axis=-1)


def _cost(cost: Any, form: Any, t: int, whole: Any, drawn: Any) -> Any:
    x, u = _split(form, whole, drawn)
    return np.where(np.sum(np.abs(x), axis=-1) < FARTHEST, cost(t, x, u) if cost else 0.0, np.inf)


def _of_state(function: Any, size: int, *arguments: Any) -> Any:
    return function(*arguments[:-1], arguments[-1][..., :size])


class Simulated(Arena):
    """Both policies add to what the reference draws. The return is minus the cost."""

    usual_episodes = 16

    def __init__(self, given: Given, disturbances: int, strength: float | None) -> None:
        self.model, self.identity = model_of(given), identity(given)
        self.steps = self.model.steps
        names = self.model.action_names
        if self.model.signature.numbered:
            cause = "its actions are numbered options, which a linear policy cannot choose"
            raise InputError(cause, "Give a Gaussian or uniform reference.", key=("simulator",))
        if disturbances >= len(names):
            cause = f"the action has {len(names)} components, so none would be ours"
            raise InputError(cause, "Give fewer, or 0 for an adversary that pushes on ours.", key=("disturbances",))
        if strength is None and not disturbances:
            cause = "an adversary that pushes on our own actions needs a limit"
            raise InputError(cause, "Give the largest push, in the actions' units.", key=("strength",))
        self.features, self.strength = self.model.state_names, np.inf if strength is None else strength
        self.actions, self.pushes = names[: len(names) - disturbances], names[-disturbances:]
        self._require_modest()

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "rollouts"}

    @cached_property
    def rollouts(self) -> Rollouts:
        model, size = self.model, len(self.features)
        form = size, len(self.actions), len(self.pushes), min(self.strength, 1e300)
        gains = 1e-9 * np.cos(np.arange((form[1] + form[2]) * (size + 1)))  # not 0, so that the kernel's test sees them
        functions = partial(_step, model.step, form), partial(_cost, model.cost, form)
        final_cost = partial(_of_state, model.final_cost, size) if model.final_cost else None
        reference = partial(_of_state, model.reference, size)
        return Simulator(np.append(model.start, gains), model.steps, *functions, final_cost, reference).compile()

    def play(self, ours: Floats, theirs: Floats, episodes: int, seed: int, settings: Settings) -> Played:
        rollouts, size, steps, count = self.rollouts, len(self.features), self.model.steps, len(ours)
        self.backend, self.note = rollouts.backend, rollouts.reason and f"It ran in NumPy: {rollouts.reason}."
        source = rollouts.at(np.c_[np.tile(self.model.start, (count, 1)), np.hstack([ours, theirs]).reshape(count, -1)])

        def run(piece: range) -> tuple[Floats, Floats]:
            settings.tick()
            (parents, ids), seen = np.divmod(np.arange(piece.start, piece.stop), episodes), []
            seen.append((rows := source.take(parents, axis=1))[:size, ::episodes].T.copy())  # a transient starts here
            for first, last in pairwise(np.unique(np.linspace(0, steps + 1, GLIMPSES + 1).astype(int)).tolist()):
                rows, totals = rollouts.advance(rows, None, ids, first, last, Stream(seed))
                seen.append(rows[:size, ::episodes][:, totals[::episodes] < np.inf].T)
            return -totals, np.vstack(seen)

        returns, seen = map(np.concatenate, zip(*rollouts.each(run, rollouts.pieces(count * episodes)), strict=True))
        return Played(returns.reshape(count, episodes), np.full((count, episodes), float(steps)), seen)


class Gym(Arena):
    """Our action is clipped to its space, and again after the push."""

    usual_episodes, backend = 1, "python"

    def __init__(self, given: Any, steps: int | None, strength: float | None) -> None:
        self.environment = made = make_environment(given) if isinstance(given, str) else given
        for name in ("observation_space", "action_space"):
            low = np.asarray(getattr(space := getattr(made, name, None), "low", 0))
            if low.ndim != 1 or low.dtype.kind != "f":
                cause = f"its {name} is {quoted(space)}, and a linear policy needs a flat Box of floats"
                raise InputError(cause, "Use a continuous task, such as Pendulum-v1.", key=("gymnasium",))
        self.steps = steps or getattr(made.spec, "max_episode_steps", 0)
        if not self.steps:
            raise InputError("the environment has no time limit", "Give the most steps of an episode.", key=("steps",))
        self.low, self.high = made.action_space.low.astype(float), made.action_space.high.astype(float)
        self.strength = float(np.min(self.high - self.low)) / 10 if strength is None else strength
        self.features = [f"x{at}" for at in range(len(made.observation_space.low))]
        self.actions = self.pushes = [f"u{at}" for at in range(len(self.low))]
        name = getattr(made.spec, "id", type(made.unwrapped).__name__)
        self.identity = orjson.dumps(
            [name, self.steps, self.features, self.low.tolist(), self.high.tolist(), self._probe()]
        )
        self._require_modest()

    def _probe(self) -> str:
        """A few steps, to a precision on which machines agree, so that other physics make another identity."""
        ours = np.zeros((1, len(self.low), len(self.features) + 1))
        ours[..., -1], (steps, self.steps) = 0.3, (self.steps, 6)
        found, self.steps = self.play(ours, 0 * ours, 1, 0, UNLIMITED), steps
        return f"{np.abs(found.states).sum():.3e} {found.returns.sum():.3e}"

    def play(self, ours: Floats, theirs: Floats, episodes: int, seed: int, settings: Settings) -> Played:
        returns, lengths, seen = np.zeros((len(ours), episodes)), np.zeros((len(ours), episodes)), []
        strengths, count = np.full(len(self.low), self.strength), len(self.low)
        low, high, dtype = (
            np.append(self.low, -strengths),
            np.append(self.high, strengths),
            self.environment.action_space.dtype,
        )
        for at in np.ndindex(returns.shape):
            settings.tick()
            both, total = np.vstack([ours[at[0]], theirs[at[0]]]), 0.0
            gains, constants = both[:, :-1].copy(), both[:, -1].copy()
            x, _ = self.environment.reset(seed=seed + at[1])
            for step in range(self.steps):
                if step % 5 == 0:
                    seen.append(np.array(x))
                output = np.minimum(np.maximum(gains @ x + constants, low), high)
                action = np.minimum(np.maximum(output[:count] + output[count:], self.low), self.high)
                x, reward, ended, cut, _ = self.environment.step(action.astype(dtype))
                total += float(reward)
                if ended or cut:
                    break
            returns[at], lengths[at] = total if np.isfinite(total) else -np.inf, step + 1
        return Played(returns, lengths, (states := np.array(seen, dtype=float))[np.isfinite(states).all(axis=1)])
