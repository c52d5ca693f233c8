"""From a list of transitions to a validated MDP. Every source of MDPs comes through here."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from scipy import sparse

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, Mask, offsets
from optdeceive.core.errors import InputError, listed, quoted, suggestion
from optdeceive.core.labels import Coded, Lookup
from optdeceive.core.spec import Count, Label, LabelList, Number, Spec, as_label
from optdeceive.markov.mdp import MDP, Amount

SUM_TOLERANCE = 1e-5 + 1e-12  # published models miss 1 by up to 5e-6
LARGEST_AMOUNT = 1e100
Bounded = Annotated[Number, Field(ge=-LARGEST_AMOUNT, le=LARGEST_AMOUNT)]
Weights = dict[Label, Annotated[Number, Field(ge=0)]]


def _as_weights(start: Any) -> Any:
    if isinstance(start, list):
        return dict.fromkeys(map(as_label, start), 1.0)
    return start if isinstance(start, Mapping) else {} if as_label(start) == "uniform" else {start: 1.0}


StateWeights = Annotated[Weights, BeforeValidator(_as_weights, Label | list[Label] | Weights)]


class Options(Spec):
    """What turns transitions into a decision process."""

    discount: Annotated[Number, Field(ge=0, le=1)] | None = Field(None, description="1 by default with a horizon.")
    horizon: Annotated[Count, Field(ge=1, le=limits.HORIZON)] | None = Field(None, description="The number of steps.")
    start: StateWeights | None = Field(
        None, description="A state, a list of states, a mapping of states to weights, or `uniform`."
    )
    terminal: LabelList = Field((), description="The states in which the process ends.")


def _no_place(entry: int, column: str, cause: str, remedy: str) -> InputError:
    return InputError(cause, remedy)


@dataclass(frozen=True, eq=False)
class Transitions:
    """One entry for each (state, action, next state), in any order, and what else the source itself declares."""

    states: Sequence[str]
    state: Ints
    action: Coded
    next_state: Ints
    probability: Floats
    reward: Floats
    further: Mapping[str, Callable[[], Floats]] = field(default_factory=dict)
    discount: float | None = None
    horizon: int | None = None
    start: Floats | None = None
    terminal: Sequence[str] = ()
    hidden_states: bool = False
    error: Callable[[int, str, str, str], InputError] = _no_place  # names the place of an entry's column


def assemble(given: Transitions, options: Options) -> MDP:
    limits.require_within(len(given.states), limits.STATES, "states", "Use a coarser model.")
    horizon = options.horizon or given.horizon
    limits.require_within(len(given.state) * (horizon or 1), limits.TRANSITIONS, "transitions over all steps",
                          "Use a shorter horizon, a discount or a coarser model.")  # fmt: skip
    lookup = cache(partial(Lookup, given.states))
    terminal = np.zeros(len(given.states), dtype=bool)
    if ends := [*given.terminal, *options.terminal]:
        terminal[lookup().require(ends, "state", ("terminal",))] = True
    _require_actions(given, terminal)
    order = np.argsort(terminal, kind="stable")
    renumber = np.argsort(order).astype(np.int32)

    entries, begins = _group(given, terminal)
    probability = _normalised(given, entries, begins)
    if not probability.all():  # an impossible transition must not count as an edge
        possible = probability > 0
        entries, probability = np.arange(len(given.state))[entries][possible], probability[possible]
        begins = offsets(np.add.reduceat(possible, begins, dtype=int))[:-1]
    leading = begins if isinstance(entries, slice) else entries[begins]
    indptr, successors = np.append(begins, len(probability)).astype(np.int32), renumber[given.next_state[entries]]
    matrix = sparse.csr_array((probability, successors, indptr), shape=(len(begins), len(order)))
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False  # SciPy would merge repeats in place, and the amounts would lose their rows

    def amount(read: Callable[[], Floats], name: str) -> Amount:
        values = read()
        if not (fine := np.abs(values) <= LARGEST_AMOUNT)[entries].all():
            entry = int(np.argmin(fine))
            cause = f"the {name} of {_pair(given, entry)} is {values[entry]}"
            raise given.error(entry, name, cause, f"Give a finite number, within ±{LARGEST_AMOUNT:g}.")
        leaders, values = values[leading], values[entries]
        if (np.repeat(leaders, np.diff(indptr)) == values).all():
            return Amount(leaders + 0.0)
        return Amount(np.add.reduceat(probability * values, begins) + 0.0, values.copy())

    further: dict[str, Amount | InputError] = {}
    for name, read in given.further.items():
        try:
            further[name] = amount(read, name)
        except InputError as fault:
            further[name] = copy(fault)  # without its traceback, which holds the whole table
    return MDP(
        states=Coded(given.states, order).tolist(),
        first=offsets(np.bincount(renumber[given.state[leading]])).astype(np.int32),
        actions=given.action[leading],
        transitions=matrix,
        reward=amount(lambda: given.reward, "reward"),
        start=_start(given, options, terminal, lookup)[order],
        discount=_discount(given, options, terminal),
        horizon=horizon,
        further=further,
        hidden_states=given.hidden_states,
    )


def _pair(given: Transitions, entry: int) -> str:
    return f"action {quoted(given.action.at(entry))} in state {quoted(given.states[given.state[entry]])}"


def _require_actions(given: Transitions, terminal: Mask) -> None:
    acts = np.zeros(len(terminal), dtype=bool)
    acts[given.state] = True
    if len(idle := np.flatnonzero(~acts & ~terminal)):
        name, named = given.states[idle[0]], given.next_state == idle[0]
        near = suggestion(name, (given.states[state] for state in np.flatnonzero(acts).tolist()))
        remedy = f"{near if near.startswith('Did') else ''} If the process ends there, list it under `terminal`;"
        remedy += " if not, add its rows, and check that the file is complete."
        fault = (f"the state {quoted(name)} has no actions", remedy.strip())
        raise given.error(int(np.argmax(named)), "next_state", *fault) if named.any() else InputError(*fault)
    if terminal.all():
        raise InputError("every state is terminal", "Leave some states in which to decide.", key=("terminal",))


def _group(given: Transitions, terminal: Mask) -> tuple[Ints | slice, Ints]:
    """The entries outside terminal states, ordered by pair, and where each pair's entries begin."""
    keys = given.state.astype(np.int64)
    keys *= len(given.action.names)
    keys += given.action.codes
    entries: Ints | slice = slice(None)
    if terminal.any() or (keys[1:] < keys[:-1]).any():
        live = np.flatnonzero(~terminal[given.state])
        entries = live[np.argsort(keys[live], kind="stable")]
        keys = keys[entries]
    return entries, np.append(0, np.flatnonzero(keys[1:] != keys[:-1]) + 1)


