"""Holding a table against the environment's own `reset` and `step`.

Whole episodes find what depends on their past. A sweep then puts the environment in each state in turn, and finds what
happens only far from the start. The draws are seeded, so an environment is always accepted, or always refused.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from scipy.special import rel_entr

from optdeceive.core.errors import InputError, quoted
from optdeceive.io.environments import layers_of
from optdeceive.markov.gym.table import AS_IT_STANDS, Outcome, Table, observation_key, refusal

RESETS = 1_000
EPISODE_STEPS = 3_000  # of all episodes together
LONGEST_EPISODE = 1_000
SWEEP_STEPS = 6_000
TRIES = 20  # of one pair in the sweep, to see each of its outcomes
MOSTLY = 0.75  # an environment that ignores `s` rarely agrees so often; one that strays from `P` still may
REWARD_TOLERANCE = 1e-6  # a reward may have passed through single precision
SURPRISE = 30  # a count is refused if Chernoff's bound on its chance is below exp(−30)


def is_implausible(count: float, expected: float, draws: int) -> bool:
    """Chernoff's bound also holds where the draws have different chances (Hoeffding, 1963)."""
    expected = min(max(expected, 0), draws)
    return bool(rel_entr(count, expected) + rel_entr(draws - count, draws - expected) > SURPRISE)


@dataclass
class Tally:
    count: int = 0
    expected: float = 0
    draws: int = 0


