"""The method `spsa`: simultaneous perturbation, with two evaluations a step on common draws of the noise."""

from contextlib import suppress
from typing import Annotated

import numpy as np
from pydantic import Field

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.errors import OutOfTime
from optdeceive.core.settings import Settings
from optdeceive.core.spec import Count, Number, Spec
from optdeceive.masking.agent import Point
from optdeceive.masking.confusion import Confusion

Share = Annotated[Number, Field(gt=0, le=1)]


class Spsa(Spec):
    """Both lengths are shares of a budget, and fall with Spall's exponents."""

    steps: Annotated[Count, Field(ge=1, le=limits.DRAWS)] = 2000
    draws: Annotated[Count, Field(ge=1, le=10_000)] = Field(50, description="Of the noise, in each step.")
    gain: Share = Field(0.0003, description="The typical length of the first steps.")
    perturbation: Share = Field(0.01, description="The length of the first trials.")

    def run(self, confusion: Confusion, random: np.random.Generator, settings: Settings) -> Point:
        """The best of the points at which it pauses, judged on one set of draws."""
        agent, judge, size = confusion.agent, confusion.draw(500, random), 0.0
        naive, floors = agent.naive, agent.floors / agent.most
        start = [*confusion.starts(naive, confusion.weight, 1, random), naive][0]
        used, shares = start.used, start.responses / agent.most

        def at(trial: Floats) -> Point:
            return agent.at(agent.affordable(onto_budgets(np.where(used, trial, -1e9), floors * used) * agent.most))

        best = min(naive, start, key=lambda point: confusion.objective(point, judge))
        least = confusion.objective(best, judge)
        with suppress(OutOfTime):
            for step in range(self.steps):
                settings.tick(f"step {step:,}: objective {least:.5g}")
                signs, normals = random.choice([-1.0, 1.0], shares.shape), confusion.draw(self.draws, random)
                age = 1 + 10 * step / self.steps
                up, down = (at(shares + side * self.perturbation / age**0.101 * signs) for side in (1, -1))
                change = confusion.objective(up, normals) - confusion.objective(down, normals)
                size += (change**2 - size) / min(step + 1, 50)
                point = at(shares - self.gain / age**0.602 * change / (size**0.5 or 1) * signs)
                shares = point.responses / agent.most
                if (self.steps - step) % 100 == 1 and (value := confusion.objective(point, judge)) < least:
                    best, least = point, value
        return best


def onto_budgets(shares: Floats, floors: Floats) -> Floats:
    """The nearest shares that add up to 1, each at least its floor."""
    falling = -np.sort(floors - shares, axis=1)
    cuts = (falling.cumsum(axis=1) - 1 + floors.sum(axis=1, keepdims=True)) / np.arange(1, shares.shape[1] + 1)
    return np.maximum(shares - cuts.max(axis=1, keepdims=True), floors)
