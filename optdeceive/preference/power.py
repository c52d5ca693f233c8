"""Bronars' power: the share of uniformly random choosers who fail GARP on a subject's budgets."""

import numpy as np

from optdeceive.core import limits
from optdeceive.core.problem import Status
from optdeceive.core.sampling import chance_interval
from optdeceive.preference.evidence import STATUSES, Evidence, Finding
from optdeceive.preference.kernels.simulation import count_violators
from optdeceive.preference.search import Certificate, Search

BLOCK = 50  # choosers for each seed, so that no estimate depends on the other subjects or on the threads


def find_power(search: Search) -> Certificate:
    choices, counts, drawn = search.choices, search.per_observation(0), 0
    groups, report = choices.by_budget, search.stage("power")
    while drawn < search.samples and (not drawn or search.settings.seconds_left > 0):
        random, block = np.random.default_rng([search.settings.seed or 0, drawn]), min(BLOCK, search.samples - drawn)
        weights = random.standard_exponential((choices.sizes.max(), block, len(choices.goods)))
        groups.run(count_violators, weights, counts, passes=block)
        drawn += block
        report(f"{drawn / search.samples:.0%}")
    if drawn < search.samples:
        search.notes.append(f"The time limit stopped power after {drawn:,} samples.")
    return {"power_failures": counts[groups.leaders], "power_samples": np.array([drawn])}


def check_power(evidence: Evidence) -> Finding:
    """Only the arithmetic can be checked. `verify` draws again."""
    samples = evidence.indices("power_samples", 1, limits.DRAWS + 1)[0]
    failures = evidence.indices("power_failures", len(evidence.choices.subjects), samples + 1 if samples else 0)
    low, high = chance_interval(failures, samples)
    return Finding({"power": failures / samples, "power_low": low, "power_high": high}, STATUSES.index(Status.ESTIMATE))
