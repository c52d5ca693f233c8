"""Answers and schedules in words."""

import numpy as np

from optdeceive.core import limits
from optdeceive.core.problem import Schedule
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, note, number
from optdeceive.deception.exact.scene import Scene
from optdeceive.markov.graph import stranded
from optdeceive.markov.report import VISIBLE_STATES, policy_lines
from optdeceive.markov.schedule import Walk


def describe(scene: Scene, result: Result) -> list[str]:
    problem, metrics = scene.problem, result.metrics
    floor = metrics["detection_error_floor"]
    facts = {
        "value": [f"cost + {number(metrics['weight'], 4)} KL", number(metrics["value"])],
        "expected_cost": [
            "expected cost",
            number(metrics["expected_cost"]) + note(reference=metrics["reference_cost"]),
        ],
        "kl": [f"KL of the {problem.supervisor}", "infinite" if floor is None else f"{number(metrics['kl'])} nats"],
    }
    proved = "kl" if problem.reach else "expected_cost" if problem.max_kl and problem.mdp.discount == 1 else "value"
    facts[proved][1] += note(bound=result.bound)
    if problem.reach:
        usual = note(reference=metrics["reference_reach_probability"])
        facts["value"] = ["chance of arriving", number(metrics["reach_probability"]) + usual]
    errors = f"errs on one episode: false alarms plus misses are at least {floor or 0:.3g}"
    facts["floor"] = ["the supervisor", "is sure to notice, by watching for long enough" if floor is None else errors]
    lines = [
        *aligned(list(facts.values())),
        "",
        *policy_lines(problem.mdp, result.solution["policy"].values, result.solution["visits"].values),
    ]
    if scene.goals[: problem.mdp.deciding].any():
        lines += ["", "The figures count up to the first arrival. From then on, follow the reference."]
    if scene.unending:
        lines += ["", f"{scene.unending:,} choices are ruled out, because they could keep the process from ending."]
    return lines + ["", VISIBLE_STATES] * problem.mdp.hidden_states


def schedule(scene: Scene, result: Result, steps: int | None, seed: int | None) -> Schedule:
    mdp, goals = scene.problem.mdp, set(np.flatnonzero(scene.goals).tolist())
    policy = result.solution["policy"].values
    if steps is None and mdp.process.open_ended and not stranded(scene.played, policy[scene.played.choices]).any():
        steps = limits.SAMPLE_STEPS
    walk = Walk(mdp, policy, steps, seed, goals)
    cost = 0.0 - float(walk.amounts(mdp.reward).sum())
    return Schedule(walk.columns([]), {"cost": cost}, "\n".join([*walk.lines, f"Its cost is {cost:.6g}."]))
