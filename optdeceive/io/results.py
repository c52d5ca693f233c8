"""Results on disk: result.json, the tables beside it, and plots."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from optdeceive.core.errors import CheckFailed, InputError, quoted
from optdeceive.core.labels import LabelledArray
from optdeceive.core.result import FORMAT, Result
from optdeceive.io.files import PathLike, Writer, locate, read_utf8, reported, require_free, write_atomically
from optdeceive.io.saved_tables import SavedTable
from optdeceive.io.tables import read_arrays, write_arrays, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INLINE_ROWS = 100_000
RESULT_FILE = "result.json"
PARTS = ("solution", "certificate")


def to_json(data: Any) -> bytes:
    return orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _rows(part: Any) -> int:
    """The last of several axes holds the columns."""
    return len(part) * (part.shape[1] if getattr(part, "ndim", 1) == 3 else 1)


def require_room(folder: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Refuse a folder in which these tables would replace an input, or any file that no earlier result wrote."""
    if folder.exists() and not folder.is_dir():
        raise InputError("this is not a folder", "Choose another name.", file=folder)
    targets = [folder / name for name in names]
    require_free([*targets, folder / RESULT_FILE], inputs)
    for target in set(filter(Path.exists, targets)) - set(listed_files(folder / RESULT_FILE)):
        raise InputError(
            "this file is in the way, and is not from an earlier result",
            "Move it, or choose another folder.",
            file=target,
        )


def save_result(result: Result, folder: PathLike) -> Path:
    """Write result.json and the answer's tables into a folder, and return the path of result.json."""
    folder = Path(folder)
    inputs = result.inputs
    parts = {**result.certificate, **result.solution}
    arrays = {name: part for name, part in parts.items() if isinstance(part, LabelledArray | np.ndarray)}
    large = {name: part for name, part in arrays.items() if _rows(part) > INLINE_ROWS}
    references: dict[str, dict[str, Any]] = {}

    def write_large(name: str, path: Path) -> None:
        write_arrays(getattr(large[name], "columns", {name: large[name]}), path)
        references[name] = {"file": f"{name}.npz", "rows": _rows(large[name]), "sha256": sha256(path)}

    tables = result.tables()
    writers: dict[Path, Writer] = {folder / f"{name}.npz": partial(write_large, name) for name in large}
    writers |= {folder / f"{name}.csv": partial(write_csv, tables[name]) for name in tables if name not in large}
    files = {"files": [path.name for path in writers]}
    require_room(folder, files["files"], inputs)
    outdated = [
        path for path in listed_files(folder / RESULT_FILE) if path not in writers and path.resolve() not in inputs
    ]
    writers[folder / RESULT_FILE] = lambda path: path.write_bytes(to_json(files | result.to_dict(references.get)))
    write_atomically(writers, inputs)
    for path in outdated:  # an old policy must not pass for this result's
        path.unlink(missing_ok=True)
    return folder / RESULT_FILE


def listed_files(result: Path) -> list[Path]:
    """The tables that were saved with a result. It lists them first, so only its head is read."""
    if not result.is_file():
        return []
    with reported(result), result.open("rb") as stream:
        listing = re.match(rb'\{\s*"files": \[[^\]]*\]', stream.read(4096))
    names = re.findall(rb'"(\w+\.(?:csv|npz))"', listing[0] if listing else b"")
    return [result.with_name(name.decode()) for name in names]


def listed_tables(record: Mapping[str, Any]) -> list[str]:
    """The names of the tables that were saved beside a result as CSV."""
    files = record.get("files")
    matches = [re.fullmatch(r"(\w+)\.csv", str(name)) for name in files] if isinstance(files, list) else []
    return [match[1] for match in matches if match]


def read_tables(record: Mapping[str, Any], folder: Path) -> dict[str, SavedTable]:
    """Those of a result's CSV files that are still there."""
    paths = {name: folder / f"{name}.csv" for name in listed_tables(record)}
    return {name: SavedTable(path) for name, path in paths.items() if path.is_file()}


def _refuse(edit: str) -> None:
    raise CheckFailed(edit)


def read_result(name: PathLike, on_edit: Callable[[str], None] = _refuse) -> dict[str, Any]:
    """A saved result as data, with the columns of its npz files in place. `on_edit` is told of each that changed."""
    path = locate(name)
    if (saved := _parse(path)).get("format") != FORMAT:
        cause = f"the result has format {quoted(saved.get('format'))}, and this release reads format {FORMAT}"
        raise InputError(cause, "Give a result.json from `optdeceive solve`, or upgrade optdeceive.", file=path)
    for part in (saved[part] for part in PARTS if isinstance(saved.get(part), dict)):
        for key, value in part.items():
            if isinstance(value, dict) and isinstance(value.get("sha256"), str):
                table = locate(path.with_name(Path(str(value.get("file"))).name or "-"))
                if sha256(table) != value["sha256"]:
                    on_edit(f"{table.name} has changed since the result was saved")
                columns = read_arrays(table)
                part[key] = columns[key] if list(columns) == [key] else columns
    return saved


def _parse(path: Path) -> dict[str, Any]:
    with reported(path, orjson.JSONDecodeError):
        saved = orjson.loads(read_utf8(path))
    return saved if isinstance(saved, dict) else {}


def require_plot_format(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("this is not a type of plot", "End the name in .png, .svg or .pdf.", file=path)


def save_plot(plot: "Callable[[Figure], Figure]", path: Path, inputs: Iterable[Path]) -> None:
    from matplotlib.figure import Figure

    require_plot_format(path)
    write_atomically({path: partial(plot(Figure()).savefig, dpi=120)}, inputs)
