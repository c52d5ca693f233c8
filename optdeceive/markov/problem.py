"""What the kinds that start from an MDP share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from optdeceive.core.problem import Problem
from optdeceive.io.files import files_read
from optdeceive.markov.mdp import MDP
from optdeceive.markov.sources import MDP_SHORTHANDS


class MDPProblem(Problem):
    shorthands: ClassVar = MDP_SHORTHANDS

    if TYPE_CHECKING:  # each kind declares the field, since how it is read may depend on the kind's other keys
        mdp: MDP

    def __init__(self, mdp: Any = None, **fields: Any) -> None:
        with files_read() as files:
            super().__init__(**{"mdp": mdp, **fields})
        self._origin = replace(self.origin, files=(*self.mdp.files, *files))
