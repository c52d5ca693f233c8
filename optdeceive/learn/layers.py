"""Layers that NumPy initialises, which spares JAX compiling a kernel for each shape.

With `copies`, a layer has a leading axis of independent ones. It then takes and gives (copies, examples, features).
"""

from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

Generator = np.random.Generator


def _weights(random: Generator, shape: tuple[int, ...], inputs: int, gain: float = 1.0) -> Any:
    return (gain * random.standard_normal(shape) / inputs**0.5).astype(np.float32)


class Dense(eqx.Module):
    weight: Any
    bias: Any

    def __init__(self, random: Generator, inputs: int, outputs: int, copies: tuple[int, ...] = (), gain: float = 1.0):
        self.weight = _weights(random, (*copies, inputs, outputs), inputs, gain)
        self.bias = np.zeros((*copies, 1, outputs), np.float32)

    def __call__(self, x: Any) -> Any:
        return x @ self.weight + self.bias


class Mlp(eqx.Module):
    layers: list[Dense]

    def __init__(self, random: Generator, *sizes: int, copies: tuple[int, ...] = ()) -> None:
        gains = [1.4] * (len(sizes) - 2) + [0.3]
        self.layers = [Dense(random, *pair, copies, gain) for pair, gain in zip(pairwise(sizes), gains, strict=True)]

    def __call__(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = jax.nn.silu(layer(x))
        return self.layers[-1](x)


class Lstm(eqx.Module):
    gates: Dense

    def __init__(self, random: Generator, inputs: int, hidden: int, copies: tuple[int, ...] = ()) -> None:
        self.gates = Dense(random, inputs + hidden, 4 * hidden, copies)

    def rest(self, examples: int) -> tuple[Any, Any]:
        *copies, _, width = self.gates.bias.shape
        return (zeros := jnp.zeros((*copies, examples, width // 4))), zeros

    def __call__(self, memory: tuple[Any, Any], x: Any) -> tuple[Any, Any]:
        hidden, cell = memory
        x = jnp.broadcast_to(x, (*hidden.shape[:-1], x.shape[-1]))
        enter, keep, offer, show = jnp.split(self.gates(jnp.concatenate([x, hidden], axis=-1)), 4, axis=-1)
        cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(enter) * jnp.tanh(offer)
        return jax.nn.sigmoid(show) * jnp.tanh(cell), cell

    def along(self, inputs: Any, live: Any = 1.0, reverse: bool = False) -> Any:
        """The hidden state at each step of (steps, examples, features). Where a step is not `live`, it rests."""

        def step(memory: Any, given: Any) -> Any:
            memory = tuple(part * given[1][:, None] for part in self(memory, given[0]))
            return memory, memory[0]

        live = jnp.broadcast_to(live, inputs.shape[:2])
        return jax.lax.scan(step, self.rest(inputs.shape[1]), (inputs, live), reverse=reverse)[1]


class Conv(eqx.Module):
    """On (examples, rows, columns, channels), which a CPU runs several times faster than with the channels first."""

    weight: Any
    bias: Any

    def __init__(self, random: Generator, inputs: int, outputs: int, side: int = 3, gain: float = 1.4) -> None:
        self.weight = _weights(random, (side, side, inputs, outputs), side * side * inputs, gain)
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: Any) -> Any:
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, self.weight, (1, 1), "SAME", dimension_numbers=layout) + self.bias


def gaussian(outputs: Any) -> tuple[Any, Any]:
    """A mean and a standard deviation, from the two halves of a layer's outputs."""
    mean, spread = jnp.split(outputs, 2, axis=-1)
    return mean, jax.nn.softplus(spread) + 0.01


def surprise(x: Any, mean: Any, spread: Any) -> Any:
    """The negative log-likelihood of each component, but for a constant."""
    return 0.5 * jnp.square((x - mean) / spread) + jnp.log(spread)
