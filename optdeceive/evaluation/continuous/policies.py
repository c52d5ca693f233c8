"""Candidate policies for numeric states: linear ones with Gaussian noise, or the user's functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, under
from optdeceive.core.spec import Spec
from optdeceive.dynamics.distributions import Gaussian
from optdeceive.dynamics.own_code import own_line
from optdeceive.evaluation.candidates import Candidates, answer_of
from optdeceive.io.matrices import MatrixField


class Linear(Spec):
    """The action is gains @ (state, 1), plus Gaussian noise."""

    gains: MatrixField = Field(description="A row for each action: a gain for each state, and then a constant.")
    std: MatrixField = Field(0.0, validate_default=True, description="One number, or one for each action.")

    def __call__(self, states: Floats) -> Gaussian:
        gains = np.atleast_2d(self.gains.values)
        return Gaussian(states @ gains[:, :-1].T + gains[:, -1], self.std.values)


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    function: Callable[[Floats], Any]
    width: int

    def law(self, states: Floats) -> tuple[Floats, Floats]:
        """The means and the standard deviations of its actions."""
        shape = len(states), self.width
        remedy = f"Return actions of the shape {shape}, or an od.Gaussian of them with `std` or `variance`."
        try:
            found = self.function(states.copy())
            mean, spread = (
                (found.mean, found.std) if isinstance(found, Gaussian) else (np.asarray(found, dtype=float), 0.0)
            )
            mean, spread = mean[:, None] if mean.ndim == 1 else mean, np.broadcast_to(spread, shape)
        except Exception as error:
            raise InputError(
                f"it raised {error!r:.200}{own_line(error)}", remedy, key=("policies", self.name)
            ) from error
        if mean.shape != shape or getattr(found, "root", None) is not None or not np.isfinite(mean + spread).all():
            cause = f"it gives the shape {mean.shape}, a covariance, a negative spread or NaN"
            raise InputError(cause, remedy, key=("policies", self.name))
        return mean, spread

    def act(self, states: Floats, noise: Floats) -> Floats:
        mean, spread = self.law(states)
        return mean + spread * noise

    def densities(self, states: Floats, actions: Floats) -> Floats:
        """0 for a policy without noise, which no logged action matches."""
        mean, spread = self.law(states)
        with np.errstate(all="ignore"):
            found = np.exp(
                -(np.square((actions - mean) / spread) / 2 + np.log(spread * (2 * np.pi) ** 0.5)).sum(axis=1)
            )
        return np.nan_to_num(found)


def read_policies(given: Candidates, states: int, actions: int) -> list[Policy]:
    if not isinstance(given, dict):
        remedy = "Map each name to its `gains` and `std`, or to a function."
        raise InputError("a table holds no policies for continuous actions", remedy)
    found = []
    for name, own in given.items():
        with under(name):
            if not callable(own):
                own = Linear(**own) if isinstance(own, Mapping) else Linear(gains=own)  # type: ignore[call-arg]
                if np.atleast_2d(own.gains.values).shape != (actions, states + 1):
                    cause = f"the gains have the shape {own.gains.values.shape}"
                    raise InputError(cause, f"Give {actions} x {states + 1}: the last column is the constant.")
        found.append(Policy(name, own, actions))
    return found


def acts_continuously(given: dict[str, Any], states: Floats, logged_actions: Floats) -> bool:
    """Whether any policy has gains or noise, or picks a number that is neither whole nor a logged action."""
    for name, own in given.items():
        if isinstance(own, Mapping) and "gains" in own:
            return True
        if isinstance(own, list | tuple | np.ndarray) and np.size(own) == states.shape[1] + 1:
            return True
        if callable(own):
            with under(name):
                answer = answer_of(own, states.copy())
            if isinstance(answer, Gaussian):
                return True
            actions = np.asarray(answer)
            one_number = actions.dtype.kind == "f" and actions.shape[1:] in ((), (1,))
            if one_number and not np.isin(actions[actions != actions.round()], logged_actions).all():
                return True
    return False
