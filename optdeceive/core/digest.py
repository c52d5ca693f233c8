"""Digests of a result's fields. They show accidental edits, and are no signature: anyone can compute them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

RUN_FIELDS = ("revision", "message", "remark", "method", "solver", "backend", "checks", "seed")
"""The account of the run, which no check can recompute, or not to the last digit.

`seconds` and `versions` have no digest, so that two runs from one seed differ in those fields alone.
"""

FIGURE_FIELDS = ("status", "objective", "bound", "metrics", "intervals")
"""The check recomputes these, until a later release changes its rules."""

PART = "solution."


def digests(record: Mapping[str, Any], trusted_parts: Iterable[str]) -> dict[str, str]:
    """One for each field, and each trusted part of the solution, so that an edit can be named."""
    parts = [f"{PART}{name}" for name in trusted_parts if name in record["solution"]]
    return {name: _digest(record, name) for name in (*RUN_FIELDS, *FIGURE_FIELDS, *parts)}


def has_digests(record: Mapping[str, Any]) -> bool:
    """Whether it was saved with them. They came in together with `revision`, so deleting them is an edit too."""
    return "digests" in record or "revision" in record


def edits(record: Mapping[str, Any], fields: Iterable[str]) -> list[str]:
    """A line for each of these fields, and each trusted part, that is not as it was saved."""
    if not has_digests(record):
        return []
    saved = record.get("digests")
    if not isinstance(saved, Mapping):
        return ["the result's digests have been removed"]
    parts = [name for name in saved if name.startswith(PART) and isinstance(record.get("solution"), Mapping)]
    changed = [name for name in (*fields, *parts) if saved.get(name) != _digest(record, name)]
    return [f"{name} has been edited since the result was saved" for name in changed]


def _digest(record: Mapping[str, Any], name: str) -> str:
    """The same after another program has sorted the keys, or has written 1.0 as 1 or -0.0 as 0."""
    value = record["solution"].get(name.removeprefix(PART)) if name.startswith(PART) else record.get(name)
    text = orjson.dumps(value, default=_plain, option=orjson.OPT_NON_STR_KEYS)
    normal = json.loads(text, parse_int=_number, parse_float=_number)
    return hashlib.blake2b(json.dumps(normal, sort_keys=True).encode(), digest_size=4).hexdigest()


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _number(text: str) -> float:
    return float(text) + 0.0
