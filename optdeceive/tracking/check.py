"""The check of simulated episodes: each step against the model, and every figure from the steps alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import CheckFailed
from optdeceive.core.labels import Coded, LabelledArray, Labels
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import chance_interval, disagree, fresh_seed
from optdeceive.core.settings import UNLIMITED
from optdeceive.tracking.figures import GROUPS, Figures
from optdeceive.tracking.filters import Filter
from optdeceive.tracking.minds import Minds
from optdeceive.tracking.rules import Rule
from optdeceive.tracking.runs import Log, played, run
from optdeceive.tracking.scene import Scene, together

PREFIXES = "", "random_"
LOOSE_TIE = 1e-5  # leaves room for another machine's rounding, and for a solver
APART = 4  # times the reach of two 95% intervals, which allows for skew


def _require_possible(scene: Scene, log: Log) -> None:
    model, actions = scene.model, played(scene.model, log.plans)
    moves = model.mdp.transitions[log.states * model.width + actions, log.next_states]
    seen = model.sensing[log.next_states * model.width + actions, log.observations]
    if not (model.mdp.start[log.starts].all() and moves.all() and seen.all()):
        raise CheckFailed("an episode has a start, a transition or an observation that the model rules out")
    last, ended = log.step + 1 == log.lengths[log.episode], scene.terminal[log.next_states]
    if (last != (ended | (log.step + 1 == scene.problem.steps))).any():
        raise CheckFailed("an episode ends too early or too late")


def _replayed(scene: Scene, log: Log, filters: Sequence[Filter], rules: Sequence[Rule] = ()) -> Floats:
    """Each step's divergence from each target, averaged over the agents. With rules, each plan must be theirs."""
    trackers, model = scene.trackers(UNLIMITED, checked=True), scene.model
    found, batch = np.zeros((len(log.step), len(scene.ideals))), together(trackers)
    for agent, seen in enumerate(np.unravel_index(log.observations, model.observation_counts)):
        for begin in range(0, len(log.lengths), batch):
            rows, ends = log.bounds[:-1][begin : begin + batch], log.bounds[1:][begin : begin + batch]
            minds = Minds(model.mdp.start, filters[agent], trackers, len(rows))
            while len(rows):
                plans = log.plans[agent, rows]
                if rules and not rules[agent].best(minds, LOOSE_TIE)[np.arange(len(rows)), plans].all():
                    raise CheckFailed("an action is not one that the method takes")
                found[rows] += minds.observe(plans, seen[rows]) / len(filters)
                minds.keep(going := rows + 1 < ends)
                rows, ends = rows[going] + 1, ends[going]
    return found


def check(scene: Scene, candidate: Candidate) -> Verdict:
    model, metrics, intervals, solution = scene.model, dict[str, Any](), dict[str, list[float]](), dict[str, Any]()
    targets: list[dict[str, Any]] = [{"name": ideal.name, "weight": ideal.weight} for ideal in scene.ideals]
    for prefix, filters in zip(PREFIXES, (scene.filters, scene.random_filters), strict=True):
        log = Log.read(scene, candidate.certificate, prefix)
        _require_possible(scene, log)
        divergences, count = _replayed(scene, log, filters), len(log.lengths)
        figures = Figures(scene, log)
        found = {"divergence": figures.tracked(divergences), "actual_divergence": figures.actual()}
        for name, (values, interval) in found.items():
            metrics[prefix + name] = float(values[0])
            if interval:
                intervals[prefix + name] = interval
            for record, value in zip(targets, values[1:].tolist(), strict=True):
                record[prefix + name] = value
        if scene.terminal.any():
            ended = int(scene.terminal[log.next_states].sum())
            metrics[f"{prefix}ended"] = ended / count
            intervals[f"{prefix}ended"] = list(map(float, chance_interval(ended, count)))
        metrics |= {f"{prefix}episodes": count, f"{prefix}steps": len(log.step)}
        visits = np.bincount(log.next_states, minlength=len(model.states)) / len(log.step)
        solution[f"{prefix}visits"] = LabelledArray(Labels({"state": Coded.distinct(model.states)}), visits, "share")
        solution[f"{prefix}divergences"] = divergences @ scene.reported
    return Verdict(
        Status.ESTIMATE,
        objective=metrics["divergence"],
        metrics=metrics,
        solution={"targets": targets, **solution},
        intervals=intervals,
    )


def retest(scene: Scene, result: Result) -> list[str]:
    if result.method not in scene.problem.methods:
        raise CheckFailed("the result names no method of this kind")
    rules = scene.rules(result.method, scene.trackers(UNLIMITED), UNLIMITED)
    _replayed(scene, Log.read(scene, result.certificate), scene.filters, rules)
    notes, count = ["every step follows the model, and every action the method"], result.metrics["episodes"]
    if count < GROUPS:
        return [*notes, f"that the episodes are typical draws is not checked, since they are under {GROUPS}"]
    again = scene.problem.replace(episodes=count).scene
    fresh = check(again, run(again, result.method, replace(UNLIMITED, seed=fresh_seed())))
    for name, (low, high) in result.intervals.items():
        given, found, (fresh_low, fresh_high) = result.metrics[name], fresh.metrics[name], fresh.intervals[name]
        if name.endswith("ended"):
            draws = [metrics[name.replace("ended", "episodes")] for metrics in (result.metrics, fresh.metrics)]
            differ = disagree(round(given * draws[0]), draws[0], round(found * draws[1]), draws[1], 2)
        else:
            differ = abs(given - found) > APART * math.hypot(high - low, fresh_high - fresh_low) / 2 + 1e-6
        if differ:
            raise CheckFailed(f"{name} is given as {given:.5g}, but fresh episodes give {found:.5g}")
    return [*notes, "the estimates agree with fresh episodes"]
