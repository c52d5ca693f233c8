"""Routes: policies over the reference's noise that lead to cheap paths, and whose likelihood ratios are known.

A route sees something of each rollout, and makes a choice that fixes the step's noise. Arrays have the rollouts on
their last axis. Where `t` is a slice, they have the steps on their first.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.deception.sampled.rare.denoising import denoised
from optdeceive.dynamics.distributions import Categorical
from optdeceive.dynamics.simulator import Simulator

FARTHEST_MEAN = 25.0  # standard deviations of one noise
NARROWEST, WIDEST = 1e-5, 2.0  # a route's spread, as a share of the reference's
MOST_NARROWING = 0.1  # of a spread, in one fit
MOST_FED_BACK = 32  # components of the state
LOOSENING = 0.8  # the power of a loosened route's factors
STRAYING = 0.05  # the chance of any option, at the widest spread
ALL_STEPS = slice(None)
LEAST_CHANCE = 1e-300  # stands for 0
LEAST_OPTION_SHARE = 0.01  # of its chance under the reference


def reference_noise(simulator: Simulator, normal: Floats) -> Floats:
    """Standard normal numbers as the noise that the simulator's reference takes."""
    if simulator.signature.law.normal:
        return normal
    from scipy.special import ndtr

    return np.minimum(ndtr(normal, dtype=float), 1 - 2**-24)  # below 1 in float32 too


def drawn_options(weights: Floats, normal: Floats) -> Floats:
    """Indicators of options that are drawn in proportion to their weights."""
    from scipy.special import ndtr

    below = np.cumsum(weights, axis=0)
    options = (below[:-1] <= ndtr(normal) * below[-1]).sum(axis=0)
    return (options == np.arange(len(weights))[:, None]).astype(float)


class Steering(ABC):
    """What it takes to sample along a route."""

    @abstractmethod
    def see(self, simulator: Simulator, t: int, states: Floats) -> Floats: ...

    @staticmethod
    @abstractmethod
    def noise(simulator: Simulator, seen: Floats, choices: Floats) -> Floats: ...

    @abstractmethod
    def choose(self, t: int, seen: Floats, normal: Floats) -> Floats:
        """Turn standard normal numbers into choices."""

    @abstractmethod
    def log_ratios(self, t: int | slice, seen: Floats, choices: Floats) -> Floats:
        """The logarithm of each choice's likelihood here, over that under the reference."""


class Route(Steering):
    """One that can be fitted to rollouts."""

    has_feedback: ClassVar[bool]
    """Whether it can learn to keep to a goal while it is widened."""
    near_share: ClassVar[float]
    """The share of its rollouts that must be nearly as cheap as a path, for a fit to start from there."""

    @classmethod
    @abstractmethod
    def reference(cls, simulator: Simulator) -> Self:
        """The route that changes nothing."""

    @staticmethod
    @abstractmethod
    def see(simulator: Simulator, t: int, states: Floats) -> Floats: ...

    @abstractmethod
    def around(self, seen: Floats, choices: Floats, spread: float) -> Self:
        """The reference route, moved onto one path. It strays from that as the spread goes from 0 to 1."""

    @abstractmethod
    def fitted(self, seen: Floats, choices: Floats, weights: Floats) -> Self:
        """The route under which these weighted rollouts are likeliest, less what their own noise explains."""

    def widened(self, factor: float) -> Self:
        """With so many times the noise, if it has feedback."""
        return self

    @abstractmethod
    def loosened(self) -> Self:
        """A cruder route to the same place, with tails as heavy as the reference's."""


def route_family(simulator: Simulator) -> type[Route]:
    return OptionRoute if issubclass(simulator.signature.law, Categorical) else GaussianRoute


def recorded_numbers(simulator: Simulator) -> int:
    """How many a route sees and chooses along one path."""
    family = route_family(simulator)
    seen = len(family.see(simulator, 0, np.tile(simulator.start[:, None], 2)))
    return simulator.steps * (seen + (seen if family is OptionRoute else simulator.signature.draws))


def _times(matrices: Floats, columns: Floats) -> Floats:
    """Without BLAS, whose rounding may depend on its threads."""
    return np.einsum("...ij,...jn->...in", matrices, columns)


def _squares(columns: Floats) -> Floats:
    return np.einsum("...in,...in->...n", columns, columns)


