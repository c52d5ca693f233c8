"""A frontier as a curve for each method."""

from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from optdeceive.core.problem import Status
from optdeceive.core.text import short

if TYPE_CHECKING:
    from optdeceive.studies.frontier import Frontier


def draw(frontier: "Frontier", figure: Figure) -> None:
    answered = [point for point in frontier.points if Status(point["status"]).answered]
    numeric = all(isinstance(frontier.figure_of(point, frontier.x), Real | None) for point in answered)
    (figure.get_figure(root=True) or figure).set_layout_engine("constrained")  # it may be a subfigure
    axes = figure.subplots()
    for method in dict.fromkeys(point["method"] for point in answered):
        points = [point for point in answered if point["method"] == method]
        x, y = ([frontier.figure_of(point, name) for point in points] for name in (frontier.x, frontier.y))
        along = np.array(x, dtype=float) if numeric else [short(str(value)) for value in x]
        (line,) = axes.plot(along, np.array(y, dtype=float), "o-" if numeric else "o", markersize=4, label=method)
        ends = np.array([point["intervals"].get(frontier.y, [np.nan] * 2) for point in points], dtype=float)
        axes.vlines(along, *ends.T, color=line.get_color(), linewidth=1)
    left_out = len(frontier.points) - len(answered)
    title = f"{frontier.kind}, as {short(frontier.key)} varies" + f"; {left_out} without an answer" * bool(left_out)
    axes.set(xlabel=short(frontier.x).replace("_", " "), ylabel=frontier.y.replace("_", " "), title=title)
    axes.legend(frameon=False)
