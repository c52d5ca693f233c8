"""The cheapest set of sensors to protect: a covering MILP, whose rows are sets that suffice for an attack."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, NoAnswer, OutOfTime, quoted
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.core.spec import Number, Spec
from optdeceive.stealth.attack import Attack, exponential, logarithm
from optdeceive.stealth.reach import Reach

Limit = Annotated[Number, Field(gt=0, le=1e100)]


class Protect(Spec):
    """Find the cheapest sensors to protect, so that they cannot be forged."""

    costs: tuple[Annotated[Number, Field(ge=0, le=1e100)], ...] = Field(
        (), description="For each sensor; 1 by default."
    )
    max_error: Limit | None = Field(
        None, description="The error to stay within. Without it, the error must be bounded."
    )


@dataclass(frozen=True, eq=False)
class Protection:
    attack: Attack
    costs: Floats
    limit: float | None

    def _log_error(self, forged: Mask) -> float:
        reach = self.attack.reach
        last = Reach(reach.plant, forged, reach.horizon).log_peaks(slice(-1, None))[0]
        return logarithm(self.attack.length) + float(last)

    def _harms(self, forged: Mask) -> bool:
        if self.limit is None:
            return self.attack.reach.plant.attackable(forged)
        return not self._log_error(forged) <= math.log(self.limit)

    def _cheapest_cover(self, threats: Mask, settings: Settings) -> Mask:
        """A protected sensor in each threat."""
        if not len(threats):
            return np.zeros(len(self.costs), dtype=bool)
        from optdeceive.program.highs import cheapest_cover

        cover, status = cheapest_cover(threats, self.costs, settings)
        if cover is None:
            raise OutOfTime if settings.seconds_left <= 0 else NoAnswer("failed", f"HiGHS ended with {quoted(status)}.")
        return cover

    def run(self, settings: Settings) -> Candidate:
        """Each threat is shrunk to a least one, cheap sensors first, which makes its row as strong as it can be."""
        compromised = self.attack.reach.compromised
        threats, protected = np.zeros((0, len(compromised)), dtype=bool), compromised
        try:
            while self._harms(compromised & ~(cover := self._cheapest_cover(threats, settings))):
                while self._harms(threat := compromised & ~cover):
                    for sensor in np.flatnonzero(threat)[np.argsort(self.costs[threat], kind="stable")]:
                        settings.tick(f"protecting sensors: {len(threats):,} threats")
                        threat[sensor] = False
                        threat[sensor] = not self._harms(threat)
                    threats = np.vstack([threats, threat])
                    cover[np.where(threat, self.costs, np.inf).argmin()] = True
                protected = min(protected, cover, key=self.costs.__matmul__)
            protected = cover
        except OutOfTime:
            settings.report("out of time")
        return Candidate({"protected": np.flatnonzero(protected)}, {"threats": np.flatnonzero(threats)})

    def check(self, solution: Mapping[str, Any], certificate: Mapping[str, Any]) -> Verdict:
        compromised, count = self.attack.reach.compromised, len(self.costs)
        protected = np.isin(np.arange(count), Reader(solution).indices("protected", None, count))
        if self._harms(compromised & ~protected):
            raise CheckFailed("the protected sensors do not stop the attack")
        members = Reader(certificate).indices("threats", None, 2**62)
        threats = np.zeros((len(np.unique(members // count)), count), dtype=bool)
        threats[np.unique(members // count, return_inverse=True)[1], members % count] = True
        if (threats & ~compromised).any() or not all(map(self._harms, threats)):
            raise CheckFailed("a set of sensors in the certificate does not suffice for an attack")
        cost, bound = (float(self.costs @ cover) for cover in (protected, self._cheapest_cover(threats, UNLIMITED)))
        proved = cost <= bound * (1 + 1e-6)
        error = exponential(self._log_error(compromised & ~protected))
        return Verdict(
            Status.OPTIMAL if proved else Status.FEASIBLE,
            message=None if proved else "The protected sensors are not proved to be the cheapest.",
            metrics={"protection_cost": cost, "protection_bound": min(bound, cost), "protected_max_error": error},
            solution={"protected": np.flatnonzero(protected)},
        )
