"""The free-form tokens of Cassandra's formats, and of .dpomdp."""

import math
import re
from bisect import bisect_right
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError, quoted
from optdeceive.io.files import read_utf8

RUN = 16  # fewer entries of one layout are read faster one by one


class Tokens:
    """Words and colons without the comments, read from left to right. Past the end, every token is empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = re.sub(r"#[^\r\n]*", "", read_utf8(path).decode()).replace(":", " : ")
        lines = [line.split() for line in text.splitlines()]
        self.words = list(chain.from_iterable(lines))
        self.line_ends = list(accumulate(map(len, lines)))
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        at = self.position + ahead
        return self.words[at] if at < len(self.words) else ""

    def take(self, wanted: str) -> str:
        if not (word := self.peek()):
            raise self.error(f"the file ends where {wanted} should follow", "Check that it is complete.")
        self.position += 1
        return word

    def skip(self, word: str) -> bool:
        """Take the next token if it is this keyword."""
        found = self.peek().lower() == word
        self.position += found
        return found

    def number(self) -> float:
        word = self.take("a number")
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            if self.peek() == ":":
                self.position -= 1
                raise self.error("the entry has too few fields or numbers", "Complete it.")
            raise self.error(f"{quoted(word)} stands where a finite number should", "Correct or complete the entry.")
        return value

    def numbers(self, count: int) -> Floats:
        return np.array([self.number() for _ in range(count)])

    def repeats(self, begin: int) -> list[list[str]]:
        """The entries that follow with the same first word and colons as the one since `begin`, as columns of words."""
        words, width, count, step = self.words, self.position - begin, 0, RUN
        frame = [at for at in range(width) if not at or words[begin + at] == ":"]
        while step and (at := self.position + count * width):
            alike = at + step * width <= len(words) and all(
                words[at + place : at + step * width : width].count(words[begin + place]) == step for place in frame
            )
            count, step = (count + step, 2 * step) if alike else (count, step // 2 * (step > RUN))
        return [words[self.position + place : self.position + count * width : width] for place in range(width)]

    def rest_of_line(self, most: int) -> list[str]:
        """Up to this many tokens, from the next one to the end of its line."""
        end = self.line_ends[min(bisect_right(self.line_ends, self.position), len(self.line_ends) - 1)]
        return self.words[self.position : min(end, self.position + most)]

    @property
    def line(self) -> int:
        """The line of the token taken last."""
        return bisect_right(self.line_ends, self.position - 1) + 1

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(cause, remedy, file=self.path, place=f"line {self.line}")
