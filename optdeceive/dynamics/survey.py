"""Holding a simulator to its rules: it draws no noise of its own, and no rollout depends on another."""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optdeceive.core.arrays import Floats, Mask
from optdeceive.dynamics.own_code import generator_states
from optdeceive.dynamics.simulator import SURVEYED, Outcome, Simulator, fault

SIGNED_STEPS = 20  # after more, chaos could tell machines apart
COUPLING = 1e-4  # an iterative solver may couple the rollouts by this much, through its stopping rule
NO_NOISE = "Draw no noise in it: noise enters through the distribution that `reference` returns."


class Survey(NamedTuple):
    fingerprint: bytes  # some of its values, to a precision on which machines agree
    coupling: float  # COUPLING if any was seen, and otherwise 0


def survey(simulator: Simulator) -> Survey:
    """Run a few fixed rollouts through every step."""
    x, live = np.tile(simulator.start, (SURVEYED, 1)), np.ones(SURVEYED, dtype=bool)
    numbers, (law, draws, *_), coupled = [simulator.steps, *simulator.start], simulator.signature, False
    states = generator_states([simulator.reference, simulator.step, simulator.cost, simulator.final_cost])
    untouched = pickle.dumps(states())
    for t in range(simulator.steps + 1):
        spread = (np.arange(SURVEYED * draws).reshape(SURVEYED, draws) + 17 * t + 1) ** 2 * 0.6180339887498949 % 1
        noise: Any = 3 * spread - 1.5 if law.normal else spread
        outcome = simulator.advance(t, x, noise, live)
        coupled |= repeat(simulator, t, x, noise, live, outcome)
        if pickle.dumps(states()) != untouched:
            _name_the_drawer(simulator, t, x, outcome[2], states)
        if t < SIGNED_STEPS:
            numbers += [np.abs(part[np.isfinite(part)]).sum() for part in outcome if part is not None]
        x, live = outcome[0], np.isfinite(outcome[1])
    floor = [] if simulator.min_cost is None else [simulator.min_cost]
    return Survey(" ".join(f"{number:.5e}" for number in numbers + floor).encode(), COUPLING * coupled)


def _name_the_drawer(simulator: Simulator, t: int, x: Floats, u: Floats | None, states: Any) -> None:
    """Noise that seldom has an effect still moves its generator. So does another thread, which is no fault."""
    calls: dict[str, Any] = {"final_cost" if u is None else "cost": lambda: simulator.charged(t, x, u)}
    if u is not None:
        calls |= {"reference": lambda: simulator.law(t, x), "step": lambda: simulator.moved(t, x, u)}

    def draws(call: Any) -> bool:
        before = pickle.dumps(states())
        call()
        return pickle.dumps(states()) != before

    for name, call in calls.items():
        if all(draws(call) for _ in range(5)):
            raise fault(name, t, "draws its own noise", NO_NOISE)


def repeat(simulator: Simulator, t: int, x: Floats, noise: Floats, live: Mask, outcome: Outcome) -> bool:
    """Take a step again, for a few rollouts alone and in another order. It says whether they were slightly coupled."""
    some, rounding = slice(min(len(x), SURVEYED) - 1, None, -4), 5000 * float(np.finfo(x.dtype).eps)
    alone = simulator.advance(t, x[some], noise[some], live[some])
    if not _differing(outcome, alone, some, rounding):
        return False
    if name := _differing(outcome, simulator.advance(t, x, noise, live), slice(None), rounding):
        raise fault(name, t, "gives two answers to the same input", NO_NOISE)
    if name := _differing(outcome, alone, some, COUPLING):
        remedy = "Work along the last axis, as in np.sum(x, axis=-1), use np.where instead of `if`, and draw no noise."
        raise fault(name, t, "mixes the rollouts", remedy)
    return True


def _differing(whole: Sequence[Any], part: Sequence[Any], rows: slice, tolerance: float) -> str | None:
    """The first function whose answers differ."""
    names = ("step", "final_cost" if whole[2] is None else "cost", "reference")
    for name, full, again in reversed(list(zip(names, whole, part, strict=True))):
        if full is not None and not np.array_equal(full[rows], again):
            scale = np.abs(full[np.isfinite(full)]).max(initial=0)
            if not np.allclose(full[rows], again, rtol=0, atol=tolerance * scale):
                return name
    return None
