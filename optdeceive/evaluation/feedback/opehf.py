"""OPEHF: a latent model of the return finds each step's neighbours, and an LSTM then shares the return out."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.settings import Settings
from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.continuous.worlds import Encoder, Windows
from optdeceive.evaluation.episodes import Episodes
from optdeceive.learn.layers import Dense, Lstm, Mlp, gaussian, surprise
from optdeceive.learn.loop import fit

USUAL = 400, 32, 0.003  # the steps of each network, the episodes in each, and the learning rate
LANDMARKS, TOGETHER = 4_000, 256


class Latent(eqx.Module):
    """A sequential VAE of the states, with a head for the return."""

    encoder: Encoder
    lstm: Lstm
    prior: Dense
    state_head: Mlp
    return_head: Mlp

    def __init__(self, random: np.random.Generator, states: int, actions: int, keys: Learning) -> None:
        self.encoder, self.lstm = (
            Encoder(random, states, actions, keys),
            Lstm(random, keys.latent + actions, keys.hidden),
        )
        self.prior = Dense(random, keys.hidden, 2 * keys.latent)
        self.state_head, self.return_head = (Mlp(random, keys.latent, keys.hidden, size) for size in (states, 1))

    def __call__(self, batch: Windows) -> Any:
        return self.encoder(batch)[1]

    def loss(self, given: tuple[Windows, Any, Any]) -> Any:
        (batch, discounts, returns), (latents, mean, spread, _) = given, self.encoder(given[0])
        expected, width = gaussian(self.prior(self.lstm.along(jnp.concatenate([latents[:-1], batch.actions], axis=-1))))
        divergence = (surprise(mean, expected, width) + 0.5 * (spread / width) ** 2 - jnp.log(spread) - 0.5).sum(
            axis=-1
        )
        misfit = jnp.square(self.state_head(latents[1:]) - batch.states[1:]).sum(axis=-1) * batch.known
        predicted = (self.return_head(latents[1:])[..., 0] * discounts).sum(axis=0)
        return (
            (misfit + 0.01 * divergence * batch.live).sum() + jnp.square(predicted - returns).sum()
        ) / batch.live.sum()


class Sharer(eqx.Module):
    """A bidirectional LSTM over an episode. Its output also sees the step itself."""

    onwards: Lstm
    backwards: Lstm
    head: Mlp
    pull: float = eqx.field(static=True)

    def __init__(self, random: np.random.Generator, inputs: int, keys: Learning) -> None:
        self.onwards, self.backwards = (Lstm(random, inputs, keys.hidden) for _ in range(2))
        self.head, self.pull = Mlp(random, inputs + 2 * keys.hidden, keys.hidden, 1), keys.pull

    def __call__(self, batch: Windows) -> Any:
        steps = jnp.concatenate([batch.states[:-1], batch.actions], axis=-1)
        context = self.onwards.along(steps, batch.live), self.backwards.along(steps, batch.live, reverse=True)
        return self.head(jnp.concatenate([steps, *(0.3 * part for part in context)], axis=-1))[..., 0]

    def loss(self, given: tuple[Windows, Any, Any]) -> Any:
        """The batch's rewards are the neighbours' shares."""
        (batch, discounts, returns), rewards = given, self(given[0])
        misfit = jnp.square((rewards * discounts).sum(axis=0) - returns).sum()
        return (misfit + self.pull * (jnp.square(rewards - batch.rewards) * batch.live).sum()) / batch.live.sum()


_apply = jax.jit(lambda network, batch: network(batch))


def opehf(
    episodes: Episodes, inputs: tuple[Floats, Floats], keys: Learning, identity: bytes, settings: Settings
) -> Floats:
    length, random = int(episodes.lengths.max()), np.random.default_rng(settings.seed or 0)
    middle, unit = episodes.rewards.mean(), episodes.rewards.std() * episodes.lengths.mean() ** 0.5 or 1
    shares = (episodes.rewards - middle) / unit
    returns = np.add.reduceat(shares * episodes.discounts, episodes.bounds[:-1]).astype(np.float32)
    (states, actions), discounts = (
        (part.shape[1] for part in inputs),
        episodes.discount ** np.arange(length, dtype=np.float32),
    )

    identity += repr([keys.hidden, keys.latent, keys.neighbours, keys.pull]).encode()

    def trained(network: Any, targets: Floats, part: str) -> Floats:
        """Its output at each logged step."""

        def windows(chosen: Any, noise: Any) -> Windows:
            return Windows.cut(episodes, (*inputs, targets), episodes.bounds[chosen], length, noise)

        def draw(random: np.random.Generator, count: int) -> Any:
            chosen = random.integers(len(episodes), size=count)
            batch = windows(chosen, random.standard_normal((length + 1, count, keys.latent)))
            return batch, discounts[:, None] * batch.live, returns[chosen]

        network, found = fit(network, draw, USUAL, keys, identity, settings, part), []
        for begin in range(0, len(episodes), TOGETHER):
            batch = windows(
                np.arange(begin, begin + TOGETHER) % len(episodes), np.zeros((length + 1, TOGETHER, keys.latent))
            )
            found.append(np.asarray(_apply(network, batch)).swapaxes(0, 1)[batch.live.T > 0])
        return np.concatenate(found)[: len(shares)]

    latents = trained(Latent(random, states, actions, keys), shares, "latent")
    pulls = _neighbours_shares(episodes, latents, shares, keys.neighbours, random)
    return middle + unit * trained(Sharer(random, states + actions, keys), pulls, "rewards")


def _neighbours_shares(
    episodes: Episodes, latents: Any, shares: Floats, count: int, random: np.random.Generator
) -> Floats:
    """The mean share of the nearest among some steps of the other episodes."""
    marks, owners = random.permutation(len(shares))[:LANDMARKS], np.arange(len(episodes)).repeat(episodes.lengths)
    lengths, found, count = np.square(latents[marks]).sum(axis=1), [], min(count, len(marks) - 1)
    for rows in np.array_split(np.arange(len(shares)), len(shares) // 2_000 + 1):
        distances = np.where(
            owners[rows, None] == owners[marks], np.inf, lengths - 2 * latents[rows] @ latents[marks].T
        )
        found.append(shares[marks][np.argpartition(distances, count, axis=1)[:, :count]].mean(axis=1))
    return np.concatenate(found)
