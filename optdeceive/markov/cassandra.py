"""Cassandra's .mdp and .pomdp formats, and .dpomdp, which has a word for each agent in actions and observations."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from scipy import sparse

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, Sparse, offsets, ranges, sums
from optdeceive.core.errors import InputError, quoted
from optdeceive.core.labels import Coded
from optdeceive.io.files import extension
from optdeceive.markov.assembly import SUM_TOLERANCE, Transitions
from optdeceive.markov.entries import ANY, Entries
from optdeceive.markov.preamble import Axis, Preamble
from optdeceive.markov.tokens import Tokens


@contextmanager
def model_file(path: Path) -> "Iterator[ModelFile]":
    try:
        yield ModelFile(path)
    except InputError as error:
        error.file = path
        raise


def cassandra_transitions(path: Path) -> Transitions:
    """For a POMDP, those of the underlying MDP."""
    with model_file(path) as read:
        return read.transitions()


def _shape(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


class ModelFile:
    """An entry has fields between colons. A field is a state, or has an axis for each agent."""

    def __init__(self, path: Path) -> None:
        self.tokens, self.team = Tokens(path), extension(path) == ".dpomdp"
        self.declared = declared = Preamble(self.tokens, self.team)
        self.states, self.actions, self.observations = declared.states, declared.actions, declared.observations
        moves, seen = [self.actions, [self.states], [self.states]], [self.observations] * bool(self.observations)
        self.fields = {"t": moves, "r": moves + seen} | ({"o": moves[:2] + seen} if seen else {})
        self.entries = {
            key: Entries(*(axis.size for field in fields for axis in field), expands=key != "r")
            for key, fields in self.fields.items()
        }
        self.line_ends, self.plain_until = np.array(self.tokens.line_ends), 0
        while self.tokens.peek():
            self._entry()

    def _field(self, axes: list[Axis]) -> list[int]:
        """A word for each axis, or one word for all: `*`, or a number that counts the last agent's fastest."""
        tokens = self.tokens
        if len(axes) == 1:
            return [axes[0].find(tokens)]
        words = tokens.rest_of_line(len(axes) + 1)
        if (count := (*words, ":").index(":")) >= len(axes):
            try:
                return [axis.find(tokens) for axis in axes]
            except InputError as error:
                error.remedy += " A colon must come before the entry's number." * (words[0] == "*" and ":" not in words)
                raise
        what = f"joint {axes[0].what.split()[0]}"
        if count != 1 or not (words[0] == "*" or words[0].isdecimal()):
            tokens.take(f"one of the {what}")
            cause = f"{quoted(' '.join(words[:count]))} is not one of the {what}"
            raise tokens.error(cause, f"Give a word for each of the {len(axes)} agents, or `*`.")
        joint = Axis(what, math.prod(_shape(axes)), {}).find(tokens)
        return [ANY] * len(axes) if joint == ANY else list(map(int, np.unravel_index(joint, _shape(axes))))

    def _field_follows(self) -> bool:
        """In a team's file, a colon also comes before the numbers."""
        tokens = self.tokens
        if not tokens.skip(":"):
            return False
        if not self.team:
            return True
        if (word := tokens.peek().lower()) in ("uniform", "identity", "reset"):
            return tokens.peek(1) == ":"
        return word[:1] not in "+-.0123456789" or ":" in tokens.rest_of_line(len(self.actions) + 1)

    def _entry(self) -> None:
        tokens = self.tokens
        word = tokens.take("an entry")
        if (key := word.lower()) not in self.fields or tokens.take("a colon") != ":":
            remedy = f"Start each entry with {', '.join(f'{key.upper()}:' for key in self.fields)}; count the numbers"
            raise tokens.error(f"{quoted(word)} does not start an entry", f"{remedy} in the one before.")
        fields, entries, line = self.fields[key], self.entries[key], tokens.line
        begin, index, spans = tokens.position - 2, list[int](), list[slice]()
        while not spans or (len(spans) < len(fields) and self._field_follows()):
            at, index = tokens.position, index + self._field(fields[len(spans)])
            spans.append(slice(at - begin, tokens.position - begin))
        rest, sizes = entries.shape[len(index) :], [math.prod(_shape(field)) for field in fields[len(spans) :]]
        if not rest:
            plain = not self.team or tokens.skip(":")  # without that colon, a row of numbers can look the same
            entries.set(index, tokens.number(), line)
            if plain:
                self._repeats(key, begin, spans)
        elif key != "r" and tokens.skip("uniform"):
            entries.set(index, 1 / sizes[-1], line)
        elif key != "r" and sizes == [self.states.size] * 2 and tokens.skip("identity"):
            diagonal = np.unravel_index(np.arange(sizes[0]) * (sizes[0] + 1), rest)
            entries.replace(index, diagonal, np.ones(sizes[0]), line)
        elif key == "t" and tokens.skip("reset"):
            support = np.flatnonzero(start := self.declared.start)
            entries.replace([*index, ANY][: len(self.actions) + 1], [support], start[support], line)
        else:
            block = tokens.numbers(math.prod(rest)).reshape(rest)
            entries.replace(index, block.nonzero(), block[block != 0], line)

    def _repeats(self, key: str, begin: int, spans: list[slice]) -> None:
        """Most files have long runs of entries with one layout. In those, each distinct field is read once."""
        tokens, first = self.tokens, self.tokens.position
        if first < self.plain_until or not (columns := tokens.repeats(begin))[0]:
            return
        width, indices = len(columns), []
        try:
            for axes, span in zip(self.fields[key], spans, strict=True):
                coded, found = Coded.of(zip(*columns[span], strict=True)), []  # type: ignore[arg-type]
                for row in np.unique(coded.codes, return_index=True)[1].tolist():
                    tokens.position = first + row * width + span.start
                    found.append(self._field(axes))
                indices.append(np.array(found)[coded.codes])
            values = np.array(columns[-1], dtype=float)
        except ValueError:
            values = np.array([np.nan])
        tokens.position, self.plain_until = first, first + width * len(columns[0])
        if np.isfinite(values).all():  # otherwise they are read one by one, which names the first fault
            lines = np.searchsorted(self.line_ends, np.arange(first + 1, self.plain_until, width), "right") + 1
            self.entries[key].extend(np.hstack(indices), values, lines)
            tokens.position = self.plain_until

    @cached_property
    def _joint_actions(self) -> list[str]:
        return list(map(" ".join, product(*(axis.names for axis in self.actions))))

    def _distributions(self, key: str) -> tuple[Ints, Ints, Ints, Floats]:
        """The joint action, state, outcome and chance of each entry of T or O. Each row must be a distribution."""
        places, values, lines = self.entries[key].nonzero()
        agents, shape = len(self.actions), self.entries[key].shape
        action, state = np.ravel_multi_index(places[:agents], shape[:agents]), places[agents]
        rows, row_of = np.unique(action * self.states.size + state, return_inverse=True)
        totals = np.bincount(row_of, values)
        faulty = (np.abs(totals - 1) > SUM_TOLERANCE) | (np.bincount(row_of, values < 0) > 0)
        present = np.count_nonzero(rows == np.arange(len(rows)))
        if faulty.any():
            at = int(np.argmax(faulty))
            row, fault, place = rows[at], f"add up to {totals[at]:.7g}", f"line {lines[row_of == at].max()}"
        elif present < math.prod(shape[: agents + 1]):
            row, fault, place = present, "are missing", f"after line {self.tokens.line}"
        else:
            outcome = np.ravel_multi_index(places[agents + 1 :], shape[agents + 1 :])
            return np.asarray(action), state, np.asarray(outcome), values / totals[row_of]
        names = self._joint_actions[row // self.states.size], self.states.names[row % self.states.size]
        cause = f"the probabilities of `{key.upper()}: {names[0]} : {names[1]}` {fault}"
        raise InputError(cause, "Make them add up to 1, with none below 0, or complete the file.", place=place)

    @cached_property
    def _seen(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self._distributions("o")

    def _rewards(self, action: Ints, state: Ints, successor: Ints) -> Floats:
        """Each transition's reward, averaged over the observations only if it depends on them."""
        rewards, move = self.entries["r"], [*np.unravel_index(action, _shape(self.actions)), state, successor]
        if not self.observations:
            return rewards.at(*move)[0]
        acted, arrived, observation, chance = self._seen
        if (rewards.rules()[0][:, len(move) :] == ANY).all():
            return rewards.at(*move, *[np.zeros_like(state)] * len(self.observations))[0]
        counts = np.bincount(acted * self.states.size + arrived)
        rows = action * self.states.size + successor
        limits.require_within(counts[rows].sum(), limits.TRANSITIONS, "observed transitions", "Use a sparser model.")
        seen, owner = ranges(offsets(counts)[rows], counts[rows]), np.repeat(np.arange(len(rows)), counts[rows])
        parts = np.unravel_index(observation[seen], _shape(self.observations))
        return sums(chance[seen] * rewards.at(*(axis[owner] for axis in move), *parts)[0], owner, len(rows))

    def transitions(self) -> Transitions:
        action, state, successor, probability = self._distributions("t")
        return Transitions(
            states=self.states.names,
            state=state,
            action=Coded(self._joint_actions, action),
            next_state=successor,
            probability=probability,
            reward=self.declared.sign * self._rewards(action, state, successor),
            discount=self.declared.discount,
            start=self.declared.start,
            hidden_states=bool(self.observations),
        )

    def sensing(self) -> Sparse:
        """A row for each (next state, joint action), and a column for each joint observation."""
        if not self.observations:
            raise InputError("`observations:` is missing", "Declare them, and give their probabilities under `O:`.")
        (action, state, observation, chance), width = self._seen, len(self._joint_actions)
        shape = self.states.size * width, math.prod(_shape(self.observations))
        return sparse.csr_array((chance, (state * width + action, observation)), shape)
