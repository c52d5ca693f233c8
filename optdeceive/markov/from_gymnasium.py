"""Transitions from a gymnasium environment that publishes its table."""

from typing import Any

import numpy as np

from optdeceive.core.errors import InputError
from optdeceive.core.labels import Coded, label
from optdeceive.io.environments import make_environment
from optdeceive.markov.assembly import Transitions


def gymnasium_transitions(environment: Any) -> Transitions:
    """A transition that terminates in state s leads to the terminal state `end:s`, since s may have rows of its own."""
    made = make_environment(environment) if isinstance(environment, str) else environment
    model: Any = getattr(made, "unwrapped", made)
    if not isinstance(getattr(model, "P", None), dict):
        remedy = "Use one that has, such as FrozenLake-v1, Taxi-v4 or CliffWalking-v1."
        raise InputError("this environment has no transition table `P`", remedy, key=("gymnasium",))
    rows = [
        (label(state), label(action), f"end:{successor}" if ends else label(successor), probability, reward)
        for state, actions in model.P.items()
        for action, outcomes in actions.items()
        for probability, successor, reward, ends in outcomes
    ]
    states, actions, successors, probabilities, rewards = zip(*rows, strict=True)
    named = Coded.of(states + successors)
    start = getattr(model, "initial_state_distrib", None)
    return Transitions(
        states=named.names,
        state=named.codes[: len(rows)],
        action=Coded.of(actions),
        next_state=named.codes[len(rows) :],
        probability=np.array(probabilities, dtype=float),
        reward=np.array(rewards, dtype=float),
        start=None if start is None else np.pad(np.asarray(start)[list(model.P)], (0, len(named.names) - len(model.P))),
        terminal=[name for name in named.names if name.startswith("end:")],
    )
