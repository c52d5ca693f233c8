"""The same simulators in NumPy, JAX and PyTorch: each model's own functions, with `np` bound to the peer's library.

Each peer is tried with the state as one array and with an array for each component, and the faster counts.
"""

from types import FunctionType, MethodType, SimpleNamespace

import numpy as np

NAMES = "sin", "cos", "sqrt", "exp", "arctan", "abs", "clip", "where", "inf"


class Components(tuple):
    """Stands for an array whose last axis holds these arrays."""

    def __getitem__(self, key):
        return tuple.__getitem__(self, key[-1])

    def __add__(self, other):
        return Components(a + b for a, b in zip(self, other, strict=True))

    def __rmul__(self, factor):
        return Components(factor * part for part in self)


class Port:
    def __init__(self, simulator, xp, apart):
        self.simulator, self.draws = simulator, simulator.signature.draws
        self.normal, self.stack = simulator.signature.law.normal, Components if apart else lambda xs: xp.stack(xs, -1)

        def gaussian(mean, std=None, variance=None):
            spreads = std or [variance**0.5] * len(mean)
            return lambda noise: self.stack([m + s * z for m, s, z in zip(mean, spreads, noise, strict=True)])

        def coin(chances, values):
            return lambda noise: self.stack([xp.where(noise[0] < chances[0], 0 * noise[0] + values[0], values[1])])

        library = SimpleNamespace(**{name: getattr(xp, name) for name in NAMES}, stack=lambda xs, axis: self.stack(xs))
        scope = {"np": library, "Gaussian": gaussian, "od": SimpleNamespace(Gaussian=gaussian, Categorical=coin)}
        for name in ("reference", "step", "cost", "final_cost"):
            setattr(self, name, _bound(getattr(simulator, name) or (lambda x: 0), scope))

    def start(self, full):
        return self.stack([full(value) for value in self.simulator.start.tolist()])

    def advance(self, t, x, total, noise):
        u = self.reference(t, x)(noise)
        return self.step(t, x, u), total + self.cost(t, x, u)

    def loop(self, full, draw):
        x, total = self.start(full), full(0.0)
        for t in range(self.simulator.steps):
            x, total = self.advance(t, x, total, draw())
        return total + self.final_cost(x)


def _bound(function, scope):
    if isinstance(function, MethodType):
        return MethodType(_bound(function.__func__, scope), function.__self__)
    return FunctionType(function.__code__, function.__globals__ | scope)


def with_numpy(simulator, count, precision, apart, device="cpu"):
    """In blocks that fit the cache, which is faster than one large batch."""
    port, random = Port(simulator, np, apart), np.random.default_rng(0)
    draw, size = random.standard_normal if port.normal else random.random, min(count, 10_000)

    @np.errstate(divide="ignore")
    def block():
        return port.loop(lambda value: np.full(size, value, precision), lambda: draw((port.draws, size), precision))

    return lambda: np.concatenate([block() for _ in range(count // size)])


def with_jax(simulator, count, precision, apart, device="cpu"):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", precision == "float64")
    if jax.tree_util.tree_leaves(Components()):  # it is not yet known as a container
        jax.tree_util.register_pytree_node(Components, lambda xs: (tuple(xs), None), lambda _, xs: Components(xs))
    port, size = Port(simulator, jnp, apart), count if device == "gpu" else min(count, 100_000)
    draw = jax.random.normal if port.normal else jax.random.uniform

    @jax.jit
    def block(key):
        def advance(carried, now):
            return port.advance(now[0], *carried, draw(now[1], (port.draws, size), precision)), None

        start = port.start(lambda value: jnp.full(size, value, precision)), jnp.zeros(size, precision)
        steps = jnp.arange(simulator.steps, dtype=precision), jax.random.split(key, simulator.steps)
        (x, total), _ = jax.lax.scan(advance, start, steps)
        return total + port.final_cost(x)

    keys = [jax.device_put(jax.random.key(at), jax.devices(device)[0]) for at in range(count // size)]
    return lambda: np.concatenate([block(key) for key in keys])


def with_torch(simulator, count, precision, apart, device="gpu"):
    import torch

    port = Port(simulator, torch, apart)
    draw, place = torch.randn if port.normal else torch.rand, {"dtype": getattr(torch, precision), "device": "cuda"}

    def run():
        total = port.loop(lambda value: torch.full((count,), value, **place), lambda: draw(port.draws, count, **place))
        return total.cpu().numpy()

    return run


def with_mppi(simulator, count, precision, apart, device="cpu"):
    """Its controls are the standard noise, and the last component of its state is the cost so far."""
    import torch
    from pytorch_mppi import MPPI

    port, dtype, size = Port(simulator, torch, apart), getattr(torch, precision), min(count, 100_000)

    def dynamics(state, control, t):
        x = Components(state.unbind(-1)[:-1]) if apart else state[:, :-1]
        x, total = port.advance(t, x, state[:, -1], control.T if port.normal else torch.special.ndtr(control.T))
        total = total + port.final_cost(x) if t == simulator.steps - 1 else total
        return torch.stack([*(x if apart else x.T), total]).T

    def charged(state, control, t):
        return state[:, -1] if t == simulator.steps - 1 else nothing

    start, nothing = torch.tensor([*simulator.start, 0], dtype=dtype), torch.zeros(size, dtype=dtype)
    spread = torch.eye(port.draws, dtype=dtype)
    planner = MPPI(dynamics, charged, len(start), spread, size, simulator.steps, step_dependent_dynamics=True)

    def block():
        planner.U = torch.zeros_like(planner.U)
        planner.command(start)
        return planner.cost_total.numpy()

    return lambda: np.concatenate([block() for _ in range(count // size)])
