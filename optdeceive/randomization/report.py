"""Answers and schedules in words and tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core.labels import Coded, Columns
from optdeceive.core.problem import Schedule
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, note, number
from optdeceive.markov.report import VISIBLE_STATES, policy_lines
from optdeceive.markov.schedule import Walk

if TYPE_CHECKING:
    from optdeceive.randomization.problem import Randomize

SHOWN_CONSTRAINTS = 60


def constraint_table(result: Result) -> dict[str, Columns]:
    if not (records := result.solution.get("constraints")):
        return {}
    numbers = {key: np.array([record[key] for record in records], dtype=float) for key in list(records[0])[1:]}
    return {"constraints": {"name": Coded.distinct([record["name"] for record in records]), **numbers}}


def describe(problem: "Randomize", result: Result) -> list[str]:
    if not result.status.answered:
        return []
    mdp, scene, metrics = problem.mdp, problem.scene, result.metrics
    rewards = {"floor": "min_reward", "best": "best_reward", "reference": "reference_reward"}
    facts = [
        [f"{problem.entropy} entropy", f"{number(result.objective)} nats" + note(bound=result.bound)],
        ["expected reward", number(metrics["reward"]) + note(**{key: metrics[rewards[key]] for key in rewards})],
        [
            "the adversary",
            f"guesses the next action {metrics['guess_probability']:.1%} of the time,"
            f" and needs {metrics['expected_guesses']:.3g} guesses on average",
        ],
    ]
    if metrics["floor_price"]:
        facts.append(["the floor costs", f"{-metrics['floor_price']:.4g} nats for each further unit of reward"])
    if metrics["beta"] is not None:
        facts.append(["beta", f"{number(metrics['beta'])} of the reference policy"])
    lines = [*aligned(facts), "", *policy_lines(mdp, result), *_constraint_lines(result, mdp.discount)]
    if mdp.hidden_states:
        lines += ["", VISIBLE_STATES]
    if barred := len(scene.process.choices) - len(scene.arena.choices):
        reason = "they could break a constraint" + (" or keep the process from ending" * scene.process.open_ended)
        lines += ["", f"{barred:,} choices are ruled out, because {reason}."]
    return lines


def _constraint_lines(result: Result, discount: float) -> list[str]:
    if not (records := result.solution["constraints"]):
        return []
    title = f"Constraints hold for expected{', discounted' * (discount < 1)} totals, not for every schedule."
    return [
        "",
        title,
        "A price is the entropy gained for each unit by which its limit rises.",
        *_some(records, "price"),
    ]


def _some(records: Sequence[Mapping[str, Any]], telling: str) -> list[str]:
    """The records as a table. If there are many, those with something under `telling` are shown first."""
    if len(records) > SHOWN_CONSTRAINTS:
        records = sorted(records, key=lambda record: not record[telling])
    rows = [
        [cell if isinstance(cell, str) else number(cell, 6) for cell in r.values()] for r in records[:SHOWN_CONSTRAINTS]
    ]
    rest = len(records) - len(rows)
    return aligned([list(records[0]), *rows]) + [f"  ... and {rest:,} more"] * (rest > 0)


def schedule(problem: "Randomize", result: Result, steps: int | None, seed: int | None) -> Schedule:
    mdp, constraints = problem.mdp, problem.constraints
    walk = Walk(mdp, result.solution["policy"].values, steps, seed)
    floor = {"name": "reward", "total": result.metrics["reward"], "min": result.metrics["min_reward"], "max": None}
    promised = [floor, *result.solution["constraints"]]
    plain, discounted = (walk.totals(constraints, discount).tolist() for discount in (1.0, mdp.discount))
    records = []
    for record, total, weighed in zip(promised, plain, discounted, strict=True):
        low, high = record["min"], record["max"]
        outside = (
            "below" if low is not None and weighed < low else "above" if high is not None and weighed > high else ""
        )
        drawn = {"drawn": total} | ({"discounted": weighed} if mdp.discount < 1 else {})
        limits = {"expected": record["total"], "min": low, "max": high, "outside": outside}
        records.append({"name": record["name"], **drawn, **limits})
    lines = [*walk.lines, "The limits hold on average. This schedule's own totals are:", *_some(records, "outside")]
    used = dict.fromkeys(limit.column for limit in constraints if limit.column is not None)
    totals = dict(zip((record["name"] for record in promised), plain, strict=True))
    return Schedule(walk.columns(list(used)), totals, "\n".join(lines))
