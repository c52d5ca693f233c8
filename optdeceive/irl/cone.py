"""The rewards under which a policy is optimal: testing one, the max-margin LP over them, and its bound."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Mask, Sparse, largest
from optdeceive.core.labels import Coded, Labels
from optdeceive.markov.chain import Chain
from optdeceive.markov.process import Process
from optdeceive.program.program import Program

Basis: TypeAlias = Literal["states", "arrivals", "actions"]
UNUSED = 1e-9  # a probability that is a solver's rounding of 0
TIED = 1e-9  # a loss this small, beside the values, is a tie


@dataclass(frozen=True)
class Membership:
    """Whether the policy is optimal under a reward. A negative margin is what one change of action would gain."""

    optimal: bool
    margin: float | None
    state: str | None  # where the margin is least


@dataclass(frozen=True)
class Gaps:
    """How a policy fares under one reward."""

    values: Floats
    by_state: Floats  # how much the best action that it never takes loses, or infinity
    mixed: Floats  # the largest difference in value between the actions that it takes and their mean

    @property
    def total(self) -> float:
        return float(self.by_state[self.by_state < np.inf].sum())

    def margins(self, tolerance: float) -> Floats:
        """The gaps, made negative where the actions taken differ in value, and 0 within the tolerance."""
        margins = np.where(self.mixed > tolerance, np.minimum(self.by_state, -self.mixed), self.by_state)
        return np.where(np.abs(margins) > tolerance, margins, 0.0)


@dataclass(frozen=True, eq=False)
class Cone:
    process: Process
    policy: Floats
    basis: Basis

    @cached_property
    def taken(self) -> Mask:
        return self.policy > UNUSED

    @property
    def chain(self) -> Chain:
        return Chain(self.process, self.policy)

    @cached_property
    def labels(self) -> Labels:
        """Of the unknown rewards."""
        mdp = self.process.mdp
        if self.basis == "actions":
            return Labels({"state": Coded(mdp.states, mdp.pair_states), "action": mdp.actions})
        return Labels({"state": Coded.distinct(mdp.states)})

    @cached_property
    def features(self) -> Sparse:
        """The matrix that takes those to the reward of each of the process's pairs."""
        mdp = self.process.mdp
        pairs = self.process.choices % len(mdp.actions)
        if self.basis == "arrivals":
            return mdp.transitions[pairs]
        return sparse.eye_array(len(self.labels), format="csr")[
            pairs if self.basis == "actions" else mdp.pair_states[pairs]
        ]

    def gaps(self, of_pairs: Floats) -> Gaps:
        process, values = self.process, self.chain.values(of_pairs, 1e-13 * largest(of_pairs))
        gains = process.advantage(self.policy, of_pairs, values)
        return Gaps(
            values, -process.maximum(np.where(self.taken, -np.inf, gains)), process.maximum(np.abs(gains) * self.taken)
        )

    def membership(self, of_pairs: Floats) -> Membership:
        gaps, process = self.gaps(of_pairs), self.process
        margins = gaps.margins(TIED * max(largest(gaps.values), largest(of_pairs)))
        if (least := float(margins.min())) == np.inf:
            return Membership(True, None, None)
        return Membership(least >= 0, least, " / ".join(process.mdp.points.at(process.points[margins.argmin()])))

    def program(self, max_reward: float, penalty: float) -> Program:
        """Maximise Σ gap − penalty · Σ |reward|. The values are variables, which keeps the rows sparse."""
        process, program, mdp = self.process, Program(), self.process.mdp
        states, spread = mdp.points[process.points], process.totalling.T
        choosy = process.owning(~self.taken)
        most = max_reward * (self.features.sum(axis=0) > 0)  # a reward that is never earned stays 0

        reward = program.variables("reward", self.labels, lower=-most, upper=most)
        value = program.variables("value", states)
        gap = program.variables("gap", states, lower=0, upper=np.where(choosy, np.inf, 0))
        terms = {
            value: spread - process.discount * process.transitions,
            reward: -self.features,
            gap: -sparse.diags_array(1.0 * ~self.taken) @ spread,
        }
        program.rows("optimal", mdp.choices[process.choices], terms, lower=0, upper=np.where(self.taken, 0, np.inf))
        gains = {gap: np.ones(len(gap))}
        if penalty:
            size, unit = program.variables("size", self.labels, lower=0), sparse.eye_array(len(reward))
            program.rows("above", self.labels, {size: unit, reward: -unit}, lower=0)
            program.rows("below", self.labels, {size: unit, reward: unit}, lower=0)
            gains[size] = np.full(len(size), -penalty)
        program.maximize(gains)
        return program

    def bound(self, weights: Floats, penalty: float) -> float:
        """A bound on that objective for rewards within ±1, from any weights on the pairs' losses.

        Where each state's other actions have weights ≥ 0 that add up to 1 or more, the weighted losses are at least
        Σ gap. They are linear in the reward, so their maximum over the box is plain.
        """
        process, others = self.process, np.where(self.taken, 0.0, 1.0)
        weights = np.where(self.taken, weights, np.maximum(weights, 0))
        lacking = np.maximum(1 - process.total(weights * others), 0) / np.maximum(process.total(others), 1)
        weights += others * process.spread(lacking)
        source = process.total(weights) - process.inflow(weights)
        visits = self.chain.visits(1e-14 * largest(source), start=source)
        slopes = (self.policy * process.spread(visits) - weights) @ self.features
        return float(np.maximum(np.abs(slopes) - penalty, 0).sum())
