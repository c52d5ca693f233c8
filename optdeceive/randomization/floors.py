"""The three ways of stating a floor on the expected reward."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from optdeceive.core.errors import InputError
from optdeceive.core.problem import TradeOff
from optdeceive.core.spec import Number, Spec

Share = Annotated[Number, Field(ge=0, le=1)]


class Floored(Spec):
    one_of = ("min_reward", "keep", "reward_fraction")

    min_reward: Number | None = Field(None, description="The floor itself.")
    keep: Share | None = Field(None, description="The floor, as a share of the way from the reference to the best.")
    reward_fraction: Annotated[Number, Field(ge=0)] | None = Field(None, description="The floor, over the best reward.")

    @staticmethod
    def floors(points: int, entropy: str) -> TradeOff:
        return TradeOff("keep", (np.arange(points) / (points - 1)).tolist(), "reward", entropy)

    def floor(self, best: float, reference: Callable[[], float]) -> float:
        """In absolute terms. The reference policy's reward is asked for only if it matters."""
        if self.min_reward is not None:
            return self.min_reward
        if self.reward_fraction is not None:
            if best <= 0:
                cause = f"the best reward is {best:.7g}, and a fraction of it would be no lower"
                raise InputError(cause, "Use `keep` or `min_reward`.", key=("reward_fraction",))
            return self.reward_fraction * best
        if self.keep is None or self.keep == 1:
            return best
        least = min(reference(), best)  # the reference may earn more by breaking the constraints
        return least + self.keep * (best - least)
