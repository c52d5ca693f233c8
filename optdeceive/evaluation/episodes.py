"""The rows of a log, put in order by episode and step."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats, Ints, largest, offsets
from optdeceive.core.errors import InputError, listed
from optdeceive.core.labels import column_key
from optdeceive.evaluation import kernels
from optdeceive.evaluation.estimates import Clusters, Estimate, Moments, Range, Sides, Uncertainty
from optdeceive.io.table import Layout, Table

HEADINGS = "episode", "step", "state", "action", "reward", "return", "probability"
CHANCES = "behaviour_probability", "behavior_probability", "action_probability", "action_prob", "prob", "density"
ALIASES = dict.fromkeys(("trajectory", "trajectory_id", "episode_id", "episode_no", "episode_number"), "episode")
ALIASES |= dict.fromkeys(("t", "time", "timestep", "step_no", "step_number"), "step")
ALIASES |= dict.fromkeys((*CHANCES, "propensity", "propensity_score", "pscore"), "probability")
GIVE_CHANCE = "Give the logging policy's chance of the action that was taken."
LARGEST = 1e100
SCALE_VALUES = 20
LIMITED = 0.05  # if this share of the episodes are the longest, then a limit stopped them


def layout(states: tuple[str, ...], actions: tuple[str, ...], renamed: Mapping[str, str]) -> Layout:
    """Of logs with these further columns of states and actions, and the user's own headings for the usual ones."""
    components = states + actions
    taken = set(map(column_key, components))
    aliases = {alias: name for alias, name in ALIASES.items() if column_key(alias) not in taken}
    renamed = {name: own for name, own in renamed.items() if column_key(own) not in map(column_key, actions)}
    required = {*renamed, *(() if actions else ("action",))}
    labels = tuple(name for name in ("episode", "state", "action") if name not in taken)
    numbers = "step", "reward", "return", "probability"
    required_labels = tuple(name for name in labels if name in required)
    required_numbers = components + tuple(name for name in numbers if name in required)
    return Layout(required_labels, required_numbers, labels, numbers, aliases, renamed)


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episode i has the rows bounds[i] to bounds[i + 1]. `rows` gives their places in the table."""

    rows: Ints | slice
    bounds: Ints
    horizon: int
    discount: float
    rewards: Floats
    probabilities: Floats | None
    names: Sequence[str]
    hidden: bool  # only the returns are known, and the rewards are even shares of them
    limited: bool  # the horizon was given, or shows in the logs
    clusters: Clusters | None = None
    probability_fault: str | None = None  # why the probabilities cannot be true

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def lasts(self) -> Ints:
        return self.bounds[1:] - 1

    @cached_property
    def steps(self) -> Ints:
        return np.arange(self.bounds[-1]) - self.bounds[:-1].repeat(self.lengths)

    @cached_property
    def discounts(self) -> Floats:
        return np.power(self.discount, self.steps, dtype=float)

    @cached_property
    def halves(self) -> Ints:
        """At random, since an experiment may alternate its arms."""
        return np.random.default_rng(0).permutation(len(self)) % 2

    def run(self, kernel: compiled.Kernel, *arguments: object) -> Any:
        return compiled.fitting(kernel, 10 * len(self.rewards))(self.bounds, self.rewards, *arguments)

    @cached_property
    def _totals(self) -> tuple[Floats, Floats]:
        """The returns, and the lowest and the highest from any step on."""
        if self.horizon == 1:
            return self.rewards, np.array([self.rewards.min(), self.rewards.max()])
        returns = np.empty(len(self))
        return returns, self.run(kernels.total, self.discount, returns)

    @property
    def returns(self) -> Floats:
        return self._totals[0]

    @cached_property
    def _clicks(self) -> bool:
        """Whether the rewards are all 0 or 1. Then both are possible, even if the logs show only one."""
        rewards = self.returns if self.hidden else self.rewards
        return bool(((rewards == 0) | (rewards == 1)).all())

    @cached_property
    def has_reward_scale(self) -> bool:
        """Whether the rewards take a few values, as clicks and ratings do, so that the logs show their range."""
        return len(np.unique(self.rewards)) <= SCALE_VALUES

    @cached_property
    def extremes(self) -> Range:
        """The lowest and the highest return from any step on."""
        low, high = self._totals[1].tolist()
        return Range(0.0, max(high, 1.0)) if self._clicks else Range(low, high)

    @cached_property
    def limits(self) -> Range:
        """The returns that any sequence of the logged rewards could add up to. An episode has one last reward."""
        if self.hidden or self.horizon == 1:
            return self.extremes
        ending = np.zeros(len(self.rewards), dtype=bool)
        ending[self.lasts] = True
        duration = np.power(self.discount, np.arange(self.horizon - 1), dtype=float).sum()
        low = duration * self.rewards.min(where=~ending, initial=0) + self.rewards.min(where=ending, initial=0)
        high = duration * self.rewards.max(where=~ending, initial=0) + self.rewards.max(where=ending, initial=0)
        return Range(min(float(low), self.extremes.low), max(float(high), self.extremes.high))

    @cached_property
    def rarest_probability(self) -> float:
        return 1.0 if self.probabilities is None else float(self.probabilities.min())

    @cached_property
    def mean_deviation(self) -> float:
        """The returns' mean absolute deviation."""
        deviations = self.returns - self.returns.mean()
        return float(np.abs(deviations, out=deviations).mean())

    @cached_property
    def logged(self) -> Estimate:
        """The return of the policy that made the logs."""
        value = float(self.returns.mean())
        ends = self.extremes if self._clicks else Range(float(self.returns.min()), float(self.returns.max()))
        reach = Sides.within(ends, value)
        moments = Moments.of_mean(self.returns, self.clusters)
        weights = np.ones(len(self))
        return Estimate(
            value,
            len(self),
            Uncertainty(self.returns, moments, weights, 1 / len(self), reach, self.limits, self.clusters),
        )

    def shares(self, totals: Floats) -> Floats:
        """For each row, the even reward that gives its episode this discounted total."""
        return (totals / np.add.reduceat(self.discounts, self.bounds[:-1])).repeat(self.lengths)

    def identity(self, *more: Floats) -> bytes:
        """Of these and some further arrays, for a checkpoint."""
        return hashlib.sha256(b"".join([*self.content(), *(part.tobytes() for part in more)])).digest()

    def content(self) -> list[Any]:
        chances = np.empty(0) if self.probabilities is None else self.probabilities
        form = [self.horizon, self.discount, self.hidden]
        return [np.ascontiguousarray(part, dtype="<f8") for part in (form, self.bounds, self.rewards, chances)]


