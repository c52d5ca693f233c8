"""The `mdp` key of an instance: where the transitions come from, and the options."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from optdeceive.core.errors import InputError, quoted
from optdeceive.core.spec import Source
from optdeceive.io.files import extension, files_read, locate
from optdeceive.markov.assembly import Options, Transitions, assemble
from optdeceive.markov.cassandra import cassandra_transitions
from optdeceive.markov.from_gymnasium import gymnasium_transitions
from optdeceive.markov.from_table import table_transitions
from optdeceive.markov.mdp import MDP
from optdeceive.markov.patrol import site_transitions

MODEL_EXTENSIONS = (".mdp", ".pomdp")
MDP_SHORTHANDS = {key: f"mdp.{key}" for key in (*Options.model_fields, "time_limit")}


class MDPSource(Options):
    """An MDP from a file, from sites and moves, or from gymnasium."""

    one_of = ("file", "sites", "gymnasium")

    file: Source = Field(None, description="A table of transitions, or a Cassandra .mdp or .pomdp file.")
    sites: Source = Field(None, description="A table with the columns site and reward.")
    moves: Source = Field(None, description="A table with the columns from and to. Without it, all moves are allowed.")
    two_way: bool = Field(False, description="Whether each move may also be made in reverse.")
    gymnasium: Source = Field(None, description="The name of a registered tabular environment.")
    time_limit: bool = Field(True, description="Whether the environment's time limit is the default horizon.")

    def transitions(self, rewarded: bool) -> Transitions:
        if not self.time_limit and self.gymnasium is None:
            raise InputError("only a gymnasium environment has a time limit", "Remove it.", key=("time_limit",))
        if self.sites is not None:
            return site_transitions(self.sites, self.moves, self.two_way, rewarded)
        if self.moves is not None or self.two_way:
            raise InputError("`moves` and `two_way` belong to a patrol", "Give `sites` too, or remove them.")
        if self.gymnasium is not None:
            return gymnasium_transitions(self.gymnasium, self, self.time_limit)
        if isinstance(self.file, str | os.PathLike) and extension(self.file) in MODEL_EXTENSIONS:
            return cassandra_transitions(locate(self.file))
        return table_transitions(self.file, rewarded)


def load_mdp(given: Any, *, rewarded: bool = True) -> MDP:
    """Unless `rewarded`, a table may lack the reward, which is then 0."""
    if isinstance(given, MDP):
        return given
    if not isinstance(given, str | os.PathLike | Mapping):
        raise InputError(f"{quoted(type(given).__name__)} is not an MDP", "Give a path, a mapping or an od.MDP.")
    source = MDPSource(**({str(key): given[key] for key in given} if isinstance(given, Mapping) else {"file": given}))
    with files_read() as files:
        mdp = assemble(source.transitions(rewarded), source)
    time_limited = source.gymnasium is not None and source.horizon is None and mdp.horizon is not None
    return replace(mdp, files=tuple(files), time_limited=time_limited)


MDPField = Annotated[MDP, PlainValidator(load_mdp, json_schema_input_type=str | MDPSource)]
DynamicsField = Annotated[
    MDP, PlainValidator(lambda given: load_mdp(given, rewarded=False), json_schema_input_type=str | MDPSource)
]