@dataclass(frozen=True)
class GaussianRoute(Route):
    """The noise is normal, about a mean that is linear in the state. For a linear-quadratic model that is optimal."""

    means: Floats  # by step and draw, with a last axis of 1; at the centres
    centres: Floats  # of the states
    gains: Floats
    roots: Floats  # of the covariances

    has_feedback = True
    near_share = 0.15

    @classmethod
    def reference(cls, simulator: Simulator) -> Self:
        steps, draws = simulator.steps, simulator.signature.draws
        size = min(len(simulator.start), MOST_FED_BACK)
        identities = np.tile(np.eye(draws), (steps, 1, 1))
        return cls(np.zeros((steps, draws, 1)), np.zeros((steps, size, 1)), np.zeros((steps, draws, size)), identities)

    @staticmethod
    def see(simulator: Simulator, t: int, states: Floats) -> Floats:
        return states[:MOST_FED_BACK].astype(float)

    @staticmethod
    def noise(simulator: Simulator, seen: Floats, choices: Floats) -> Floats:
        return reference_noise(simulator, choices)

    @cached_property
    def _is_shift(self) -> bool:
        """Then there are quicker formulas."""
        return not self.gains.any() and bool((self.roots == np.eye(self.roots.shape[1])).all())

    @cached_property
    def _inverse_roots(self) -> Floats:
        return np.linalg.inv(self.roots).astype(float)

    @cached_property
    def _log_volumes(self) -> Floats:
        return np.linalg.slogdet(self.roots)[1][:, None]

    def _mean(self, t: int | slice, seen: Floats) -> Floats:
        means = _times(self.gains[t], seen - self.centres[t])
        means += self.means[t]
        return means.clip(-FARTHEST_MEAN, FARTHEST_MEAN, out=means)

    def _standardised(self, t: int | slice, seen: Floats, choices: Floats) -> Floats:
        return _times(self._inverse_roots[t], choices - self._mean(t, seen))

    def choose(self, t: int, seen: Floats, normal: Floats) -> Floats:
        if self._is_shift:
            return self.means[t] + normal
        return self._mean(t, seen) + _times(self.roots[t], normal)

    def log_ratios(self, t: int | slice, seen: Floats, choices: Floats) -> Floats:
        if self._is_shift:
            return _times(self.means[t].mT, choices)[..., 0, :] - _squares(self.means[t]) / 2
        return (_squares(choices) - _squares(self._standardised(t, seen, choices))) / 2 - self._log_volumes[t]

    def around(self, seen: Floats, choices: Floats, spread: float) -> Self:
        return replace(self, means=choices, roots=spread * self.roots)

    def fitted(self, seen: Floats, choices: Floats, weights: Floats) -> Self:
        """If this route were right, its standardised noise would be white. What is significantly not is corrected."""
        error = float(np.sqrt(np.square(weights).sum()))
        centres = (seen @ weights)[..., None]
        offsets = (seen - centres) * np.sqrt(weights)
        whitening = _whitening(offsets @ offsets.mT, centres)
        noise = self._standardised(ALL_STEPS, seen, choices)
        drifts = (noise @ weights)[..., None]
        deviations = (noise - drifts) * np.sqrt(weights)
        slopes = deviations @ offsets.mT @ whitening.mT
        covariances = deviations @ deviations.mT - slopes @ slopes.mT
        covariances *= 1 + (1 + seen.shape[1]) * min(error**2, 0.01)  # for the degrees of freedom that were fitted
        means = self._mean(ALL_STEPS, centres) + self.roots @ denoised(drifts, error)
        gains = self.gains + self.roots @ denoised(slopes, error) @ whitening
        roots = _roots(self.roots @ _denoised_covariances(covariances, error) @ self.roots.mT)
        return type(self)(means.clip(-FARTHEST_MEAN, FARTHEST_MEAN), centres, gains, roots)

    def widened(self, factor: float) -> Self:
        return replace(self, roots=factor * self.roots)

    def loosened(self) -> Self:
        return replace(self, gains=0 * self.gains, roots=np.tile(np.eye(self.roots.shape[1]), (len(self.roots), 1, 1)))


def _rebuilt(values: Floats, vectors: Floats) -> Floats:
    """Symmetric matrices. Unlike the eigenvectors themselves, these change little from step to step."""
    return (vectors * values[:, None]) @ vectors.mT


