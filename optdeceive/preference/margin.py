"""The measure `min_slack`: how deep inside Afriat's inequalities the best-fitting utility lies."""

import numpy as np

from optdeceive.core.arrays import sums
from optdeceive.core.errors import CheckFailed
from optdeceive.core.problem import GAP_TOLERANCE, Status
from optdeceive.preference.afriat import least_slacks
from optdeceive.preference.evidence import Evidence, Finding, computed_where
from optdeceive.preference.search import Certificate, Search


def find_min_slack(search: Search) -> Certificate:
    from optdeceive.preference.by_solver import solve_margin

    return solve_margin(search)


def check_min_slack(evidence: Evidence) -> Finding:
    """The numbers give the margin. Weights on the rows that form a circulation bound it, as the levels cancel."""
    choices, count, owners = evidence.choices, len(evidence.choices), evidence.choices.owners
    levels, slopes = evidence.floats("min_slack_levels", count), evidence.floats("min_slack_slopes", count)
    mean = choices.reduce(np.add, slopes) / choices.sizes
    evidence.require((choices.reduce(np.minimum, slopes) >= 0) & (mean > 0), "the margin's slopes are not positive")
    levels, slopes, defined = levels / mean[owners], slopes / mean[owners], choices.varied
    margin = choices.reduce(np.minimum, least_slacks(choices.by_subject, levels, slopes, True)[0][:, 0])
    margin = np.where(defined, margin, np.nan) + 0.0

    t, s = np.divmod(evidence.indices("min_slack_pairs", None, count**2), count)
    weights = evidence.floats("min_slack_weights", len(t))
    if not ((owners[t] == owners[s]) & (weights > 0)).all() or not choices.differ(t, s).all():
        raise CheckFailed("the margin's weights are not on rows of its LP")
    totals = sums(weights, owners[t], len(margin))
    weights = weights / totals[owners[t]]
    gains = choices.sizes * choices.reduce(np.maximum, sums(weights * (choices.ratios(t, s) - 1), t, count))
    # What does not cancel is charged at the levels' own range.
    imbalance = choices.reduce(np.add, np.abs(sums(weights, t, count) - sums(weights, s, count)))
    spread = choices.reduce(np.maximum, levels) - choices.reduce(np.minimum, levels)
    bound = np.where((totals > 0) & (imbalance <= 1e-7), np.maximum(gains + imbalance * (spread + 1), margin), np.nan)
    proved = ~defined | (bound - margin <= GAP_TOLERANCE * np.maximum(1, np.abs(margin)))
    return Finding({"min_slack": margin, "min_slack_bound": bound}, computed_where(proved, Status.FEASIBLE))
