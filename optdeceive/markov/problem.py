"""What the kinds that start from an MDP, or from a POMDP, share."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, PlainValidator

from optdeceive.core.errors import InputError, quoted
from optdeceive.core.problem import Problem
from optdeceive.io.files import files_read
from optdeceive.markov.mdp import MDP
from optdeceive.markov.pomdp import POMDP
from optdeceive.markov.sources import MDP_SHORTHANDS


class MDPProblem(Problem):
    shorthands: ClassVar = MDP_SHORTHANDS

    if TYPE_CHECKING:  # each kind declares the field, since how it is read may depend on the kind's other keys
        mdp: MDP

    def __init__(self, mdp: Any = None, **fields: Any) -> None:
        with files_read() as files:
            super().__init__(**{"mdp": mdp, **fields})
        self._origin = replace(self.origin, files=(*self.mdp.files, *files))

    def former_reading(self) -> tuple[Problem, str] | None:
        if not self.mdp.time_limited:
            return None
        endless = replace(self.mdp, horizon=None, time_limited=False)
        try:
            return self.replace(mdp=endless), f"it ignores the environment's time limit of {self.mdp.horizon:,} steps"
        except InputError:  # these keys need the horizon, so no release read the instance without it
            return None


def _load_pomdp(given: Any) -> POMDP:
    if not isinstance(given, POMDP | str | os.PathLike):
        raise InputError(f"{quoted(given)} is not a model", "Give a .pomdp or .dpomdp file's path, or an od.POMDP.")
    return given if isinstance(given, POMDP) else POMDP.from_file(given)


class POMDPProblem(Problem):
    model: Annotated[POMDP, PlainValidator(_load_pomdp, json_schema_input_type=str)] = Field(
        description="A .pomdp or .dpomdp file."
    )

    def __init__(self, model: Any = None, **fields: Any) -> None:
        with files_read() as files:
            super().__init__(**{"model": model, **fields})
        self._origin = replace(self.origin, files=(*self.model.mdp.files, *files))
