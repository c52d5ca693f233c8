"""Sampled answers in words and tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.labels import Columns
from optdeceive.core.problem import Schedule
from optdeceive.core.result import Result
from optdeceive.core.sampling import drawn_from
from optdeceive.core.text import aligned, number
from optdeceive.deception.supervisor import ROC_COLUMNS
from optdeceive.dynamics.paths import priced

if TYPE_CHECKING:
    from optdeceive.deception.sampled.problem import Deceive


def _path_table(problem: "Deceive", solution: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The last step has a cost, but no action. A forbidden step has no cost."""
    model = problem.model
    states, actions, costs = priced(model, solution[f"{prefix}paths"], solution[f"{prefix}actions"], problem.precision)
    numbers = np.dstack([states, np.pad(actions, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan), costs])
    episode, step = np.indices(costs.shape).reshape(2, -1)
    names = (*model.state_names, *model.action_names, "cost")
    return {"episode": episode, "step": step, **dict(zip(names, numbers.reshape(len(step), -1).T, strict=True))}


def tables(problem: "Deceive", result: Result) -> dict[str, Columns]:
    roc = dict(zip(ROC_COLUMNS, result.solution["roc"].T, strict=True))
    return {f"{prefix}paths": _path_table(problem, result.solution, prefix) for prefix in ("", "reference_")} | {
        "roc": roc
    }


def describe(problem: "Deceive", result: Result) -> list[str]:
    metrics = result.metrics

    def row(title: str, name: str, usual: str | None = None) -> list[str]:
        low, high = result.intervals[name]
        shown = [title, number(metrics[name], 4), f"{number(low, 4)} to {number(high, 4)}"]
        return [*shown, "" if usual is None else "infinite" if metrics[usual] is None else number(metrics[usual], 4)]

    rows = [["", "deceptive", "95% interval", "reference"], row("expected cost", "expected_cost", "reference_cost")]
    if metrics["zero_cost_probability"] + metrics["reference_zero_cost_probability"] > 0:
        rows.append(row("chance of no cost", "zero_cost_probability", "reference_zero_cost_probability"))
    rows.append(row("KL, in nats", "kl"))
    if "achieved_value" in metrics:
        rows.append(row(_value_title(result), "achieved_value"))
    rows += [row("the best test's errors", "detection_error"), row("their floor", "detection_error_floor")]
    lines = [
        *aligned(rows),
        "",
        *_about_the_optimum(problem, result),
        "The test's errors are its rate of false alarms plus its rate of misses, on one episode.",
        f"{metrics['samples']:,} rollouts ({result.backend}, {problem.precision}, seed {result.seed})"
        f" are worth {metrics['effective_samples']:,.0f} independent paths.",
    ]
    if result.method == "online":
        episodes = f"The table's costs are those of the controller's {problem.episodes:,} episodes."
        lines.append(f"{episodes} Its other figures are those that the controller nears as its samples grow.")
    return lines


def _value_title(result: Result) -> str:
    return f"cost + {number(result.metrics['weight'], 4)} KL"


def _about_the_optimum(problem: "Deceive", result: Result) -> list[str]:
    """What can be said of the best of all policies, which may take paths that were never found."""
    if problem.max_kl and result.bound is not None:
        claim = f"No policy within max_kl has an expected cost below {number(result.bound, 4)}"
    else:
        low, high = result.intervals["value"]
        extent = "is at most" if low is None else f"lies between {number(low, 4)} and"
        claim = f"The least {_value_title(result)} of any policy {extent} {number(high, 4)}"
    opening = "" if result.method == "online" else "The table is what this policy achieves. "
    lines = [f"{opening}{claim}, at 95%."]
    if result.intervals["value"][0] is None:
        lines.append(
            "It has no lower bound: no floor on a path's cost could be derived. If you know one, give min_cost."
        )
    elif (floor := result.metrics.get("cost_floor")) is not None:
        lines.append(f"That allows for paths too rare to be found, which cost at least {number(floor, 4)}.")
    return lines


def schedule(problem: "Deceive", solution: Mapping[str, Any], steps: int | None, seed: int | None) -> Schedule:
    columns = _path_table(problem, solution, "")
    rows = None if steps in (None, problem.model.steps) else steps
    columns = {name: column[:rows] for name, column in columns.items() if name != "episode"}
    cost = float(columns["cost"].sum())
    summary = f"Drew {steps or problem.model.steps:,} steps from {drawn_from(seed)}.\nThey cost {cost:.6g}."
    return Schedule(columns, {"cost": cost}, summary)
