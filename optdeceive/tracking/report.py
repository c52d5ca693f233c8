"""Simulated episodes in words and tables."""

from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import InputError
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Schedule
from optdeceive.core.records import record_columns
from optdeceive.core.result import Result
from optdeceive.core.sampling import drawn_from, uniform_draws
from optdeceive.core.settings import UNLIMITED
from optdeceive.core.text import aligned, counted, number
from optdeceive.markov.episodes import step_columns
from optdeceive.tracking.figures import GROUPS
from optdeceive.tracking.runs import Log, played, simulate
from optdeceive.tracking.scene import Scene


def _steps(scene: Scene, log: Log) -> dict[str, Any]:
    moves = step_columns(scene.model, log.states, played(scene.model, log.plans), log.next_states, log.observations)
    return {"step": log.step, **moves}


def _by_step(log: Log, divergences: Floats, steps: int) -> tuple[np.ndarray, Floats]:
    """The episodes that last until each step, and their mean divergence there."""
    counts = np.bincount(log.step, minlength=steps)
    return counts, np.bincount(log.step, divergences, steps) / np.where(counts, counts, np.nan)


def tables(scene: Scene, result: Result) -> dict[str, Columns]:
    solution, (log, at_random) = result.solution, (Log.read(scene, result.certificate, own) for own in ("", "random_"))
    steps = int(max(log.lengths.max(), at_random.lengths.max()))
    counts, means = _by_step(log, solution["divergences"], steps)
    baseline = _by_step(at_random, solution["random_divergences"], steps)[1]
    return {
        "episodes": {"episode": log.episode, **_steps(scene, log), "divergence": solution["divergences"]},
        "divergence": {
            "step": np.arange(steps),
            "episodes": counts,
            "divergence": means,
            "random_divergence": baseline,
        },
        "visits": {**solution["visits"].columns, "random_share": solution["random_visits"].values},
        "targets": record_columns(solution["targets"]),
    }


def describe(scene: Scene, result: Result) -> list[str]:
    metrics = result.metrics

    def row(title: str, name: str) -> list[str]:
        interval = " to ".join(number(end, 4) for end in result.intervals.get(name, [])) or "-"
        return [title, number(metrics[name], 4), interval, number(metrics[f"random_{name}"], 4)]

    rows = [["", result.method, "95% interval", "random actions"], row("divergence, as tracked", "divergence")]
    rows += [row("of the true transitions", "actual_divergence")]
    rows += [row("share of episodes that end", "ended")] if "ended" in metrics else []
    lines = aligned(rows)
    if len(targets := result.solution["targets"]) > 1 or targets[0]["weight"] < 0:
        figures = [[name, *(number(value, 4) for value in values)] for name, *values in map(dict.values, targets)]
        lines += [
            "",
            *aligned([["target", "weight", "tracked", "true", "tracked at random", "true at random"], *figures]),
        ]
    size = f"{counted(metrics['steps'], 'step')} in {counted(metrics['episodes'], 'episode')}"
    lines += ["", f"Divergences are in nats for each step, over {size} (seed {result.seed})."]
    if metrics["episodes"] < GROUPS and result.intervals.get("divergence", [0])[0] == 0:
        lines.append(f"So few episodes may not be typical. A useful interval takes {GROUPS}.")
    return lines


def schedule(scene: Scene, method: str, steps: int | None, seed: int | None) -> Schedule:
    """A new episode: the result's own are known to anyone who has its seed."""
    most = scene.problem.steps
    if steps not in range(1, most + 1) and steps is not None:
        raise InputError(f"{steps!r} steps cannot be drawn", f"Give from 1 to {most:,}, or raise `steps`.")
    rules = scene.rules(method, scene.trackers(UNLIMITED), UNLIMITED)
    log = simulate(scene, rules, 1, int(steps or most), uniform_draws(seed))
    summary = f"Drew {counted(len(log.step), 'step')} from {drawn_from(seed)}."
    return Schedule(
        _steps(scene, log), {}, f"{summary}\nThe world was simulated too. In a real one, step a controller."
    )
