"""Reading files within the limits, and writing them atomically."""

import gzip
import io
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

from optdeceive.core import limits
from optdeceive.core.errors import InputError, suggestion

PathLike: TypeAlias = str | os.PathLike[str]
Writer: TypeAlias = Callable[[Path], object]


_folder: ContextVar[Path] = ContextVar("folder", default=Path())
_records: ContextVar[tuple[list[Path], ...]] = ContextVar("records", default=())


@contextmanager
def reading_from(folder: Path) -> Iterator[None]:
    """Resolve relative paths against this folder."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


@contextmanager
def files_read() -> Iterator[list[Path]]:
    """Collect the paths of the inputs that are located meanwhile."""
    files: list[Path] = []
    token = _records.set((*_records.get(), files))
    try:
        yield files
    finally:
        _records.reset(token)


def placed(name: PathLike) -> Path:
    """A path in an instance, which is relative to the instance file."""
    return _folder.get() / name


def anchored(given: Any) -> Any:
    """A path, or a mapping with paths among its values, that still holds once the instance has been read."""
    if isinstance(given, dict):
        return {key: anchored(part) if isinstance(part, str | os.PathLike) else part for key, part in given.items()}
    return placed(given).absolute() if isinstance(given, str | os.PathLike) else given


def locate(name: PathLike) -> Path:
    """The path of an input, which is noted so that no output replaces it."""
    path = placed(name)
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes an over-long name in its stride
        if os.path.exists(path):  # noqa: PTH110
            raise InputError("this is not a regular file", "Give the path of a file.", file=path)
        neighbours = sorted(near.name for near in path.parent.glob("*.*")) if path.parent.is_dir() else []
        remedy = suggestion(path.name, neighbours) if neighbours else "Check the path."
        raise InputError("there is no such file", remedy, file=path)
    for files in _records.get():
        files.append(path.resolve())
    return path


def extension(path: PathLike) -> str:
    """The file's type: its last suffix in lower case, not counting `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


@contextmanager
def reported(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about a file into an InputError."""
    damage: tuple[type[Exception], ...] = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, *faults)
    try:
        yield
    except InputError:
        raise
    except damage as fault:
        cause = f"the file is truncated, damaged or of another type ({fault})"
        raise InputError(cause, "Save or copy it again.", file=path) from None
    except OSError as fault:
        raise InputError(f"the file cannot be read ({fault.strerror})", "Check its permissions.", file=path) from None


def _unpacked_limit(path: Path) -> int:
    return min(limits.FILE_BYTES, max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * path.stat().st_size))


def _too_packed(path: Path) -> InputError:
    cause = f"the file unpacks to more than the limit of {_unpacked_limit(path):,} bytes for its size"
    return InputError(cause, "If it is genuine, save it without compression.", file=path)


def read_bytes(path: Path, limit: int = limits.FILE_BYTES) -> bytes:
    with reported(path):
        limits.require_within(path.stat().st_size, limit, "bytes", "Move bulk data into a table, or split it.", path)
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        unpacked, most = io.BytesIO(), min(limit, _unpacked_limit(path))
        with gzip.open(path) as stream:
            while unpacked.write(stream.read(2**22)):
                if unpacked.tell() > most:
                    raise _too_packed(path)
        return unpacked.getvalue()


def read_utf8(path: Path, limit: int = limits.FILE_BYTES) -> bytes:
    """A text file's content as UTF-8, without a byte-order mark."""
    if (content := read_bytes(path, limit)).isascii():  # spares a large table two copies
        return content
    from charset_normalizer import from_bytes

    matches = from_bytes(content, steps=1, threshold=math.inf, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # Its statistics can prefer Windows-1252 for symbols such as →, but text is not valid UTF-8 by accident.
    text = max(matches, key=lambda match: "utf_8" in match.could_be_from_charset, default=None)
    if text is None:
        raise InputError("this is not a text file", "Save it as UTF-8.", file=path)
    return str(text).encode()


def open_archive(path: Path) -> zipfile.ZipFile:
    """Open a zip container, such as .npz or .xlsx, unless it is a bomb."""
    with reported(path):
        archive = zipfile.ZipFile(path)
    if sum(member.file_size for member in archive.infolist()) > _unpacked_limit(path):
        archive.close()
        raise _too_packed(path)
    return archive


def require_free(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, under any name, or that is not a plain file."""
    sources = [source for source in inputs if source.exists()]
    for target in filter(Path.exists, targets):
        if any(map(target.samefile, sources)):
            raise InputError("this output would replace an input", "Choose another name or folder.", file=target)
        if not target.is_file():
            raise InputError("this output exists, and is not a regular file", "Choose another name.", file=target)


def require_new(paths: Iterable[Path]) -> None:
    for path in filter(Path.exists, paths):
        raise InputError("this file exists already", "Delete it, or name another folder.", file=path)


def write_atomically(writers: Mapping[Path, Writer], inputs: Iterable[Path] = (), mode: int = 0o666) -> None:
    """Write every file under a temporary name, and only then move them into place, in order."""
    drafts: dict[Path, Path] = {}
    target = Path()
    try:
        require_free(writers, inputs)
        for target, write in writers.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".{os.urandom(6).hex()}{target.suffix.lower()}")
            drafts[target].touch(mode & target.stat().st_mode if target.exists() else mode, exist_ok=False)
            write(drafts[target])
        for target, draft in drafts.items():
            draft.replace(target)
    except OSError as fault:
        raise InputError(f"this cannot be written ({fault.strerror})", "Choose another place.", file=target) from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
