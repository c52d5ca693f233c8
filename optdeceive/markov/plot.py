"""A picture of a policy: what it does in each state, and how often it is there."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from optdeceive.core.arrays import Floats
from optdeceive.core.text import short
from optdeceive.markov.mdp import MDP

MOST = 40  # states or actions that stay legible


def draw_policy(mdp: MDP, policy: Floats, visited: Floats, figure: Figure | SubFigure) -> tuple[float, float]:
    """With a horizon, each state's policy is averaged over the steps, weighted by its visits. It gives its inches."""
    policy, by_step = policy.reshape(mdp.steps, -1), visited.reshape(mdp.steps, -1)
    visits, flows = by_step.sum(axis=0), (policy * by_step[:, mdp.pair_states]).sum(axis=0)
    states = np.sort(np.argsort(-visits, kind="stable")[: min(MOST, np.count_nonzero(visits))])
    pairs = np.flatnonzero(np.isin(mdp.pair_states, states))
    offered = np.unique(mdp.actions.codes[pairs])
    taken = np.bincount(mdp.actions.codes[pairs], flows[pairs])[offered]
    actions = np.sort(offered[np.argsort(-taken, kind="stable")[:MOST]])
    pairs = pairs[np.isin(mdp.actions.codes[pairs], actions)]
    chances = np.full((len(states), len(actions)), np.nan)
    cells = np.searchsorted(states, mdp.pair_states[pairs]), np.searchsorted(actions, mdp.actions.codes[pairs])
    chances[cells] = flows[pairs] / visits[mdp.pair_states[pairs]]

    roomy = max(chances.shape) <= 14
    cell = 0.42 if roomy else 0.2
    width = max(3.0, cell * len(actions))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[width, 2.2])
    darkest = np.nanmax(chances)
    image = left.imshow(chances, cmap="Blues", vmin=0, vmax=darkest, aspect="auto")
    left.set_facecolor("0.85")
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if roomy else {"rotation": 90}
    left.set_xticks(range(len(actions)), [short(mdp.actions.names[at]) for at in actions], fontsize=8, **slant)
    left.set_yticks(range(len(states)), [short(mdp.states[at]) for at in states], fontsize=8)
    left.set_xlabel("action" + " (grey: unavailable)" * bool(np.isnan(chances).any()) + _some(actions, len(offered)))
    left.set_ylabel("state" + _some(states, mdp.deciding))
    for (row, column), chance in np.ndenumerate(chances if roomy else np.empty((0, 0))):
        if not np.isnan(chance):
            colour = "white" if chance > 0.6 * darkest else "black"
            left.text(column, row, f"{chance:.2f}", ha="center", va="center", fontsize=7.5, color=colour)
    meaning = "probability of the action" + ", averaged over the steps" * (mdp.steps > 1)
    figure.colorbar(image, ax=left, label=meaning, location="top", aspect=40, pad=0.02)
    right.barh(range(len(states)), visits[states], color="#e08a1e")
    right.set_xlabel("expected visits" + ", discounted" * (mdp.discount < 1))
    right.xaxis.set_major_locator(MaxNLocator(4))
    right.spines[["top", "right"]].set_visible(False)
    return width + 4.8, max(1.6, cell * len(states)) + 2.6


def _some(shown: np.ndarray, count: int) -> str:
    return f" (the {len(shown)} most frequent of {count:,})" if len(shown) < count else ""