class Trial:
    """`steps` is the horizon, if there is one. An episode that is truncated sooner is a fault, unless it is allowed."""

    def __init__(self, environment: Any, table: Table, steps: int | None, may_be_cut_short: bool) -> None:
        self.environment = environment
        self.bare = layers_of(environment)[-1]
        self.rows = table.rows
        self.states = {key: state for state, key in table.seen_as.items()}
        self.steps = min(steps or LONGEST_EPISODE, LONGEST_EPISODE)
        self.may_be_cut_short = may_be_cut_short
        self.random = random.Random(0)
        self.starts = Counter[Any]()
        self.seen = defaultdict[tuple[Any, Any], Counter[int]](Counter)  # by pair, and by the outcome's position

    def run(self) -> None:
        for _ in range(RESETS):
            self.starts[self._reset()] += 1
        remaining = EPISODE_STEPS
        while remaining > 0:
            remaining -= self._episode()
        if self._can_be_placed():
            self._sweep()
        self._require_frequencies()

    def starts_fit(self, chances: Mapping[Any, float]) -> bool:
        """Among many states, no single count says much, but the number that were seen at all does."""
        if not all(chances.get(state) for state in self.starts):
            return False
        expected_variety = sum(1 - (1 - chance) ** RESETS for chance in chances.values())
        if is_implausible(len(self.starts), expected_variety, len(chances)):
            return False
        return not any(is_implausible(self.starts[state], RESETS * chance, RESETS) for state, chance in chances.items())

    def _reset(self) -> Any:
        observation, _ = self.environment.reset()
        if (key := observation_key(observation)) not in self.states:
            raise refusal(f"`reset` gives the observation {quoted(observation)}, which is no state of its table `P`")
        return self.states[key]

    def _episode(self) -> int:
        """Take random actions, and return how many."""
        state = self._reset()
        for step in range(1, self.steps + 1):
            if not self.rows.get(state):
                break
            outcome, truncated = self._step(state, self.random.choice(list(self.rows[state])))
            if truncated and not outcome.terminated and step < self.steps and not self.may_be_cut_short:
                cause = f"it cuts an episode short after {step:,} steps, and not by a `TimeLimit` wrapper"
                raise refusal(cause, f"If it always does, give `horizon: {step}`. To ignore it, `time_limit: false`.")
            if outcome.terminated or truncated:
                break
            state = outcome.successor
        return step

    def _step(self, state: Any, action: Any) -> tuple[Outcome, bool]:
        """The table's outcome that happened, and whether the episode was cut short."""
        observation, reward, terminated, truncated, _ = self.environment.step(action)
        happened = Outcome(1, self.states.get(observation_key(observation), observation), reward, bool(terminated))
        outcomes = self.rows[state][action]
        position = _position(happened, outcomes) if observation_key(observation) in self.states else None
        if position is None:
            listed = "; ".join(_in_words(outcome) for outcome in outcomes[:4] if outcome.probability > 0)
            cause = f"by action {action} in state {state}, `step` gave {_in_words(happened)}, and `P` has {listed}"
            raise self._disagreement(cause + "; ..." * (len(outcomes) > 4))
        self.seen[state, action][position] += 1
        return outcomes[position], truncated

    def _can_be_placed(self) -> bool:
        """Whether the bare environment keeps its state in `s` alone, as gymnasium's own do."""
        if not hasattr(self.bare, "s"):
            return False
        pairs = [(state, action) for state, action in self.seen if action in self.bare.P[state]]
        obeyed = 0
        for state, action in self.random.choices(pairs, k=TRIES) if pairs else ():
            self._reset()
            self.bare.s = state
            self.bare.step(action)
            obeyed += any(self.bare.s == successor for _, successor, _, _ in self.bare.P[state][action])
        return obeyed >= MOSTLY * TRIES

    def _sweep(self) -> None:
        """Pairs with the rarest rewards and endings come first, in case the table is too large to try whole."""
        pairs = [(state, action) for state in self._reachable() for action in self.rows[state]]
        sorts = {
            (state, action): frozenset((outcome.reward, outcome.terminated) for outcome in self.rows[state][action])
            for state, action in pairs
        }
        frequency = Counter(sorts.values())
        self.random.shuffle(pairs)
        remaining = SWEEP_STEPS
        for state, action in sorted(pairs, key=lambda pair: frequency[sorts[pair]]):
            possible = _chances(self.rows[state][action])
            for _ in range(min(TRIES, remaining)):
                if len(self.seen[state, action]) == len(possible):
                    break
                self.environment.reset()
                self.bare.s = state
                self._step(state, action)
                remaining -= 1
            if not remaining:
                return

    def _reachable(self) -> list[Any]:
        found = list(self.starts)
        known = set(found)
        for state in found:
            for outcomes in self.rows.get(state, {}).values():
                for outcome in outcomes:
                    if outcome.probability > 0 and not outcome.terminated and outcome.successor not in known:
                        known.add(outcome.successor)
                        found.append(outcome.successor)
        return [state for state in found if state in self.rows]

    def _require_frequencies(self) -> None:
        """Each pair is tested alone. Pooling all pairs by the outcome's position then shows a smaller, common bias."""
        tallies = defaultdict[tuple[str, int], Tally](Tally)
        for (state, action), counts in self.seen.items():
            chances = _chances(self.rows[state][action])
            for position, chance in chances.items() if len(chances) > 1 else ():
                for scope in (f"of action {action} in state {state}", "of its actions"):
                    tally = tallies[scope, position]
                    tally.count += counts[position]
                    tally.expected += chance * counts.total()
                    tally.draws += counts.total()
        for (scope, position), tally in tallies.items():
            if is_implausible(tally.count, tally.expected, tally.draws):
                observed = f"outcome {position} {scope} came {tally.count:,} times in {tally.draws:,}"
                raise self._disagreement(f"{observed}, and `P` expects {tally.expected:,.0f}")

    def _disagreement(self, example: str) -> InputError:
        remedy = f"Write the change into `P`, or make it with a reward, action or observation wrapper. {AS_IT_STANDS}"
        return refusal(f"it does not follow its table: {example}", remedy)


def _position(happened: Outcome, outcomes: Iterable[Outcome]) -> int | None:
    """Of the first possible outcome that is the same."""
    for position, outcome in enumerate(outcomes):
        if (
            outcome.successor == happened.successor
            and outcome.probability > 0
            and bool(outcome.terminated) == bool(happened.terminated)
            and math.isclose(outcome.reward, happened.reward, rel_tol=REWARD_TOLERANCE, abs_tol=1e-12)
        ):
            return position
    return None


def _chances(outcomes: list[Outcome]) -> dict[int, float]:
    """By position, with repeated outcomes added up."""
    chances = defaultdict[int, float](float)
    for outcome in outcomes:
        if (position := _position(outcome, outcomes)) is not None:
            chances[position] += outcome.probability
    return chances


def _in_words(outcome: Outcome) -> str:
    ending = " and the end" if outcome.terminated else ""
    return f"state {quoted(outcome.successor)} with reward {float(outcome.reward):g}{ending}"
