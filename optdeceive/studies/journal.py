"""A study's record on disk: a line for each finished run, and the hash of each table or page that it wrote."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import orjson

from optdeceive.core.errors import InputError
from optdeceive.io.files import Writer, read_utf8, reported, write_atomically
from optdeceive.io.results import sha256
from optdeceive.studies.runs import Row

TEXTS = "key", "instance", "kind", "method", "solver", "outcome"


def _is_row(row: Row) -> bool:
    timed = row.get("outcome") != "solved" or (isinstance(row.get("seconds"), Real) and row["seconds"] > 0)
    nested = all(isinstance(row.get(name, {}), dict) for name in ("checks", "versions"))
    return timed and nested and all(isinstance(row.get(name), str) for name in TEXTS)


class Journal:
    def __init__(self, path: Path) -> None:
        """A line that an interruption cut short is left out, and so is run again."""
        self.path, self.rows, self.written = path, dict[str, Row](), set[str]()
        for number, line in enumerate(read_utf8(path).splitlines() if path.exists() else (), 1):
            with suppress(orjson.JSONDecodeError):
                entry = orjson.loads(line)
                row = (
                    {name: part for name, part in entry.items() if part is not None} if isinstance(entry, dict) else {}
                )
                if "wrote" in row:
                    self.written.add(str(row["wrote"]))
                elif _is_row(row):
                    self.rows[row["key"]] = row
                else:
                    remedy = "Delete the line, or name another folder."
                    raise InputError("this is not the journal of a study", remedy, file=path, place=f"line {number}")

    def append(self, entry: Mapping[str, Any]) -> None:
        with reported(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as stream:
                stream.write(b"\n" + orjson.dumps(entry))

    def require_own(self, paths: Iterable[Path]) -> None:
        for path in filter(Path.exists, paths):
            if not path.is_file() or sha256(path) not in self.written:
                cause = "this file exists already, and is not as the study wrote it"
                raise InputError(cause, "Move it, or name another folder.", file=path)

    def write(self, writers: Mapping[Path, Writer]) -> None:
        def noted(write: Writer, draft: Path) -> None:
            write(draft)
            self.append({"wrote": sha256(draft)})

        write_atomically({path: partial(noted, write) for path, write in writers.items()})
