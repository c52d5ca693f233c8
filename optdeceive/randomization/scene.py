"""What the methods and the check both derive from a problem's data, and from its best reward."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.arrays import Floats, Mask, dot, largest, scatter
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError, NoAnswer
from optdeceive.core.labels import LabelledArray
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.markov.best import Best, check_best, ending_part, find_best
from optdeceive.markov.chain import NeverEnds, policy_visits, visit_tolerance
from optdeceive.markov.graph import viable
from optdeceive.markov.loops import closed_loops
from optdeceive.markov.policies import reference_policy
from optdeceive.markov.process import Process
from optdeceive.markov.totals import Totals
from optdeceive.randomization.trail import Trail

if TYPE_CHECKING:
    from optdeceive.randomization.problem import Randomize

TIE = 1e-11  # actions whose values differ by less than this share are equally good
LP_TIE = 1e-9


class Scene:
    """`process` is all that can be reached. `arena` leaves out the actions that no answer may take."""

    def __init__(self, problem: "Randomize", constraints: Totals) -> None:
        self.problem, self.constraints, self.process = problem, constraints, problem.mdp.process
        self.ending = ending_part(self.process)
        self._reference_flows: Floats | NeverEnds | None = None
        self.trail: Trail | None = None
        self.summit: Summit | None = None

    def at_another_floor(self, problem: "Randomize") -> "Scene":
        scene = copy(self)
        scene.problem, scene.trail, scene.summit = problem, self.trail or Trail(), self.summit if self.trail else None
        return scene

    @cached_property
    def arena(self) -> Process:
        arena = self.ending
        if len(self.constraints):
            arena = _without(arena, self.constraints.on(arena).barred())
            if arena.open_ended:
                arena = _without(arena, closed_loops(arena, self.constraints.on(arena)))
        return arena

    @cached_property
    def limits(self) -> Totals:
        return self.constraints.on(self.arena)

    @cached_property
    def stated(self) -> Totals:
        """The reward, without a floor, and then the constraints, on the whole process."""
        return self.constraints.on(self.process).after("reward_floor", self.process.rewards, -np.inf)

    def reference(self, process: Process) -> Floats:
        return reference_policy(process.mdp, self.problem.reference)[process.choices]

    def reference_flows(self, settings: Settings = UNLIMITED) -> Floats | NeverEnds:
        """The reference policy's flows on the whole process, or the reason why it has none."""
        if self._reference_flows is None:
            process, policy = self.process, self.reference(self.process)
            early = dot(process.start, process.total(policy * np.abs(process.rewards)))
            tolerance = visit_tolerance(process, max(10 * early / (largest(process.rewards) or 1), 1e-8))
            try:
                self._reference_flows = policy * process.spread(policy_visits(process, policy, tolerance, settings))
            except NeverEnds as reason:
                self._reference_flows = reason
        return self._reference_flows

    def require_reference(self, use: str) -> Floats:
        if isinstance(flows := self.reference_flows(), NeverEnds):
            remedy = "List where the process ends under `terminal`, or give a horizon, a discount or a `reference`."
            raise InputError(f"{use} needs the reference policy, which never ends from {flows.states}", remedy)
        return flows

    @cached_property
    def reference_reward(self) -> float | None:
        flows = self.reference_flows()
        return None if isinstance(flows, NeverEnds) else dot(self.process.rewards, flows)

    def find_target(self, settings: Settings) -> "Target":
        """The floor in absolute terms. NoAnswer is raised if it cannot be met."""
        arena = self.arena
        settings.tick("evaluating the reference policy")
        self.reference_flows(settings)
        settings.tick("finding the best reward")
        if not (self.trail and self.summit):  # only the points of a frontier share it
            self.summit = Summit(self, find_best(arena, self.limits, settings))
        target = Target(self, self.summit.best)
        if target.floor - target.best.reward > 1e-9 * target.best.scale:
            target.summit.bounds  # noqa: B018 - it checks the best reward
            raise NoAnswer("infeasible", _out_of_reach(target), target.metrics)
        return target

    def read_target(self, certificate: Mapping[str, Any]) -> "Target":
        arena, mdp, flows = self.arena, self.process.mdp, certificate.get("best_flows")
        values = mdp.points.read(certificate.get("best_values"), "the certificate's best values")[arena.points]
        multipliers = Reader(certificate).floats("best_multipliers", len(self.limits))
        flows = None if flows is None else mdp.choices.read(flows, "the certificate's best flows")[arena.choices]
        best, known = Best(arena, values, multipliers, flows), self.summit
        return Target(self, known.best if known and known.best.claims_as(best) else best)


class Summit:
    """What follows from a best reward alone, and so serves every floor."""

    def __init__(self, scene: Scene, best: Best) -> None:
        self.best, self.limits, self.arena = best, scene.limits, scene.arena

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return check_best(self.best, self.limits)

    @cached_property
    def rows(self) -> Totals:
        return self.before(self.limits, self.arena)

    def before(self, limits: Totals, region: Process) -> Totals:
        """The reward, without a floor, and then the limits.

        Without terminal states all policies take equally many steps, so the rewards are centred, which saves digits.
        """
        mdp, centre, common = region.mdp, 0.0, 0.0
        if mdp.deciding == len(mdp.states):
            common = self.best.reward
            centre = common / (float(np.sum(mdp.discount ** np.arange(mdp.horizon))) if mdp.horizon else region.longest)
        return limits.after("reward_floor", region.rewards - centre, -np.inf, common)


