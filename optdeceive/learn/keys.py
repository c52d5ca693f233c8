"""The keys of a training run, and the extra that it needs."""

from importlib.util import find_spec
from typing import Annotated

from pydantic import Field

from optdeceive.core.errors import InputError
from optdeceive.core.spec import Count, Number, Spec
from optdeceive.io.checkpoints import CheckpointPath


class Fitting(Spec):
    """How a network is trained."""

    steps: Annotated[Count, Field(ge=1, le=10**8)] | None = Field(
        None, description="Updates; the default is the network's."
    )
    batch: Annotated[Count, Field(ge=1, le=4_096)] | None = Field(None, description="Examples in each; the same.")
    learning_rate: Annotated[Number, Field(gt=0, le=1e6)] | None = Field(
        None, description="Adam's, at its peak; the same."
    )
    checkpoint: CheckpointPath | None = Field(None, description="An .npz file to save to, and to resume from.")

    @property
    def identity(self) -> bytes:
        return self.model_dump_json(exclude={"checkpoint"}).encode()


def require_extra(extra: str, use: str) -> None:
    if not all(map(find_spec, ("jax", "equinox", "optax"))):
        raise InputError(
            f"{use} needs JAX, equinox and optax", f"Install them with `pip install 'optdeceive[{extra}]'`."
        )
