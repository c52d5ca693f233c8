"""The check of a sampled answer: its paths against the model in NumPy, and its metrics against the islands' totals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, NoAnswer
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import chance_interval, fresh_seed
from optdeceive.core.settings import UNLIMITED
from optdeceive.deception.sampled import methods, online
from optdeceive.deception.sampled.estimates import STUDENT, Estimate, Tally
from optdeceive.deception.sampled.sampling import overspent, sample
from optdeceive.deception.supervisor import error_floor
from optdeceive.dynamics.paths import Paths, priced, require_true

if TYPE_CHECKING:
    from optdeceive.deception.sampled.problem import Deceive

APART = 4  # times the reach of two 95% intervals: eight standard errors, which allows for skew
FOLLOWS = "every path follows the model"
UNCHECKED = "that the paths and the ROC are typical draws is not checked"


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
    found = _estimates(problem, tally, costs if "online" in reader else None)
    kl = found["kl"]
    found["detection_error_floor"] = Estimate(*map(error_floor, (kl.value, kl.high, kl.low)))
    if overspent(problem, kl):
        raise CheckFailed(f"the KL is {kl.value:.7g}, which is above max_kl")
    metrics = {name: part.value for name, part in found.items()}
    counts = {"weight": tally.weight, "samples": int(tally.samples), "effective_samples": tally.effective_samples}
    solution = {"paths": paths.states, "actions": paths.actions, "roc": _roc(candidate.solution)}
    return Verdict(
        Status.ESTIMATE,
        " ".join(_cautions(problem, tally, kl)) or None,
        objective=found["expected_cost" if problem.max_kl else "value"].value,
        metrics={**metrics, "reference_cost": metrics.get("reference_cost"), **counts},
        solution=solution | {"reference_paths": usual.states, "reference_actions": usual.actions},
        intervals={name: [float(part.low), float(part.high)] for name, part in found.items()},
    )


def _cautions(problem: "Deceive", tally: Tally, kl: Estimate) -> Iterator[str]:
    model = problem.model
    if problem.max_kl and kl.value < problem.max_kl * 0.99:
        yield "The cheapest paths that were drawn need less than max_kl."
    if tally.unseen(model.min_cost) > 0.1:
        _, low, high = tally.estimates()["value"]
        yield "The intervals are wide, because paths too rare to be drawn could cost as little as min_cost."
        yield f"If there are no such paths, the value lies between {low:.5g} and {high:.5g}."
    if model.min_cost is None and not tally.reference_accused.any():
        yield "Every rollout cost the same. If some rare path costs less, declare min_cost to allow for it."
    if problem.precision == "float32" and model.rounding("float32") * abs(tally.least_cost) > 0.01 * tally.weight:
        yield "Rounding such large costs widens the intervals: use float64."


def _step_costs(problem: "Deceive", reader: Reader) -> Floats:
    return reader.floats("step_costs", problem.episodes * (problem.model.steps + 1)).reshape(problem.episodes, -1)


def _estimates(problem: "Deceive", tally: Tally, online_costs: Floats | None) -> dict[str, Estimate]:
    found = tally.widened(problem.model.min_cost, problem.model.rounding(problem.precision))
    return found if online_costs is None else found | _of_episodes(online_costs, tally)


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
    reader, settings, method = Reader(result.certificate), replace(UNLIMITED, seed=fresh_seed()), result.method
    tally, (each, asked), stepped = Tally.read(reader), methods.counts(problem, method), method == "online"
    if method not in problem.methods or stepped != ("online" in reader) or tally.samples < asked:
        raise CheckFailed("the sample does not fit the method, or has too few rollouts")
    again = problem.replace(simulator=problem.model, weight=tally.weight, device="cpu")
    rollouts = again.rollouts()
    try:
        redrawn = sample(again, rollouts, method == "smc", int(tally.samples), settings)[1]
        costs = online.episodes(rollouts, tally.weight, each, problem.episodes, settings).costs if stepped else None
    except NoAnswer as outcome:  # that is no evidence against the result
        return [FOLLOWS, f"the estimates are not checked, since a fresh seed gave none: {outcome}", UNCHECKED]
    fresh, most = _estimates(problem, redrawn, costs), 3 * (redrawn.samples / tally.samples) ** 0.5
    for name, given in _estimates(problem, tally, _step_costs(problem, reader) if stepped else None).items():
        if found := fresh.get(name):
            own, other = (max(part.high - part.value, part.value - part.low) for part in (given, found))
            if name in ("value", "kl"):  # a wide interval must not excuse any claim
                own = min(own, most * other + 0.05 * (tally.weight if name == "value" else 1))
            if not abs(given.value - found.value) <= APART * math.hypot(own, other) + 1e-6 * max(1, abs(found.value)):
                raise CheckFailed(f"{name} is given as {given.value:.5g}, but fresh rollouts give {found.value:.5g}")
    return [FOLLOWS, "the estimates agree with fresh rollouts", UNCHECKED]
