"""Transitions from a gymnasium environment that publishes its table."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from optdeceive.core.errors import InputError, listed
from optdeceive.core.labels import Coded, label
from optdeceive.io.environments import borrowed, layers_of, make_environment, time_limit_of
from optdeceive.markov.assembly import Options, Transitions
from optdeceive.markov.gym.table import Rows, Table, read_rows, refusal

NEGLIGIBLE_WEIGHT = 1e-4  # a time limit is moot if the discount leaves less than this share of all weight beyond it


def gymnasium_transitions(given: Any, options: Options, time_limit: bool) -> Transitions:
    """From a name, an environment or a bare table. With `time_limit`, the environment's is the default horizon."""
    if isinstance(given, Mapping):
        return _transitions(read_rows(given), {}, None)
    environment = make_environment(given) if isinstance(given, str) else given
    bare = layers_of(environment)[-1]
    if not isinstance(getattr(bare, "P", None), dict):
        remedy = "Use one that has, such as FrozenLake-v1, Taxi-v4 or CliffWalking-v1."
        raise refusal("this environment has no transition table `P`", remedy)
    if getattr(bare, "fickle_passenger", False) and getattr(bare, "fickle_probability", 1):
        # Known by name, since a trial could miss a change of mind that is rare.
        raise refusal("its table `P` leaves out the `fickle_passenger`, whose changes of mind depend on a hidden flag")

    rows = read_rows(bare.P)
    if not hasattr(environment, "step"):
        return _transitions(rows, {}, _declared_start(bare))
    limit = time_limit_of(environment)
    table, start = _tried(environment, rows, options, limit, time_limit)
    transitions = _transitions(table.rows, table.renamed, start)
    if not time_limit or limit is None or limit >= (_steps_that_weigh(options.discount) or math.inf):
        return transitions
    return replace(transitions, horizon=limit)


def _steps_that_weigh(discount: float | None) -> int | None:
    """The fewest steps beyond which the discount leaves a negligible weight."""
    if discount is None or discount >= 1:
        return None
    return math.floor(math.log(NEGLIGIBLE_WEIGHT, discount)) + 1 if discount > 0 else 1


def _declared_start(bare: Any) -> dict[Any, float] | None:
    weights = getattr(bare, "initial_state_distrib", None)
    if weights is None:
        return None
    return dict(zip(bare.P, np.asarray(weights, dtype=float)[list(bare.P)].tolist(), strict=True))


def _tried(
    environment: Any, rows: Rows, options: Options, limit: int | None, time_limit: bool
) -> tuple[Table, dict[Any, float] | None]:
    """The table that the environment follows, and where it starts. None stands for anywhere, or the user's choice."""
    from optdeceive.markov.gym.trial import Trial

    bare = layers_of(environment)[-1]
    steps = min(filter(None, (options.horizon, limit, _steps_that_weigh(options.discount))), default=None)
    try:
        with borrowed(environment, {id(bare.P): read_rows(bare.P)}) as trying:
            trying.reset(seed=0)
            table = Table.through_wrappers(rows, trying)
            trial = Trial(trying, table, steps, may_be_cut_short=not time_limit)
            trial.run()
    except InputError:
        raise
    except Exception as fault:
        raise refusal(f"its table `P` cannot be held against `step`, since that raised {fault!r:.200}") from fault

    if options.start is not None:
        return table, None
    declared = _declared_start(bare)
    weights = declared or dict.fromkeys(rows, 1.0)
    total = sum(weights.values()) or 1
    known = declared is not None or len(trial.starts) == len(rows)
    if known and trial.starts_fit({state: weight / total for state, weight in weights.items()}):
        return table, declared
    if len(trial.starts) == 1:
        return table, dict.fromkeys(trial.starts, 1.0)
    starts = listed([table.renamed.get(state, state) for state, _ in trial.starts.most_common()])
    cause = f"`reset` starts in the states {starts}, with chances that no `initial_state_distrib` gives"
    raise refusal(cause, "Give `start`, as a mapping of states to weights.")


def _transitions(table: Rows, renamed: Mapping[Any, int], start: Mapping[Any, float] | None) -> Transitions:
    """A transition that terminates in state s leads to the terminal state `end:s`, since s may have rows of its own."""

    def name(state: Any, terminated: bool = False) -> str:
        shown = renamed.get(state, state)
        return f"end:{shown}" if terminated else label(shown)

    rows = [
        (name(state), label(action), name(successor, terminated), probability, reward)
        for state, actions in table.items()
        for action, outcomes in actions.items()
        for probability, successor, reward, terminated in outcomes
    ]
    states, actions, successors, probabilities, rewards = zip(*rows, strict=True)
    named = Coded.of(states + successors)
    weights = {name(state): weight for state, weight in (start or {}).items()}
    return Transitions(
        states=named.names,
        state=named.codes[: len(rows)],
        action=Coded.of(actions),
        next_state=named.codes[len(rows) :],
        probability=np.array(probabilities, dtype=float),
        reward=np.array(rewards, dtype=float),
        start=np.array([weights.get(state, 0.0) for state in named.names]) if start else None,
        terminal=[state for state in named.names if state.startswith("end:")],
    )