def _without(process: Process, barred: Mask) -> Process:
    if not barred.any():
        return process
    allowed, stuck = viable(process, ~barred)
    # If that leaves no way from the start, the LP for the best reward will say what is attainable.
    return process if process.start[stuck].any() else process.restrict(allowed)


@dataclass(frozen=True, eq=False)
class Target:
    """The reward floor, and the policies that can meet it."""

    scene: Scene
    best: Best

    @cached_property
    def floor(self) -> float:
        scene = self.scene
        return scene.problem.floor(
            self.best.reward, lambda: dot(scene.process.rewards, scene.require_reference("`keep`"))
        )

    @cached_property
    def summit(self) -> Summit:
        known = self.scene.summit
        return known if known and known.best is self.best else Summit(self.scene, self.best)

    @property
    def bonus(self) -> Floats | None:
        """What each pair of the region adds to the objective beside its entropy, if anything does."""
        return None

    @cached_property
    def at_best(self) -> bool:
        """Whether only the best policies meet the floor, whose multiplier is then infinite."""
        return self.best.reward - self.floor <= (LP_TIE if len(self.scene.limits) else TIE) * self.best.scale

    @cached_property
    def region(self) -> Process:
        """The arena; at the best reward, only the actions that lose nothing, by complementary slackness."""
        best, arena, limits = self.best, self.scene.arena, self.scene.limits
        if not self.at_best:
            return arena
        values = arena.spread(best.values)
        loss = values - arena.rewards - limits.priced(best.multipliers) - arena.ahead(best.values)
        if len(limits):
            assert best.flows is not None
            allowed = (loss <= LP_TIE * (best.scale + np.abs(values))) | (best.flows > LP_TIE)
        else:
            allowed = loss + arena.spread(arena.maximum(-loss)) <= TIE * (best.scale + np.abs(values))
        allowed, stuck = viable(arena, allowed)
        if arena.start[stuck].any():
            raise CheckFailed("no policy that ends has exactly the best reward")
        return arena.restrict(allowed)

    @cached_property
    def limits(self) -> Totals:
        """The constraints on the region. At the best reward, those that bind it hold exactly."""
        if not self.at_best:
            return self.scene.limits
        limits = self.scene.constraints.on(self.region)
        lower = np.where(self.pinned < 0, limits.upper, limits.lower)
        return replace(limits, lower=lower, upper=np.where(self.pinned > 0, limits.lower, limits.upper))

    @cached_property
    def rows(self) -> Totals:
        """The floor, and then the limits. The whole region meets a floor at the best reward."""
        if self.at_best:
            return self.summit.before(self.limits, self.region)
        return (rows := self.summit.rows).floored(self.floor - rows.initial[0])

    @cached_property
    def pinned(self) -> Floats:
        """For each constraint: 1 or −1 if the floor holds it at its lower or upper limit, and otherwise 0."""
        worth = self.best.multipliers * self.scene.limits.units
        return np.sign(worth) * (np.abs(worth) > LP_TIE * self.best.scale) * self.at_best

    @cached_property
    def flow_tolerance(self) -> float:
        """A residual in the flow equations that leaves the reward accurate, even if it is earned in rare states."""
        arena = self.scene.arena
        steps = arena.longest if self.best.flows is None else float(self.best.flows.sum())
        size, most = max(self.best.scale, abs(self.floor)), largest(arena.rewards) * steps
        return visit_tolerance(arena, 10 * size / most if size and most else 1)

    def visits(self, process: Process, policy: Floats, settings: Settings, guess: Floats | None = None) -> Floats:
        return policy_visits(process, policy, self.flow_tolerance, settings, guess)

    def flows(self, process: Process, policy: Floats, settings: Settings, guess: Floats | None = None) -> Floats:
        return policy * process.spread(self.visits(process, policy, settings, guess))

    @property
    def metrics(self) -> dict[str, Any]:
        reference = self.scene.reference_reward
        return {"min_reward": self.floor, "best_reward": self.best.reward, "reference_reward": reference}

    @property
    def certificate(self) -> dict[str, Any]:
        best, arena, choices = self.best, self.scene.arena, self.scene.process.mdp.choices
        proof = {"best_values": arena.by_point(best.values, "value"), "best_multipliers": best.multipliers.copy()}
        if best.flows is not None:
            proof["best_flows"] = LabelledArray(choices, scatter(best.flows, arena.choices, len(choices)), "flow")
        return proof


def _out_of_reach(target: Target) -> str:
    scene = target.scene
    message = f"The floor {target.floor:.10g} cannot be met: the best attainable reward"
    message += f"{' under the constraints' if len(scene.limits) else ''} is {target.best.reward:.10g}."
    if scene.problem.keep is not None:
        message += " The reference policy earns more by breaking the constraints, so use `min_reward` or `keep: 1`."
    return message
