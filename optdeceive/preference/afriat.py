"""Afriat numbers: level[s] ≤ level[t] + slope[t] · (R[t, s] − 1), with every slope at least 1.

The textbook construction can make them grow exponentially with the observations. But there are least levels ≥ 0 that
fit, since the minimum of two concave utilities is another. They are the values of a stopping problem, which policy
iteration solves.
"""

import numpy as np

from optdeceive.core.arrays import Floats, Ints, Mask, largest
from optdeceive.core.problem import Status
from optdeceive.core.records import Lists, Records
from optdeceive.preference.choices import Choices, Groups
from optdeceive.preference.evidence import Evidence, Finding, computed_where
from optdeceive.preference.kernels.envelope import raise_levels, tightest
from optdeceive.preference.search import Certificate, Search

TOLERANCE = 1e-8
ROUNDS = 500


def find_utility(search: Search) -> Certificate:
    if search.settings.solver:
        from optdeceive.preference.by_solver import solve_afriat

        return solve_afriat(search)
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    choices, count, report = search.choices, len(search.choices), search.stage("Afriat numbers")
    levels, slopes, raised = np.zeros(count), 1.0 * ~search.fails[choices.owners], np.zeros(count, dtype=bool)
    rests, weights, places = np.arange(count).repeat(2).reshape(-1, 2), np.zeros((count, 3)), np.zeros(count, dtype=int)
    active = Groups(choices, search.levels.order, choices.first[:-1], choices.first[1:])[~search.fails]
    for turn in range(ROUNDS):
        active.run(raise_levels, levels, slopes, rests, weights, raised, passes=4)
        active = active[active.reduce(np.logical_or, raised[active.members])]
        if not len(active):
            break
        report(f"round {turn + 1}")
        members = active.members
        places[members] = np.arange(size := len(members))
        resting = sparse.csr_array(
            (weights[members, :2].ravel(), places[rests[members]].ravel(), 2 * np.arange(size + 1)), (size, size)
        )
        levels[members] = np.maximum(spsolve(sparse.eye_array(size) - resting, weights[members, 2]), levels[members])
    return {"utility_levels": levels, "utility_slopes": slopes}


def least_slacks(
    groups: Groups, levels: Floats, slopes: Floats, only_changes: bool, most: int = 1
) -> tuple[Floats, Ints]:
    """Each observation's tightest inequalities: their slacks, or infinity, and their other observations."""
    slacks, partners = np.full((len(levels), most), np.inf), np.arange(len(levels)).repeat(most).reshape(-1, most)
    groups.run(tightest, levels, slopes, only_changes, slacks, partners)
    return slacks, partners


def violations(choices: Choices, subjects: Mask, levels: Floats, slopes: Floats) -> Floats:
    """How far each observation's worst inequality is broken, relative to its terms."""
    levels = levels - choices.reduce(np.minimum, levels)[choices.owners]
    slacks = least_slacks(choices.by_subject[subjects], levels, slopes, False)[0][:, 0]
    return np.maximum(-slacks, 0) / (levels + np.maximum(slopes, 1e-300))


def check_utility(evidence: Evidence) -> Finding:
    choices, passes = evidence.choices, ~evidence.fails
    levels, slopes = (evidence.floats(name, len(choices)) for name in ("utility_levels", "utility_slopes"))
    broken = choices.reduce(np.maximum, violations(choices, passes, levels, slopes))
    fits = passes & (broken <= TOLERANCE) & (choices.reduce(np.minimum, slopes) > 0)
    multipliers = np.where(fits[choices.owners], slopes, np.nan) / np.abs(choices.budgets.spend)
    unit = choices.reduce(np.minimum, multipliers)[choices.owners]
    numbers = {"levels": levels / unit, "multipliers": multipliers / unit}
    return Finding(
        {"utility": Records({name: Lists(values, choices.first) for name, values in numbers.items()}, fits)},
        computed_where(fits == passes, Status.FAILED),
        {"afriat_violation": largest(broken[fits])},
    )