def _whitening(covariances: Floats, centres: Floats) -> Floats:
    """For each step, the matrix that gives variance 1 to the directions in which the states vary, and 0 to the rest."""
    spreads = np.sqrt(np.einsum("tcc->tc", covariances))
    varies = spreads > 1e-6 * np.abs(centres[..., 0]) + 1e-100
    scales = varies / np.where(varies, spreads, 1)
    values, vectors = np.linalg.eigh(covariances * scales[:, :, None] * scales[:, None])
    kept = values > 1e-8
    return _rebuilt(kept / np.sqrt(np.where(kept, values, 1)), vectors) * scales[:, None]


def _denoised_covariances(covariances: Floats, error: float) -> Floats:
    """Of noise that is nearly white. Their logarithms are shrunk, which keeps them positive."""
    values, vectors = np.linalg.eigh(covariances)
    logarithms = _rebuilt(np.log(np.maximum(values, MOST_NARROWING**2)), vectors)
    bias = error**2 * (1 + values.shape[1]) / 2 * np.eye(values.shape[1])
    values, vectors = np.linalg.eigh(denoised(logarithms + bias, error * np.sqrt(1 + np.eye(values.shape[1]))))
    return _rebuilt(np.exp(values), vectors)


def _roots(covariances: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariances)
    return _rebuilt(np.sqrt(values.clip(NARROWEST**2, WIDEST**2)), vectors)


@dataclass(frozen=True)
class OptionRoute(Route):
    """For a discrete reference: each option's chance is multiplied by a factor that depends on the step.

    It sees the reference's chances, and its choices are indicators of the options.
    """

    factors: Floats  # by step and option, with a last axis of 1

    has_feedback = False
    near_share = 0.003  # it will always miss a small goal most of the time

    @classmethod
    def reference(cls, simulator: Simulator) -> Self:
        options = len(cls.see(simulator, 0, np.tile(simulator.start[:, None], 2)))
        return cls(np.ones((simulator.steps, options, 1)))

    @staticmethod
    def see(simulator: Simulator, t: int, states: Floats) -> Floats:
        law = simulator.law(t, states.T)
        assert isinstance(law, Categorical)
        chances = np.broadcast_to(law.probabilities, (states.shape[1], len(law.values))).T.astype(float, order="C")
        chances = np.fmax(chances, LEAST_CHANCE)  # an invalid law is reported by the step itself
        return chances / chances.sum(axis=0)

    @staticmethod
    def noise(simulator: Simulator, seen: Floats, choices: Floats) -> Floats:
        """The middle of the option's stretch of the unit interval."""
        return (choices * (np.cumsum(seen, axis=0) - seen / 2)).sum(axis=0, keepdims=True)

    def choose(self, t: int, seen: Floats, normal: Floats) -> Floats:
        return drawn_options(seen * self.factors[t], normal)

    def log_ratios(self, t: int | slice, seen: Floats, choices: Floats) -> Floats:
        factors = self.factors[t].mT
        return np.log(_times(factors, choices) / _times(factors, seen))[..., 0, :]

    def around(self, seen: Floats, choices: Floats, spread: float) -> Self:
        """Straying means taking the path's options in another order, and now and then any option."""
        from scipy.ndimage import gaussian_filter1d

        shuffled = gaussian_filter1d(choices, spread**2 * len(choices) / 2, axis=0)
        wanted = (1 - STRAYING * spread) * shuffled + STRAYING * spread * seen
        return type(self)(wanted / np.maximum(seen, 1e-12))

    def fitted(self, seen: Floats, choices: Floats, weights: Floats) -> Self:
        """Iterative scaling, to the options' frequencies at each step."""
        usual = seen @ weights
        frequencies = choices @ weights
        errors = np.sqrt(np.abs(frequencies * (1 - frequencies)).mean(axis=0) * np.square(weights).sum())
        smooth = usual + denoised(frequencies - usual, errors)
        wanted = np.maximum(smooth, np.maximum(LEAST_OPTION_SHARE * usual, frequencies / 2))
        wanted /= wanted.sum(axis=1, keepdims=True)
        factors = wanted / usual
        for _ in range(3):
            reached = factors * (seen @ (weights / (factors[:, None] @ seen)).mT)[..., 0]
            factors = (factors * wanted / np.maximum(reached, 1e-300)).clip(1e-12, 1e12)
        return type(self)(factors[..., None])

    def loosened(self) -> Self:
        return type(self)(self.factors**LOOSENING)
