"""Answers and schedules in words and tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from optdeceive.core.arrays import Floats
from optdeceive.core.labels import Columns
from optdeceive.core.problem import Schedule
from optdeceive.core.records import record_columns
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, note, number
from optdeceive.markov.mdp import MDP
from optdeceive.markov.report import VISIBLE_STATES, policy_lines
from optdeceive.markov.schedule import Walk
from optdeceive.markov.totals import Constraint

if TYPE_CHECKING:
    from optdeceive.randomization.problem import Randomize

SHOWN_CONSTRAINTS = 60


def constraint_records(
    mdp: MDP, constraints: Sequence[Constraint], totals: Floats, prices: Sequence[float | None] | None
) -> list[dict[str, Any]]:
    """The first price is the floor's."""
    rows = [(name, constraint) for constraint in constraints for name in constraint.row_names(mdp)]
    parts = zip(rows, totals.tolist(), prices[1:] if prices else [None] * len(rows), strict=True)
    return [{"name": n, "total": total, "min": c.min, "max": c.max, "price": price} for (n, c), total, price in parts]


def record_tables(result: Result) -> dict[str, Columns]:
    return {name: record_columns(part) for name, part in result.solution.items() if isinstance(part, list) and part}


def reward_facts(metrics: Mapping[str, Any]) -> list[list[str]]:
    figures = {"floor": "min_reward", "best": "best_reward", "reference": "reference_reward"}
    facts = [["expected reward", number(metrics["reward"]) + note(**{key: metrics[figures[key]] for key in figures})]]
    if metrics["floor_price"]:
        facts.append(["the floor costs", f"{-metrics['floor_price']:.4g} nats for each further unit of reward"])
    return facts


def describe(problem: "Randomize", result: Result) -> list[str]:
    if not result.status.answered:
        return []
    mdp, scene, metrics = problem.mdp, problem.scene, result.metrics
    reward, *price = reward_facts(metrics)
    facts = [
        [f"{problem.entropy} entropy", f"{number(result.objective)} nats" + note(bound=result.bound)],
        reward,
        [
            "the adversary",
            f"guesses the next action {metrics['guess_probability']:.1%} of the time,"
            f" and needs {metrics['expected_guesses']:.3g} guesses on average",
        ],
        *price,
    ]
    if metrics["beta"] is not None:
        facts.append(["beta", f"{number(metrics['beta'])} of the reference policy"])
    lines = [
        *aligned(facts),
        "",
        *policy_lines(mdp, result.solution["policy"].values, result.solution["visits"].values),
        *constraint_lines(result, mdp.discount),
    ]
    if mdp.hidden_states:
        lines += ["", VISIBLE_STATES]
    if barred := len(scene.process.choices) - len(scene.arena.choices):
        reason = "they could break a constraint" + (" or keep the process from ending" * scene.process.open_ended)
        lines += ["", f"{barred:,} choices are ruled out, because {reason}."]
    return lines


def constraint_lines(result: Result, discount: float) -> list[str]:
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


def drawn_totals(result: Result, plain: Floats, discounted: Floats | None) -> tuple[dict[str, float], list[str]]:
    """A schedule's reward and limited totals by name, and as a table beside what was promised."""
    floor = {"name": "reward", "total": result.metrics["reward"], "min": result.metrics["min_reward"], "max": None}
    records, counted = [], plain if discounted is None else discounted
    for record, total, weighed in zip([floor, *result.solution["constraints"]], plain.tolist(), counted, strict=True):
        low, high = record["min"], record["max"]
        outside = (
            "below" if low is not None and weighed < low else "above" if high is not None and weighed > high else ""
        )
        drawn = {"drawn": total} | ({} if discounted is None else {"discounted": weighed})
        limits = {"expected": record["total"], "min": low, "max": high, "outside": outside}
        records.append({"name": record["name"], **drawn, **limits})
    return {record["name"]: record["drawn"] for record in records}, _some(records, "outside")


def schedule(problem: "Randomize", result: Result, steps: int | None, seed: int | None) -> Schedule:
    mdp, constraints = problem.mdp, problem.constraints
    walk = Walk(mdp, result.solution["policy"].values, steps, seed)
    discounted = walk.totals(constraints, mdp.discount) if mdp.discount < 1 else None
    totals, table = drawn_totals(result, walk.totals(constraints, 1.0), discounted)
    lines = [*walk.lines, "The limits hold on average. This schedule's own totals are:", *table]
    used = dict.fromkeys(limit.column for limit in constraints if limit.column is not None)
    return Schedule(walk.columns(list(used)), totals, "\n".join(lines))
