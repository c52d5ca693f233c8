"""Learned models of the next state, the reward and the end: a plain one, and the variational latent branching model.

All arrays are in standard units, by step and example.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from optdeceive.evaluation.continuous.keys import Learning
from optdeceive.evaluation.episodes import Episodes
from optdeceive.learn.layers import Dense, Lstm, Mlp, gaussian, surprise

RARE = -3.0  # the logit of an end, before training
HUGE = 8.0  # standard deviations of the rewards
REWARD = 5.0  # its weight in the loss, beside that of one component of the state
PRIOR = 2.0  # that of the divergence from the prior, which alone drives the rollouts


class Windows(NamedTuple):
    """Runs of logged steps. `states` has one more than the others."""

    states: Any
    actions: Any
    rewards: Any
    live: Any  # the step was logged
    known: Any  # and so was the next state
    told: Any  # and whether the episode ended there
    noise: Any

    @classmethod
    def cut(cls, episodes: Episodes, arrays: tuple[Any, Any, Any], begins: Any, length: int, noise: Any) -> "Windows":
        """From the rows `begins` of the states, the actions and the rewards."""
        rows, ends = (
            begins + np.arange(length + 1)[:, None],
            episodes.bounds[np.searchsorted(episodes.bounds, begins, "right")],
        )
        inside, rows = rows < ends, np.minimum(rows, ends - 1)
        told = inside[:-1] & (episodes.steps[rows[:-1]] < episodes.horizon - 1)
        parts = (
            arrays[0][rows] * inside[..., None],
            arrays[1][rows[:-1]],
            arrays[2][rows[:-1]],
            inside[:-1],
            inside[1:],
            told,
            noise,
        )
        return cls(*(np.asarray(part, np.float32) for part in parts))

    def misfit(self, mean: Any, spread: Any, ending: Any, jolt: float) -> Any:
        """Of predictions for each step's next state and reward, and for its being the last."""
        spread = spread.at[..., -1].add(jolt)
        # Plain likelihood gives up on the steps that are hard to predict. So each is weighted by its spread (β-NLL).
        weights = jax.lax.stop_gradient(spread / spread.mean(axis=tuple(range(spread.ndim - 1))))
        costs = weights * surprise(jnp.concatenate([self.states[1:], self.rewards[..., None]], axis=-1), mean, spread)
        ends = optax.sigmoid_binary_cross_entropy(ending, jnp.broadcast_to(1 - self.known, ending.shape))
        return costs[..., :-1].sum(axis=-1) * self.known + REWARD * costs[..., -1] * self.live + ends * self.told


def _jolt(rewards: Any) -> float:
    """The spread that rare, huge rewards add to every step. A likelihood without it would learn to ignore them."""
    return float(np.sqrt(np.mean(np.square(rewards) * (np.abs(rewards) > HUGE))))


def _outputs(found: Any) -> tuple[Any, Any, Any]:
    return *gaussian(found[..., :-1]), found[..., -1] + RARE


def _beside(own: Any, shared: Any) -> Any:
    return jnp.concatenate([own, jnp.broadcast_to(shared, (*own.shape[:-1], shared.shape[-1]))], axis=-1)


