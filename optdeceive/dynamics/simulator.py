"""A user's model, and the running of it in NumPy, where every fault names its function and step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.errors import InputError, quoted
from optdeceive.dynamics.distributions import Categorical, Distribution
from optdeceive.dynamics.own_code import own_line

if TYPE_CHECKING:
    from optdeceive.dynamics.rollouts import Rollouts
    from optdeceive.dynamics.survey import Survey

SURVEYED = 13
Outcome = tuple[Floats, Floats, Floats | None]  # the next states, the costs and the actions


class Signature(NamedTuple):
    """What the reference draws: the same at every step."""

    law: type[Distribution]
    draws: int
    actions: int
    numbered: bool


def fault(name: str, t: int, cause: str, remedy: str) -> InputError:
    return InputError(f"`{name}` {cause} at step {t}", remedy, key=("simulator",))


@contextmanager
def running(name: str, t: int) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError as error:
        raise fault(name, t, f"fails, as {error.cause},", error.remedy) from error
    except Exception as error:
        layout = "x has a row for each rollout, and holds floats: x[..., 0].astype(int) can be an index."
        remedy = f"Correct it. {layout if isinstance(error, IndexError) else ''}"
        raise fault(name, t, f"raised {error!r:.200}{own_line(error)}", remedy) from error


@dataclass(frozen=True, eq=False, repr=False)
class Simulator:
    """x′ = step(t, x, u) for t = 0..steps − 1, with u drawn from reference(t, x), which is the only noise.

    A path costs Σ cost(t, x, u) + final_cost(x); either may be None. An infinite cost forbids the path. `min_cost` is a
    total that no path goes below. The functions take many rollouts at once, with the components on the last axis.
    `scenery(axes)` draws the background of a plot of the first two components.
    """

    start: Any
    steps: int
    step: Callable[..., Any]
    cost: Callable[..., Any] | None = None
    final_cost: Callable[..., Any] | None = None
    reference: Any = None
    min_cost: float | None = None
    _: KW_ONLY
    state_names: Sequence[str] = ()
    action_names: Sequence[str] = ()
    scenery: Callable[[Any], None] | None = None

    signature: Signature = field(init=False)
    survey: "Survey" = field(init=False)

    def __post_init__(self) -> None:
        from optdeceive.dynamics.survey import survey

        vars(self)["start"] = self.state(self.start, "start")
        if not isinstance(self.steps, Integral) or isinstance(self.steps, bool) or self.steps < 1:
            raise InputError(f"{quoted(self.steps)} is not allowed", "Give a whole number from 1.", key=("steps",))
        limits.require_within(self.steps, limits.SIMULATED_STEPS, "steps", "Use longer steps.")
        limits.require_within(len(self.start), limits.COMPONENTS, "components", "Use a smaller state.")
        if self.min_cost is not None and not (isinstance(self.min_cost, Real) and np.isfinite(self.min_cost)):
            raise InputError(f"{quoted(self.min_cost)} is not allowed", "Give a finite number.", key=("min_cost",))
        for name in ("step", "cost", "final_cost", "reference", "scenery"):
            if not callable(given := getattr(self, name)) and (given is not None or name in ("step", "reference")):
                raise InputError(f"{quoted(given)} is not a function", "Give one.", key=(name,))
        vars(self).update(steps=int(self.steps), signature=self._signature())
        for key, letter, count in (
            ("state_names", "x", len(self.start)),
            ("action_names", "u", self.signature.actions),
        ):
            vars(self)[key] = tuple(map(str, getattr(self, key))) or tuple(f"{letter}{at}" for at in range(count))
            if len(getattr(self, key)) != count:
                raise InputError(f"there are {count} components", "Give a name for each.", key=(key,))
        if len(set(names := ("episode", "step", "cost", *self.state_names, *self.action_names))) < len(names):
            raise InputError("two columns of the paths have one name", "Rename one. Avoid episode, step and cost.")
        vars(self)["survey"] = survey(self)

    def state(self, given: Any, key: str) -> Floats:
        try:
            x = np.array(given, dtype=float, ndmin=1)
        except (TypeError, ValueError):
            x = np.empty(0)
        if x.ndim != 1 or not len(x) or not np.isfinite(x).all() or x.shape != np.atleast_1d(self.start).shape:
            raise InputError(f"{quoted(given)} is not a state", "Give a finite number for each component.", key=(key,))
        return x

    def compile(self, precision: str = "float64", device: str = "cpu") -> "Rollouts":
        """The model as it is now, ready to roll out."""
        from optdeceive.dynamics.rollouts import Rollouts

        return Rollouts(self, precision, device)

    def rounding(self, precision: Any) -> float:
        """The relative error that adding up a path's costs may make."""
        return (self.steps + 1) * float(np.finfo(precision).eps) / 2

    def law(self, t: int, x: Floats) -> Distribution:
        with running("reference", t):
            law = self.reference(t, x.copy())
        if not isinstance(law, Distribution):
            raise fault("reference", t, f"gives {quoted(law)}", "Return od.Gaussian, od.Uniform or od.Categorical.")
        return law

    def _signature(self) -> Signature:
        law, other = (self.law(0, np.tile(self.start, (count, 1))) for count in (SURVEYED, SURVEYED + 1))
        with running("reference", 0):
            first, second = (each.action(np.full((1, each.draws), 0.5)) for each in (law, other))
        sizes = [getattr(each, "probabilities", action).shape[-1] for each, action in ((law, first), (other, second))]
        if sizes[0] != sizes[1]:
            remedy = "Keep the components on the last axis, even if there is only one, as in x[..., :1]."
            raise fault("reference", 0, "gives a parameter with the rollouts on its last axis", remedy)
        return Signature(type(law), law.draws, first.shape[-1], isinstance(law, Categorical) and law.numbered)

    def act(self, t: int, x: Floats, noise: Floats) -> Floats:
        law = self.law(t, x)
        if (type(law), law.draws) != self.signature[:2]:
            raise fault("reference", t, "changes its sort or size", "Keep to one, and vary its parameters.")
        with running("reference", t):
            action = law.action(noise)
        return self._shaped("reference", t, action, (len(x), self.signature.actions), x.dtype)

    def _call(self, name: str, t: int, shape: tuple[int, ...], x: Floats, u: Floats | None) -> Floats:
        with running(name, t):
            if (function := getattr(self, name)) is None:
                given = 0.0
            elif u is None:
                given = function(x.copy())
            else:
                given = function(t, x.copy(), np.rint(u).astype(int) if self.signature.numbered else u.copy())
        return self._shaped(name, t, given, shape, x.dtype)

    @staticmethod
    def _shaped(name: str, t: int, given: Any, shape: tuple[int, ...], dtype: Any) -> Floats:
        with running(name, t):
            values = np.asarray(given)
            if values.dtype.kind in "biuf" and (values.shape == shape or (len(shape) == 1 and not values.ndim)):
                return np.full(shape, values, dtype)
        found = f"the shape {values.shape}" if values.dtype.kind in "biuf" else quoted(given)
        wanted = "one number for each" if len(shape) == 1 else f"{shape[1]} components for each, on the last axis"
        remedy = f"Return {wanted}: the shape {shape}."
        if name == "reference":
            found, remedy = f"actions of {found}", "Give parameters with a row for each rollout, or one for all."
        raise fault(name, t, f"gives {found} for {shape[0]} rollouts", remedy)

    def moved(self, t: int, x: Floats, u: Floats) -> Floats:
        return self._call("step", t, x.shape, x, u)

    def charged(self, t: int, x: Floats, u: Floats | None = None) -> Floats:
        """The cost of step t, or without an action the final cost."""
        return self._call("final_cost" if u is None else "cost", t, (len(x),), x, u)

    def advance(self, t: int, x: Floats, noise: Floats, live: Mask) -> Outcome:
        """A forbidden path stays where it is, and can have no fault."""
        u = None
        if t < self.steps:
            u = self.act(t, x, noise)
            _require(np.isfinite(u).all(axis=1) | ~live, "reference", t, x, "no valid law", self.signature.law.rule)
            u[~live] = np.nan_to_num(u[~live])
        cost = np.where(live, self.charged(t, x, u), np.inf)
        remedy = "Return a number, or +inf to forbid the path."
        _require(cost > -np.inf, "final_cost" if u is None else "cost", t, x, "NaN or -inf", remedy)
        after = x if u is None else np.where(np.isinf(cost)[:, None], x, self.moved(t, x, u))
        remedy = "Keep the state finite, or forbid such paths with an infinite cost."
        _require(np.isfinite(after).all(axis=1), "step", t, x, "NaN or an infinity", remedy)
        return after, cost, u

    def __repr__(self) -> str:
        return f"<Simulator: {self.steps:,} steps of {', '.join(self.state_names[:12])}>"


def _require(fine: Any, name: str, t: int, x: Floats, found: str, remedy: str) -> None:
    if not fine.all():
        state = np.array2string(x[np.argmin(fine)], separator=", ", threshold=12, max_line_width=1000)
        remedy += " If that is overflow or rounding, use float64." * (x.dtype != float)
        raise fault(name, t, f"gives {found} for the state {state}", remedy)
