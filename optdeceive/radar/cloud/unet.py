"""The U-Net from a frame's range-azimuth maps to each cell's chance of holding a point."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from optdeceive.core.arrays import Mask
from optdeceive.core.settings import Settings
from optdeceive.learn.keys import Fitting
from optdeceive.learn.layers import Conv, Dense
from optdeceive.learn.loop import fit
from optdeceive.radar.cloud.cfar import TUNED_FRAMES
from optdeceive.radar.cloud.frames import Frames
from optdeceive.radar.cloud.grid import Grid

USUAL = 1_500, 8, 0.003  # the steps, the frames in each, and the learning rate
DICE = 0.1
THRESHOLDS = 0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5
PRIOR = -4.0  # the logit of a cell before training: few hold a point


class UNet(eqx.Module):
    entry: Dense
    down: list[list[Conv]]
    up: list[Conv]
    exit: Dense

    def __init__(self, random: np.random.Generator, chirps: int, width: int) -> None:
        sizes = [width, width, 2 * width, 3 * width, 4 * width]
        self.entry, self.exit = Dense(random, chirps + 6, width), Dense(random, width, 1, gain=0.3)
        self.down = [[Conv(random, sizes[at], sizes[at + 1])] for at in range(4)]
        for level in self.down[1:]:
            level.append(Conv(random, (own := level[0].bias.size), own))
        self.up = [Conv(random, sizes[at + 1] + sizes[at], sizes[at]) for at in (3, 2, 1)]

    def __call__(self, maps: Any) -> Any:
        """Beside the chirps, it is shown their mean, its slopes and their spread, and each cell's place."""
        mean = maps.mean(axis=1)
        place = jnp.meshgrid(*(jnp.linspace(-1, 1, size) for size in mean.shape[1:]), indexing="ij")
        slopes = 2 * jnp.gradient(mean, axis=1), 8 * jnp.gradient(mean, axis=2)
        extras = jnp.stack(jnp.broadcast_arrays(mean, maps.std(axis=1), *slopes, *place), axis=-1)
        x, skips = (
            self.entry(jnp.concatenate([0.2 * (jnp.moveaxis(maps, 1, -1) - mean[..., None]), 2 * extras], -1)),
            [],
        )
        for depth, level in enumerate(self.down):
            if depth:
                skips.append(x)
                x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).mean(axis=(2, 4))
            for layer in level:
                x = jax.nn.leaky_relu(layer(x))
        for layer in self.up:
            x = jax.nn.leaky_relu(layer(jnp.concatenate([x.repeat(2, axis=1).repeat(2, axis=2), skips.pop()], axis=-1)))
        return self.exit(x)[..., 0] + PRIOR

    def loss(self, batch: tuple[Any, Any]) -> Any:
        logits, truths = self(batch[0]), batch[1]
        chances = jax.nn.sigmoid(logits)
        dice = 1 - (2 * (chances * truths).sum() + 1) / (chances.sum() + truths.sum() + 1)
        return optax.sigmoid_binary_cross_entropy(logits, truths).mean() + DICE * dice


_chances = jax.jit(lambda network, maps: jax.nn.sigmoid(network(maps)))


def trained_unet(
    grid: Grid, training: Frames, tuning: Frames, width: int, fitting: Fitting, identity: bytes, settings: Settings
) -> Callable[[Any], Mask]:
    """Its threshold is the best on the tuning frames. Unless some room was empty, a frame gives its likeliest cell."""
    sample = training.maps[:: len(training.maps) // 100 + 1].astype(np.float32)
    middle, unit = sample.mean(), sample.std() or 1

    def scaled(maps: Any) -> Any:
        return (maps.astype(np.float32) - middle) / unit

    def draw(random: np.random.Generator, count: int) -> tuple[Any, Any]:
        chosen, mirror = random.integers(len(training.maps), size=count), random.choice([1, -1])
        return scaled(training.maps[chosen][..., ::mirror]), training.truths[chosen][..., ::mirror].astype(np.float32)

    network = UNet(np.random.default_rng(settings.seed or 0), training.maps.shape[1], width)
    network = fit(network, draw, USUAL, fitting, identity, settings)

    def chances(maps: Any) -> Any:
        return np.array([_chances(network, scaled(frame[None]))[0] for frame in maps])

    def cells(found: Any, threshold: float) -> Mask:
        return found >= (np.minimum(found.max(axis=(1, 2), keepdims=True), threshold) if occupied else threshold)

    occupied = training.truths.any(axis=(1, 2)).all()
    found, truths = chances(tuning.maps[:TUNED_FRAMES]), tuning.truths[:TUNED_FRAMES]
    threshold = min(THRESHOLDS, key=lambda at: grid.distances(cells(found, at), truths)[0].mean())
    return lambda maps: cells(chances(maps), threshold)