def read_episodes(table: Table, horizon: int | None, discount: float, feedback: bool) -> Episodes:
    """Steps past the horizon are dropped. Without episodes each row is one; without steps the rows are in order."""
    limits.require_within(len(table), limits.LOGGED_STEPS, "logged steps", "Use a sample of the episodes.")
    table.require_no_total()
    if "episode" not in table and horizon != 1:
        remedy = (
            "Name it so, or in `columns`. If each row is an episode of its own, as for a bandit, give `horizon: 1`."
        )
        raise missing_column(table, "episode", remedy)
    if "reward" not in table and "return" not in table:
        raise missing_column(table, "reward", "Name it so, or in `columns`.")
    if "episode" in table:
        names = table.labels("episode")
        table.owner = "episode", names
        codes = names.codes
        lengths = np.bincount(codes)
    else:
        codes = np.arange(len(table))
        lengths = np.ones(len(table), dtype=int)
    if len(lengths) < 2:
        raise InputError("there is only one episode", "Log at least two: intervals compare them.", file=table.source)
    chances = table.numbers("probability") if "probability" in table else None
    if chances is not None:
        _require(table, "probability", chances > 0, "the behaviour probability is not above 0", GIVE_CHANCE)
    hidden = feedback or "reward" not in table
    rewards = _returns(table, codes) if hidden else _rewards(table)
    if largest(rewards) > LARGEST:
        column = "return" if hidden else "reward"
        raise table.error(int(np.abs(rewards).argmax()), column, "it is too large", f"Keep within ±{LARGEST:g}.")
    bounds = offsets(lengths)
    rows = _order(table, codes, bounds)
    longest = int(lengths.max())
    if horizon and horizon < longest:
        if hidden:
            raise InputError("a return cannot be cut short", "Give at least the longest episode's.", key=("horizon",))
        kept = np.arange(len(table)) - bounds[:-1].repeat(lengths) < horizon
        rows = np.arange(len(table))[rows][kept]
        bounds = offsets(np.minimum(lengths, horizon))
    found = Episodes(
        rows,
        bounds,
        horizon or longest,
        discount,
        rewards[rows],
        None if chances is None else chances[rows],
        names.names if "episode" in table else list(map(str, range(len(table) if hidden else 0))),
        hidden,
        limited=bool(horizon or np.mean(lengths == longest) >= LIMITED),
    )
    return replace(found, rewards=found.shares(found.rewards[found.lasts])) if hidden else found


