"""An environment's table `P`, and what its reward, action and observation wrappers make of it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.errors import InputError, quoted
from optdeceive.io.environments import is_a, layers_of

AS_IT_STANDS = "To solve the table as it stands, give `env.unwrapped.P` itself, with a `start` and any `horizon`."


class Outcome(NamedTuple):
    probability: float
    successor: Any
    reward: float
    terminated: bool


Rows = dict[Any, dict[Any, list[Outcome]]]  # by state and action


def refusal(cause: str, remedy: str = AS_IT_STANDS) -> InputError:
    return InputError(cause, remedy, key=("gymnasium",))


def read_rows(table: Any) -> Rows:
    """A copy of a table `P`."""
    try:
        rows = {
            state: {action: [Outcome(*outcome) for outcome in outcomes] for action, outcomes in actions.items()}
            for state, actions in table.items()
        }
    except (TypeError, AttributeError):
        rows = {}
    if not any(outcomes for actions in rows.values() for outcomes in actions.values()):
        remedy = "P[state][action] must list (probability, next state, reward, terminated)."
        raise refusal("`P` is not a transition table", remedy)
    return rows


def observation_key(observation: Any) -> Hashable:
    """Equal observations have equal keys."""
    if isinstance(observation, int | np.integer):
        return int(observation)
    if isinstance(observation, Mapping):
        return tuple((name, observation_key(part)) for name, part in sorted(observation.items()))
    if isinstance(observation, tuple | list):
        return tuple(map(observation_key, observation))
    if isinstance(observation, np.ndarray):
        return observation.item() if observation.ndim == 0 else hash(observation.astype(float).tobytes())
    return observation


@dataclass(frozen=True, eq=False)
class Table:
    """The states are the bare environment's own. The actions and the rewards are those of the outermost wrapper."""

    rows: Rows
    seen_as: Mapping[Any, Hashable]  # each state's observation, as a key
    renamed: Mapping[Any, int]  # each state's number, where the wrappers only number the states differently

    @classmethod
    def through_wrappers(cls, rows: Rows, environment: Any) -> "Table":
        """Any other wrapper is presumed to change nothing, until the trial shows otherwise."""
        successors = (outcome.successor for actions in rows.values() for own in actions.values() for outcome in own)
        observations = {state: state for state in (*rows, *successors)}
        layers = layers_of(environment)
        on_arrival = partial(_on_arrival, layers[-1])
        for layer in reversed(layers):
            if is_a(layer, "RewardWrapper"):
                rows = _with_rewards(rows, partial(on_arrival, layer.reward))
            if is_a(layer, "ActionWrapper"):
                rows = _with_actions(rows, layer)
            if is_a(layer, "ObservationWrapper"):
                observations = {
                    state: on_arrival(layer.observation, state, inner) for state, inner in observations.items()
                }

        seen_as = {state: observation_key(observation) for state, observation in observations.items()}
        if len(set(seen_as.values())) < len(seen_as):
            raise refusal("its wrappers show several states as one, so a policy could not tell them apart")
        numbered = all(isinstance(observation, Integral) for observation in observations.values())
        return cls(rows, seen_as, observations if numbered else {})


def _on_arrival(bare: Any, change: Callable[[Any], Any], state: Any, inner: Any) -> Any:
    """What a wrapper makes of a reward or an observation. It may read `s`, which by then is the next state."""
    if not hasattr(bare, "s"):
        return change(inner)
    before = bare.s
    bare.s = state
    changed = change(inner)
    bare.s = before
    return changed


def _with_rewards(rows: Rows, reward_on_arrival: Callable[[Any, float], float]) -> Rows:
    def rewarded(outcome: Outcome) -> Outcome:
        return outcome._replace(reward=float(reward_on_arrival(outcome.successor, outcome.reward)))

    return {
        state: {action: list(map(rewarded, outcomes)) for action, outcomes in actions.items()}
        for state, actions in rows.items()
    }


def _with_actions(rows: Rows, wrapper: Any) -> Rows:
    space = wrapper.action_space
    if not is_a(space, "Discrete"):
        raise refusal(f"the actions of its wrapper {quoted(type(wrapper).__name__)} are not `Discrete`")
    inner = {action: wrapper.action(action) for action in range(space.start, space.start + space.n)}
    return {
        state: {action: actions[taken] for action, taken in inner.items() if taken in actions}
        for state, actions in rows.items()
    }
