"""The table of measures, and running and checking those that are asked for."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import listed
from optdeceive.core.labels import Coded
from optdeceive.core.problem import Status, Verdict
from optdeceive.core.records import Records
from optdeceive.core.sampling import chance_interval
from optdeceive.preference import afriat, axioms, margin, power, removal, worst_cycles
from optdeceive.preference.choices import Choices
from optdeceive.preference.evidence import STATUSES, Evidence, Finding
from optdeceive.preference.search import Certificate, Search


@dataclass(frozen=True)
class Measure:
    find: Callable[[Search], Certificate]
    check: Callable[[Evidence], Finding]
    needs: Literal["budgets", "expenditure", "prices"] = "budgets"
    stoppable: bool = False  # by the time limit. The others cost about what their check does


MEASURES = {
    "garp": Measure(axioms.find_garp, axioms.check_garp),
    "warp": Measure(axioms.find_warp, axioms.check_warp),
    "sarp": Measure(axioms.find_sarp, axioms.check_sarp),
    "harp": Measure(axioms.find_harp, axioms.check_harp, "prices"),
    "ccei": Measure(worst_cycles.find_ccei, worst_cycles.check_ccei, "expenditure"),
    "money_pump": Measure(worst_cycles.find_money_pump, worst_cycles.check_money_pump, "expenditure"),
    "utility": Measure(afriat.find_utility, afriat.check_utility),
    "houtman_maks": Measure(removal.find_houtman_maks, removal.check_houtman_maks, stoppable=True),
    "varian": Measure(removal.find_varian, removal.check_varian, "expenditure", stoppable=True),
    "power": Measure(power.find_power, power.check_power, "prices", stoppable=True),
    "min_slack": Measure(margin.find_min_slack, margin.check_min_slack, "expenditure", stoppable=True),
}
STATUS_NAMES = [status.value for status in STATUSES]


def find(search: Search, names: Sequence[str]) -> Certificate:
    """Each measure that can be stopped may use an equal share of the time that is left."""
    certificate, settings = Certificate(), search.settings
    for position, name in enumerate(names):
        sharing = sum(MEASURES[later].stoppable for later in names[position:]) if MEASURES[name].stoppable else 1
        search.settings = replace(settings, deadline=time.perf_counter() + settings.seconds_left / sharing)
        certificate |= MEASURES[name].find(search)
    return certificate


def check(choices: Choices, certificate: Mapping[str, Any], names: Sequence[str]) -> Verdict:
    evidence = Evidence(choices, certificate)
    found = {name: MEASURES[name].check(evidence) for name in names}
    codes = {name: np.broadcast_to(finding.statuses, len(choices.subjects)) for name, finding in found.items()}
    weakest = np.max(list(codes.values()), axis=0)
    fields = {"subject": Coded.distinct(choices.subjects), "observations": choices.sizes}
    for finding in found.values():
        fields |= finding.fields
    fields["status"] = Coded(STATUS_NAMES, weakest)
    fields["statuses"] = Records({name: Coded(STATUS_NAMES, column) for name, column in codes.items()})
    metrics: dict[str, Any] = {"subjects": len(choices.subjects), "observations": len(choices)}
    for finding in found.values():
        metrics |= _summary(*next(iter(finding.fields.items())))
    intervals = {}
    if "power" in names:  # the subjects share their draws, so the mean is as uncertain as one estimate, at most
        metrics["samples"] = samples = int(certificate["power_samples"][0])
        intervals["mean_power"] = list(map(float, chance_interval(metrics["mean_power"] * samples, samples)))
    return Verdict(
        STATUSES[weakest.max()],
        _message(choices, codes),
        metrics=metrics,
        solution={"subjects": Records(fields)},
        checks={key: value for finding in found.values() for key, value in finding.checks.items()},
        intervals=intervals,
    )


def _summary(field: str, values: Floats | Records) -> dict[str, Any]:
    if isinstance(values, Records):
        return {}
    if values.dtype == bool:
        return {f"{field}_passes": int(values.sum())}
    known = values[~np.isnan(values)]
    return {f"mean_{field}": float(known.mean()) if len(known) else None}


def _message(choices: Choices, codes: Mapping[str, Any]) -> str | None:
    texts = {Status.FEASIBLE: "is not proved exact", Status.FAILED: "has no answer that passes the check"}
    sentences = []
    for (name, column), (status, text) in product(codes.items(), texts.items()):
        if whose := Coded(choices.subjects, np.flatnonzero(column == STATUSES.index(status))).tolist():
            sentences.append(f"{name} {text} for subject{'s' * (len(whose) > 1)} {listed(whose, 3)}.")
    return " ".join(sentences) or None
