"""The state of a training run, as an npz file of plain arrays. It is tied to the run by an identity."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

from optdeceive.core.errors import InputError, quoted
from optdeceive.io.files import placed, write_atomically
from optdeceive.io.tables import read_arrays

FORMAT = 1
PAUSE_SECONDS = 10.0
Arrays = Mapping[str, NDArray[Any]]


def _npz(path: Path) -> Path:
    if path.suffix.lower() != ".npz":
        raise InputError(f"{quoted(str(path))} is not a checkpoint's name", "End it in .npz.")
    return placed(path).absolute()


CheckpointPath = Annotated[Path, AfterValidator(_npz)]


@dataclass
class Checkpoint:
    """Without a path, it holds and saves nothing."""

    path: Path | None
    identity: str
    saved_at: float = field(default_factory=time.perf_counter)

    def restored(self, fresh: Arrays) -> Arrays:
        """The saved arrays, which must be shaped like the fresh ones; or those, if nothing was saved."""
        if self.path is None or not self.path.exists():
            return fresh
        found, remedy = read_arrays(self.path), "Delete it, or name another file."
        if "identity" not in found or str(found.pop("format", None)) != str(FORMAT):
            raise InputError(f"this is not a checkpoint of format {FORMAT}", remedy, file=self.path)
        if str(found.pop("identity")) != self.identity:
            raise InputError("this checkpoint is from other data, settings, method or seed", remedy, file=self.path)
        for name in sorted(found.keys() | fresh.keys()):
            forms = [(own[name].shape, own[name].dtype) for own in (found, fresh) if name in own]
            if len(forms) < 2 or forms[0] != forms[1] or not np.isfinite(found[name]).all():
                raise InputError(f"the checkpoint's {quoted(name)} does not fit the model", remedy, file=self.path)
        return {name: found[name] for name in fresh}

    @property
    def due(self) -> bool:
        return self.path is not None and time.perf_counter() - self.saved_at > PAUSE_SECONDS

    def save(self, arrays: Arrays) -> None:
        if self.path:
            whole: dict[str, Any] = {"format": FORMAT, "identity": self.identity, **arrays}
            write_atomically({self.path: lambda draft: np.savez(draft, **whole)})
            self.saved_at = time.perf_counter()