def _normalised(given: Transitions, entries: Ints | slice, begins: Ints) -> Floats:
    if not (valid := (given.probability >= 0) & (given.probability <= 1 + SUM_TOLERANCE)).all():
        entry = int(np.argmin(valid))
        cause = f"a probability of {_pair(given, entry)} is {given.probability[entry]:g}"
        raise given.error(entry, "probability", cause, "Give a number from 0 to 1.")
    probability = given.probability[entries]
    totals = np.add.reduceat(probability, begins)
    if len(wrong := np.flatnonzero(np.abs(totals - 1) > SUM_TOLERANCE)):
        entry = int(np.arange(len(given.state))[entries][begins[wrong[0]]])
        cause = f"the probabilities of {_pair(given, entry)} add up to {totals[wrong[0]]:.7g}"
        remedy = "Make them add up to 1: look for a missing, repeated or misspelt row, or a truncated file."
        raise given.error(entry, "probability", cause, remedy)
    totals[np.abs(totals - 1) < 1e-15] = 1  # rounding in the sum is no reason to change the user's numbers
    return probability / np.repeat(totals, np.diff(begins, append=len(probability)))


def _start(given: Transitions, options: Options, terminal: Mask, lookup: Callable[[], Lookup]) -> Floats:
    weights = given.start if options.start is None and given.start is not None else (~terminal).astype(float)
    if options.start:
        named = lookup().require(list(options.start), "state", ("start",))
        weights = np.bincount(named, list(options.start.values()), minlength=len(terminal))
    if not weights[~terminal].any():
        remedy = "Give weight to a state that is not terminal."
        raise InputError("the process would end before its first decision", remedy, key=("start",))
    weights = weights / weights.max()
    return weights / math.fsum(weights[weights > 0].tolist())


def _discount(given: Transitions, options: Options, terminal: Mask) -> float:
    """A model file's own discount stands unless it is overridden. Otherwise a process that ends is undiscounted."""
    discount = next(value for value in (options.discount, given.discount, 1.0) if value is not None)
    if discount == 1 and not (options.horizon or given.horizon) and not terminal.any():
        cause = f"with {'no discount' if options.discount is given.discount else 'discount 1'}"
        cause += f" and no terminal state, the process never leaves {listed(given.states, 3)}"
        remedy = "Give a horizon (--set mdp.horizon=100), a discount below 1, or `terminal` states."
        raise InputError(cause, remedy)
    return discount
