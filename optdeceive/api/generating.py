"""Seeded instances of any kind and size."""

from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from optdeceive.api.kinds import KINDS, find_kind
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.problem import Data
from optdeceive.core.settings import require_seed
from optdeceive.io.files import PathLike, Writer, require_new, write_atomically
from optdeceive.io.tables import write_csv


def generate(kind: str, folder: PathLike, size: int, seed: int = 0) -> Path:
    """Write an instance and its data, named after the kind, the size and the seed, and return the instance file."""
    found, writers = find_kind(kind), dict[Path, Writer]()
    what, least, most = found.problem.sizes
    if not (isinstance(size, Integral) and least <= size <= most):
        raise InputError(f"{quoted(size)} is not a size for {found.name}", f"Give from {least:,} to {most:,} {what}.")
    require_seed(seed)
    instance = Path(folder) / f"{found.name}-{size}-{seed}.yaml"
    require_new([instance])

    def placed(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: placed(key, part) for inner, part in value.items()}
        if not isinstance(value, Data):
            return value
        path = instance.with_name(f"{instance.stem}-{key}{value.extension}")
        writers[path] = partial(write_csv, value.content) if value.extension == ".csv" else value.content.write
        return path.name

    keys = found.problem.generated(int(size), np.random.default_rng(seed))
    document, yaml = {"kind": found.name} | {key: placed(key, value) for key, value in keys.items()}, YAML()
    yaml.default_flow_style = None
    require_new(writers)
    write_atomically(writers | {instance: partial(yaml.dump, document)})
    return instance


def generate_suite(folder: PathLike, seed: int = 0) -> list[Path]:
    """The standard instances for comparing solvers."""
    wanted = [(name, size) for name, kind in KINDS.items() for size in kind.problem.suite]
    require_new(path for name, size in wanted for path in Path(folder).glob(f"{name}-{size}-{seed}[-.]*"))
    return [generate(name, folder, size, seed) for name, size in wanted]
