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
from optdeceive.core.text import counted
from optdeceive.deception.sampled import methods, online
from optdeceive.deception.sampled.doubt import doubt
from optdeceive.deception.sampled.estimates import STUDENT, Estimate, Tally
from optdeceive.deception.sampled.rare.fitting import can_steer
from optdeceive.deception.sampled.rare.routes import FARTHEST_MEAN
from optdeceive.deception.sampled.sampling import Sample, Sampler, overspent
from optdeceive.deception.supervisor import error_floor
from optdeceive.dynamics.paths import Paths, priced, require_true

if TYPE_CHECKING:
    from optdeceive.deception.sampled.problem import Deceive

APART = 4  # times the reach of two 95% intervals: eight standard errors, which allows for skew
FLUKE = (
    1000  # paths cheaper than all that were drawn should weigh about as much as one; this many times that is too much
)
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
    floor = model.compile(problem.precision).floor
    found = _estimates(problem, tally, floor, costs if "online" in reader else None)
    kl, value = found["kl"], found["value"]
    found["detection_error_floor"] = Estimate(*map(error_floor, (kl.value, kl.high, kl.low)))
    errors = found["detection_error"]
    found["detection_error"] = errors._replace(low=min(max(errors.low, error_floor(kl.high)), errors.value))
    if overspent(problem.max_kl, kl):
        raise CheckFailed(f"the KL is {kl.value:.7g}, which is above max_kl")
    if "online" not in reader:  # the value of a controller with so many samples is not measured
        found["achieved_value"] = value
    metrics = {name: part.value for name, part in found.items()}
    counts = {"weight": tally.weight, "samples": int(tally.samples), "effective_samples": tally.effective_samples}
    intervals: dict[str, Any] = {name: [float(part.low), float(part.high)] for name, part in found.items()}
    bound = None
    intervals["value"][0] = None
    if floor is not None:
        bound = intervals["value"][0] = tally.least_value(value, floor)
        if problem.max_kl:  # by weak duality
            bound = max(bound - tally.weight * problem.max_kl, min(floor, found["expected_cost"].low))
    solution = {"paths": paths.states, "actions": paths.actions, "roc": _roc(candidate.solution)}
    cautions = [doubt(bool(problem.max_kl), metrics | counts, intervals, bound), *_cautions(problem, tally, kl)]
    return Verdict(
        Status.ESTIMATE,
        " ".join(filter(None, cautions)) or None,
        objective=found["expected_cost" if problem.max_kl else "value"].value,
        bound=bound,
        metrics={**metrics, "reference_cost": metrics.get("reference_cost"), "cost_floor": floor, **counts},
        solution=solution | {"reference_paths": usual.states, "reference_actions": usual.actions},
        intervals=intervals,
    )


def _cautions(problem: "Deceive", tally: Tally, kl: Estimate) -> Iterator[str]:
    model = problem.model
    if tally.routes:
        yield f"The rollouts were steered along {counted(int(tally.routes), 'route')} that a search found."
    if not can_steer(model):
        yield "The model is too large to be searched for rare cheap paths."
    if problem.max_kl and kl.value < problem.max_kl * 0.99:
        yield "The cheapest paths that were drawn need less than max_kl."
    if problem.precision == "float32" and model.rounding("float32") * abs(tally.least_cost) > 0.01 * tally.weight:
        yield "Rounding such large costs widens the intervals: use float64."


def _step_costs(problem: "Deceive", reader: Reader) -> Floats:
    return reader.floats("step_costs", problem.episodes * (problem.model.steps + 1)).reshape(problem.episodes, -1)


def _estimates(
    problem: "Deceive", tally: Tally, floor: float | None, online_costs: Floats | None
) -> dict[str, Estimate]:
    found = tally.achieved(floor, problem.model.rounding(problem.precision))
    return found if online_costs is None else found | _of_episodes(online_costs, tally, floor)


