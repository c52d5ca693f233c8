"""The deceptive policy beside the supervisor's test. States that are named like cells are drawn as a map."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from scipy import sparse

from optdeceive.core.arrays import Floats, sums
from optdeceive.core.result import Result
from optdeceive.core.text import number
from optdeceive.deception.exact.scene import Scene
from optdeceive.deception.exact.trials import roc
from optdeceive.deception.supervisor import draw_roc
from optdeceive.markov.chain import IllConditioned, NeverEnds
from optdeceive.markov.mdp import MDP
from optdeceive.markov.plot import draw_policy

CELL = re.compile(r"\D*(\d{1,3})\D+(\d{1,3})\D*")
MOST_CELLS = 10_000
SHADES = LinearSegmentedColormap.from_list("cost", ["white", "#ee9a9a"])


def draw(scene: Scene, result: Result, figure: Figure) -> None:
    mdp, arena, metrics, policy = scene.problem.mdp, scene.arena, result.metrics, result.solution["policy"].values
    figure.set_layout_engine("constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[2, 1])[0]
    shown = {"deceptive": policy[arena.choices] * arena.spread(result.solution["visits"].values[arena.points])}
    if (cells := _cells(mdp)) is None:
        width, height = draw_policy(mdp, result.solution["policy"].values, result.solution["visits"].values, left)
    else:
        with suppress(NeverEnds, IllConditioned):  # then only the deceptive flows can be drawn
            shown = {"reference": (usual := scene.reference(arena)) * arena.spread(scene.visits(arena, usual))} | shown
        width, height, panels = 9, 4.6, left.subplots(1, len(shown), squeeze=False)[0]
        for axes, (name, flows) in zip(panels, shown.items(), strict=True):
            image = _draw_map(axes, scene, cells, sums(flows, arena.choices % len(mdp.actions), len(mdp.actions)))
            axes.set_title(f"The {name} policy's moves")
        left.colorbar(image, ax=panels, label="mean cost of a step from the cell", location="bottom", shrink=0.5)
    figure.set_size_inches(1.5 * width, max(height, 4.6))
    draw_roc(right.subplots(), roc(scene, policy), metrics["detection_error_floor"])
    name = "reach_probability" if scene.problem.reach else "expected_cost"
    usual = metrics["reference_reach_probability" if scene.problem.reach else "reference_cost"]
    left.suptitle(
        f"{name.replace('_', ' ').capitalize()} {metrics[name]:.4g} (reference: {number(usual, 4)})"
        f" for {'an infinite KL' if metrics['kl'] is None else number(metrics['kl'], 3) + ' nats'} ({result.status})"
    )


def _cells(mdp: MDP) -> Floats | None:
    """Each state's row and column, or NaN for a terminal state with another sort of name."""
    if len(mdp.states) > MOST_CELLS:
        return None
    cells = np.array(
        [found.groups() if (found := CELL.fullmatch(name)) else [np.nan] * 2 for name in mdp.states], float
    )
    own = cells[: mdp.deciding]
    return cells if np.isfinite(own).all() and len(np.unique(own, axis=0)) == len(own) else None


def _draw_map(axes: Any, scene: Scene, cells: Floats, flows: Floats) -> Any:
    mdp = scene.problem.mdp
    rows, columns = cells[: mdp.deciding].astype(int).T
    placed = cells[np.isfinite(cells[:, 0])].astype(int)
    costs = np.full(placed.max(axis=0) + 1, np.nan)
    costs[*placed.T] = -mdp.reward.expected.max()  # terminal cells look free
    costs[rows, columns] = -np.add.reduceat(mdp.reward.expected, mdp.first[:-1]) / np.diff(mdp.first)
    image = axes.imshow(costs, cmap=SHADES, aspect="auto")
    taken = sparse.csr_array((flows, (mdp.pair_states, np.arange(len(flows)))), (len(cells), len(flows)))
    moves = (taken @ mdp.transitions).tocoo()
    sizes = moves.data * (moves.row != moves.col)
    ends = np.stack([cells[moves.row, ::-1], cells[moves.col, ::-1]], axis=1)
    thickest = min(6, 80 / max(costs.shape))
    axes.add_collection(
        LineCollection(list(ends), linewidths=thickest * sizes / (sizes.max() or 1), color="#1f6fb4", capstyle="round")
    )
    finish = scene.goals if scene.problem.reach else np.arange(len(cells)) >= mdp.deciding
    axes.plot(*cells[finish, ::-1].T, "k*", markersize=12)
    if np.count_nonzero(mdp.start) < 10:
        axes.plot(*cells[mdp.start > 0, ::-1].T, "ko")
    axes.set(xlabel="column", ylabel="row", facecolor="0.6")
    return image
