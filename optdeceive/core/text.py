"""Numbers and tables for a terminal."""

import math
from collections.abc import Sequence

from optdeceive.core.errors import printable, quoted


def number(value: float | None, digits: int = 7) -> str:
    return "-" if value is None else f"{value + 0.0:.{digits}g}"


def note(**figures: float | None) -> str:
    known = [f"{name} {number(value)}" for name, value in figures.items() if value is not None]
    return f"  ({', '.join(known)})" if known else ""


def estimate(value: float, interval: Sequence[float]) -> str:
    """With about two digits of the interval's width."""
    width, size = interval[1] - interval[0], max(map(abs, interval))
    digits = min(2 + math.ceil(math.log10(size / width)), 7) if width > 0 else 7
    return f"{number(value, digits)}  [{number(interval[0], digits)}, {number(interval[1], digits)}]"


def shown(value: object) -> str:
    """Any figure of a result, with the digits that tell it from a nearly equal one."""
    if isinstance(value, float):
        return number(value, 10)
    if isinstance(value, list) and len(value) <= 4:
        return f"[{', '.join(map(shown, value))}]"
    return repr(str(value)) if isinstance(value, str) else quoted(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short(label: str) -> str:
    """A label for a plot."""
    return printable(label if len(label) <= 24 else label[:23] + "…")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines whose cells stand in columns."""
    cells = [[printable(cell).replace("\n", r"\n") for cell in row] for row in rows]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
