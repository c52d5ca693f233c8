"""The three methods, from the sample to the candidate."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from optdeceive.core import limits
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import Settings
from optdeceive.deception.sampled import online
from optdeceive.deception.sampled.sampling import Sampler
from optdeceive.deception.sampled.weights import tilted
from optdeceive.deception.supervisor import TRIALS, roc_curve
from optdeceive.dynamics.rollouts import Stream

if TYPE_CHECKING:
    from optdeceive.deception.sampled.problem import Deceive

SAMPLES = 100_000


def counts(problem: "Deceive", method: str) -> tuple[int, int]:
    """The rollouts asked for: for each action or in all, and from the start."""
    each = problem.samples or (online.SAMPLES if method == "online" else SAMPLES)
    return each, each * (problem.episodes if method == "online" else 1)


def run(problem: "Deceive", method: str, settings: Settings) -> Candidate:
    settings = replace(settings, seed=(seed := int(settings.seed or 0)))
    settings.report("compiling the simulator")
    rollouts, count, steps = problem.rollouts(), problem.episodes, problem.model.steps
    each, asked = counts(problem, method)
    limits.require_within(asked, limits.ROLLOUTS, "rollouts for each step", "Use fewer samples or episodes.")
    sample = Sampler(rollouts, problem.weight, problem.max_kl, settings).sample(asked, resample=method == "smc")
    population, tally = sample.population, sample.tally
    mixture = population.plan.mixture
    more = {} if mixture is None else {"route_noise": mixture.origins.ravel()}
    if method == "online":
        paths = online.Planner(rollouts, tally.weight, each, mixture).episodes(count, settings)
        trials = paths.costs.sum(axis=1)
        more["online"] = np.ones(1)
    else:
        drawn = population.draw(tally.weight, tally.mass, max(count, TRIALS))
        paths, trials = population.paths(drawn[:count], settings), population.costs_of(drawn)
    usual = rollouts.paths([np.arange(count)] * steps, stream := Stream(seed, 2))
    honest = rollouts.costs_ahead(0, problem.model.start[None], max(count, TRIALS), stream)[0]
    roc = roc_curve(*(tilted(costs, tally.weight, tally.least_cost) - tally.log_mean for costs in (trials, honest)))
    notes = [f"It ran in NumPy, uncompiled, because {rollouts.reason}."] * bool(rollouts.reason)
    if len(population) >= 2 * asked + 100:
        notes.append(f"{asked:,} rollouts were too few, so {len(population):,} were drawn.")
    return Candidate(
        {"paths": paths.states, "actions": paths.actions}
        | {"reference_paths": usual.states, "reference_actions": usual.actions, "roc": roc},
        tally.certificate | more | {"step_costs": paths.costs.ravel()},
        " ".join(notes) or None,
        backend=rollouts.backend,
        seed=seed,
    )
