"""What the method and the check both derive from the data. All three forms maximise price × gains − divergence."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from optdeceive.core.arrays import Floats, Mask, dot
from optdeceive.core.errors import InputError
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.deception.exact.watch import Watch
from optdeceive.markov.best import ending_part
from optdeceive.markov.chain import IllConditioned, NeverEnds, policy_visits, visit_tolerance
from optdeceive.markov.graph import end_components, steps_to_end
from optdeceive.markov.policies import reference_policy
from optdeceive.markov.process import Process

if TYPE_CHECKING:
    from optdeceive.deception.exact.problem import DeceiveMdp


class Scene:
    """`played` has the actions of finite divergence, and ends on reaching a goal. `arena` is where choices matter."""

    def __init__(self, problem: "DeceiveMdp") -> None:
        mdp, whole = problem.mdp, problem.mdp.process
        self.problem, self.goals = problem, np.zeros(len(mdp.states), dtype=bool)
        self.full_reference = reference_policy(mdp, problem.reference)
        self.whole = Watch.of(whole, self.reference(whole), problem.supervisor == "actions")
        self.played = whole.restrict(self.whole.unnoticed)
        if problem.reach:
            self.goals[mdp.lookup.require(problem.reach.states, "state", ("reach", "states"))] = True
            self.played = self.played.stopped(self.arrived(self.played)).restrict(None)
        self.arena = self.played.undiscounted if problem.reach else self.played
        self.settles = bool(problem.reach) or (not mdp.horizon and (mdp.discount == 1 or bool(problem.max_kl)))
        if self.settles:  # with nothing left to gain or lose, following the reference is as good as ending
            self.arena = _while_possible(self.arena, self.arena.owning(self.gains(self.arena) != 0))
        self.unending = len(self.arena.choices) - len((arena := ending_part(self.arena)).choices)
        self.arena = arena
        if problem.max_kl and not mdp.horizon and (loops := end_components(arena)).any():
            cause = f"a policy can stay for ever in {arena.named(arena.owning(loops))} and add up KL"
            remedy = "Give a horizon, list where the process ends under `terminal`, or use `weight`."
            raise InputError(cause, remedy, key=("max_kl",))
        self.watch = self.whole.on(self.arena)
        self.head_start = float(mdp.start[self.goals].sum())
        self.tolerance = visit_tolerance(whole, problem.reach.probability if problem.reach else 1)

    def reference(self, process: Process) -> Floats:
        return self.full_reference[process.choices]

    def arrived(self, process: Process) -> Mask:
        return self.goals[process.points % process.mdp.deciding]

    def gains(self, process: Process) -> Floats:
        """Each pair's reward or, for `reach`, its chance of a first arrival."""
        if not self.problem.reach:
            return process.rewards
        return process.gather(process.mdp.transitions @ self.goals) * ~process.spread(self.arrived(process))

    def full_policy(self, policy: Floats) -> Floats:
        """From a policy on the arena. Wherever no choice matters, it is the reference."""
        mdp, arena, full = self.problem.mdp, self.arena, self.full_reference.copy()
        counts = np.tile(np.diff(mdp.first), mdp.steps)
        deciding = np.zeros(len(counts), dtype=bool)
        deciding[arena.points] = self._deciding
        full[deciding.repeat(counts)] = 0
        chosen = arena.spread(self._deciding)
        full[arena.choices[chosen]] = policy[chosen]
        return full

    @cached_property
    def _deciding(self) -> Mask:
        arena = self.arena
        if not self.settles:
            return np.ones(arena.size, dtype=bool)
        return arena.owning((self.gains(arena) != 0) | (np.diff(arena.transitions.indptr) > 0))

    def visits(
        self, process: Process, policy: Floats, settings: Settings = UNLIMITED, guess: Floats | None = None
    ) -> Floats:
        return policy_visits(process, policy, self.tolerance, settings, guess)

    def total(self, process: Process, policy: Floats, amounts: Floats) -> float | None:
        """The expected total of the states' amounts, or None if a policy that never ends keeps adding to it."""
        if process.open_ended:
            process = process.stopped(np.isinf(_steps_to(process, amounts != 0, policy > 0)))
        with suppress(NeverEnds, IllConditioned):
            return dot(self.visits(process, policy), amounts)
        return None

    def cost(self, policy: Floats) -> float | None:
        """Of a policy on `played`, up to its arrival."""
        played = self.played
        return self.total(played, policy, 0.0 - played.total(policy * played.rewards) * ~self.arrived(played))


def _steps_to(process: Process, states: Mask, allowed: Mask) -> Floats:
    return steps_to_end(replace(process, exits=process.spread(states)), allowed)


def _while_possible(process: Process, states: Mask) -> Process:
    """The process, ending where these states are out of reach."""
    steps = _steps_to(process, states, np.ones(len(process.choices), dtype=bool))
    return process.stopped(np.isinf(steps)).restrict(None)
