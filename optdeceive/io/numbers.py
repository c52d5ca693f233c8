"""Numbers as people type them: decimal commas, thousands separators and percentages."""

import math
import re
from collections.abc import Iterable
from unicodedata import normalize

from optdeceive.core.errors import InputError, quoted

OTHER = {".": ",", ",": "."}
SPELLINGS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([ '’{other}]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, other in OTHER.items()
}


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that can explain it."""
    text = normalize("NFKC", cell).strip().replace("−", "-")
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    if text.startswith("(") and text.endswith(")"):  # accountants' negative numbers
        text = "-" + text[1:-1]
    return {
        mark: float(re.sub(f"[ '’{OTHER[mark]}]", "", text).replace(",", ".")) / divisor
        for mark, spelling in SPELLINGS.items()
        if spelling.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove to be in use. `1,234` proves nothing, and `0,25` a comma."""
    readings = (_readings(cell) for cell in cells if "," in cell or "." in cell)
    return {next(iter(reading)) for reading in readings if len(reading) == 1}


def parse_number(cell: str, mark: str | None) -> float:
    """A finite number. `mark` is the table's decimal mark, if known, and settles cells such as `1,234`."""
    readings = _readings(cell)
    values = set(readings.values())
    if len(values) > 1:
        if mark is None:
            cause = f"{quoted(cell)} could mean {min(values):g} or {max(values):g}"
            raise InputError(cause, "Write it without a thousands separator, or with another decimal place.")
        return readings[mark]
    if not values or not math.isfinite(value := values.pop()):
        cause = f"{quoted(cell)} is not a finite number" if cell.strip() else "the cell is empty"
        raise InputError(cause, "Enter a number.")
    return value
