"""The long form of a table of choices: a row for each good in each observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import InputError, listed, quoted
from optdeceive.core.labels import Coded, Lookup, fold
from optdeceive.io.table import TOTALS, Table
from optdeceive.preference.reading import Rows, distinct_labels, number_columns, open_table

ABSENT = -1  # the row of a good that an observation does not list
MOST_CELLS = 100_000_000  # observations × goods, which are all held


@dataclass(frozen=True)
class Pivot:
    """Where each observation's goods stand in the table."""

    table: Table
    good_column: str
    subjects: Coded  # of each observation
    names: Coded  # of each observation
    goods: Sequence[str]
    rows: Ints  # [observation, good]

    def numbers(self, column: str) -> Floats:
        """A column as [observation, good], with 0 for a good that is not listed."""
        return np.where(self.rows == ABSENT, 0.0, self.table.numbers(column)[self.rows])

    def row_of(self, observation: int, good: int) -> int:
        """The good's row, or else another of the same observation."""
        row = self.rows[observation, good]
        return int(self.rows[observation].max() if row == ABSENT else row)

    def require_prices(self, quantities: Floats) -> None:
        """An unknown price is harmless only if the subject never buys the good. Otherwise the verdict can hang on it: a
        low one makes violations, and a high one hides them."""
        ever_bought = np.zeros((len(self.subjects.names), len(self.goods)), dtype=bool)
        observations, goods = np.nonzero(quantities)
        ever_bought[self.subjects.codes[observations], goods] = True
        unpriced = np.argwhere((self.rows == ABSENT) & ever_bought[self.subjects.codes])
        if not len(unpriced):
            return
        observation, good = unpriced[0].tolist()
        cause = (
            f"observation {quoted(self.names.at(observation))} has no row for {quoted(self.goods[good])}, "
            "which is bought in another, so its price is needed"
        )
        if len(unpriced) > 1:
            cause += f" ({len(unpriced):,} prices are missing in all)"
        remedy = "Add a row with its price and a quantity of 0, or leave that good out of every observation."
        raise self.table.error(self.row_of(observation, good), self.good_column, cause, remedy)


def _goods(table: Table, column: str, order: Sequence[str]) -> Coded:
    goods = distinct_labels(table, column, "good")
    for code, name in enumerate(goods.names):
        if fold(name).strip(" :") in (*TOTALS, "subtotal"):
            row = int(np.argmax(goods.codes == code))
            raise table.error(row, column, "this row is a total", "Delete it, or give the good another name.")
    if len(goods.names) == 1:
        cause = f"the only good is {quoted(goods.names[0])}, and any choices of one good pass"
        raise table.error(0, column, cause, "Give two goods or more.")
    if not order:
        return goods
    positions = Lookup(goods.names).require(order, "good", ("goods",))
    if sorted(positions) != list(range(len(goods.names))):
        raise InputError("this does not list each good once", f"List {listed(goods.names)}.", key=("goods",))
    return Coded([goods.names[at] for at in positions], np.argsort(positions)[goods.codes])


def _number_observations(subjects: Coded, names: Coded) -> tuple[Ints, Ints]:
    """Each observation's first row, and each row's observation. They are numbered as they first appear."""
    keys = subjects.codes.astype(np.int64) * len(names.names) + names.codes
    _, first_rows, of_rows = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    return first_rows[order], np.argsort(order)[of_rows]


def _observation_names(table: Table, columns: Sequence[str]) -> Coded:
    """Each row's observation. Several columns, such as a year and a week, give a label like `2024 / 7`."""
    names, *further = (distinct_labels(table, column, "observation") for column in columns)
    for part in further:
        first_rows, codes = _number_observations(names, part)
        names = Coded([f"{names.at(row)} / {part.at(row)}" for row in first_rows], codes)
    return names


def _pivot(table: Table, subjects: Coded, observation: Sequence[str], good_column: str, order: Sequence[str]) -> Pivot:
    names = _observation_names(table, observation)
    goods = _goods(table, good_column, order)
    first_rows, observations = _number_observations(subjects, names)
    shape = len(first_rows), len(goods.names)
    remedy = "Check the columns `observation` and `good`, or group the goods."
    limits.require_within(shape[0] * shape[1], MOST_CELLS, "pairs of an observation and a good", remedy)
    every = np.arange(len(table))
    rows = np.full(shape, len(table))
    np.minimum.at(rows, (observations, goods.codes), every)
    if (repeated := rows[observations, goods.codes] != every).any():
        row = int(np.argmax(repeated))
        cause = f"{quoted(goods.at(row))} is listed twice in observation {quoted(names.at(row))}"
        remedy = "Merge the rows into one, or delete a copy."
        if table.owner is None:
            remedy += " If they are different subjects', name the column `subject`."
        raise table.error(row, good_column, cause, remedy)
    rows[rows == len(table)] = ABSENT
    return Pivot(table, good_column, subjects[first_rows], names[first_rows], goods.names, rows)


def from_table(
    source: Any, prices: Any, quantities: Any, subject: Any, observation: Sequence[str], good: str, order: Sequence[str]
) -> Rows:
    """The long table, as a row for each observation. `order` is that of the goods, unless it is empty."""
    named = number_columns(prices, quantities)
    if len(named["quantities"]) > 1:
        cause = f"the long form has one column of quantities, not {len(named['quantities'])}"
        remedy = "Name one. If each good has its own columns, leave out `observation` and `good`."
        raise InputError(cause, remedy, key=("quantities",))
    table, subjects = open_table(source, named, subject, *observation, good)
    pivot = _pivot(table, subjects, observation, good, order)
    read = {key: pivot.numbers(column) for key, (column,) in named.items()}
    if "prices" in read:
        pivot.require_prices(read["quantities"])

    def error(at: int, key: str, position: int, cause: str, remedy: str) -> InputError:
        cause += f" in observation {quoted(pivot.names.at(at))}"
        return table.error(pivot.row_of(at, position), named[key][0], cause, remedy)

    on_offer = pivot.rows != ABSENT if (pivot.rows == ABSENT).any() else None
    return Rows(read.get("prices"), read["quantities"], pivot.subjects, [pivot.goods], error, pivot.names, on_offer)
