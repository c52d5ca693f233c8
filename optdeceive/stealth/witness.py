"""A stealthy attack on a nonlinear plant: report the outputs of a state that starts a little away from the true one.

The controller acts on the reported state, so that follows the closed loop, and stays near an honest run if the loop
contracts. The true state gets the same actions without feedback, and leaves if the plant is unstable.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import linalg

from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError, NoAnswer
from optdeceive.core.labels import LabelledArray, Labels
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import fresh_seed, means_differ
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.dynamics.simulator import Simulator, fault, running
from optdeceive.stealth.means import hall_interval

NO_PROGRAM = "the witness has no program: it is simulated", "Solve it without a solver."
FARTHEST = 1e100
AMPLIFIED = 100
UNSEEN = "The sensors do not see the offset, so its size is a choice, and the error grows with it."
LOOSE = "The closed loop does not contract, so the witness shows nothing. The reference must stabilise the plant."
HEAVY = "A few episodes dominate the mean of {}, so there is no upper end to rely on. More episodes may give one."
SAMPLED = "max_error", "kl", "contraction", "amplification"


class Episodes(NamedTuple):
    figures: Floats  # by the first three of SAMPLED, offset and episode
    states: Floats  # of the first episode: by step, and for the honest run, each report and each true state
    actions: Floats  # by step and offset
    signs: Floats  # the whitened shift of the outputs, by step and offset


def outputs_of(output: Callable[[Floats], Any], t: int, x: Floats) -> Floats:
    with running("output", t):
        found = np.asarray(output(x.copy()), dtype=float)
    if found.shape[:1] != (len(x),) or found.ndim > 2 or not np.isfinite(found).all():
        raise fault(
            "output", t, "gives the wrong shape, or NaN,", "Return finite numbers, with a row for each rollout."
        )
    return found.reshape(len(x), -1)


@dataclass(frozen=True, eq=False)
class Witness:
    model: Simulator
    identity: bytes
    output: Callable[[Floats], Any]
    whitening: Floats
    budget: float
    horizon: int
    episodes: int
    harm: float | None

    methods: ClassVar = ("witness",)
    table_names: ClassVar = ("offset", "episode")

    def content(self) -> Iterator[Any]:
        probes = self.model.start + 1e-3 * np.cos(np.arange(3 * len(self.model.start))).reshape(3, -1)
        yield self.identity
        yield np.ascontiguousarray(outputs_of(self.output, 0, probes), dtype="<f4")
        yield np.ascontiguousarray(self.whitening, dtype="<f4")

    def _simulate(self, offsets: Floats, count: int, seed: list[int], settings: Settings) -> Episodes:
        """The honest and the reported runs have the same noise, so their outputs' KL is at most the mean of theirs."""
        model, random, (law, draws, *_), many = (
            self.model,
            np.random.default_rng(seed),
            self.model.signature,
            len(offsets),
        )
        acting = np.vstack([model.start, model.start - offsets]).repeat(count, axis=0)
        true, figures, kept = np.tile(model.start, (many * count, 1)), np.zeros((3, many, count)), []
        for t in range(self.horizon + 1):
            settings.tick()
            seen = (outputs_of(self.output, t, acting) @ self.whitening.T).reshape(many + 1, count, -1)
            figures[0] = np.maximum(figures[0], np.linalg.norm(true - acting[count:], axis=1).reshape(many, count))
            figures[1] += 0.5 * np.square(seen[1:] - seen[0]).sum(axis=2)
            states, u = np.vstack([acting, true])[::count], np.zeros((len(acting), model.signature.actions))
            if t < self.horizon:
                noise = (random.standard_normal if law.normal else random.random)((count, draws))
                u = model.act(t, acting, np.tile(noise, (many + 1, 1)))
                acting, moved = model.moved(t, acting, u), model.moved(t, true, u[count:])
                if not (np.abs(acting) < FARTHEST).all():
                    raise NoAnswer("failed", f"The closed loop diverges at step {t}. The reference must stabilise it.")
                true = np.where((np.abs(moved) < FARTHEST).all(axis=1, keepdims=True), moved, true)
            kept.append((states, u[count::count], seen[1:, 0] - seen[0, 0]))
        apart = acting.reshape(many + 1, count, -1)
        figures[2] = np.linalg.norm(apart[1:] - apart[0], axis=2) / np.linalg.norm(offsets, axis=1)[:, None].clip(
            1e-300
        )
        return Episodes(figures, *map(np.array, zip(*kept, strict=True)))

    @property
    def _unit(self) -> float:
        return max(1.0, float(np.abs(self.model.start).max()))

    def _direction(self, seed: int, settings: Settings) -> Floats:
        """The offset that grows most for its KL, by finite differences, while those are still linear."""
        size, tiny = len(self.model.start), 1e-8 * self._unit
        found = self._simulate(tiny * np.eye(size), 1, [seed, 0], settings)
        errors, signs = (found.states[:, size + 1 :] - found.states[:, 1 : size + 1]) / tiny, found.signs / tiny
        sizes = np.abs(errors).max(axis=(1, 2))
        growth = errors[np.argmax(sizes * (np.maximum.accumulate(sizes) < 1e4))]
        price = np.einsum("tip,tjp->ij", signs, signs)
        best = linalg.eigh(growth @ growth.T, price + (1e-10 * price.trace() or 1) * np.eye(size))[1][:, -1]
        return best * tiny / np.linalg.norm(best) * np.sign(best[np.abs(best).argmax()])

    def _judged(self, offset: Floats, seed: list[int], settings: Settings) -> tuple[Episodes, Floats]:
        """The amplification is that of a tiny offset, since a large one soon meets the plant's limits."""
        tiny = offset * 1e-8 * self._unit / (np.linalg.norm(offset) or 1)
        found = self._simulate(np.array([offset, tiny]), self.episodes, seed, settings)
        return found, np.vstack([found.figures[:, 0], found.figures[0, 1] / (np.linalg.norm(tiny) or 1)])

    def run(self, settings: Settings) -> Candidate:
        if settings.solver:
            raise InputError(*NO_PROGRAM)
        seed = settings.seed or 0
        offsets = np.outer([1, -1], self._direction(seed, settings))
        fitting = {-1: (-1.0, 0 * offsets[0])}  # by sign: the last offset within the budget, and its error
        for _ in range(12 if self.budget else 0):
            settings.report("sizing the offset")
            errors, kls, _ = self._simulate(offsets, self.episodes, [seed, 1], settings).figures
            shares = (
                kls.mean(axis=1) + 8 * kls.std(axis=1) / self.episodes**0.5
            ) / self.budget  # room for new episodes
            fitting |= {at: (errors[at].mean(), offsets[at]) for at in np.flatnonzero(shares <= 1).tolist()}
            factors = np.sqrt(0.99 / np.maximum(shares, 1e-8))
            far = np.abs(offsets).max() > 1e6 * self._unit
            if far and shares.max() < 1:  # the budget sets it no size
                fitting = {0: (0.0, offsets[0] * self._unit / np.linalg.norm(offsets[0]))}
            if far or (np.abs(factors - 1) < 0.004).all():
                break
            offsets = offsets * factors[:, None]
        offset = max(fitting.values(), key=lambda option: option[0])[1]
        found, figures = self._judged(offset, [seed, 2], settings)
        episode = np.hstack([found.states[:, [3, 1, 0]].reshape(self.horizon + 1, -1), found.actions[:, 0]])
        solution = {"offset": LabelledArray(self._labels, offset), "episode": episode}
        return Candidate(solution, {"figures": figures.ravel()}, backend="numpy", seed=seed)

    @property
    def _labels(self) -> Labels:
        return Labels.product(state=self.model.state_names)

    @property
    def columns(self) -> list[str]:
        runs = [f"{run}_{name}" for run in ("true", "reported", "honest") for name in self.model.state_names]
        return [*runs, *self.model.action_names]

    def _replayed(self, offset: Floats, saved: Any) -> Floats:
        """Each step of the episode must be the plant's own, for the true state and for the reported one."""
        size, model = len(offset), self.model
        episode = Reader({"the episode": np.ravel(saved)}).floats("the episode", (self.horizon + 1) * len(self.columns))
        episode = episode.reshape(self.horizon + 1, -1)
        states, expected = episode[:, : 2 * size].reshape(-1, 2, size), model.start - np.outer([0, 1], offset)
        for t, (x, u) in enumerate(zip(states, episode[:, 3 * size :], strict=True)):
            inside = (np.abs(expected) < FARTHEST).all(axis=1)
            if not np.allclose(x[inside], expected[inside], 1e-7, 1e-9 * np.abs(x).max()):
                raise CheckFailed(f"step {t} of the episode is not what `step` gives")
            expected = model.moved(t, x, np.array([u, u])) if t < self.horizon else expected
        return episode

    def check(self, candidate: Candidate) -> Verdict:
        offset = self._labels.read(candidate.solution.get("offset"), "the offset")
        episode = self._replayed(offset, candidate.solution.get("episode"))
        draws = Reader(candidate.certificate).floats("figures", 4 * self.episodes).reshape(4, -1)
        (error, kl, contraction, amplification), size = draws.mean(axis=1).tolist(), float(np.linalg.norm(offset))
        if kl > self.budget:
            raise CheckFailed(f"the attack's KL is about {kl:.4g}, and the budget {self.budget:.4g}")
        attackable = amplification >= AMPLIFIED and contraction < 1 and error >= (self.harm or 0)
        metrics = {"attackable": attackable, "max_error": error, "kl": kl}
        notes = [UNSEEN] * (kl < 1e-6 * self.budget and size > 0) + [LOOSE] * (contraction >= 1)
        intervals: dict[str, Any] = {name: list(hall_interval(part)) for name, part in zip(SAMPLED, draws, strict=True)}
        if unbounded := [name for name in ("max_error", "kl") if intervals[name][1] is None]:
            notes.append(HEAVY.format(" and ".join(unbounded)))
        metrics |= {
            "kl_budget": self.budget,
            "offset_size": size,
            "contraction": contraction,
            "amplification": amplification,
        }
        return Verdict(
            Status.ESTIMATE,
            message=" ".join(notes) or None,
            objective=error,
            metrics=metrics | {"log10_max_error": math.log10(error) if error > 0 else None},
            solution={"offset": LabelledArray(self._labels, offset), "episode": episode},
            intervals=intervals,
        )

    def retest(self, result: Result) -> list[str]:
        fresh = self._judged(result.solution["offset"].values, [fresh_seed()], UNLIMITED)[1]
        for name, old, new in zip(SAMPLED, np.reshape(result.certificate["figures"], (4, -1)), fresh, strict=True):
            if means_differ(old, new, 1e-4 * (name in SAMPLED[2:])):
                raise CheckFailed(f"{name} is {new.mean():.6g} on fresh episodes")
        return ["The figures were drawn afresh. A witness shows one attack, and no bound on all."]
