"""A robust strategy in words."""

import numpy as np

from optdeceive.core.result import Result
from optdeceive.core.text import aligned, estimate, note, number
from optdeceive.markov.report import VISIBLE_STATES, policy_lines
from optdeceive.robust.herd import Herd
from optdeceive.robust.payoffs import Payoffs
from optdeceive.robust.scenarios import Scenarios

SHOWN = 10


def describe(game: Payoffs | Scenarios | Herd, result: Result) -> list[str]:
    if isinstance(game, Herd):
        return _learned(game, result)
    metrics, worst, returns = result.metrics, game.worst, result.solution["returns"].values
    facts = [
        [f"mean of the worst {worst.count:,} of {len(returns):,}", number(metrics["value"]) + note(bound=result.bound)],
        ["the very worst", number(metrics["worst_return"])],
        ["mean of all", number(metrics["mean_return"])],
    ]
    weights = result.solution["adversaries"].values
    rows = [
        [worst.names[at], number(returns[at], 6), f"{weights[at]:.3f}"] for at in np.argsort(returns, kind="stable")
    ]
    lines = [*aligned(facts), "", *_some(["adversary", "return", "weight"], rows), ""]
    if isinstance(game, Scenarios):
        policy = policy_lines(game.mdp, result.solution["strategy"].values, result.solution["visits"].values)
        return lines + policy + ["", VISIBLE_STATES] * game.mdp.hidden_states
    chances = result.solution["strategy"].values
    used = [at for at in np.argsort(-chances, kind="stable") if chances[at] > 1e-9]
    return lines + _some(["action", "probability"], [[*game.rows.at(at), f"{chances[at]:.4f}"] for at in used])


def _some(header: list[str], rows: list[list[str]]) -> list[str]:
    rest = len(rows) - SHOWN
    return aligned([header, *rows[:SHOWN]]) + [f"  ... and {rest:,} more; --out writes them all"] * (rest > 0)


def _learned(game: Herd, result: Result) -> list[str]:
    metrics, met = result.metrics, f"the worst {game.worst.count} of {len(game.worst.names)} it met"
    titles = {"single": "the adversary it met", "nominal": None}
    against = {"fresh_value": "a fresh adversary", "value": titles.get(result.method, met), "nominal_value": "none"}
    facts = [
        [f"return against {title}", estimate(metrics[name], result.intervals[name])]
        for name, title in against.items()
        if title and metrics[name] is not None
    ]
    facts.append(["judged on", f"{metrics['episodes']:,} episodes against each"])
    facts.append(["training", f"{metrics['rounds']:,} rounds, {metrics['training_steps']:,} steps"])
    gains, features = result.solution["strategy"].values.reshape(len(game.arena.actions), -1), game.arena.features
    if len(features) > 8:
        return [*aligned(facts), "", "  --out writes the policy's gains."]
    rows = [[name, *(number(gain, 4) for gain in row)] for name, row in zip(game.arena.actions, gains, strict=True)]
    return [*aligned(facts), "", *_some(["gains", *features, "constant"], rows)]
