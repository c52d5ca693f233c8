"""Numbers and tables for a terminal."""

from collections.abc import Sequence

from optdeceive.core.errors import printable


def number(value: float | None, digits: int = 7) -> str:
    return "-" if value is None else f"{value + 0.0:.{digits}g}"


def note(**figures: float | None) -> str:
    known = [f"{name} {number(value)}" for name, value in figures.items() if value is not None]
    return f"  ({', '.join(known)})" if known else ""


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
