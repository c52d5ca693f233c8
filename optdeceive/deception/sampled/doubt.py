"""The caution that heads a summary and a plot when the bound leaves room for a much better policy."""

from collections.abc import Mapping
from typing import Any

from optdeceive.core.text import number

FAR_WIDER = 6  # times the reach of the sampling error
SLIGHT = 0.05  # as a share of λ: a gap that would change Z by 5%


def doubt(budgeted: bool, metrics: Mapping[str, Any], intervals: Mapping[str, Any], bound: float | None) -> str | None:
    """None if the optimum is pinned down about as well as the sampling error allows."""
    opening = "This may be far from the optimum:"
    if bound is None:
        return f"{opening} with no floor on the cost, paths too rare to be found could do better by any amount."
    objective = "expected_cost" if budgeted else "value"
    error = max(intervals[name][1] - metrics[name] for name in (objective, "value"))
    if metrics[objective] - bound <= FAR_WIDER * error + SLIGHT * metrics["weight"]:
        return None
    fall = f"from {number(metrics[objective], 4)} to {number(bound, 4)}"
    return f"{opening} paths too rare to be found could lower the {objective.replace('_', ' ')} {fall}."
