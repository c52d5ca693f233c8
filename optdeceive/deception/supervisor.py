"""What a supervisor can tell from one episode: a floor on any test's errors, and the likelihood-ratio test's ROC."""

import math
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats

TRIALS = 2_000  # episodes of each policy that the supervisor's test is tried on
THRESHOLDS = 60
ROC_COLUMNS = ("log_ratio", "false_alarm", "detection")


def error_floor(kl: float) -> float:
    """Bretagnolle and Huber: on one episode, any test's two error rates add up to at least this."""
    return 0.5 * math.exp(-kl)


def roc_curve(deceptive: Floats, honest: Floats) -> Floats:
    """The ROC of two samples of log-likelihood ratios: rows of a threshold, and the shares of each that reach it."""
    samples = [np.sort(-honest), np.sort(-deceptive)]
    marks = np.unique([sample[np.linspace(0, len(sample) - 1, THRESHOLDS).astype(int)] for sample in samples])
    marks = marks[np.abs(marks) < 1e100]
    return np.column_stack(
        [0.0 - marks, *(np.searchsorted(sample, marks, "right") / len(sample) for sample in samples)]
    )


def draw_roc(axes: Any, roc: Floats, floor: float | None) -> None:
    false_alarms, detections = np.r_[0, roc[:, 1], 1], np.r_[0, roc[:, 2], 1]
    if floor:
        axes.fill(
            [0, 0, floor], [1 - floor, 1, 1], color="#d62728", alpha=0.3, linewidth=0, label="no test can be here"
        )
    axes.plot(false_alarms, detections, color="#1f6fb4", label="likelihood-ratio test, simulated")
    axes.plot([0, 1], [0, 1], ":", color="0.5", label="guessing")
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01), xlabel="false alarms", ylabel="detections", aspect="equal")
    errors = 1 + (false_alarms - detections).min()
    if floor and errors < floor:  # the trials are too few to measure so small a rate
        axes.set_title(f"Errors add up to at least {floor:.2g}")
    else:
        axes.set_title(f"Errors add up to {errors:.2g} (floor {floor or 0:.2g})")
    axes.legend(loc="lower right", frameon=False, fontsize="small")
