"""Counter-based noise: a draw depends only on its seed, stream, rollout and step, so any path can be replayed."""

import math
from collections.abc import Sequence
from typing import Any

from optdeceive.dynamics.compiler.elementary import Elementary, fma
from optdeceive.dynamics.compiler.graph import BITS, REAL, WIDE, Node, apply

WORD = 2**32 - 1
DRAWS = 4  # from one counter
MULTIPLIERS, KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def philox(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    """Philox4x32-10 (Salmon and others, 2011). Only the low 32 bits of each word count."""
    a, b, c, d = counter
    for turn in range(10):
        first, second = (a & WORD) * MULTIPLIERS[0], (c & WORD) * MULTIPLIERS[1]
        keys = [word + (turn * step & WORD) for word, step in zip(key, KEY_STEPS, strict=True)]
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second, (first >> 32) ^ d ^ keys[1], first
    return [word & WORD for word in (a, b, c, d)]


def draws(functions: Elementary, normal: bool) -> list[Node]:
    """Standard normal numbers, or uniform ones strictly between 0 and 1."""
    rollout, call, stream, seed = (Node("input", WIDE, detail=(name, 0)) for name in ("id", "call", "stream", "seed"))
    words = [word.cast("narrow", BITS) for word in philox([rollout, call, stream, stream >> 32], [seed, seed >> 32])]
    if not normal:
        kept = min(functions.digits, 31)
        return [_fraction(word >> (32 - kept), kept) for word in words]
    found = []
    for size, angle in (words[:2], words[2:]):  # Box and Muller's pairs
        rest, twos = functions.split_log(_fraction(size >> 1, 31))
        radius = apply("sqrt", fma(twos, -2 * math.log(2), -2 * rest))
        turned = functions.turned(fma((angle >> 2).cast("float", REAL), math.pi / 2**31, -math.pi / 4), angle)
        found += [radius * value for value in turned]
    return found


def _fraction(word: Node, width: int) -> Node:
    return fma(word.cast("float", REAL), 2.0**-width, 2.0 ** -(width + 1))
