"""The supervisor's likelihood-ratio test, tried on simulated episodes of both policies."""

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.deception.exact.scene import Scene
from optdeceive.deception.supervisor import TRIALS, roc_curve

WATCHED_STEPS = 1_000


def roc(scene: Scene, policy: Floats) -> Floats:
    """For a policy over all choices. The seed is fixed, and episodes are cut off after WATCHED_STEPS."""
    mdp, watch, random = scene.problem.mdp, scene.whole, np.random.default_rng(0)
    matrix, ratios = mdp.transitions, watch.log_ratios(watch.chances(policy[watch.process.choices])).round(9)
    ended, moves = scene.goals | (np.arange(len(mdp.states)) >= mdp.deciding), np.append(0, np.cumsum(matrix.data))

    def draw(below: Floats, begins: Ints, ends: Ints) -> Ints:
        spots = below[begins] + random.random(len(begins)) * (below[ends] - below[begins])
        return np.minimum(np.searchsorted(below, spots, "right"), ends) - 1

    def episodes(acting: Floats) -> Floats:
        state, live = random.choice(len(mdp.start), TRIALS, p=mdp.start), np.arange(TRIALS)
        totals, below = np.zeros(TRIALS), np.append(0, np.cumsum(acting))
        for step in range(min(mdp.horizon or WATCHED_STEPS, WATCHED_STEPS)):
            live, state, level = live[~ended[state]], state[~ended[state]], step % mdp.steps
            if not len(live):
                break
            shift = level * len(mdp.actions)
            choice = draw(below, shift + mdp.first[state], shift + mdp.first[state + 1])
            successor = matrix.indices[draw(moves, matrix.indptr[choice - shift], matrix.indptr[choice - shift + 1])]
            key = choice if watch.sees_actions else (level * mdp.deciding + state) * len(mdp.states) + successor
            totals[live] += ratios[np.searchsorted(watch.keys, key)]
            state = successor.astype(np.int64)
        return totals.round(7)

    return roc_curve(episodes(policy), episodes(scene.full_reference))
