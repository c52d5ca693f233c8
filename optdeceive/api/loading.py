"""From an instance file, or a bare model file, to a problem."""

import runpy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from optdeceive.api.kinds import KINDS, Kind, find_kind
from optdeceive.core.errors import InputError, Key, listed, quoted, suggestion
from optdeceive.core.problem import Origin, Problem
from optdeceive.io.documents import Document, read_document
from optdeceive.io.files import PathLike, extension, files_read, locate, reading_from

INSTANCE_FORMAT = 1
INSTANCE_EXTENSIONS = (".yaml", ".yml", ".json")
LIMITS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
BARE = {"mdp": "file", "simulator": "name"}  # what a lone text stands for


def load(file: PathLike, overrides: Mapping[str, Any] | None = None, model: PathLike | None = None) -> Problem:
    """Read and validate an instance. `overrides` maps dotted keys to values; `model` supplies `{python: NAME}`."""
    overrides = dict(overrides or {})
    with files_read() as files:
        path = locate(file)
        names = run_model(locate(model)) if model else None
        document = _document(path, overrides)
        with blamed_on(path, document), reading_from(path.parent):
            data = deepcopy(document.data)
            kind = find_kind(overrides.get("kind", data.pop("kind", None)))
            _require_format(data)
            for key, value in overrides.items():
                if key != "kind":
                    overridden = _override(data, kind, key, deepcopy(value))
                    document.forget(overridden, "--set")
            problem = kind.problem(**_resolve(data, names, ()))
    problem._origin = Origin((*files, *problem.origin.files), overrides)
    return problem


@contextmanager
def blamed_on(path: Path, document: Document | None = None) -> Iterator[None]:
    """Name this file in any InputError that names no other."""
    try:
        yield
    except InputError as error:
        if not error.file:
            error.file, error.place = path, error.place or (document.place(error.key) if document else "")
        raise


def _document(path: Path, overrides: Mapping[str, Any]) -> Document:
    """A bare model file is for the kind that the overrides name, or else for the first that reads its type."""
    for kind in sorted(KINDS.values(), key=lambda kind: kind.name != str(overrides.get("kind")).lower()):
        if extension(path) in kind.model_extensions:
            return Document({"kind": kind.name, kind.model_key: path.name})
    if extension(path) not in INSTANCE_EXTENSIONS:
        known = [*INSTANCE_EXTENSIONS, *sorted({end for kind in KINDS.values() for end in kind.model_extensions})]
        raise InputError("this is not a type of instance or model", f"Give one of {listed(known, 20)}.", file=path)
    document = read_document(path)
    if not isinstance(document.data, dict):
        raise InputError("the file holds no keys and values", "Start from `optdeceive new KIND`.", file=path)
    return document


def _require_format(data: dict[str, Any]) -> None:
    data.pop("$schema", None)
    if (version := data.pop("format", INSTANCE_FORMAT)) not in (INSTANCE_FORMAT, str(INSTANCE_FORMAT)):
        cause = f"this release reads format {INSTANCE_FORMAT}, not {quoted(version)}"
        raise InputError(cause, "Upgrade optdeceive, or correct it.", key=("format",))


def _override(data: dict[str, Any], kind: Kind, dotted: str, value: Any) -> Key:
    """Set a key, and return its path. One of several exclusive keys replaces the others."""
    parts = kind.problem.shorthands.get(dotted, dotted).split(".")
    if parts[0] in kind.problem.one_of and value is not None:
        for other in set(kind.problem.one_of) - {parts[0]}:
            data.pop(other, None)
    if parts[0] in BARE and len(parts) > 1 and isinstance(data.get(parts[0]), str):
        data[parts[0]] = {BARE[parts[0]]: data[parts[0]]}
    node: Any = data
    path: Key = ()
    for depth, part in enumerate(parts, 1):
        if isinstance(node, list) and part.isdecimal() and int(part[:18]) < len(node):
            path += (int(part),)
        elif isinstance(node, dict) and (list(node) != ["python"] or part == "python"):
            path += (part,)
            node.setdefault(part, {})
        else:
            remedy = "Use the positions of a list, counted from 0, and the keys of a mapping, not of a Python object."
            raise InputError(f"{quoted(dotted)} cannot be set, as {quoted(part)} is not there", remedy, place="--set")
        if depth == len(parts):
            node[path[-1]] = value
        node = node[path[-1]]
    return path


def run_model(path: Path) -> Mapping[str, Any]:
    """It can import its neighbours, as a script can, also later from inside a function."""
    sys.path[:] = dict.fromkeys([str(path.resolve().parent), *sys.path])
    try:
        return runpy.run_path(str(path), run_name="model")
    except Exception as fault:
        from traceback import extract_tb

        lines = [frame.lineno for frame in extract_tb(fault.__traceback__) if frame.filename == str(path)]
        place = f"line {lines[-1]}" if lines else ""
        raise InputError(f"it raised {fault!r}", "Correct the file.", file=path, place=place) from fault


def _resolve(node: Any, names: Mapping[str, Any] | None, key: Key) -> Any:
    """Replace each `{python: NAME}` by the object of that name in the model file."""
    if isinstance(node, list):
        return [_resolve(item, names, (*key, position)) for position, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if list(node) != ["python"] or not isinstance(name := node["python"], str):
        return {part: _resolve(value, names, (*key, part)) for part, value in node.items()}
    if names is None:
        raise InputError(f"{quoted(name)} is a Python object", "Name the file that defines it with --load.", key=key)
    if name not in names:
        raise InputError(f"the loaded file defines no {quoted(name)}", suggestion(name, names), key=key)
    return names[name]


def _with_limits(node: Any) -> Any:
    """Behind a validator, pydantic leaves a number's limits under its own names."""
    if isinstance(node, dict):
        return {LIMITS.get(key, key): _with_limits(part) for key, part in node.items()}
    return list(map(_with_limits, node)) if isinstance(node, list) else node


def schema(kind: str | None = None) -> dict[str, Any]:
    """The JSON Schema of one kind's instance files, or of all."""
    schemas, shared = [], dict[str, Any]()
    for chosen in [find_kind(kind)] if kind else KINDS.values():
        own = _with_limits(chosen.problem.model_json_schema())
        shared |= own.pop("$defs", {})
        header = {"kind": {"const": chosen.name}, "format": {"const": INSTANCE_FORMAT}, "$schema": {"type": "string"}}
        schemas.append(own | {"properties": header | own["properties"], "required": ["kind", *own.get("required", [])]})
    body = schemas[0] if len(schemas) == 1 else {"oneOf": schemas}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **body, "$defs": shared}
