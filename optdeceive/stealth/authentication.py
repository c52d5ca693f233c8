"""The sparsest schedule of authenticated steps that keeps the worst error within a limit at every step.

A pattern of open steps that lets an attack pass the limit does so wherever it is placed. The sparsest schedule that
breaks the known patterns is a bound, and where it fails it shows a new one.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field

from optdeceive.core.arrays import Floats, Mask, offsets
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, OutOfTime
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.settings import Settings
from optdeceive.core.spec import Spec
from optdeceive.stealth.attack import Attack
from optdeceive.stealth.patterns import sparsest
from optdeceive.stealth.protection import Limit

EFFORT = 300_000  # states of all the automata together, with a charge for each round: about a second
WINDOW = 32


class Authenticate(Spec):
    """Find the fewest steps at which to authenticate all sensors."""

    max_error: Limit = Field(description="The error to stay within, at every step.")


@dataclass(frozen=True, eq=False)
class Authentication:
    attack: Attack
    limit: float

    def peaks(self, schedule: Mask) -> Floats:
        """The worst error at each step, for an attacker who knows the schedule."""
        return self.attack.length * np.linalg.norm(
            self.attack.reach.basis @ self.attack.reach.roots(schedule), 2, axis=(1, 2)
        )

    def _breach(self, schedule: Mask, begin: int = 0, roots: Floats | None = None) -> int | None:
        """The first step past the limit. `roots` holds those before `begin`, and is given the later ones."""
        reach, width = self.attack.reach, WINDOW
        root: Any = roots[begin - 1] if roots is not None and begin else 0
        while begin < len(schedule):
            found = reach.roots(schedule[begin : begin + width], root)
            if roots is not None:
                roots[begin : begin + width] = found
            spreads = self.attack.length * reach.basis @ found
            doubtful = np.flatnonzero(np.sqrt(np.einsum("tij,tij->t", spreads, spreads)) > self.limit)
            if len(over := doubtful[np.linalg.norm(spreads[doubtful], 2, axis=(1, 2)) > self.limit]):
                return begin + int(over[0])
            begin, width, root = begin + width, 2 * width, found[-1]
        return None

    def _pattern(self, schedule: Mask) -> Mask:
        """From a schedule that fails at its last step: its shortest end that does, with no step open in vain."""
        fine, failing = len(schedule), 0
        while fine - failing > 1:
            middle = (fine + failing) // 2
            fine, failing = (middle, failing) if self._breach(schedule[middle:]) is None else (fine, middle)
        return ~schedule[failing:]

    def _greedy(self, settings: Settings) -> Mask:
        """Authenticate the last open step before each breach."""
        horizon, size, step = self.attack.reach.horizon, len(self.attack.reach.basis), 0
        schedule, roots = np.zeros(horizon, dtype=bool), np.empty((horizon, size, size))
        while (breach := self._breach(schedule, step, roots)) is not None:
            settings.tick(f"authenticating: step {breach:,}")
            step = breach - int(np.argmin(schedule[breach::-1]))
            schedule[step] = True
        return schedule

    def _even(self, safe: Mask, burst: int) -> Mask:
        """By bisection, the fewest evenly spread bursts that are safe, if they are fewer steps than these."""
        horizon, few, many = len(safe), 0, -(-int(safe.sum()) // burst)
        while many - few > 1:
            count, trial = (few + many) // 2, np.zeros(horizon + burst, dtype=bool)
            trial[np.add.outer(np.arange(1, count + 1) * (horizon + 1) // (count + 1) - 1, np.arange(burst))] = True
            if self._breach(trial[:horizon]) is None:
                safe, many = trial[:horizon], count
            else:
                few = count
        return safe

    def run(self, settings: Settings) -> Candidate:
        horizon, patterns, effort = self.attack.reach.horizon, list[Mask](), 0
        schedule, safe = np.zeros(horizon, dtype=bool), np.ones(horizon, dtype=bool)
        with suppress(OutOfTime):
            safe = self._greedy(settings)
            for burst in (1, 2, 3):
                safe = self._even(safe, burst)
            while schedule.sum() < safe.sum() and effort < EFFORT:
                settings.tick(f"authenticating: from {schedule.sum():,} to {safe.sum():,} steps")
                if (breach := self._breach(schedule)) is None:
                    safe = schedule
                elif found := sparsest(more := [*patterns, self._pattern(schedule[: breach + 1])], horizon):
                    patterns, schedule, effort = more, found[0], effort + found[1] + 500 + horizon
                else:
                    break
        proof = {
            "patterns": np.concatenate([np.empty(0, dtype=int), *patterns]),
            "pattern_lengths": np.array(list(map(len, patterns)), dtype=int),
        }
        return Candidate({"authenticated": np.flatnonzero(safe) + 1}, proof)

    def check(self, solution: Mapping[str, Any], certificate: Mapping[str, Any]) -> Verdict:
        horizon, reader = self.attack.reach.horizon, Reader(certificate)
        schedule = np.isin(np.arange(1, horizon + 1), Reader(solution).indices("authenticated", None, horizon + 1))
        if (error := float(self.peaks(schedule).max())) > self.limit * (1 + 1e-9):
            raise CheckFailed(f"the error can reach {error:.7g} under the authenticated steps")
        bounds = offsets(reader.indices("pattern_lengths", None, horizon + 1))
        steps = reader.indices("patterns", bounds[-1], 2) > 0
        patterns = [steps[begin:end] for begin, end in pairwise(bounds)]
        if not all(len(pattern) and self.peaks(~pattern).max() > self.limit * (1 - 1e-9) for pattern in patterns):
            raise CheckFailed("a pattern in the certificate does not let an attack pass the limit")
        count, least = int(schedule.sum()), sparsest(patterns, horizon)
        bound = 0 if least is None else min(int(least[0].sum()), count)
        return Verdict(
            Status.OPTIMAL if count == bound else Status.FEASIBLE,
            message=None if count == bound else f"As few as {bound:,} authenticated steps may suffice.",
            metrics={"authenticated_steps": count, "authenticated_bound": bound, "authenticated_max_error": error},
            solution={"authenticated": np.flatnonzero(schedule) + 1},
        )
