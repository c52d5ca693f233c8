"""From a table, arrays or cost functions to validated choices."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, Mask, offsets
from optdeceive.core.errors import InputError, listed, quoted
from optdeceive.core.labels import Coded, column_key, fold, label
from optdeceive.core.spec import as_label
from optdeceive.io.table import Layout, Table
from optdeceive.io.tables import read_table, require_same_rows
from optdeceive.preference.choices import Choices, Cost, cost_of
from optdeceive.preference.kernels.ratios import WEAK, Budgets
from optdeceive.preference.matching import array_by_good, first_names, labels_of

EVERYONE = "all"  # the subject of data that name none
LARGEST = 1e100


@dataclass(frozen=True)
class Rows:
    """The numbers as given. `error` names the place of a row, a key (prices or quantities) and a good."""

    prices: Floats | None
    quantities: Floats
    subjects: Coded
    headings: Sequence[Sequence[str]]
    error: Callable[[int, str, int, str, str], InputError]
    names: Coded | None = None  # of each observation, in the long form
    on_offer: Mask | None = None  # [observation, good], where the long form leaves some out


def _require_paired(prices: Sequence[Any] | None, quantities: Sequence[Any], **place: Any) -> None:
    if prices is not None and len(prices) != len(quantities):
        key, longer = ("prices", prices) if len(prices) > len(quantities) else ("quantities", quantities)
        cause = f"there are {len(prices)} columns of prices and {len(quantities)} of quantities"
        cause += f", so column {quoted(longer[min(len(prices), len(quantities))])} has no partner"
        raise InputError(cause, "List one of each for every good, in the same order.", key=(key,), **place)


def _stems(headings: Sequence[object]) -> list[str]:
    """What tells the headings apart, once the start and the end that they share are cut off."""
    stems = [column_key(heading) for heading in headings]
    for _ in ("start", "end"):
        shared = len(os.path.commonprefix(stems))  # noqa: RUF071 - these are words, not paths
        stems = [stem[shared:][::-1] for stem in stems]
    return stems


def _require_same_order(prices: Sequence[object], quantities: Sequence[object]) -> None:
    """Columns are paired by position, so `price_tea, price_milk` beside `milk, tea` would cross the goods."""
    priced, bought = _stems(prices), _stems(quantities)
    moved = any(name in prices and name != own for name, own in zip(quantities, prices, strict=False))
    if moved or (priced != bought and sorted(priced) == sorted(bought)):
        cause = (
            f"the prices {listed(prices)} and the quantities {listed(quantities)} have the goods in different orders"
        )
        raise InputError(cause, "List them in the same order.", key=("quantities",))


def _headings(given: Any, key: str) -> list[str]:
    try:
        if names := [as_label(name) for name in ([given] if isinstance(given, str) else given)]:
            return names
    except (InputError, TypeError):
        pass
    raise InputError(
        f"{quoted(given)} is not a list of columns", "With `data`, list headings of its table.", key=(key,)
    )


def distinct_labels(table: Table, column: str, noun: str) -> Coded:
    """A column's labels, of which no two may be spellings of one."""
    labels = table.labels(column)
    spellings: dict[str, str] = {}
    for code, name in enumerate(labels.names):
        if (usual := spellings.setdefault(fold(name).rstrip(".,;\0"), name)) != name:
            cause = f"{listed([name, usual])} differ only in letter case or a last mark, and may be one {noun} or two"
            raise table.error(int(np.argmax(labels.codes == code)), column, cause, "Spell them alike, or rename one.")
    return labels


def number_columns(prices: Any, quantities: Any) -> dict[str, list[str]]:
    """The headings under `prices`, unless there are none, and under `quantities`."""
    named = {
        key: _headings(given, key)
        for key, given in (("prices", prices), ("quantities", quantities))
        if given is not None
    }
    _require_paired(named.get("prices"), named["quantities"])
    return named


def open_table(source: Any, named: Mapping[str, Sequence[str]], subject: Any, *labels: str) -> tuple[Table, Coded]:
    """The table with these columns of numbers and of labels, and each row's subject."""
    owner = () if subject is None else tuple(_headings([subject], "subject"))
    layout = Layout(labels=(*owner, *labels), numbers=(*named.get("prices", ()), *named["quantities"]))
    keys = [fold(name) for name in layout.required]
    if repeats := [name for name in layout.required if keys.count(fold(name)) > 1]:
        raise InputError(f"{listed(repeats[:2])} name one column", "Name each column once.")
    table = read_table(source, layout)
    table.require_no_total()
    if not owner:
        return table, Coded([EVERYONE], np.zeros(len(table), dtype=np.int32))
    subjects = distinct_labels(table, owner[0], "subject")
    table.owner = "subject", subjects
    return table, subjects


