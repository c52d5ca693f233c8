"""Afriat numbers: level[s] ≤ level[t] + slope[t] · (R[t, s] − 1), with every slope at least 1.

There are least levels ≥ 0 that fit, since the minimum of two concave utilities is another. They are the values of a
stopping problem, and are far smaller than those of the textbook construction. But some data force even them to grow
exponentially, and rounding then loses their differences at the top. The construction keeps those, as it starts there.
"""

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask, largest
from optdeceive.core.certificate import LARGEST
from optdeceive.core.problem import Status
from optdeceive.core.records import Lists, Records
from optdeceive.preference.choices import Choices, Groups
from optdeceive.preference.evidence import Evidence, Finding, computed_where
from optdeceive.preference.kernels.envelope import descend, raise_levels, tightest
from optdeceive.preference.search import Certificate, Search

TOLERANCE = 1e-8
ROUNDS = 100
HIGHEST = 1e5  # for the least levels


def find_utility(search: Search) -> Certificate:
    if search.settings.solver:
        from optdeceive.preference.by_solver import solve_afriat

        return solve_afriat(search)
    levels, slopes = afriat_numbers(search, ~search.fails)
    if (search.choices.reduce(np.minimum, slopes)[~search.fails] == 0).any():
        search.notes.append(f"The Afriat numbers grow beyond {LARGEST:g}.")
    return {"utility_levels": levels, "utility_slopes": slopes}


def afriat_numbers(search: Search, subjects: Mask) -> tuple[Floats, Floats]:
    """Levels and slopes for some subjects who pass GARP. They are 0 for the others, and where they overflow."""
    choices = search.choices
    rising = choices.in_order(search.levels.order)
    levels, slopes, unsettled = _least_levels(search, rising[subjects])
    with np.errstate(all="ignore"):
        rising[unsettled].run(descend, search.ranks, levels, slopes, passes=2)
    finite = (choices.reduce(np.maximum, slopes - levels) < LARGEST)[choices.owners]
    return np.where(finite, levels, 0), np.where(finite, slopes, 0)


def _least_levels(search: Search, active: Groups) -> tuple[Floats, Floats, Mask]:
    """By policy iteration. The mask holds the subjects whose levels grow too high."""
    count, report = len(search.choices), search.stage("Afriat numbers")
    levels, slopes, raised = np.zeros(count), np.zeros(count), np.zeros(count, dtype=bool)
    rests, weights = np.arange(count).repeat(2).reshape(-1, 2), np.zeros((count, 3))
    slopes[active.members] = 1
    for turn in range(ROUNDS):
        active.run(raise_levels, levels, slopes, rests, weights, raised, passes=4)
        active = active[active.reduce(np.logical_or, raised[active.members])]
        active = active[active.reduce(np.maximum, levels[active.members]) <= HIGHEST]
        if not len(active):
            break
        report(f"round {turn + 1}")
        members = active.members
        levels[members] = np.clip(_values(members, rests, weights), levels[members], 2 * HIGHEST)
    return levels, slopes, search.choices.reduce(np.logical_or, raised | ~(levels <= HIGHEST))


def _values(members: Ints, rests: Ints, weights: Floats) -> Floats:
    """The levels at which these observations rest exactly on those noted for them."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    size, places = len(members), np.zeros(len(rests), dtype=int)
    places[members] = np.arange(size)
    entries = weights[members, :2].ravel(), places[rests[members]].ravel(), 2 * np.arange(size + 1)
    system = sparse.eye_array(size, format="csc") - sparse.csr_array(entries, (size, size))
    try:
        factors = splu(system)
    except RuntimeError:  # singular to rounding: some subject's levels are far too high, as a slight discount will show
        factors = splu(system + 1e-13 * sparse.eye_array(size, format="csc"))
    return factors.solve(weights[members, 2])


def least_slacks(
    groups: Groups, levels: Floats, slopes: Floats, only_changes: bool, most: int = 1
) -> tuple[Floats, Ints]:
    """Each observation's tightest inequalities: their slacks, or infinity, and their other observations."""
    slacks, partners = np.full((len(levels), most), np.inf), np.arange(len(levels)).repeat(most).reshape(-1, most)
    groups.run(tightest, levels, slopes, only_changes, slacks, partners)
    return slacks, partners


def violations(choices: Choices, subjects: Mask, levels: Floats, slopes: Floats) -> Floats:
    """The error in a ratio that would explain each observation's worst breach."""
    slacks = least_slacks(choices.by_subject[subjects], levels, slopes, False)[0][:, 0]
    with np.errstate(over="ignore"):
        return np.maximum(-slacks, 0) / np.maximum(slopes, 1e-300)


def check_utility(evidence: Evidence) -> Finding:
    choices, passes = evidence.choices, ~evidence.fails
    levels, slopes = (evidence.floats(name, len(choices)) for name in ("utility_levels", "utility_slopes"))
    broken = choices.reduce(np.maximum, violations(choices, passes, levels, slopes))
    fits = passes & (broken <= TOLERANCE) & (choices.reduce(np.minimum, slopes) > 0)
    multipliers = np.where(fits[choices.owners], slopes, np.nan) / np.abs(choices.budgets.spend)
    unit = choices.reduce(np.minimum, multipliers)[choices.owners]
    with np.errstate(over="ignore"):
        numbers = {"levels": levels / unit, "multipliers": multipliers / unit}
    fits &= choices.reduce(np.logical_and, np.isfinite(numbers["levels"]) & np.isfinite(numbers["multipliers"]))
    return Finding(
        {"utility": Records({name: Lists(values, choices.first) for name, values in numbers.items()}, fits)},
        computed_where(fits == passes, Status.FAILED),
        {"afriat_violation": largest(broken[fits])},
    )
