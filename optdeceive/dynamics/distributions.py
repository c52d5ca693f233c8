"""The laws that a reference policy may return. Each turns standard noise into actions, on arrays and on traces alike.

Parameters hold the components on their last axis, and may differ from rollout to rollout. One that is out of range
gives NaN, so that kernels notice it too.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from optdeceive.core.errors import InputError

FARTHEST = 40  # standard deviations, which not even a steered rollout reaches


def _components(given: Any) -> Any:
    """Numbers, an array, or a list with an entry for each component."""
    if isinstance(given, list | tuple) and any(hasattr(part, "shape") for part in given):
        return np.stack(np.broadcast_arrays(*given), axis=-1)
    return np.atleast_1d(given)


class Distribution(ABC):
    normal: ClassVar[bool] = False  # whether its noise is standard normal, or else uniform between 0 and 1
    rule: ClassVar[str]

    @property
    @abstractmethod
    def draws(self) -> int:
        """The number of noises behind an action."""

    @abstractmethod
    def action(self, noise: Any) -> Any: ...

    @abstractmethod
    def allows(self, action: Any, slack: Any) -> Any:
        """Whether each action is within the slack of one that can be drawn."""


class Gaussian(Distribution):
    """Give one of `std` and `variance`, for independent components, or a `covariance` matrix."""

    normal = True
    rule = "Give finite numbers, and no negative spread."

    def __init__(self, mean: Any, std: Any = None, *, variance: Any = None, covariance: Any = None) -> None:
        if sum(spread is not None for spread in (std, variance, covariance)) != 1:
            raise InputError("a Gaussian needs exactly one of std, variance and covariance", "Give one.")
        self.mean, self.root = _components(mean), None
        if covariance is None:
            std = _components(std) if variance is None else np.sqrt(_components(variance))
            self.std = np.where(std >= 0, std, np.nan)
        else:
            self.root = np.linalg.cholesky(covariance := np.asarray(covariance, dtype=float))
            self.std = np.where(np.allclose(covariance, covariance.mT), np.linalg.norm(self.root, axis=-1), np.nan)

    @property
    def draws(self) -> int:
        return max(self.mean.shape[-1], self.std.shape[-1])

    def action(self, noise: Any) -> Any:
        if self.root is None:
            return self.mean + self.std * noise
        return self.mean + (self.root @ noise[..., None])[..., 0] + 0 * self.std

    def allows(self, action: Any, slack: Any) -> Any:
        reach = FARTHEST * self.std * (1 if self.root is None else self.draws**0.5)
        return (np.abs(action - self.mean) <= reach + slack).all(axis=-1)


class Uniform(Distribution):
    """Independent components, each between its `low` and its `high`."""

    rule = "Give finite limits, with low at most high."

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = _components(low), _components(high)

    @property
    def draws(self) -> int:
        return max(self.low.shape[-1], self.high.shape[-1])

    def action(self, noise: Any) -> Any:
        return self.low + np.where(self.low <= self.high, self.high - self.low, np.nan) * noise

    def allows(self, action: Any, slack: Any) -> Any:
        return ((self.low - slack <= action) & (action <= self.high + slack)).all(axis=-1)


class Categorical(Distribution):
    """The action is a row of `values`. Without them, its one component is the option's number, as an integer."""

    rule = "Give probabilities that are not negative and add up to 1."

    def __init__(self, probabilities: Any, values: Any = None) -> None:
        self.probabilities = _components(probabilities)
        options = self.probabilities.shape[-1]
        self.numbered = values is None
        self.values = np.arange(options) if values is None else np.asarray(values, dtype=float)
        if self.values.ndim not in (1, 2) or len(self.values) != options:
            cause = f"there are {options} probabilities, and values of the shape {self.values.shape}"
            raise InputError(cause, "Give a number, or a row, for each option.")
        self.values = self.values.reshape(options, -1)

    @property
    def draws(self) -> int:
        return 1

    def action(self, noise: Any) -> Any:
        below = np.cumsum(self.probabilities, axis=-1)
        total, action = below[..., -1:], self.values[0] + np.zeros(noise.shape)
        for option in range(1, len(self.values)):
            action = np.where(below[..., option - 1 : option] <= noise * total, self.values[option], action)
        valid = (self.probabilities >= 0).all(axis=-1, keepdims=True) & (abs(total - 1) < 1e-4)
        return np.where(valid, action, np.nan)

    def allows(self, action: Any, slack: Any) -> Any:
        near = (np.abs(action[:, None] - self.values) <= slack[:, None]).all(axis=-1)
        return (near & (self.probabilities > 0)).any(axis=-1)
