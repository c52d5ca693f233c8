"""Instances × methods × solvers × repeats, with a journal from which an interrupted study resumes."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import distributions
from itertools import product
from pathlib import Path
from typing import Any

import orjson

from optdeceive.api.kinds import KINDS
from optdeceive.api.loading import load, run_model
from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.result import LIBRARIES
from optdeceive.io.files import PathLike, files_read, locate, read_utf8, reported, require_new, write_atomically
from optdeceive.io.tables import write_csv
from optdeceive.jobs import pools
from optdeceive.program.solvers import find_solver, installed_solvers
from optdeceive.studies.runs import STRUCTURED, Instance, Row, Run, is_row
from optdeceive.studies.study import Study

JOURNAL, TABLE, PAGE = "runs.jsonl", "runs.csv", "report.html"


def _names(given: Iterable[str] | str | None) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in ([given] if isinstance(given, str) else given or ())))


def _model_files(model: PathLike | None) -> tuple[Path, ...]:
    """The model file, which is run for its solvers, and the modules and packages beside it that it imports."""
    if model is None:
        return ()
    run_model(path := locate(model).resolve())
    imported = {Path(file): name for name, own in list(sys.modules.items()) if (file := getattr(own, "__file__", None))}
    return path, *sorted(
        file
        for file, name in imported.items()
        if file.is_relative_to(path.parent)
        and file.relative_to(path.parent).parts[0].partition(".")[0] == name.partition(".")[0]
    )


@cache
def _releases() -> bytes:
    """Of the installed libraries and solvers, so that an upgrade outdates the journal."""
    names = *LIBRARIES, "pounce-solver", "pyscipopt"
    return orjson.dumps([[found.version for found in distributions(name=name)][:1] for name in names])


def _instance(
    file: PathLike, overrides: Mapping[str, Any], code: tuple[Path, ...]
) -> tuple[Instance, dict[Path, bytes], str]:
    """Also the files that it reads, and its default method or else why it does not load."""
    model, kind, began = code[0] if code else None, None, time.perf_counter()
    with files_read() as read:
        try:
            problem = load(file, overrides, model)
            kind, found = problem.kind, problem.methods[0]
        except InputError as error:
            found = str(error)
    contents = {path: path.read_bytes() for path in (*read, *code) if kind}
    parts = (hashlib.sha256(content).digest() for content in (_releases(), *contents.values()))
    digest = hashlib.sha256(b"".join(parts)).hexdigest()
    return (
        Instance(str(file), kind, Path(file).resolve(), model, overrides, digest, time.perf_counter() - began),
        contents,
        found,
    )


def _read_journal(path: Path) -> dict[str, Row]:
    """A line that an interruption cut short is run again."""
    rows = {}
    for line in read_utf8(path).splitlines() if path.exists() else ():
        with suppress(orjson.JSONDecodeError):
            if not is_row(row := orjson.loads(line)):
                raise InputError("this is not the journal of a study", "Name another folder.", file=path)
            rows[row["key"]] = row
    return rows


def compare(
    files: Sequence[PathLike] | PathLike,
    out: PathLike,
    solvers: Iterable[str] | str | None = None,
    methods: Iterable[str] | str | None = None,
    options: Mapping[str, Any] | None = None,
    time_limit: float = 60.0,
    memory_limit: float = 4.0,
    repeats: int = 1,
    jobs: int = 1,
    scheduler: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    model: PathLike | None = None,
    progress: Callable[[str], None] | None = None,
) -> Study:
    """Run what the journal in `out` lacks, and write the table and the page there.

    The solver `structured` stands for none. Solvers of your own must be registered in the `model` file.
    """
    if not (
        0 < time_limit < 1e9 and 0 < memory_limit < 1e9 and all(isinstance(n, int) and n > 0 for n in (repeats, jobs))
    ):
        raise InputError("a limit is not positive and finite, or the repeats or jobs are no count", "Correct it.")
    folder, code, methods = Path(out), _model_files(model), _names(methods)
    solvers = _names(solvers) or [STRUCTURED, *installed_solvers()]
    for name in set(solvers) - {STRUCTURED}:
        find_solver(name)
    for name in set(methods) - (known := {method: None for kind in KINDS.values() for method in kind.methods}).keys():
        raise InputError(f"no kind has the method {quoted(name)}", suggestion(name, known))
    if not (folder / JOURNAL).exists():
        require_new([folder / TABLE, folder / PAGE])
    earlier, rows, runs = _read_journal(folder / JOURNAL), dict[str, Row](), list[Run]()
    given = [files] if isinstance(files, str | os.PathLike) else files
    for file in {Path(own).resolve(): own for own in given}.values():
        instance, contents, found = _instance(file, overrides or {}, code)
        for method, solver, repeat in product(methods or [found if instance.kind else ""], solvers, range(repeats)):
            run = Run(instance, method, solver, repeat, options or {}, float(time_limit), float(memory_limit))
            row = run.row("bad input", message=found)
            rows[row["key"]] = earlier.get(row["key"], row) if instance.kind else row
            if instance.kind and row["key"] not in earlier:
                runs.append(replace(run, contents=contents) if scheduler else run)
    with reported(folder):
        folder.mkdir(parents=True, exist_ok=True)
        journal = (folder / JOURNAL).open("ab", buffering=0)
    with journal:
        for done, row in enumerate(pools.on_cluster(runs, scheduler) if scheduler else pools.locally(runs, jobs), 1):
            journal.write(b"\n" + orjson.dumps(row))
            rows[row["key"]] = row
            if progress:
                progress(f"{done:,} of {len(runs):,} runs")
    study = Study(list(rows.values()), time_limit, len(rows.keys() & earlier), len(earlier.keys() - rows.keys()))
    page = study.html().encode()
    write_atomically(
        {folder / TABLE: partial(write_csv, study.columns), folder / PAGE: lambda path: path.write_bytes(page)}
    )
    return study
