"""A policy in words."""

from collections.abc import Sequence

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.text import aligned
from optdeceive.markov.mdp import MDP

SHOWN_POINTS, SHOWN_ACTIONS = 12, 5
VISIBLE_STATES = "The model is a POMDP. This policy assumes that its states are visible."


def likely_actions(names: Sequence[str], chances: Floats) -> str:
    likely = [at for at in np.argsort(-chances.round(9), kind="stable") if chances[at] >= 5e-4]
    shown = [f"{names[at]} {chances[at]:.3f}" for at in likely[:SHOWN_ACTIONS]]
    return ", ".join(shown + ["..."] * (len(likely) > len(shown)))


def policy_lines(mdp: MDP, policy: Floats, visits: Floats) -> list[str]:
    visited = np.flatnonzero(visits)  # the first steps, or else the busiest states
    shown_points = (visited if mdp.horizon else visited[np.argsort(-visits[visited], kind="stable")])[:SHOWN_POINTS]
    rows = [[*mdp.points.parts, "visits", "policy"]]
    for point in np.sort(shown_points).tolist():
        step, state = divmod(point, mdp.deciding)
        pairs = np.arange(*mdp.first[state : state + 2])
        chances = policy[step * len(mdp.actions) + pairs]
        rows.append(
            [*mdp.points.at(point), f"{visits[point]:.3g}", likely_actions(mdp.actions[pairs].tolist(), chances)]
        )
    rest = len(visits) - len(shown_points)
    return aligned(rows) + [f"  ... and {rest:,} more; --out writes them all"] * (rest > 0)
