"""Instances × methods × solvers × repeats, with a journal from which an interrupted study resumes."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import distributions
from itertools import product
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

import orjson

from optdeceive.api.kinds import KINDS
from optdeceive.api.loading import load, run_model
from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.result import LIBRARIES
from optdeceive.io.files import PathLike, files_read, locate
from optdeceive.io.tables import write_csv
from optdeceive.jobs import pools
from optdeceive.program import solvers as table
from optdeceive.program.solvers import ALIASES, BUILT_IN, find_solver, installed_solvers
from optdeceive.studies.journal import Journal
from optdeceive.studies.runs import STRUCTURED, Instance, Row, Run
from optdeceive.studies.study import Study

JOURNAL, TABLE, PAGE = "runs.jsonl", "runs.csv", "report.html"


def _names(given: Iterable[str] | str | None) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in ([given] if isinstance(given, str) else given or ())))


def _model_files(model: PathLike | None) -> tuple[Path, ...]:
    """The model file, and the modules and packages beside it that it can import."""
    if model is None:
        return ()
    finder = ModuleFinder([str((path := locate(model).resolve()).parent)])
    finder.run_script(str(path))
    return path, *sorted({Path(file) for own in finder.modules.values() if (file := vars(own)["__file__"])} - {path})


def _solvers(given: Iterable[str] | str | None, model: PathLike | None) -> list[str]:
    """Each run starts a new process, which knows only our solvers and those that the model file registers."""
    before = dict(table.SOLVERS)
    if model is not None:
        run_model(locate(model))
    local = {name for name, own in table.SOLVERS.items() if own is before.get(name) and own is not BUILT_IN.get(name)}
    names = _names(given) or [STRUCTURED, *(name for name in installed_solvers() if name not in local)]
    for name in set(names) - {STRUCTURED}:
        if (found := find_solver(name).name) in local:
            cause = f"the solver {quoted(name)} is registered only in this process"
            raise InputError(cause, "Register it in a file, and give that as `model`.")
        if found != ALIASES.get(name, name):
            remedy = f"Put its program on PATH, or choose from {', '.join(installed_solvers())}."
            raise InputError(f"the solver {quoted(name)} is not installed", remedy)
    return names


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
    folder, solvers, methods = Path(out), _solvers(solvers, model), _names(methods)
    code, journal = _model_files(model), Journal(folder / JOURNAL)
    for name in set(methods) - (known := {method: None for kind in KINDS.values() for method in kind.methods}).keys():
        raise InputError(f"no kind has the method {quoted(name)}", suggestion(name, known))
    journal.require_own([folder / TABLE, folder / PAGE])
    earlier, rows, runs = journal.rows, dict[str, Row](), list[Run]()
    given = [files] if isinstance(files, str | os.PathLike) else files
    for file in {Path(own).resolve(): own for own in given}.values():
        instance, contents, found = _instance(file, overrides or {}, code)
        for method, solver, repeat in product(methods or [found if instance.kind else ""], solvers, range(repeats)):
            run = Run(instance, method, solver, repeat, options or {}, float(time_limit), float(memory_limit))
            row = run.row("bad input", message=found)
            rows[row["key"]] = earlier.get(row["key"], row) if instance.kind else row
            if instance.kind and row["key"] not in earlier:
                runs.append(replace(run, contents=contents) if scheduler else run)
    if not any(row["kind"] for row in rows.values()):
        raise InputError("no instance loads", next((row["message"] for row in rows.values()), "Name some files."))
    for done, row in enumerate(pools.on_cluster(runs, scheduler) if scheduler else pools.locally(runs, jobs), 1):
        journal.append(row)
        rows[row["key"]] = row
        if progress:
            progress(f"{done:,} of {len(runs):,} runs")
    study = Study(list(rows.values()), time_limit, len(rows.keys() & earlier), len(earlier.keys() - rows.keys()))
    page = study.html().encode()
    journal.write(
        {folder / TABLE: partial(write_csv, study.columns), folder / PAGE: lambda path: path.write_bytes(page)}
    )
    return study
