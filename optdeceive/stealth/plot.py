"""The error that an attack builds, beside what the detectors see of it."""

import math

import numpy as np
from matplotlib.figure import Figure

from optdeceive.core.result import Result
from optdeceive.core.text import short
from optdeceive.stealth.attack import logarithm
from optdeceive.stealth.detectors import DETECTORS, RATES
from optdeceive.stealth.linear import Linear
from optdeceive.stealth.witness import Witness

MOST_LINES, MOST_POINTS = 6, 2_000


def draw(case: Linear | Witness, result: Result, figure: Figure) -> None:
    figure.set_layout_engine("constrained")
    if isinstance(case, Witness):
        _witness(case, result, figure)
    else:
        _linear(case, result, figure)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(
        f"{'Attackable' if result.metrics['attackable'] else 'Bounded error'} at KL {result.metrics['kl']:.3g}"
    )


@np.errstate(divide="ignore")
def _linear(case: Linear, result: Result, figure: Figure) -> None:
    attack, reach, metrics = case.attack, case.attack.reach, result.metrics
    panels = figure.subplots(1, 2 + bool(case.detectors), width_ratios=[3, 3, 2][: 2 + bool(case.detectors)])
    figure.set_size_inches(9 + 3 * bool(case.detectors), 4)
    some, steps = slice(None, None, reach.horizon // MOST_POINTS + 1), np.arange(1, reach.horizon + 1)
    worst = (reach.log_peaks(some) + logarithm(attack.length)) / math.log(10)
    panels[0].plot(steps[some], worst, color="#c8372d", label="the worst at each step")
    sizes = np.hypot.reduce(result.solution["errors"].values.reshape(-1, len(reach.basis)), axis=1, initial=0)
    panels[0].plot(steps[: len(sizes)], np.log10(sizes), "--", color="black", linewidth=1, label="along this attack")
    if case.authentication:
        defended = case.authentication.peaks(np.isin(steps, result.solution["authenticated"]))
        panels[0].plot(steps, np.log10(defended), color="#1f6fb2", label="the worst, if authenticated")
    panels[0].axhline(np.log10(metrics["usual_error"]), color="0.6", linestyle=":", label="the filter's usual error")
    if np.isfinite(worst[0]):
        panels[0].set_ylim(bottom=min(worst[0], np.log10(metrics["usual_error"] or 1)) - 0.5)
    panels[0].set(xlabel="step", ylabel="log₁₀ of the estimation error")
    shifts = result.solution["innovations"].values.reshape(reach.horizon, -1) / np.linalg.norm(reach.root, axis=1)
    for sensor in np.sort(np.argsort(-np.abs(shifts).max(axis=0))[:MOST_LINES]):
        panels[1].plot(steps, shifts[:, sensor], label=f"sensor {sensor}" + ", forged" * int(reach.compromised[sensor]))
    panels[1].set(xlabel="step", ylabel="shift of the innovation, in standard deviations")
    if case.detectors:
        for shift, rate, title in zip((-0.2, 0.2), RATES, ("false alarms", "hits"), strict=True):
            rates = np.array([metrics[f"{name}_{rate}"] for name in DETECTORS])
            ends = np.transpose([result.intervals[f"{name}_{rate}"] for name in DETECTORS])
            panels[2].bar(np.arange(3) + shift, rates, 0.4, yerr=np.abs(ends - rates), label=title)
        ceilings = np.array([metrics[f"{name}_false_alarm"] for name in DETECTORS]) + math.sqrt(
            -math.expm1(-attack.budget)
        )
        panels[2].hlines(ceilings, np.arange(3), np.arange(3) + 0.4, color="#c8372d", label="false alarms + ε")
        panels[2].set_xticks(range(3), [title.replace(" ", "\n") for title in DETECTORS.values()])
        panels[2].set(ylabel="share of episodes", ylim=(0, 1.45 * ceilings.max()))
    for axes in panels:
        axes.legend(frameon=False, fontsize="small")


def _witness(case: Witness, result: Result, figure: Figure) -> None:
    names = case.model.state_names
    true, reported, honest = result.solution["episode"][:, : 3 * len(names)].T.reshape(3, len(names), -1)
    shown = np.sort(np.argsort(-np.abs(true - reported).max(axis=1))[:4])
    figure.set_size_inches(8, 1 + 2 * len(shown))
    for axes, at in zip(figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0], shown, strict=True):
        axes.plot(true[at], color="#c8372d", label="true")
        axes.plot(reported[at], color="#1f6fb2", label="reported")
        axes.plot(honest[at], ":", color="black", label="without the attack")
        axes.set_ylabel(short(names[at]))
    axes.set_xlabel("step")
    figure.axes[0].legend(frameon=False, fontsize="small")
