"""Reference and deceptive paths, and the supervisor's test beside the best that any test could do."""

import numpy as np
from matplotlib.figure import Figure

from optdeceive.core.result import Result
from optdeceive.core.text import short
from optdeceive.deception.sampled.doubt import doubt
from optdeceive.deception.supervisor import draw_roc
from optdeceive.dynamics.paths import priced
from optdeceive.dynamics.simulator import Simulator

SHOWN_PATHS, SHOWN_COMPONENTS = 100, 4
STYLES = {"reference_": ("reference", "0.55"), "": ("deceptive", "#1f6fb4")}


def draw(model: Simulator, precision: str, budgeted: bool, result: Result, figure: Figure) -> None:
    """With scenery, the first two components make a map. Otherwise each of the first few is shown against the step."""
    mapped = model.scenery is not None and len(model.start) > 1
    panels = 1 if mapped else min(len(model.start), SHOWN_COMPONENTS)
    figure.set_size_inches(12, max(4.6, 1.6 * panels))
    figure.set_layout_engine("constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[7, 4.4])[0]
    column = left.subplots(panels, 1, sharex=True, squeeze=False)[:, 0]
    for prefix, (label, colour) in STYLES.items():
        states, actions = (result.solution[prefix + name][:SHOWN_PATHS] for name in ("paths", "actions"))
        after_forbidden = np.isinf(priced(model, states, actions, precision).costs[:, :-1])
        paths = np.where(np.pad(after_forbidden, ((0, 0), (1, 0)))[..., None], np.nan, states)
        for component, axes in enumerate(column):
            along = paths[..., 0].T if mapped else np.arange(model.steps + 1)
            axes.plot(along, paths[..., component + mapped].T, color=colour, linewidth=0.7, alpha=0.45)
            axes.plot([], [], color=colour, label=label)
            axes.set_ylabel(short(model.state_names[component + mapped]))
    if model.scenery:
        model.scenery(column[0])
    column[-1].set_xlabel(short(model.state_names[0]) if mapped else "step")
    left.legend(*column[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    metrics, usual = result.metrics, result.metrics["reference_cost"]
    instead = "some paths forbidden" if usual is None else f"{usual:.3g}"
    column[0].set_title(
        f"Expected cost {metrics['expected_cost']:.3g} (reference: {instead}) for {metrics['kl']:.3g} nats"
    )
    if caution := doubt(budgeted, metrics, result.intervals, result.bound):
        figure.suptitle(caution, color="#b22222", fontsize="medium")
    draw_roc(right.subplots(), result.solution["roc"], metrics["detection_error_floor"])
