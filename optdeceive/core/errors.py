"""The errors that optdeceive raises, and the wording that they share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import Any

Key = tuple[str | int, ...]
OUT_OF_TIME = "The time limit passed, and this is the best answer so far."


class OptdeceiveError(Exception):
    """The base of all our errors."""


class InputError(OptdeceiveError, ValueError):
    """Bad input. The message names the file, the place, the cause and the remedy."""

    def __init__(self, cause: str, remedy: str = "", *, file: object = None, place: str = "", key: Key = ()) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy
        self.file, self.place, self.key = file, place, key

    def __str__(self) -> str:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key).lstrip(".")
        where = ", ".join(str(part) for part in (self.file, self.place, key) if part)
        return f"{where}{': ' if where else ''}{self.cause}. {self.remedy}".strip()


class NoAnswer(OptdeceiveError):
    """Nothing meets the request. `solve` turns this into a result with the given status."""

    def __init__(self, status: str, message: str, metrics: dict[str, Any] | None = None) -> None:
        super().__init__(status, message)
        self.status, self.message, self.metrics = status, message, metrics or {}

    def __str__(self) -> str:
        return self.message


class OutOfTime(NoAnswer):
    """The time limit passed. A method that holds an answer catches this and returns it."""

    def __init__(self, status: str = "failed", message: str = "The time limit passed before the solve ended."):
        super().__init__(status, message)


class CheckFailed(OptdeceiveError):
    """An answer, or its certificate, does not stand up to the check."""


@contextmanager
def under(key: str) -> Iterator[None]:
    """Blame this key for any InputError that names no file."""
    try:
        yield
    except InputError as error:
        error.key = () if error.file else (key, *error.key)
        raise


def quoted(value: object) -> str:
    """A user's value for a message: on one line, and not too long."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(names: Sequence[object], most: int = 6) -> str:
    """The first few names, and a count of the rest."""
    shown = ", ".join(map(quoted, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def suggestion(name: object, known: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest known one, or else the choices."""
    choices = list(islice(known, 20_000))  # comparing with more would take seconds
    folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(str(name).casefold()[:200], folded, n=1):
        return f"Did you mean {quoted(folded[near[0]])}?"
    return f"Choose from {listed(choices, 12)}." if choices else "There are none to choose from."


def refuse_parameters(others: Iterable[str], remedy: str) -> None:
    for key in others:
        raise InputError(f"the program has no parameter {quoted(key)}", remedy)


def printable(text: str) -> str:
    """Text for a terminal, with control characters spelt out."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
