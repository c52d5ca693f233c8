"""The summary and the plot of a result of `detect`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED
from optdeceive.core.text import aligned, number
from optdeceive.preference.detection import HEADLINES, Detector
from optdeceive.preference.report import subject_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEANINGS = {"size": " of maximisers are rejected", "power": " of random choosers are rejected"}


def describe(detector: Detector, result: Result) -> list[str]:
    metrics, level = result.metrics, f"at significance {detector.significance:g}"
    skipped = [] if metrics["trials"] or detector.trials else ["  Size and power are not simulated; set `trials`."]
    if metrics["subjects"] > 1:
        head = f"  utility maximisation is rejected for {_share(result)}, {level}"
        return [head, *skipped, "", *subject_lines(result.solution["subjects"], list(HEADLINES))]
    rows = [
        ["verdict", f"utility maximisation is {'' if metrics['rejected'] else 'not '}rejected {level}"],
        ["statistic", number(metrics["statistic"], 4)],
    ]
    for name, (low, high) in result.intervals.items():
        interval = f"(95% from {number(low, 4)} to {number(high, 4)})"
        rows.append([name.replace("_", "-"), f"{number(metrics[name], 4)}{MEANINGS.get(name, '')}  {interval}"])
    return aligned(rows) + skipped


def _share(result: Result) -> str:
    return f"{result.metrics['rejections']:,} of {result.metrics['subjects']:,} subjects"


def draw(detector: Detector, result: Result, figure: "Figure") -> None:
    """One subject's statistic in the law of L, or a panel's statistics against their thresholds."""
    figure.set_size_inches(7, 4.5)
    figure.set_layout_engine("constrained")
    axes, fields = figure.subplots(), result.solution["subjects"].fields
    thresholds, statistics, rejected = fields["threshold"], fields["statistic"], fields["rejected"]
    if result.metrics["statistic"] is not None:
        draws = next(detector.extremes(replace(UNLIMITED, seed=result.seed)))[1][0]
        axes.hist(draws, 60, density=True, color="#9aa0a6", label="the most that noise alone could cause")
        axes.axvline(thresholds[0], color="black", linestyle="--", label="threshold")
        axes.axvline(statistics[0], color="#c8372d", label="statistic")
        verdict = f"{'Rejected' if rejected[0] else 'Not rejected'}: p = {result.metrics['p_value']:.3g}"
        axes.set(xlabel="the least saving on the worst cycle, in standard deviations", ylabel="density", title=verdict)
    else:
        for chosen, colour, name in ((~rejected, "#1f6fb2", "not rejected"), (rejected, "#c8372d", "rejected")):
            axes.scatter(thresholds[chosen], statistics[chosen], s=14, color=colour, label=name)
        ends = axes.get_xlim()
        axes.plot(ends, ends, color="black", linestyle="--", label="statistic = threshold")
        axes.set(xlim=ends, xlabel="threshold", ylabel="statistic", title=f"{_share(result)} are rejected")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
