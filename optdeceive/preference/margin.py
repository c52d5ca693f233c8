"""The measure `min_slack`: how deep inside Afriat's inequalities the best-fitting utility lies."""

import numpy as np

from optdeceive.core.arrays import Floats, sums
from optdeceive.core.errors import CheckFailed
from optdeceive.core.problem import GAP_TOLERANCE, Status
from optdeceive.preference.afriat import afriat_numbers, least_slacks
from optdeceive.preference.choices import Choices, cost_of
from optdeceive.preference.evidence import Evidence, Finding, computed_where
from optdeceive.preference.kernels.ratios import TIE
from optdeceive.preference.search import Certificate, Search


def find_min_slack(search: Search) -> Certificate:
    """Where the LP is unfinished, its values may break rows badly, so plainer numbers stand in if they do better."""
    from optdeceive.preference.by_solver import solve_margin

    choices, noted, certificate = search.choices, len(search.notes), solve_margin(search)
    if len(search.notes) > noted:
        own = certificate["min_slack_levels"], certificate["min_slack_slopes"]
        flat = search.per_observation(0.0), search.per_observation(1.0)
        for other in (flat, afriat_numbers(search, ~search.fails)):
            better = (_margins(choices, *other) > _margins(choices, *own))[choices.owners]
            own[0][better], own[1][better] = other[0][better], other[1][better]
    return certificate


def _margins(choices: Choices, levels: Floats, slopes: Floats) -> Floats:
    """What these numbers reach once the slopes have mean 1, or −∞ if they cannot."""
    mean = choices.reduce(np.add, slopes) / choices.sizes
    usable = (choices.reduce(np.minimum, slopes) >= 0) & (mean > 1e-100)
    least = choices.reduce(np.minimum, least_slacks(choices.by_subject[usable], levels, slopes, True)[0][:, 0])
    return np.divide(least, mean, out=np.full(len(mean), -np.inf), where=usable)


def _largest_ratios(choices: Choices) -> Floats:
    """For each subject, a number that no ratio exceeds."""
    prices, bundles, spend, _, tabulated = choices.budgets
    most = (
        prices.max(axis=1)
        if tabulated
        else cost_of(prices, choices.reduce(np.maximum, bundles)[choices.owners]) / spend
    )
    return choices.reduce(np.maximum, most)


def check_min_slack(evidence: Evidence) -> Finding:
    """The numbers give the margin. Weights on the rows that form a circulation bound it, as the levels cancel."""
    choices, count, owners, defined = (
        evidence.choices,
        len(evidence.choices),
        evidence.choices.owners,
        evidence.choices.varied,
    )
    margin = _margins(choices, evidence.floats("min_slack_levels", count), evidence.floats("min_slack_slopes", count))
    evidence.require(margin > -np.inf, "the margin's slopes are not positive")
    margin = np.where(defined, margin * (np.abs(margin) > TIE), np.nan) + 0.0  # rounding must not give 0 a sign

    t, s = np.divmod(evidence.indices("min_slack_pairs", None, count**2), count)
    weights = evidence.floats("min_slack_weights", len(t))
    if not ((owners[t] == owners[s]) & (weights > 0)).all() or not choices.differ(t, s).all():
        raise CheckFailed("the margin's weights are not on rows of its LP")
    totals = sums(weights, owners[t], len(margin))
    weights = weights / totals[owners[t]]
    gains = choices.sizes * choices.reduce(np.maximum, sums(weights * (choices.ratios(t, s) - 1), t, count))
    # What does not cancel is charged at the widest range that better levels could have.
    imbalance = choices.reduce(np.add, np.abs(sums(weights, t, count) - sums(weights, s, count)))
    charge = imbalance * (choices.sizes * _largest_ratios(choices) + np.abs(margin))
    bound = np.where(totals > 0, np.maximum(gains + charge, margin), np.nan)
    proved = ~defined | (bound - margin <= GAP_TOLERANCE * np.maximum(1, np.abs(margin)))
    return Finding({"min_slack": margin, "min_slack_bound": bound}, computed_where(proved, Status.FEASIBLE))
