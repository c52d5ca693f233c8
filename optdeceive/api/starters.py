"""Working instances to start from."""

import filecmp
import shutil
from functools import partial
from pathlib import Path

from optdeceive.api.kinds import find_kind
from optdeceive.core.errors import InputError
from optdeceive.io.files import PathLike, write_atomically

PACKAGE = Path(__file__).parents[1]
INSTANCES = next(folder for root in (PACKAGE, PACKAGE.parent) if (folder := root / "instances").is_dir())
"""Inside the package in a wheel, and beside it in a checkout."""


def new(kind: str, folder: PathLike = ".") -> Path:
    """Copy a kind's starter and its data into a folder, and return the instance file."""
    sources = {Path(folder) / name: INSTANCES / name for name in find_kind(kind).starter}
    instance = next(iter(sources))
    for target in list(filter(Path.exists, sources)):
        if target == instance or not filecmp.cmp(target, sources.pop(target), shallow=False):  # kinds may share data
            raise InputError("this file exists already", "Name another folder.", file=target)
    write_atomically({target: partial(shutil.copyfile, source) for target, source in sources.items()})
    return instance
