"""The supervisor's likelihood-ratio test, tried on simulated episodes of both policies."""

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, offsets, scatter
from optdeceive.deception.exact.scene import Scene
from optdeceive.deception.supervisor import TRIALS, roc_curve
from optdeceive.markov.episodes import Dice

WATCHED_STEPS = 1_000


def roc(scene: Scene, policy: Floats) -> Floats:
    """For a policy over all choices. The seed is fixed, and episodes are cut off after WATCHED_STEPS."""
    mdp, watch, random = scene.problem.mdp, scene.whole, np.random.default_rng(0)
    ratios, pairs = watch.log_ratios(watch.chances(policy[watch.process.choices])).round(9), len(mdp.actions)
    ratios = scatter(ratios, watch.keys, len(policy)) if watch.sees_actions else ratios
    ended, both = scene.goals | (np.arange(len(mdp.states)) >= mdp.deciding), np.append(policy, scene.full_reference)
    bounds = offsets(np.tile(np.diff(mdp.first), 2 * mdp.steps))  # a row for each policy, step and state
    acts = Dice(sparse.csr_array((both, np.arange(len(both)) % len(policy), bounds)), random.random)
    moves, totals = Dice(mdp.transitions, random.random), np.zeros(2 * TRIALS)
    state: Ints = random.choice(len(mdp.start), len(totals), p=mdp.start)
    live = np.arange(len(totals))
    for step in range(min(mdp.horizon or WATCHED_STEPS, WATCHED_STEPS)):
        if (over := ended[state]).any():
            live, state = live[~over], state[~over]
        if not len(live):
            break
        point = step % mdp.steps * mdp.deciding + state
        choice = acts.columns(point + (live >= TRIALS) * len(mdp.points))
        state = moves.columns(choice - step % mdp.steps * pairs)
        signal = choice if watch.sees_actions else np.searchsorted(watch.keys, point * len(mdp.states) + state)
        totals[live] += ratios[signal]
    return roc_curve(*totals.round(7).reshape(2, -1))
