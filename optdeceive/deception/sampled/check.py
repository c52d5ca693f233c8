"""The check of a sampled answer: its paths against the model in NumPy, and its metrics against the islands' totals."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import chance_interval, fresh_seed
from optdeceive.core.settings import UNLIMITED
from optdeceive.deception.sampled import online
from optdeceive.deception.sampled.estimates import STUDENT, Estimate, Tally
from optdeceive.deception.sampled.sampling import sample
from optdeceive.deception.supervisor import error_floor
from optdeceive.dynamics.paths import Paths, priced, require_true

if TYPE_CHECKING:
    from optdeceive.deception.sampled.problem import Deceive

APART = 4  # times the reach of two 95% intervals: eight standard errors, which allows for skew


def _numbers(solution: Mapping[str, Any], name: str, shape: tuple[int | None, ...]) -> Floats:
    try:
        found = np.asarray(solution[name], dtype=float)
    except (KeyError, TypeError, ValueError):
        raise CheckFailed(f"{name} is not an array of numbers") from None
    if found.shape[1:] != shape[1:] or shape[0] not in (None, len(found)) or not np.isfinite(found).all():
        raise CheckFailed(f"{name} has the wrong shape, or a number that is not finite")
    return found


def _paths(problem: "Deceive", solution: Mapping[str, Any], prefix: str) -> tuple[Floats, Floats]:
    model, count = problem.model, problem.episodes
    states = _numbers(solution, f"{prefix}paths", (count, model.steps + 1, len(model.start)))
    return states, _numbers(solution, f"{prefix}actions", (count, model.steps, model.signature.actions))


def check(problem: "Deceive", candidate: Candidate) -> Verdict:
    model, reader = problem.model, Reader(candidate.certificate)
    tally, costs = Tally.read(reader), _step_costs(problem, reader)
    paths = Paths(*_paths(problem, candidate.solution, ""), costs)
    usual = priced(model, *_paths(problem, candidate.solution, "reference_"), problem.precision)
    require_true(model, Paths(*map(np.concatenate, zip(paths, usual, strict=True))), problem.precision)
    if tally.weight != (problem.weight or tally.weight) or tally.collapse:
        raise CheckFailed("the sample has another weight, or has collapsed")
    found = tally.widened(model.min_cost) | (_of_episodes(costs, tally) if "online_samples" in reader else {})
    kl, notes = found["kl"], []
    found["detection_error_floor"] = Estimate(*map(error_floor, (kl.value, kl.high, kl.low)))
    if problem.max_kl and not kl.value <= problem.max_kl * (1 + 1e-6) + 1e-12:
        raise CheckFailed(f"the KL is {kl.value:.7g}, which is above max_kl")
    if problem.max_kl and kl.value < problem.max_kl * (1 - 1e-4):
        notes.append("The cheapest paths that were drawn need less than max_kl.")
    if tally.unseen(model.min_cost) > 0.1:
        _, low, high = tally.estimates()["value"]
        notes.append(
            "The intervals are wide, because paths too rare to be drawn could cost as little as min_cost."
            f" If there are no such paths, the value lies between {low:.5g} and {high:.5g}."
        )
    counts = {"weight": tally.weight, "samples": int(tally.samples), "effective_samples": tally.effective_samples}
    solution = {"paths": paths.states, "actions": paths.actions, "roc": _roc(candidate.solution)}
    return Verdict(
        Status.ESTIMATE,
        " ".join(notes) or None,
        objective=found["expected_cost" if problem.max_kl else "value"].value,
        metrics={name: part.value for name, part in found.items()}
        | counts
        | dict.fromkeys({"reference_cost"} - set(found)),
        solution=solution | {"reference_paths": usual.states, "reference_actions": usual.actions},
        intervals={name: [float(part.low), float(part.high)] for name, part in found.items()},
    )


def _step_costs(problem: "Deceive", reader: Reader) -> Floats:
    return reader.floats("step_costs", problem.episodes * (problem.model.steps + 1)).reshape(problem.episodes, -1)


def _of_episodes(step_costs: Floats, tally: Tally) -> dict[str, Estimate]:
    """A few episodes may lack the rare, dear ones, so they are taken to vary at least as much as the optimum's."""
    costs, count = step_costs.sum(axis=1), len(step_costs)
    free, mean = int((costs == 0).sum()), float(costs.mean())
    reach = STUDENT * max(float(costs.std()) / max(count - 1, 1) ** 0.5, tally.cost_deviation / count**0.5)
    return {
        "zero_cost_probability": Estimate(free / count, *map(float, chance_interval(free, count))),
        "expected_cost": Estimate(mean, mean - reach, mean + reach),
    }


def _roc(solution: Mapping[str, Any]) -> Floats:
    roc = _numbers(solution, "roc", (None, 3))
    if (np.diff(roc[:, 1:], axis=0, prepend=0, append=1) < 0).any():
        raise CheckFailed("the rates of the ROC do not rise from 0 to 1")
    return roc


def retest(problem: "Deceive", result: Result) -> list[str]:
    """The same method again, on a fresh seed, and on the CPU."""
    reader, settings = Reader(result.certificate), replace(UNLIMITED, seed=fresh_seed())
    tally, rollouts = Tally.read(reader), problem.model.compile(problem.precision)
    again = problem.replace(simulator=problem.model, weight=tally.weight)
    claimed, fresh = (
        tally.estimates(),
        sample(again, rollouts, tally.resamplings > 0, int(tally.samples), settings).tally.estimates(),
    )
    if "online_samples" in reader:
        each = max(int(reader.indices("online_samples", 1, limits.ROLLOUTS // problem.episodes + 1)[0]), 1)
        paths = online.episodes(rollouts, tally.weight, each, problem.episodes, settings)
        claimed, fresh = (
            claimed | _of_episodes(_step_costs(problem, reader), tally),
            fresh | _of_episodes(paths.costs, tally),
        )
    for name in claimed.keys() & fresh.keys():
        given, found = claimed[name], fresh[name]
        reach = math.hypot(*(max(part.high - part.value, part.value - part.low) for part in (given, found)))
        if not abs(given.value - found.value) <= APART * reach + 1e-6 * max(1, abs(found.value)):
            raise CheckFailed(f"{name} is given as {given.value:.5g}, but fresh rollouts give {found.value:.5g}")
    return [
        "every path follows the model, and the estimates agree with fresh rollouts",
        "that the paths and the ROC are typical draws is not checked",
    ]
