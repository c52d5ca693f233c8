"""The NP-hard indices: Houtman-Maks removes whole observations, and Varian shrinks each budget by its own amount."""

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, offsets, sums
from optdeceive.core.problem import Status
from optdeceive.core.records import Lists
from optdeceive.preference.choices import snapped
from optdeceive.preference.evidence import Evidence, Finding, computed_where
from optdeceive.preference.kernels.cuts import branch_and_bound
from optdeceive.preference.kernels.cycles import components
from optdeceive.preference.kernels.ratios import STRICT, WEAK
from optdeceive.preference.search import Certificate, Search

SMALL = 128  # observations in a component that is worth a try without HiGHS
EFFORT = 5_000_000  # steps, which take about as long as HiGHS does on an easy component
LATE_EFFORT = 50_000  # after the time limit, so that the easy subjects still get their exact answers
BATCH = 256
GAP = 1e-9


def _cut(search: Search, whole: bool, name: str) -> tuple[Ints, Floats]:
    """Ranks for the graph that is left, and for each subject a lower bound on the total paid."""
    choices, groups, report = search.choices, search.violating, search.stage(name)
    what = f"observations on one subject's cycles, for {name},"
    limits.require_within(groups.sizes.max(initial=0), limits.ENTANGLED, what, "Use CCEI or the money pump.")
    kept = search.per_observation(WEAK if whole else np.nextafter(STRICT, 0))
    totals, small = search.per_observation(np.nan), groups[groups.sizes <= SMALL]
    for begin in range(0, len(small), BATCH):
        batch, effort = small[begin : begin + BATCH], EFFORT if search.settings.seconds_left > 0 else LATE_EFFORT
        batch.run(branch_and_bound, whole, effort, kept, totals, passes=2 ** min(batch.sizes.max() / 3, 8))
        report(f"{(begin + len(batch)) / len(groups):.0%}")
    if len(hard := groups[np.isnan(totals[groups.leaders])]):
        from optdeceive.preference.hard_cuts import solve_hard

        totals[hard.leaders] = solve_hard(search, hard, whole, kept, report)
    ranks = search.per_observation(0)
    choices.by_subject[search.fails].run(components, kept, ranks)
    return ranks, sums(totals[groups.leaders], groups.owners, len(choices.subjects))


def find_houtman_maks(search: Search) -> Certificate:
    ranks, removed = _cut(search, True, "Houtman-Maks")
    return {"houtman_maks_ranks": ranks, "houtman_maks_bounds": search.choices.sizes - removed.round().astype(int)}


def check_houtman_maks(evidence: Evidence) -> Finding:
    """The observations with no weak edge up and no strict edge sideways pass GARP together."""
    choices, ranking = evidence.choices, evidence.ranking("houtman_maks_ranks", evidence.fails)
    kept = (ranking.upwards > WEAK) & (ranking.sideways(evidence.fails) >= STRICT)
    count = choices.reduce(np.add, kept.astype(int))
    bound = evidence.indices("houtman_maks_bounds", len(count), choices.sizes + 1)
    evidence.require(count <= bound, "more observations pass GARP together than the bound of Houtman-Maks allows")
    removed = Lists(choices.numbers[~kept], offsets(choices.sizes - count))
    fields = {"houtman_maks_kept": count, "houtman_maks_bound": bound, "houtman_maks_removed": removed}
    return Finding(fields, computed_where(count == bound, Status.FEASIBLE))


def find_varian(search: Search) -> Certificate:
    ranks, lost = _cut(search, False, "Varian")
    return {"varian_ranks": ranks, "varian_bounds": 1 - lost / search.choices.sizes}


def check_varian(evidence: Evidence) -> Finding:
    """With each budget shrunk to just below its efficiency, every edge leads down the ranks."""
    choices = evidence.choices
    efficiencies = np.minimum(snapped(evidence.ranking("varian_ranks", evidence.fails).not_downwards), 1)
    index = choices.reduce(np.add, efficiencies) / choices.sizes
    bound = evidence.floats("varian_bounds", len(index))
    evidence.require(index <= bound + GAP, "the efficiencies are higher than the bound of Varian's index allows")
    proved = bound <= index + GAP
    fields = {
        "varian": index,
        "varian_bound": np.where(proved, index, bound),
        "varian_efficiencies": Lists(efficiencies, choices.first),
    }
    return Finding(fields, computed_where(proved, Status.FEASIBLE))
