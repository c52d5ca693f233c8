"""The training loop of every network. JAX runs it on a GPU if it has one."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
import optax
import orjson

from optdeceive.core.errors import NoAnswer
from optdeceive.core.settings import Settings
from optdeceive.io.checkpoints import Checkpoint
from optdeceive.learn.keys import Fitting

Model = TypeVar("Model")
ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
WARM_UP = 0.05  # of the steps
JUDGED = 8  # batches


def backend() -> str:
    return f"jax-{jax.default_backend()}"


@jax.jit
def _update(model: Any, moments: Any, batch: Any, rate: Any) -> Any:
    loss, slopes = jax.value_and_grad(lambda own: own.loss(batch))(model)
    steps, moments = ADAM.update(slopes, moments)
    return eqx.apply_updates(model, jax.tree.map(lambda step: -rate * step, steps)), moments, loss


def _named(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def checkpoint_path(fitting: Fitting, part: str) -> Path | None:
    """Where a problem trains several networks, each has a file of its own."""
    return fitting.checkpoint and fitting.checkpoint.with_stem("-".join(filter(None, (fitting.checkpoint.stem, part))))


def fit(
    model: Model,
    draw: Callable[[np.random.Generator, int], Any],
    usual: tuple[int, int, float],
    fitting: Fitting,
    identity: bytes,
    settings: Settings,
    part: str = "",
) -> Model:
    """Minimise `model.loss` on the batches that `draw` makes. `usual` has the default steps, batch and rate.

    Each step has a generator of its own, so a resumed run is the same as an unbroken one.
    """
    steps, batch, rate = fitting.steps or usual[0], fitting.batch or usual[1], fitting.learning_rate or usual[2]
    seed = settings.seed or 0
    run = hashlib.sha256(identity + orjson.dumps([part, steps, batch, rate, seed])).hexdigest()
    checkpoint, name = Checkpoint(checkpoint_path(fitting, part), run), f"training {part}".strip()
    fresh = {"model": model, "adam": jax.jit(ADAM.init)(model), "step": np.int64(0), "losses": np.zeros(2)}
    state = jax.tree.unflatten(jax.tree.structure(fresh), checkpoint.restored(_named(fresh)).values())
    began = int(state["step"])

    def batch_at(step: int) -> Any:
        return draw(np.random.default_rng([seed, step]), batch)

    def early_loss(own: Any) -> float:
        """On several batches, since one can mislead where there is little to learn."""
        return sum(float(_update(own, state["adam"], batch_at(at), np.float32(0))[2]) for at in range(JUDGED)) / JUDGED

    try:
        for step in range(began, steps):
            settings.tick(f"{name}: step {step:,} of {steps:,}, loss {state['losses'][1]:.4g}" * (step % 10 == 0))
            pace = min((step + 1) / (WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
            given = batch_at(step), np.float32(rate * pace)
            model, adam, found = _update(state["model"], state["adam"], *given)
            first, recent = state["losses"] if step else [float(found)] * 2
            losses = np.array([first, 0.9 * recent + 0.1 * float(found)])
            worst = first + 1e3 * (abs(first) + 1)
            if step == steps - 1:  # the finished model must not do worse than the fresh one
                first, found = early_loss(fresh["model"]), early_loss(model)
                worst = first + 0.1 * abs(first)
            if not float(found) <= worst:
                cause = (
                    f"The {name} diverged by step {step + 1:,}: its loss went from {first:.3g} to {float(found):.3g}."
                )
                raise NoAnswer("failed", f"{cause} Give a smaller `learning_rate`.")
            state = {"model": model, "adam": adam, "step": np.int64(step + 1), "losses": losses}
            if checkpoint.due:
                checkpoint.save(_named(state))
    except NoAnswer:
        if settings.seconds_left > 0:  # a diverged run is not worth resuming
            state["step"] = began
        raise
    finally:
        if state["step"] > began:
            checkpoint.save(_named(state))
    return jax.device_put(state["model"])
