"""A robust strategy, beside its return against each adversary."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from optdeceive.core.result import Result
from optdeceive.core.text import short
from optdeceive.markov.plot import draw_policy
from optdeceive.robust.herd import CONSTANT, Herd
from optdeceive.robust.payoffs import Payoffs
from optdeceive.robust.scenarios import Scenarios

MOST = 30


def _bars(axes: Any, names: list[str], values: Any, order: Any, colours: Any, title: str) -> None:
    shown = order[:MOST]
    axes.barh(range(len(shown)), values[shown], color=np.broadcast_to(colours, len(values))[shown])
    axes.set_yticks(range(len(shown)), [short(names[at]) for at in shown], fontsize=8)
    axes.set(xlabel=title + f" ({len(shown)} of {len(order):,})" * (len(order) > MOST), ylim=(len(shown) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)


def draw(game: Payoffs | Scenarios | Herd, result: Result, figure: Figure) -> None:
    figure.set_layout_engine("constrained")
    halves: Any = figure.subfigures(1, 2, width_ratios=[1 + isinstance(game, Scenarios), 1])
    left, right = halves
    strategy, returns, size = result.solution["strategy"], result.solution["returns"], (5.0, 4.5)
    if isinstance(game, Scenarios):
        size = draw_policy(game.mdp, strategy.values, result.solution["visits"].values, left)
    elif isinstance(game, Payoffs):
        order = np.argsort(-strategy.values, kind="stable")
        _bars(left.subplots(), strategy.keys(), strategy.values, order, "#1f6fb2", "probability of the action")
    else:
        gains, axes = strategy.values.reshape(len(game.arena.actions), -1), left.subplots()
        image = axes.imshow(gains, cmap="RdBu", vmin=-(most := np.abs(gains).max() or 1), vmax=most, aspect="auto")
        axes.set_xticks(range(gains.shape[1]), map(short, [*game.arena.features, CONSTANT]), rotation=90, fontsize=8)
        axes.set_yticks(range(len(gains)), map(short, game.arena.actions), fontsize=8)
        left.colorbar(image, ax=axes, label="gain")
    names, axes = returns.keys(), right.subplots()
    trained = np.array([not isinstance(game, Herd) or name.isdecimal() for name in names])
    colours = np.where(trained, "#9db8cf", "#e08a1e")
    colours[game.worst.among(returns.values[trained])] = "#c8372d"
    order = np.argsort(returns.values, kind="stable")
    _bars(axes, names, returns.values, order, colours, "return against each; the worst are red")
    axes.axvline(result.metrics["value"], color="black", linestyle="--", linewidth=1)
    figure.set_size_inches(size[0] + 4.5, max(size[1], 1.5 + 0.18 * min(len(names), MOST)))
    title = f"Mean return against the worst: {result.metrics['value']:.5g}"
    if (fresh := result.metrics.get("fresh_value")) is not None:
        title = f"Return against a fresh adversary: {fresh:.5g}; against the worst that it met: {result.objective:.5g}"
    figure.suptitle(f"{title} ({result.status})")