class Dynamics(eqx.Module):
    """A network from the state and the action to a Gaussian for the state's change and the reward."""

    network: Mlp
    changes: Any = eqx.field(static=True)  # the usual size of each component's
    jolt: float = eqx.field(static=True)

    usual = 3_000, 256, 0.01
    window = 1

    def __init__(self, random: np.random.Generator, arrays: tuple[Any, Any, Any], known: Any, keys: Learning) -> None:
        (states, actions), width = (part.shape[1] for part in arrays[:2]), 2 * keys.hidden
        self.network, self.jolt = Mlp(random, states + actions, width, width, width, 2 * states + 3), _jolt(arrays[2])
        sizes = np.sqrt(np.square(np.diff(arrays[0], axis=0)[known[:-1]]).sum(axis=0) / max(known.sum(), 1))
        self.changes = tuple(np.append(np.exp2(np.log2(np.maximum(sizes, 1e-3)).round()), 1).tolist())

    @property
    def draws(self) -> int:
        return len(self.changes) - 1

    def _predict(self, states: Any, actions: Any) -> tuple[Any, Any, Any]:
        mean, spread, ending = _outputs(self.network(jnp.concatenate([states, actions], axis=-1)))
        changes = jnp.array(self.changes)
        return jnp.pad(states, ((0, 0), (0, 1))) + changes * mean, changes * spread, ending

    def loss(self, batch: Windows) -> Any:
        mean, spread, ending = (part[None] for part in self._predict(batch.states[0], batch.actions[0]))
        return batch.misfit(mean, spread, ending, self.jolt).mean()

    def begin(self, states: Any, noise: Any) -> Any:
        return ()

    def advance(self, memory: Any, states: Any, actions: Any, noise: Any) -> tuple[Any, Any, Any, Any]:
        mean, spread, ending = self._predict(states, actions)
        return memory, mean[:, :-1] + spread[:, :-1] * noise, mean[:, -1], ending


class Encoder(eqx.Module):
    """q(z₀ | s₀), and q(z′ | z, a, s′) through an LSTM."""

    first: Mlp
    lstm: Lstm
    head: Dense

    def __init__(self, random: np.random.Generator, states: int, actions: int, keys: Learning) -> None:
        self.first = Mlp(random, states, keys.hidden, 2 * keys.latent)
        self.lstm = Lstm(random, keys.latent + actions + states + 1, keys.hidden)
        self.head = Dense(random, keys.hidden + states, 2 * keys.latent)

    def start(self, states: Any, noise: Any) -> Any:
        mean, spread = gaussian(self.first(states))
        return mean + 0.1 * spread * noise

    def __call__(self, batch: Windows) -> tuple[Any, Any, Any, Any]:
        """The drawn latents from z₀ on; and from z₁ on, their means and spreads, and the LSTM's states."""

        def step(carried: Any, given: Any) -> Any:
            (latent, memory), (action, state, known, noise) = carried, given
            memory = self.lstm(memory, jnp.concatenate([latent, action, state, known[:, None]], axis=-1))
            mean, spread = gaussian(self.head(jnp.concatenate([memory[0], state], axis=-1)))
            latent = mean + 0.1 * spread * noise
            return (latent, memory), (latent, mean, 0.1 * spread, memory[0])

        first, given = (
            self.start(batch.states[0], batch.noise[0]),
            (batch.actions, batch.states[1:], batch.known, batch.noise[1:]),
        )
        latents, *others = jax.lax.scan(step, (first, self.lstm.rest(len(first))), given)[1]
        return jnp.concatenate([first[None], latents]), *others