def from_table(source: Any, prices: Any, quantities: Any, subject: Any) -> Rows:
    """The wide form: a row for each observation, with a price and a quantity of every good."""
    named = number_columns(prices, quantities)
    table, subjects = open_table(source, named, subject)
    _require_same_order(named.get("prices", ()), named["quantities"])
    read = {key: np.column_stack([table.numbers(name) for name in names]) for key, names in named.items()}

    def error(row: int, key: str, good: int, cause: str, remedy: str) -> InputError:
        return table.error(row, named[key][good], cause, remedy)

    return Rows(read.get("prices"), read["quantities"], subjects, list(named.values())[::-1], error)


def _stacked(given: Any, key: str) -> tuple[Floats, list[int] | None]:
    """Rows of numbers, and each subject's count of them if they came as one array for each."""
    remedy = "Give rows of numbers with one for each good, or a list of such arrays. To name columns, give `data` too."
    if isinstance(given, list | tuple) and (names := first_names(given)):
        given = array_by_good(given, [names], (key,))
    try:
        given = given if isinstance(given, list | tuple) else np.ma.filled(np.ma.asarray(given, dtype=float), np.nan)
        sizes = list(map(len, given)) if np.ndim(given[0]) == 2 else None
        rows = np.concatenate(given, dtype=float, casting="unsafe") if sizes else np.array(given, dtype=float)
    except (ValueError, TypeError, IndexError, OverflowError):
        raise InputError(f"this is not rows of numbers{_odd_row(given)}", remedy, key=(key,)) from None
    if rows.ndim != 2 or not rows.size or 0 in (sizes or ()):
        raise InputError("this is not rows of numbers, or there are none", remedy, key=(key,))
    return rows, sizes


def _odd_row(given: Any) -> str:
    lengths = [len(row) for row in given if isinstance(row, list | tuple)] if isinstance(given, list | tuple) else []
    odd = [row for row, length in enumerate(lengths) if length != lengths[0]]
    return f": row {odd[0]} has {lengths[odd[0]]}, and row 0 has {lengths[0]}" if odd else ""


def _require_paired_rows(prices: Any, quantities: Any, subject: Any) -> None:
    if not (isinstance(prices, list | tuple) and isinstance(quantities, list | tuple)):
        require_same_rows({"prices": prices, "quantities": quantities, "subject": subject})
        return
    for position, (paid, bought) in enumerate(zip(prices, quantities, strict=False)):
        if hasattr(bought, "columns"):
            require_same_rows({"prices": paid, "quantities": bought}, ("quantities", position))


def from_arrays(prices: Any, quantities: Any, subject: Any) -> Rows:
    bundles, sizes = _stacked(quantities, "quantities")
    paid, price_sizes = (None, sizes) if prices is None else _stacked(prices, "prices")
    if paid is not None:
        _require_paired(range(paid.shape[1]), range(bundles.shape[1]))
        if len(paid) != len(bundles) or price_sizes != sizes:
            cause = (
                f"the {len(paid):,} rows of prices do not match the {len(bundles):,} of quantities, subject by subject"
            )
            raise InputError(cause, "Give a row of each for every observation.", key=("prices",))
    _require_paired_rows(prices, quantities, subject)
    count, what = (len(sizes), "subject") if sizes else (len(bundles), "row")
    if subject is None:
        subjects = Coded.distinct(list(map(str, range(count)))) if sizes else Coded([EVERYONE], np.zeros(count, int))
    elif isinstance(subject, str | Mapping) or not hasattr(subject, "__len__") or len(subject) != count:
        raise InputError(
            f"this is not {count:,} labels", f"Without `data`, give one for each {what}.", key=("subject",)
        )
    else:
        subjects = Coded.of("" if name is None or name != name else label(name) for name in subject)
        if "" in subjects.names:
            blank = int(np.argmax(subjects.codes == subjects.names.index("")))
            raise InputError("the label is missing", "Give one.", key=("subject", blank))
    subjects = subjects[np.repeat(np.arange(count), sizes)] if sizes else subjects

    def error(row: int, key: str, good: int, cause: str, remedy: str) -> InputError:
        own = np.count_nonzero(subjects.codes[:row] == subjects.codes[row]) if sizes else row
        whose = f", subject {quoted(subjects.at(row))}" if subjects.names != [EVERYONE] else ""
        return InputError(cause, remedy, place=f"row {own}, column {good}{whose}", key=(key,))

    headings = [names for names in map(first_names, (quantities, prices)) if names]
    if len(headings) == 2:
        _require_same_order(headings[1], headings[0])
    elif (priced := labels_of(prices)) and (bought := labels_of(quantities)) and set(priced) == set(bought):
        _require_same_order(priced, bought)  # pandas' numbering, beside the same numbers in another order
    return Rows(paid, bundles, subjects, headings, error)


