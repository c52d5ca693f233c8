"""The Markov decision process: sparse and labelled."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.labels import Coded, Labels, Lookup, column_key
from optdeceive.io.files import PathLike

if TYPE_CHECKING:
    from optdeceive.markov.layouts import Layout
    from optdeceive.markov.process import Process


@dataclass(frozen=True, eq=False)
class Amount:
    """A reward, or a use of some resource: expected for each pair, and for each transition where that differs."""

    expected: Floats
    realised: Floats | None = None


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A decision process. Build one with a `from_` method.

    Each of those takes `discount`, `horizon`, `start` and `terminal`. The states that have actions come first, and
    the terminal ones last. State s owns the (state, action) pairs first[s] to first[s + 1].
    """

    states: Sequence[str]
    first: Ints
    actions: Coded  # of each pair
    transitions: Sparse  # pairs × states, read-only; a successor may repeat within a row
    reward: Amount
    start: Floats
    discount: float
    horizon: int | None
    further: Mapping[str, Amount | InputError] = field(default_factory=dict)  # a column of notes is no fault until used
    hidden_states: bool = False  # it underlies a POMDP
    files: tuple[Path, ...] = ()
    time_limited: bool = False  # the horizon is an environment's time limit, and was not given

    @staticmethod
    def from_table(table: Any, **options: Any) -> "MDP":
        """From a file or data frame with the columns state, action, next_state, probability and reward."""
        from optdeceive.markov.sources import load_mdp

        return load_mdp({"file": table, **options})

    @staticmethod
    def from_cassandra(path: PathLike, **options: Any) -> "MDP":
        """From a .mdp or .pomdp file."""
        return MDP.from_table(path, **options)

    @staticmethod
    def from_sites(sites: Any, moves: Any = None, **options: Any) -> "MDP":
        """A patrol, from a table of sites and optionally one of moves. `two_way=True` adds each move's reverse."""
        from optdeceive.markov.sources import load_mdp

        return load_mdp({"sites": sites, "moves": moves, **options})

    @staticmethod
    def from_gymnasium(environment: Any, **options: Any) -> "MDP":
        """From an environment's transition table `P`, which is first held against its `reset` and `step`.

        Parameters
        ----------
        environment
            An environment, which is left as it was, or its registered name. Its reward, action and observation
            wrappers are applied to the table. A bare table `P` is read as it stands.
        **options
            `discount`, `horizon`, `start` and `terminal`. The horizon is by default the environment's time limit,
            unless `time_limit=False`.
        """
        from optdeceive.markov.sources import load_mdp

        return load_mdp({"gymnasium": environment, **options})

    @staticmethod
    def from_networkx(graph: Any, **options: Any) -> "MDP":
        """A patrol whose sites are the nodes and whose moves are the edges, with their numeric attributes."""
        from optdeceive.markov.assembly import Options, assemble
        from optdeceive.markov.patrol import graph_transitions

        return assemble(graph_transitions(graph), Options(**options))

    @staticmethod
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        layout: "Layout | None" = None,
        s_indices: Any = None,
        a_indices: Any = None,
        **options: Any,
    ) -> "MDP":
        """From dense or sparse arrays, as pymdptoolbox or QuantEcon lays them out.

        An action is unavailable where its probabilities are all zero or its reward is −inf.

        Parameters
        ----------
        transitions
            P[state, action, next state]; or P[action][state, next state], as one array or a sequence of matrices; or
            a matrix with a row for each (state, action) pair, in which the action counts fastest.
        rewards
            By state, by [state, action] in either layout, by pair, or by transition in any form of `transitions`; or a
            list with a one-dimensional array for each action.
        states, actions
            Their labels. By default they are numbered from 0.
        columns
            Further amounts by name, each in any form of `rewards`.
        layout
            "state_first" or "action_first". It is needed only where as many actions as states leave the order of the
            axes open, and for a matrix whose rows are stacked action by action.
        s_indices, a_indices
            The state and the action of each row, if `transitions` has rows for only some pairs, or in another order.
        **options
            `discount`, `horizon`, `start` and `terminal`.
        """
        from optdeceive.markov.assembly import Options, assemble
        from optdeceive.markov.from_arrays import read_pairs
        from optdeceive.markov.layouts import GivenArray

        amounts = GivenArray.read(rewards, "rewards")
        pairs = read_pairs(GivenArray.read(transitions, "transitions"), amounts, layout, s_indices, a_indices, actions)
        return assemble(pairs.transitions(amounts, states, columns or {}), Options(**options))

    @property
    def deciding(self) -> int:
        """The number of states that are not terminal."""
        return len(self.first) - 1

    @property
    def steps(self) -> int:
        """The number of steps that a policy tells apart."""
        return self.horizon or 1

    @property
    def step_bounds(self) -> Ints:
        """Where each step's points begin, and where the last one's end."""
        return np.arange(self.steps + 1) * self.deciding

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.states)

    @cached_property
    def pair_states(self) -> Ints:
        return np.repeat(np.arange(self.deciding, dtype=np.int32), np.diff(self.first))

    @cached_property
    def points(self) -> Labels:
        """Where decisions are made: (state), or (step, state) with a horizon."""
        return self._by_step({"state": Coded(self.states, np.arange(self.deciding))})

    @cached_property
    def choices(self) -> Labels:
        """What can be decided: (state, action), or (step, state, action) with a horizon."""
        return self._by_step({"state": Coded(self.states, self.pair_states), "action": self.actions})

    def _by_step(self, parts: dict[str, Coded]) -> Labels:
        return Labels(parts) if self.horizon is None else Labels(parts).by_step(self.horizon)

    @cached_property
    def process(self) -> "Process":
        """The decisions that some policy can reach, in the form that the algorithms use."""
        from optdeceive.markov.process import Process

        return Process.of(self)

    def amount(self, name: str) -> Amount:
        """The reward, or a further column."""
        amounts = {"reward": self.reward, **self.further}
        for heading, amount in amounts.items():
            if column_key(heading) == column_key(name):
                if isinstance(amount, InputError):
                    raise copy(amount)
                return amount
        raise InputError(f"the MDP has no column {quoted(name)}", suggestion(name, amounts))

    def content(self) -> Iterator[Any]:
        yield orjson.dumps([self.states, self.actions.names, self.discount, self.horizon])
        for indices in (self.first, self.actions.codes, self.transitions.indptr, self.transitions.indices):
            yield np.ascontiguousarray(indices, dtype="<i4")
        for numbers in (self.transitions.data, self.reward.expected, self.start):
            yield np.ascontiguousarray(numbers, dtype="<f8")

    def __repr__(self) -> str:
        ending = f"horizon {self.horizon}" if self.horizon else f"discount {self.discount:g}"
        return f"<MDP: {len(self.states):,} states, {len(self.actions):,} state-action pairs, {ending}>"