class Vlbm(eqx.Module):
    """Gao, Gao, Chi and Pajic's sequential VAE. Each branch of its decoder has its own LSTM, prior and heads."""

    encoder: Encoder
    lstm: Lstm
    mapping: Dense
    prior: Dense
    heads: Mlp
    votes: Any
    alignment: float = eqx.field(static=True)
    jolt: float = eqx.field(static=True)

    usual = 3_000, 16, 0.01
    window = 16

    def __init__(self, random: np.random.Generator, arrays: tuple[Any, Any, Any], known: Any, keys: Learning) -> None:
        (states, actions), copies = (part.shape[1] for part in arrays[:2]), (keys.branches,)
        self.encoder, self.lstm = (
            Encoder(random, states, actions, keys),
            Lstm(random, keys.latent + actions, keys.hidden, copies),
        )
        self.mapping = Dense(random, keys.hidden, keys.hidden, copies)
        self.prior = Dense(random, keys.hidden + keys.latent + actions, 2 * keys.latent, copies, 0.3)
        self.heads = Mlp(random, 2 * keys.latent + actions, keys.hidden, 2 * states + 3, copies=copies)
        self.votes, self.alignment, self.jolt = np.ones(keys.branches, np.float32), keys.alignment, _jolt(arrays[2])

    @property
    def draws(self) -> int:
        return self.prior.bias.shape[-1] // 2

    def _mixed(self, mean: Any, spread: Any, *others: Any) -> tuple[Any, ...]:
        """Over the branches, with the weights v² / Σ v²: the mean Σ w μ, and the variance Σ w² σ²."""
        weights = self.votes**2 / jnp.sum(self.votes**2)
        means = (jnp.tensordot(weights, part, 1) for part in (mean, *others))
        return next(means), jnp.sqrt(jnp.tensordot(weights**2, spread**2, 1)), *means

    def _emitted(self, latent: Any, given: Any) -> tuple[Any, Any, Any]:
        """The heads also see the earlier latent and the action, since a reward belongs to a whole step."""
        return _outputs(self.heads(_beside(latent, given)))

    def _priors(self, hidden: Any, given: Any) -> tuple[Any, Any, Any]:
        """Each branch's mapped state, and its Gaussian for the next latent."""
        mapped = jnp.tanh(self.mapping(hidden))
        mean, spread = gaussian(self.prior(_beside(mapped, given)))
        return mapped, given[:, : self.draws] + mean, spread

    def loss(self, batch: Windows) -> Any:
        """Minus the ELBO and the branches' mean log-likelihood, plus the recurrent state alignment."""
        latents, mean, spread, encoded = self.encoder(batch)
        given, shape = jnp.concatenate([latents[:-1], batch.actions], axis=-1), batch.live.shape

        def flat(part: Any) -> Any:
            return part.reshape(*part.shape[:-3], -1, part.shape[-1])

        def misfit(outputs: Any) -> Any:
            mean, spread = (part.reshape(*part.shape[:-2], *shape, -1) for part in outputs[:2])
            return batch.misfit(mean, spread, outputs[2].reshape(mean.shape[:-1]), self.jolt)

        mapped, *priors = self._priors(flat(self.lstm.along(given).swapaxes(0, 1)), flat(given))
        expected, width = self._mixed(*priors)
        divergence = (
            surprise(flat(mean), expected, width) + 0.5 * (flat(spread) / width) ** 2 - jnp.log(flat(spread)) - 0.5
        )
        elbo = (
            misfit(self._mixed(*self._emitted(flat(latents[1:]), flat(given))))
            + PRIOR * divergence.sum(axis=-1).reshape(shape) * batch.live
        )
        # At each branch's mean: a draw would teach it to understate the plant's own noise.
        branches = misfit(self._emitted(priors[0], flat(given))).mean(axis=0)
        pairs = 2 * jnp.var(mapped - flat(encoded), axis=-1, ddof=1)  # the mean of (d_i − d_j)² over i ≠ j
        start, scale = self._mixed(*self._emitted(latents[0], 0 * given[0]))[:2]
        opening = surprise(batch.states[0], start[:, :-1], scale[:, :-1]).sum() + 0.5 * jnp.square(latents[0]).sum()
        aligned = self.alignment * pairs.mean(axis=0).reshape(shape) * batch.live
        return ((elbo + branches + aligned).sum() + opening) / batch.live.sum()

    def begin(self, states: Any, noise: Any) -> Any:
        return self.encoder.start(states, noise), self.lstm.rest(len(states))

    def advance(self, memory: Any, states: Any, actions: Any, noise: Any) -> tuple[Any, Any, Any, Any]:
        given = jnp.concatenate([memory[0], actions], axis=-1)
        inner = self.lstm(memory[1], given)
        expected, width = self._mixed(*self._priors(inner[0], given)[1:])
        mean, _, ending = self._mixed(*self._emitted(latent := expected + width * noise, given))
        return (latent, inner), mean[:, :-1], mean[:, -1], ending
