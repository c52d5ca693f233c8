"""A stealthy attack in words and tables."""

import numpy as np

from optdeceive.core.labels import Columns
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, counted, estimate, note, number
from optdeceive.stealth.detectors import DETECTORS, RATES
from optdeceive.stealth.linear import Linear
from optdeceive.stealth.witness import Witness


def tables(case: Linear | Witness, result: Result) -> dict[str, Columns]:
    parts = result.solution
    if isinstance(case, Witness) and parts:
        return {
            "episode": {"step": np.arange(case.horizon + 1), **dict(zip(case.columns, parts["episode"].T, strict=True))}
        }
    defences = {"protected": "sensor", "authenticated": "step"}
    return {name: {heading: parts[name]} for name, heading in defences.items() if name in parts}


def _few(numbers: np.ndarray, most: int = 12) -> str:
    return ", ".join([*map(str, numbers[:most].tolist()), *["..."] * (len(numbers) > most)]) or "none"


def describe(case: Linear | Witness, result: Result) -> list[str]:
    if isinstance(case, Witness):
        return _witnessed(result)
    metrics, reach, lines = result.metrics, case.attack.reach, []
    size = number(metrics["max_error"]) + note(bound=result.bound)
    verdict = "no: the error stays bounded however long the attack lasts"
    if metrics["attackable"]:
        verdict = f"yes: the safe sensors miss a mode whose eigenvalue has the size {metrics['growth']:.6g}"
    facts = [
        ["time", str(case.given.time_base)],
        ["attackable", verdict],
        [
            f"worst error at step {reach.horizon:,}",
            f"10^{metrics['log10_max_error']:.7g}" if metrics["max_error"] is None else size,
        ],
        ["the filter's usual error", number(metrics["usual_error"], 4)],
        ["KL", f"{number(metrics['kl'], 4)} nats, by forging the sensors {_few(np.flatnonzero(reach.compromised))}"],
    ]
    if case.protection:
        cost, left = number(metrics["protection_cost"]), number(metrics["protected_max_error"], 4)
        facts.append(["sensors to protect", f"{_few(result.solution['protected'])}  (cost {cost}, worst error {left})"])
    if case.authentication:
        count, left = counted(metrics["authenticated_steps"], "step"), number(metrics["authenticated_max_error"], 4)
        facts.append(
            ["steps to authenticate", f"{_few(result.solution['authenticated'], 6)}  ({count}, worst error {left})"]
        )
    if case.detectors:
        rows = [
            [title, *(estimate(metrics[f"{name}_{rate}"], result.intervals[f"{name}_{rate}"]) for rate in RATES)]
            for name, title in DETECTORS.items()
        ]
        lines = ["", *aligned([["detector", "false alarms", "hits"], *rows])]
    return aligned(facts) + lines


def _mean(result: Result, name: str) -> str:
    low, high = result.intervals[name]
    if high is None:
        return f"{number(result.metrics[name], 3)}  [{number(low, 3)}, no upper end]"
    return estimate(result.metrics[name], [low, high])


def _witnessed(result: Result) -> list[str]:
    metrics = result.metrics
    verdict = "yes" if metrics["attackable"] else "not shown"
    return aligned(
        [
            ["attackable", f"{verdict}: the plant multiplies a small offset by {metrics['amplification']:.3g}"],
            ["largest error", _mean(result, "max_error")],
            ["from an offset of", number(metrics["offset_size"], 4)],
            ["KL, at most", f"{_mean(result, 'kl')} of {metrics['kl_budget']:.4g} nats"],
            ["the closed loop leaves", f"{metrics['contraction']:.2g} of the offset"],
        ]
    )
