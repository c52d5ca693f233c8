"""The rows of a log, put in order by episode and step."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core import compiled, limits
from optdeceive.core.arrays import Floats, Ints, offsets
from optdeceive.core.errors import InputError, listed
from optdeceive.core.labels import Coded, fold
from optdeceive.evaluation import kernels
from optdeceive.evaluation.estimates import Estimate
from optdeceive.io.table import Layout, Table

CHANCES = "behaviour_probability", "behavior_probability", "action_probability", "action_prob", "prob", "density"
ALIASES = dict.fromkeys(("trajectory", "trajectory_id", "episode_id", "episode_no", "episode_number"), "episode")
ALIASES |= dict.fromkeys(("t", "time", "timestep", "step_no", "step_number"), "step")
ALIASES |= dict.fromkeys((*CHANCES, "propensity", "propensity_score", "pscore"), "probability")
LARGEST = 1e100
LIMITED = 0.05  # if this share of the episodes are the longest, then a limit stopped them


def layout(labels: tuple[str, ...], numbers: tuple[str, ...]) -> Layout:
    aliases = {alias: name for alias, name in ALIASES.items() if alias not in map(fold, numbers)}
    return Layout(labels, numbers, ("episode",), ("step", "reward", "return", "probability"), aliases)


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
        return (returns := np.empty(len(self))), self.run(kernels.total, self.discount, returns)

    @property
    def returns(self) -> Floats:
        return self._totals[0]

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest return from any step on."""
        return self._totals[1]

    @property
    def logged(self) -> Estimate:
        return Estimate.mean(self.returns, len(self), np.ptp(self.returns))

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


def read_episodes(table: Table, horizon: int | None, discount: float, feedback: bool, densities: bool) -> Episodes:
    """Steps past the horizon are dropped. Without episodes each row is one; without steps the rows are in order."""
    limits.require_within(len(table), limits.LOGGED_STEPS, "logged steps", "Use a sample of the episodes.")
    table.require_no_total()
    if "episode" not in table and horizon != 1:
        remedy = "Name it so. If each row is an episode of its own, as for a bandit, give `horizon: 1`."
        raise _missing(table, "episode", remedy)
    codes: Ints = np.arange(len(table))
    known: Sequence[str] = []
    if "episode" in table:
        table.owner = "episode", (names := table.labels("episode"))
        codes, known = names.codes, names.names
    if len(lengths := np.bincount(codes)) < 2:
        raise InputError("there is only one episode", "Log at least two: intervals compare them.", file=table.source)
    chances = table.numbers("probability") if "probability" in table else None
    if chances is not None:
        remedy = "Give the logging policy's chance of the action that was taken."
        _require(table, "probability", chances > 0, "the behaviour probability is not above 0", remedy)
        _require(
            table, "probability", densities | (chances <= 1 + 1e-9), "the behaviour probability is above 1", remedy
        )
    hidden = feedback or ("return" in table and "reward" not in table)
    rewards = _returns(table, codes) if hidden else _rewards(table)
    _require(
        table, ("reward", "return")[hidden], np.abs(rewards) <= LARGEST, "it is too large", f"Keep within ±{LARGEST:g}."
    )
    rows = _order(table, codes, bounds := offsets(lengths))
    if horizon and horizon < lengths.max():
        if hidden:
            raise InputError("a return cannot be cut short", "Give at least the longest episode's.", key=("horizon",))
        kept = np.arange(len(table)) - bounds[:-1].repeat(lengths) < horizon
        rows, bounds = np.arange(len(table))[rows][kept], offsets(np.minimum(lengths, horizon))
    chances = None if chances is None else chances[rows]
    known = known or list(map(str, range(len(table) * hidden)))
    longest, limited = horizon or int(lengths.max()), bool(horizon or np.mean(lengths == lengths.max()) >= LIMITED)
    found = Episodes(rows, bounds, longest, discount, rewards[rows], chances, known, hidden, limited)
    return replace(found, rewards=found.shares(found.rewards[found.lasts])) if hidden else found


def _missing(table: Table, column: str, remedy: str) -> InputError:
    others = f", and it may be among {listed(table.further, 6)}" if table.further else ""
    return InputError(f"there is no column '{column}'{others}", remedy, file=table.source)


def _require(table: Table, column: str, fine: Any, cause: str, remedy: str) -> None:
    if not fine.all():
        raise table.error(int(np.argmin(fine)), column, cause, remedy)


def _rewards(table: Table) -> Floats:
    if isinstance(cells := table.columns.get("reward"), Coded):
        words = [fold(name.strip()) for name in cells.names]
        if set(words) <= {"true", "false"}:
            return 1.0 * (np.array(words) == "true")[cells.codes]
    return table.numbers("reward")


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
            remedy = "Name it so, or add it. If the rows are in order, you may delete the other columns instead."
            raise _missing(table, "step", remedy)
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
