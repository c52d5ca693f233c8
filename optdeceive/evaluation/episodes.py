"""The rows of a log, put in order by episode and step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, offsets
from optdeceive.core.errors import InputError
from optdeceive.io.table import Table

ALIASES = {"trajectory": "episode", "episode_id": "episode", "t": "step", "time": "step", "timestep": "step"}
ALIASES |= dict.fromkeys(("behaviour_probability", "behavior_probability", "propensity", "pscore"), "probability")
LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episode i has the rows bounds[i] to bounds[i + 1]. `rows` gives their places in the table."""

    rows: Ints | slice
    bounds: Ints
    horizon: int
    rewards: Floats
    probabilities: Floats | None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def lasts(self) -> Ints:
        return self.bounds[1:] - 1

    def content(self) -> list[Any]:
        chances = np.empty(0) if self.probabilities is None else self.probabilities
        return [np.ascontiguousarray(part, dtype="<f8") for part in (self.bounds, self.rewards, chances)]


def read_episodes(table: Table, horizon: int | None, densities: bool = False) -> Episodes:
    """Steps from the horizon on are dropped. By default it is the longest episode's length."""
    limits.require_within(len(table), limits.LOGGED_STEPS, "logged steps", "Use a sample of the episodes.")
    table.require_no_total()
    names = table.labels("episode")
    table.owner = "episode", names
    steps, rewards, lengths = table.numbers("step"), table.numbers("reward"), np.bincount(names.codes)
    chances = table.numbers("probability") if "probability" in table else None
    if len(lengths) < 2:
        raise InputError("there is only one episode", "Log at least two: intervals compare them.", file=table.source)
    _require(table, "reward", np.abs(rewards) <= LARGEST, "the reward is too large", f"Keep within ±{LARGEST:g}.")
    if chances is not None:
        remedy = "Give the logging policy's chance of the action that was taken."
        _require(table, "probability", chances > 0, "the behaviour probability is not above 0", remedy)
        _require(
            table, "probability", densities | (chances <= 1 + 1e-9), "the behaviour probability is above 1", remedy
        )
    first, bounds = int(steps.min() == 1 or (steps == 1).sum() > 2 * (steps == 0).sum() + 1), offsets(lengths)
    expected = np.arange(first, len(steps) + first) - bounds[:-1].repeat(lengths)
    rows: Ints | slice = slice(None)
    if not (np.array_equal(steps, expected) and (names.codes[1:] >= names.codes[:-1]).all()):
        rows = _order(table, names.codes, steps, bounds, expected, first)
    if horizon and horizon < lengths.max():
        rows, bounds = np.arange(len(steps))[rows][expected < horizon + first], offsets(np.minimum(lengths, horizon))
    longest = horizon or int(lengths.max())
    return Episodes(rows, bounds, longest, rewards[rows], None if chances is None else chances[rows])


def _require(table: Table, column: str, fine: Any, cause: str, remedy: str) -> None:
    if not fine.all():
        raise table.error(int(np.argmin(fine)), column, cause, remedy)


def _order(table: Table, codes: Ints, steps: Floats, bounds: Ints, expected: Ints, first: int) -> Ints:
    """Whole episodes need no sorting, as each row's place follows from its step."""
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
    remedy = "Give each episode every step from its start to its end, once."
    raise table.error(int(rows[at]), "step", cause, remedy)
