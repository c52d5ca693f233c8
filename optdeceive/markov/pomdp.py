"""A decision process whose state is hidden from its agents: a POMDP, or with several agents a Dec-POMDP."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from scipy import sparse

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, Sparse
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import Lookup, label
from optdeceive.io.files import PathLike, extension, files_read, locate
from optdeceive.markov.assembly import Options, Transitions, assemble
from optdeceive.markov.cassandra import model_file
from optdeceive.markov.from_arrays import Pairs, distinct_names, stochastic
from optdeceive.markov.layouts import Axes, GivenArray, Layout
from optdeceive.markov.mdp import MDP


def word(name: str) -> str:
    """A label as one of several in a row. It is quoted if it could run into the next."""
    return name if re.fullmatch(r'[^\s:"]+', name) else json.dumps(name, ensure_ascii=False)


@dataclass(frozen=True, eq=False, repr=False)
class POMDP:
    """Build one with `from_file` or `from_arrays`. Joint actions and observations count the last agent's fastest."""

    mdp: MDP  # over the joint actions, all of which are available in every state
    agents: Sequence[str]
    actions: Sequence[Sequence[str]]  # of each agent
    observations: Sequence[Sequence[str]]
    sensing: Sparse  # (next state, joint action) × joint observation

    @staticmethod
    def from_file(path: PathLike) -> "POMDP":
        """From a .pomdp or .dpomdp file, which may be gzipped."""
        if extension(path) not in (".pomdp", ".dpomdp"):
            raise InputError(f"{quoted(str(path))} is not a .pomdp or .dpomdp file", "Give one, or an od.POMDP.")
        with files_read() as files, model_file(locate(path)) as read:
            mdp = replace(_underlying(read.transitions()), files=tuple(files))
            actions, observations = ([axis.names for axis in axes] for axes in (read.actions, read.observations))
            return POMDP(mdp, read.declared.agents, actions, observations, read.sensing())

    @staticmethod
    def from_arrays(
        transitions: Any,
        sensing: Any,
        rewards: Any = None,
        *,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        observations: Sequence[Any] | None = None,
        agents: Sequence[Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        start: Any = None,
        layout: Layout | None = None,
    ) -> "POMDP":
        """From dense or sparse arrays. A team's have an axis for each agent's action, and for its observation.

        Parameters
        ----------
        transitions
            By [state, action, next state], or a sparse matrix with a row for each (state, joint action). One agent's
            may also be a matrix for each action.
        sensing
            By [next state, action, observation], in the same forms.
        rewards, columns
            Each has the shape of the transitions, or is by [state, action], or by state. `columns` maps names to them.
        states, actions, observations, agents
            Their labels, with a list for each agent of a team. A team's sparse matrices need them.
        start
            A vector of weights, a state, a list of states, or a mapping of states to weights.
        layout
            "state_first" or "action_first", where one agent has as many actions as there are states.
        """
        given_moves = GivenArray.read(transitions, "transitions")
        is_team = len(given_moves.shape) > 3 or (actions is not None and _is_nested(actions) and len(actions) > 1)
        if is_team and (layout not in (None, "state_first") or given_moves.sparse_sequence):
            remedy = "Give transitions[state, an action for each agent, next state], and no layout."
            raise InputError("a team's arrays have the state first", remedy, key=("transitions",))
        axes = None if is_team else Axes.of(given_moves, None, layout)

        def state_first(array: GivenArray) -> Any:
            return axes.state_first(array) if axes else array.values

        moves = state_first(given_moves)
        seen = state_first(GivenArray.read(sensing, "sensing"))
        count = moves.shape[-1]
        own = _by_agent(actions, moves.shape[1:-1] if moves.ndim > 2 else (moves.shape[0] // count,), "actions")
        senses = _by_agent(
            observations, seen.shape[1 + len(own) :] if seen.ndim > 2 else seen.shape[1:], "observations"
        )
        acting, width = tuple(map(len, own)), math.prod(map(len, own))
        _require_shape(moves, (count, *acting), (count,), "transitions")
        _require_shape(seen, (count, *acting), tuple(map(len, senses)), "sensing")
        if len(senses) != len(own):
            raise InputError(f"there are {len(own)} agents", "Give a list for each.", key=("observations",))

        def joined(amounts: Any, name: str) -> Any:
            values = state_first(GivenArray.read(amounts, name))
            by_agent = len(own) > 1 and values.shape[: 1 + len(own)] == (count, *acting)
            return values.reshape(count, width, *values.shape[1 + len(own) :]) if by_agent else values

        joint_names = own[0] if len(own) == 1 else [" ".join(map(word, joint)) for joint in product(*own)]
        pairs = Pairs.every(moves, Axes(count, width, "state_first", surely_state_first=True), joint_names)
        given = pairs.transitions(
            GivenArray.read(np.zeros(count) if rewards is None else joined(rewards, "rewards"), "rewards"),
            states,
            {name: joined(amounts, name) for name, amounts in (columns or {}).items()},
        )
        mdp = _underlying(replace(given, hidden_states=True))
        if len(mdp.actions) < count * width:
            cause = "some action has no transitions in some state, or the reward −inf"
            raise InputError(cause, "An agent that cannot see the state must be able to try every action there.")
        matrix = stochastic(
            sparse.csr_array(seen.reshape(count * width, -1)),
            lambda row: "of the observations on arriving in {} by {}".format(*map(quoted, mdp.choices.at(row))),
        )
        mdp = mdp if start is None else replace(mdp, start=state_weights(mdp, start))
        return POMDP(mdp, distinct_names(agents, len(own), "agents"), own, senses, matrix)

    @property
    def states(self) -> Sequence[str]:
        return self.mdp.states

    @cached_property
    def action_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.actions))

    @cached_property
    def observation_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.observations))

    @cached_property
    def width(self) -> int:
        """The number of joint actions."""
        return math.prod(self.action_counts)

    def agent(self, name: Any) -> int:
        """An agent's position, from its label or its number."""
        numbers = list(map(str, range(len(self.agents))))
        known = numbers if label(name) in set(numbers) - set(self.agents) else self.agents
        return int(Lookup(known).require([label(name)], "agent", ("agent",))[0])

    def outcomes(self) -> tuple[Ints, Ints, Ints, Ints, Floats]:
        """Each possible (state, joint action, next state, joint observation), and the chance of the last two."""
        moves = self.mdp.transitions.tocoo()
        state, action = np.divmod(moves.row, self.width)
        rows = moves.col.astype(np.int64) * self.width + action
        count = np.diff(self.sensing.indptr)[rows].sum()
        limits.require_within(count, limits.TRANSITIONS, "observed transitions", "Use a sparser model.")
        seen = self.sensing[rows].tocoo()
        return state[seen.row], action[seen.row], moves.col[seen.row], seen.col, moves.data[seen.row] * seen.data

    def write(self, path: PathLike) -> None:
        """Write a .pomdp or .dpomdp file, gzipped if the name ends in .gz. It has 15 digits, and no further columns."""
        from optdeceive.markov.writing import write_model

        write_model(self, Path(path))

    def content(self) -> Iterator[Any]:
        yield from self.mdp.content()
        yield orjson.dumps([self.agents, self.actions, self.observations])
        for indices in (self.sensing.indptr, self.sensing.indices):
            yield np.ascontiguousarray(indices, dtype="<i4")
        yield np.ascontiguousarray(self.sensing.data, dtype="<f8")

    def __repr__(self) -> str:
        actions, seen = (" x ".join(map(str, counts)) for counts in (self.action_counts, self.observation_counts))
        return f"<POMDP: {len(self.states):,} states, {actions} actions, {seen} observations>"