def require_chances(table: Table) -> None:
    """Only the densities of continuous actions can be above 1."""
    if "probability" in table:
        fine = table.numbers("probability") <= 1 + 1e-9
        _require(table, "probability", fine, "the behaviour probability is above 1", GIVE_CHANCE)


def missing_column(table: Table, column: str, remedy: str) -> InputError:
    others = f", and it may be among {listed(table.further, 6)}" if table.further else ""
    return InputError(f"there is no column '{column}'{others}", remedy, file=table.source)


def _require(table: Table, column: str, fine: Any, cause: str, remedy: str) -> None:
    if not fine.all():
        raise table.error(int(np.argmin(fine)), column, cause, remedy)


def _rewards(table: Table) -> Floats:
    truths = table.truths("reward")
    return table.numbers("reward") if truths is None else truths


def _returns(table: Table, codes: Ints) -> Floats:
    """On any or all of an episode's rows."""
    given, returns = table.numbers("return", blanks=True), np.full(codes.max() + 1, np.nan)
    known = ~np.isnan(given)
    returns[codes[known]] = given[known]
    remedy = "Give each episode one return, and leave its other rows empty or the same."
    _require(table, "return", ~np.isnan(returns[codes]), "the episode has no return", remedy)
    _require(table, "return", ~known | (given == returns[codes]), "the episode has two different returns", remedy)
    return returns[codes]


def _order(table: Table, codes: Ints, bounds: Ints) -> Ints | slice:
    """Whole episodes need no sorting, as each row's place follows from its step."""
    if "episode" not in table:
        return slice(None)
    if "step" not in table:
        if table.further and np.diff(bounds).max() > 1:
            remedy = "Name it so, or in `columns`. If the rows are in order, you may delete the other columns instead."
            raise missing_column(table, "step", remedy)
        return np.argsort(codes, kind="stable")
    steps = table.numbers("step")
    first = int(steps.min() == 1 or np.count_nonzero(steps == 1) > 2 * np.count_nonzero(steps == 0) + 1)
    expected = np.arange(first, len(steps) + first) - bounds[:-1].repeat(np.diff(bounds))
    if np.array_equal(steps, expected) and (codes[1:] >= codes[:-1]).all():
        return slice(None)
    _require(table, "step", (steps >= 0) & (steps == steps.round()), "this is not a step", "Count from 0, or from 1.")
    rows = np.full(len(steps), -1)
    rows[(bounds[codes] + steps - first).clip(0, len(rows) - 1).astype(int)] = np.arange(len(rows))
    if rows.min() >= 0 and np.array_equal(steps[rows], expected) and (np.diff(codes[rows]) >= 0).all():
        return rows
    rows = np.lexsort((steps, codes))
    at = int(np.argmax(steps[rows] != expected))
    found, wanted = steps[rows[at]], expected[at]
    cause = f"step {wanted} is missing" if found > wanted else f"step {found:.0f} appears twice"
    if found < first:
        cause = "this episode starts at step 0, and most at step 1"
    raise table.error(int(rows[at]), "step", cause, "Give each episode every step from its start to its end, once.")
