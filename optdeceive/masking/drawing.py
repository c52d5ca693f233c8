"""Random affordable responses, from which searches start."""

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.masking.agent import Point


def draw(point: Point, radius: float, count: int, random: np.random.Generator) -> Floats:
    """Bundles (samples, probes, goods) within a radius of the naive ones: half near the responses, half anywhere."""
    agent, x, shape = point.agent, point.responses, (count // 2, *point.responses.shape)
    naive, spreads = agent.naive.responses, np.geomspace(0.05, 0.6, count // 2)[:, None, None]
    near = (x + agent.soft) * np.exp(spreads * random.standard_normal(shape)) - agent.soft
    far = agent.spending_all(random.standard_gamma(0.7, shape) * agent.most + agent.floors)
    far[::2] *= random.random((*far[::2].shape[:2], 1)) ** 0.5
    drawn = np.maximum(np.clip(np.concatenate([near, far]), naive - radius, naive + radius), agent.floors)
    if not agent.essential.all():
        chances = np.where(drawn < 2 * agent.floors, 0.5, 0.2) * (~agent.essential & (naive <= radius))
        drawn[(random.random(drawn.shape) < chances) & (drawn < drawn.max(-1, keepdims=True))] = 0
    return agent.affordable(drawn)