def _of_episodes(step_costs: Floats, tally: Tally, floor: float | None) -> dict[str, Estimate]:
    """A few episodes may lack the rare, dear ones, so they are taken to vary at least as much as the optimum's."""
    costs, count = step_costs.sum(axis=1), len(step_costs)
    free, mean = int((costs == 0).sum()), float(costs.mean())
    reach = STUDENT * max(float(costs.std()) / max(count - 1, 1) ** 0.5, tally.cost_deviation / count**0.5)
    low = mean - reach if floor is None else min(max(mean - reach, floor), mean)
    return {
        "zero_cost_probability": Estimate(free / count, *map(float, chance_interval(free, count))),
        "expected_cost": Estimate(mean, low, mean + reach),
    }


def _roc(solution: Mapping[str, Any]) -> Floats:
    roc = _numbers(solution, "roc", (None, 3))
    if (np.diff(roc[:, 1:], axis=0, prepend=0, append=1) < 0).any():
        raise CheckFailed("the rates of the ROC do not rise from 0 to 1")
    return roc


def _route_noise(problem: "Deceive", reader: Reader, tally: Tally) -> Floats | None:
    if not tally.routes:
        return None
    shape = problem.model.steps, problem.model.signature.draws, int(tally.routes)
    return reader.floats("route_noise", math.prod(shape)).reshape(shape).clip(-FARTHEST_MEAN, FARTHEST_MEAN)


def retest(problem: "Deceive", result: Result) -> list[str]:
    """The same method again, on a fresh seed, and on the CPU. Its search is also shown what this one found."""
    reader, settings, method = Reader(result.certificate), replace(UNLIMITED, seed=fresh_seed()), result.method
    tally, (each, asked), stepped = Tally.read(reader), methods.counts(problem, method), method == "online"
    if method not in problem.methods or stepped != ("online" in reader) or tally.samples < asked:
        raise CheckFailed("the sample does not fit the method, or has too few rollouts")
    rollouts = problem.model.compile(problem.precision)
    missed_costs = []

    def witness(sample: Sample) -> None:
        if sample.share_beyond(tally) > max(FLUKE / tally.effective_samples, 2 * APART * tally.relative_error):
            missed_costs.append(sample.population.least)

    sampler = Sampler(rollouts, tally.weight, None, settings, _route_noise(problem, reader, tally), witness)
    try:
        sample = sampler.sample(int(tally.samples), resample=method == "smc")
        planner = online.Planner(rollouts, tally.weight, each, sample.population.plan.mixture)
        costs = planner.episodes(problem.episodes, settings).costs if stepped else None
    except NoAnswer as outcome:  # that alone is no evidence against the result
        _require_none_missed(missed_costs, tally)
        return [FOLLOWS, f"the estimates are not checked, since a fresh seed gave none: {outcome}", UNCHECKED]
    fresh = _estimates(problem, sample.tally, rollouts.floor, costs)
    claimed = _estimates(problem, tally, rollouts.floor, _step_costs(problem, reader) if stepped else None)
    most = 3 * (sample.tally.samples / tally.samples) ** 0.5
    for name, given in claimed.items():
        if found := fresh.get(name):
            own, other = (max(part.high - part.value, part.value - part.low) for part in (given, found))
            if name in ("value", "kl"):  # a wide interval must not excuse any claim
                own = min(own, most * other + 0.05 * (tally.weight if name == "value" else 1))
            if not abs(given.value - found.value) <= APART * math.hypot(own, other) + 1e-6 * max(1, abs(found.value)):
                raise CheckFailed(f"{name} is given as {given.value:.5g}, but fresh rollouts give {found.value:.5g}")
    _require_none_missed(missed_costs, tally)
    return [FOLLOWS, "the estimates agree with fresh rollouts", UNCHECKED]


def _require_none_missed(missed_costs: list[float], tally: Tally) -> None:
    if missed_costs:
        met = f"fresh rollouts met paths that matter, of costs down to {min(missed_costs):.5g}"
        raise CheckFailed(f"{met}, but the result knows of none below {tally.least_cost:.5g}")