def _underlying(given: Transitions) -> MDP:
    """The horizon belongs to the problem, not to the model."""
    return replace(assemble(given, Options.model_validate({"horizon": 1})), horizon=None)


def state_weights(mdp: MDP, given: Any) -> Floats:
    """A distribution from a weight for each state, or from anything that a `start` can be."""
    size = len(mdp.states)
    if np.shape(given) == (size,) and np.asarray(given).dtype.kind in "fi":
        weights = np.asarray(given, dtype=float)
    elif named := Options(**{"start": given}).start:
        weights = np.bincount(mdp.lookup.require(list(named), "state"), list(named.values()), size)
    else:
        weights = np.ones(size)
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise InputError("the states' weights are all 0, or one is negative or not finite", "Correct them.")
    return weights / weights.max() / math.fsum(weights / weights.max())


def _is_nested(labels: Sequence[Any]) -> bool:
    """Whether these are a list of labels for each agent."""
    return len(labels) > 0 and isinstance(labels[0], list | range | np.ndarray | tuple)


def _by_agent(given: Sequence[Any] | None, counts: Sequence[int], what: str) -> list[list[str]]:
    if given is None:
        names = [distinct_names(None, count, what) for count in counts]
    else:
        lists = given if _is_nested(given) else [given]
        names = [distinct_names(own, len(own), what) for own in lists]
    limits.require_within(len(names), limits.AGENTS, "agents", "Use a coarser model.")
    limits.require_within(math.prod(map(len, names)), limits.JOINT, f"joint {what}", "Use a coarser model.")
    return names


def _require_shape(array: Any, rows: tuple[int, ...], columns: tuple[int, ...], name: str) -> None:
    if array.shape not in (rows + columns, flat := (math.prod(rows), math.prod(columns))):
        remedy = f"For these states and labels, give the shape {rows + columns}, or {flat}."
        raise InputError(f"the shape {array.shape} does not fit", remedy, key=(name,))