def assemble(rows: Rows, costs: Any, noisy: bool) -> Choices:
    """Noisy quantities may be negative, and so may what they cost."""
    if rows.quantities.shape[1] == 1:
        cause = "there is only one good, and any choices of one good pass"
        remedy = (
            "If the table has a row for each good, name its columns `observation` and `good` to read that long form. "
            "Otherwise give two goods or more."
        )
        raise InputError(cause, remedy, key=("quantities",))
    for key, numbers in (("prices", rows.prices), ("quantities", rows.quantities)):
        least = -LARGEST if noisy and key == "quantities" else 0
        if numbers is not None and not (numbers.min() >= least and numbers.max() <= LARGEST):
            row, good = np.argwhere(~((numbers >= least) & (numbers <= LARGEST)))[0].tolist()
            value, noun = numbers[row, good], "price" if key == "prices" else "quantity"
            cause = (
                f"the {noun} is missing"
                if np.isnan(value)
                else f"the {noun} {value:g} is {'negative' if value < 0 else 'too large'}"
            )
            raise rows.error(row, key, good, cause, f"Give a number from {least:g} to {LARGEST:g}.")
    codes = rows.subjects.codes
    order = np.argsort(codes, kind="stable") if (codes[1:] < codes[:-1]).any() else slice(None)
    first, quantities = offsets(np.bincount(codes)), np.ascontiguousarray(rows.quantities[order])
    names = None if rows.names is None else rows.names[order]
    largest = np.diff(first).max()
    limits.require_within(largest, limits.OBSERVATIONS, "observations of one subject", "Name the `subject` column.")
    if rows.prices is None:
        limits.require_within(len(codes) * largest, limits.ENTANGLED**2, "costs of bundles", "Use fewer observations.")
        given = _cost_functions(costs, len(codes))
        functions = [given[row] for row in np.arange(len(codes))[order]]
        budgets = _tabulate(functions, quantities, first, np.arange(len(codes))[order])
        return Choices(rows.subjects.names, first, rows.headings, budgets, functions, names)
    spend = cost_of(rows.prices, rows.quantities)
    if not (fine := (np.abs(spend) >= 1 / LARGEST) & (np.abs(spend) <= LARGEST)).all():
        row = int(np.argmin(fine))
        remedy = (
            "Use other units." if spend[row] else "Give a good with a positive price and quantity, or delete the row."
        )
        key = "quantities" if rows.prices[row].any() else "prices"
        raise rows.error(row, key, 0, f"the expenditure is {spend[row] or 'zero'}", remedy)
    budgets = Budgets(np.ascontiguousarray(rows.prices[order]), quantities, spend[order], quantities, False)
    on_offer = None if rows.on_offer is None else rows.on_offer[order]
    return Choices(rows.subjects.names, first, rows.headings, budgets, names=names, on_offer=on_offer)


def _cost_functions(given: Any, count: int) -> Sequence[Cost]:
    if callable(given):
        return [partial(given, row) for row in range(count)]
    if not isinstance(given, list | tuple) or len(given) != count or not all(map(callable, given)):
        remedy = "Give a function of the bundle for each row, or one function of the row's number and the bundle."
        raise InputError(f"this is not {count:,} functions", remedy, key=("budgets",))
    return given


def _tabulate(costs: Sequence[Cost], quantities: Floats, first: Ints, rows: Ints) -> Budgets:
    """What was spent is the cost of the choice beyond that of nothing. Where that is not defined, spend is negative:
    its size only sets the scale of ties."""
    sizes = np.diff(first)
    table, spend = np.ones((len(costs), sizes.max())), np.empty(len(costs))
    numbers = np.arange(len(costs)) - np.repeat(first[:-1], sizes)
    for t, (cost, size) in enumerate(zip(costs, np.repeat(sizes, sizes), strict=True)):
        begin, key = t - numbers[t], ("budgets", int(rows[t]))
        try:
            values = np.array([float(cost(bundle)) for bundle in quantities[begin : begin + size].copy()])
        except Exception as fault:
            raise InputError(f"it raised {fault!r}", "Make it give one number for one bundle.", key=key) from fault
        if not (fine := np.abs(values) <= LARGEST).all():
            cause = f"it gives {values[np.argmin(fine)]} for the bundle of row {rows[begin + np.argmin(fine)]}"
            raise InputError(cause, "Make it finite at every chosen bundle.", key=key)
        own = values[numbers[t]]
        try:
            with np.errstate(all="ignore"):
                spend[t] = own - float(cost(np.zeros(quantities.shape[1])))
        except (ArithmeticError, ValueError):  # such as log 0
            spend[t] = np.nan
        if spend[t] <= 0:
            raise InputError("the choice costs no more than nothing does", "Make it rise with the goods.", key=key)
        if spend[t] <= LARGEST and (own - values).max() > spend[t] * WEAK:
            raise InputError("a chosen bundle costs less than nothing does", "Make it rise with the goods.", key=key)
        if not spend[t] <= LARGEST:
            spend[t] = -(np.abs(values).max() or 1.0)
        table[t, :size] += (values - own) / abs(spend[t])
    return Budgets(table, numbers[:, None].astype(float), spend, quantities, True)
