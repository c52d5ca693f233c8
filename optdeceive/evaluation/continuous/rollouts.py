"""Training a model of the logs, and rolling the policies out in it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import NoAnswer
from optdeceive.core.settings import Settings
from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.continuous.logs import Steps
from optdeceive.evaluation.continuous.policies import Policy
from optdeceive.evaluation.continuous.worlds import Dynamics, Vlbm, Windows
from optdeceive.learn.loop import fit

WORLDS: dict[str, Any] = {"dynamics": Dynamics, "vlbm": Vlbm}
HELD_OUT = 0.1  # of the episodes, to measure the model's error
_begin = jax.jit(lambda world, *given: world.begin(*given))
_advance = jax.jit(lambda world, *given: world.advance(*given))


class Learned:
    def __init__(self, steps: Steps, name: str, keys: Learning, identity: bytes, settings: Settings) -> None:
        episodes, self.size = steps.episodes, steps.states.shape[1]
        self.steps, self.name, self.settings, self.seed = steps, name, settings, settings.seed or 0
        self.middle, self.unit = episodes.rewards.mean(), episodes.rewards.std() or 1
        arrays = steps.own[:, : self.size], steps.own[:, self.size :], (episodes.rewards - self.middle) / self.unit
        random, known = np.random.default_rng(self.seed), np.append(episodes.steps[1:] > 0, False)
        self.held = random.permutation(len(episodes))[: max(round(HELD_OUT * len(episodes)), 1)]
        rows = np.flatnonzero(~np.isin(np.arange(len(episodes)), self.held).repeat(episodes.lengths))
        world, self.ends = WORLDS[name](random, arrays, known, keys), episodes.lengths.min() < episodes.horizon
        length = min(world.window, int(episodes.lengths.max()))

        def draw(random: np.random.Generator, count: int) -> Windows:
            begins = random.choice(rows, count)
            if length > 1:  # every step is then in as many windows, and rollouts' first steps are well learned
                begins = begins - np.minimum(random.integers(length, size=count), episodes.steps[begins])
            return Windows.cut(
                episodes, arrays, begins, length, random.standard_normal((length + 1, count, world.draws))
            )

        used = [keys.hidden, keys.latent, keys.branches, keys.alignment][: 4 if name == "vlbm" else 1]
        self.world = fit(world, draw, world.usual, keys, identity + repr(used).encode(), settings, name)

    def _roll(self, starts: Any, act: Callable[[Floats, Floats], Floats], stream: int) -> tuple[Floats, Floats, Floats]:
        """Each step's discounted rewards, the steps in standard units, and the discounted chances of lasting."""
        steps, episodes, (means, spreads), size = self.steps, self.steps.episodes, self.steps.scales, self.size
        random, own = np.random.default_rng([self.seed, stream]), steps.own[:, :size]
        low, high = own.min(axis=0) - 1, own.max(axis=0) + 1

        def noise() -> Any:
            return random.standard_normal((len(starts), self.world.draws), np.float32)

        states, weight, found = own[episodes.bounds[starts]].astype(np.float32), np.ones(len(starts)), []
        memory = _begin(self.world, states, noise())
        for t in range(episodes.horizon):
            self.settings.tick(f"rolling out in {self.name}: step {t:,}" * (t % 20 == 0))
            raw = states * spreads[:size] + means[:size]
            both = steps.standard(raw, act(raw, random.standard_normal((len(starts), steps.actions.shape[1]))))
            memory, *outputs = _advance(
                self.world, memory, states, both[:, size:].clip(-1e4, 1e4).astype(np.float32), noise()
            )
            states, rewards, ending = map(np.asarray, outputs)
            found.append((weight * (self.middle + self.unit * rewards), both, weight))
            weight, states = (
                weight * episodes.discount * (1 - expit(ending) * self.ends),
                states.clip(low, high).astype(np.float32),
            )
            if not np.isfinite(found[-1][0].sum() + states.sum()):
                raise NoAnswer("failed", f"The rollouts in {self.name} diverged. Give a smaller `learning_rate`.")
            if weight.max() < 1e-6:
                break
        earned, visited, reached = zip(*found, strict=True)
        return np.array(earned), np.array(visited), np.array([*reached, weight])

    def evaluate(self, policies: Sequence[Policy], count: int) -> Floats:
        """For each policy, the returns of so many rollouts, their share of remote steps, and that of unfinished ones.

        The model's two errors come last.
        """
        episodes, found = self.steps.episodes, []
        starts = np.resize(np.random.default_rng(self.seed).permutation(len(episodes)), count)
        for policy in policies:
            rewards, visited, weights = self._roll(starts, policy.act, 0)
            remote = self.steps.remote_share(visited.reshape(weights[:-1].size, -1), weights[:-1].ravel())
            found.append(np.append(rewards.sum(axis=0), [remote, weights[-1].mean()]))
        return np.append(found, self._errors(self.held[: 2 * count], count))

    def _errors(self, held: Any, count: int) -> tuple[float, float]:
        """In the mean return of held-out episodes, at 95%; and in each one's, as a share of their spread.

        Their actions are replayed several times, which tells noise from error, with the logs' habitual feedback.
        """
        steps, episodes, replayed = self.steps, self.steps.episodes, np.tile(held, replays := count // len(held) + 2)
        rows = (np.minimum(episodes.bounds[replayed] + t, episodes.lasts[replayed]) for t in range(episodes.horizon))
        returns = self._roll(replayed, lambda states, _: steps.reacting(next(rows), states), 1)[0].sum(axis=0)
        errors = returns.reshape(replays, -1) - episodes.returns[held]
        means, noise = errors.mean(axis=0), errors.var(axis=0, ddof=1).mean()
        excess = max(means.var() - noise * (1 + 1 / replays), 0) ** 0.5
        return abs(means.mean()) + 2 * means.std() / len(held) ** 0.5, excess / (episodes.returns.std() or np.inf)
