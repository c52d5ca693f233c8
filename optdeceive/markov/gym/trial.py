"""Holding a table against the environment's own `reset` and `step`.

Random episodes find what depends on their past. Episodes that avoid every ending find what happens only late. A sweep
then puts the environment in each state in turn, and finds what happens only far from the start. The draws are seeded,
so an environment is always accepted, or always refused.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from scipy.special import rel_entr

from optdeceive.core.errors import InputError, quoted
from optdeceive.io.environments import layers_of
from optdeceive.markov.gym.survival import safest_actions
from optdeceive.markov.gym.table import AS_IT_STANDS, Outcome, Table, observation_key, refusal

Pair = tuple[Any, Any]  # a state and an action
Effect = tuple[float, bool]  # a reward, and whether the episode ends

RESETS = 1_000
EPISODE_STEPS = 3_000  # of all random episodes together, and again of the lasting ones
LONGEST_RANDOM_EPISODE = 1_000
LONGEST_EPISODE = 10_000
PATIENCE = 30_000  # the most steps to spend on lasting episodes
LATE_SORTS = 20  # of pairs, to try at the last step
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
    """Only the first `steps` steps matter, if that is given. A sooner truncation is a fault, unless it is allowed."""

    def __init__(self, environment: Any, table: Table, steps: int | None, may_be_cut_short: bool) -> None:
        self.environment = environment
        self.bare = layers_of(environment)[-1]
        self.rows = table.rows
        self.states = {key: state for state, key in table.seen_as.items()}
        self.last_step = steps
        self.steps = min(steps or LONGEST_EPISODE, LONGEST_EPISODE)
        self.may_be_cut_short = may_be_cut_short
        self.is_cut_short = False
        self.random = random.Random(0)
        self.starts = Counter[Any]()
        self.seen = defaultdict[Pair, Counter[int]](Counter)  # by pair, and by the outcome's position
        self.seen_last = set[Effect]()  # at an episode's last possible step

    def run(self) -> None:
        for _ in range(RESETS):
            self.starts[self._reset()] += 1
        every_action = {state: list(actions) for state, actions in self.rows.items()}
        remaining = EPISODE_STEPS
        while remaining > 0:
            remaining -= self._episode(every_action, min(self.steps, LONGEST_RANDOM_EPISODE))
        sorts = self._sorts() if self._can_be_placed() else []
        self._lasting_episodes(sorts)
        self._sweep(sorts)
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

    def _episode(self, policy: Mapping[Any, Sequence[Any]], steps: int, finale: Pair | None = None) -> int:
        """Draw among the policy's actions, and return how many. The last step is that of `finale`, if there is one."""
        state = self._reset()
        for step in range(1, steps + 1):
            if not policy.get(state):
                break
            action = self.random.choice(policy[state])
            if finale and step == steps:
                state, action = finale
                self.bare.s = state
            outcome = self._step(state, action, step)
            if outcome is None or outcome.terminated:
                break
            state = outcome.successor
        return step

    def _lasting_episodes(self, sorts: list[list[Pair]]) -> None:
        """Once one has lasted, the others end with a pair that may bring a reward or ending not yet seen so late."""
        policy = safest_actions(self.rows, self.steps)
        candidates = sorts[:LATE_SORTS]
        spent = 0
        has_lasted = False
        while spent < PATIENCE:
            unseen = [pairs for pairs in candidates if not self._effects(pairs[0]) <= self.seen_last]
            if spent >= EPISODE_STEPS and (self.is_cut_short or (has_lasted and not unseen)):
                return
            finale = self.random.choice(self.random.choice(unseen)) if has_lasted and unseen else None
            length = self._episode(policy, self.steps, finale)
            spent += length
            has_lasted = has_lasted or length == self.steps

    def _effects(self, pair: Pair) -> frozenset[Effect]:
        state, action = pair
        outcomes = self.rows[state][action]
        return frozenset((outcome.reward, outcome.terminated) for outcome in outcomes if outcome.probability > 0)

    def _step(self, state: Any, action: Any, step: int) -> Outcome | None:
        """The table's outcome that happened, or None if the episode was cut short, as it may be."""
        observation, reward, terminated, truncated, _ = self.environment.step(action)
        if truncated and self.may_be_cut_short:
            self.is_cut_short = True
            return None
        key = observation_key(observation)
        happened = Outcome(1, self.states.get(key, observation), reward, bool(terminated))
        outcomes = self.rows[state][action]
        possible = outcomes if key in self.states else []
        position = _position(happened, possible)
        if position is None:
            # At the horizon, an ending that the table lacks changes nothing.
            position = _position(happened._replace(terminated=False), possible)
            if position is None or step != self.last_step:
                listed = "; ".join(_in_words(outcome) for outcome in outcomes[:4] if outcome.probability > 0)
                listed += "; ..." * (len(outcomes) > 4)
                cause = f"at step {step:,}, action {action} in state {state} gave {_in_words(happened)}"
                advice = "" if position is None else f"If every episode ends then, give `horizon: {step}`. "
                raise self._disagreement(f"{cause}, and `P` has {listed}", advice)
        self.seen[state, action][position] += 1
        if step == self.steps:
            self.seen_last.add((outcomes[position].reward, outcomes[position].terminated))
        if truncated and not terminated and step != self.last_step:
            cause = f"it cuts an episode short after {step:,} steps, and not by a `TimeLimit` wrapper"
            raise refusal(cause, f"If it always does, give `horizon: {step}`. To ignore it, `time_limit: false`.")
        return outcomes[position]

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

    def _sorts(self) -> list[list[Pair]]:
        """The reachable pairs, grouped by their rewards and endings, with the rarest sort first."""
        pairs = [(state, action) for state in self._reachable() for action in self.rows[state]]
        self.random.shuffle(pairs)
        sorts = defaultdict[frozenset[Effect], list[Pair]](list)
        for pair in pairs:
            sorts[self._effects(pair)].append(pair)
        return sorted(sorts.values(), key=len)

    def _sweep(self, sorts: list[list[Pair]]) -> None:
        """The rarest sorts come first, in case the table is too large to try whole."""
        remaining = SWEEP_STEPS
        for state, action in chain.from_iterable(sorts):
            possible = _chances(self.rows[state][action])
            for _ in range(min(TRIES, remaining)):
                if len(self.seen[state, action]) == len(possible):
                    break
                self.environment.reset()
                self.bare.s = state
                self._step(state, action, 1)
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

    def _disagreement(self, example: str, advice: str = "") -> InputError:
        remedy = "Write the change into `P`, with more states if it depends on the step or the past."
        return refusal(f"it does not follow its table: {example}", f"{advice}{remedy} {AS_IT_STANDS}")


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
