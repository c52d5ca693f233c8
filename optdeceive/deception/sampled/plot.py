"""Reference and deceptive paths, and the supervisor's test beside the best that any test could do."""

import numpy as np
from matplotlib.figure import Figure

from optdeceive.core.result import Result
from optdeceive.core.text import short
from optdeceive.deception.supervisor import draw_roc
from optdeceive.dynamics.simulator import Simulator

SHOWN_PATHS, SHOWN_COMPONENTS = 100, 4
STYLES = {"reference_paths": ("reference", "0.55"), "paths": ("deceptive", "#1f6fb4")}


def draw(model: Simulator, result: Result, figure: Figure) -> None:
    """With scenery, the first two components make a map. Otherwise each of the first few is shown against the step."""
    panels = 1 if model.scenery and len(model.start) > 1 else min(len(model.start), SHOWN_COMPONENTS)
    figure.set_size_inches(12, max(4.6, 1.6 * panels))
    figure.set_layout_engine("constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[7, 4.4])[0]
    column = left.subplots(panels, 1, sharex=True, squeeze=False)[:, 0]
    for component, axes in enumerate(column):
        mapped = model.scenery is not None and len(model.start) > 1
        for name, (label, colour) in STYLES.items():
            paths = result.solution[name][:SHOWN_PATHS]
            along = paths[..., 0].T if mapped else np.arange(model.steps + 1)
            axes.plot(along, paths[..., component + mapped].T, color=colour, linewidth=0.7, alpha=0.45)
            axes.plot([], [], color=colour, label=label)
        if model.scenery and not component:
            model.scenery(axes)
        axes.set_ylabel(short(model.state_names[component + mapped]))
    column[-1].set_xlabel(short(model.state_names[0]) if mapped else "step")
    column[0].legend(loc="upper left", frameon=False)
    metrics, usual = result.metrics, result.metrics["reference_cost"]
    instead = "some paths forbidden" if usual is None else f"{usual:.3g}"
    column[0].set_title(
        f"Expected cost {metrics['expected_cost']:.3g} (reference: {instead}) for {metrics['kl']:.3g} nats"
    )
    draw_roc(right.subplots(), result.solution["roc"], metrics["detection_error_floor"])
