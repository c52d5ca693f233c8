"""Maximum additive entropy, which is not concave. Stationary points have π ∝ exp(visits · Σ multiplier · Q)."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Ints, dot
from optdeceive.core.errors import OUT_OF_TIME, InputError, NoAnswer, OutOfTime
from optdeceive.core.settings import Settings
from optdeceive.markov.chain import Chain, IllConditioned
from optdeceive.markov.flows import FlowProgram
from optdeceive.markov.process import Process
from optdeceive.program.solvers import Solver, solved_values
from optdeceive.randomization.answer import Answer, fallback
from optdeceive.randomization.linear import brlp
from optdeceive.randomization.multipliers import descend
from optdeceive.randomization.programs import additive_program
from optdeceive.randomization.scene import Target
from optdeceive.randomization.weighted import exact

ROUNDS = 5000
STATIONARY = 2e-8  # relative to the entropy


class _Point:
    """A policy, with its totals and their gradients."""

    def __init__(self, target: Target, settings: Settings, logits: Floats, near: "_Point | None") -> None:
        self.target, region, rows = target, target.region, target.rows
        sums, self.policy = region.softmax(logits)
        self.logits, self.chain = logits - region.spread(sums), Chain(region, self.policy, settings)
        self.visits: Floats = self.chain.visits(target.flow_tolerance, near.visits if near else None).clip(0)
        flows, self.entropy = self.chain.flows(self.visits), -dot(self.policy, self.logits)
        self.totals, self.sizes, self.feasible = rows.matrix @ flows, rows.sizes(flows), rows.met_by(flows, 1e-9)
        self.values: list[Floats | None] = list(near.values) if near else [None] * len(rows)

    def gradients(self) -> Floats:
        """By the policy, for each row: visits · advantage."""
        region, gradients = self.target.region, self.target.rows.matrix.toarray()
        for row, scores in enumerate(gradients):
            values = self.chain.values(scores, 1e-9 * self.sizes[row] / self.visits.sum(), self.values[row])
            self.values[row] = values
            scores[:] = region.advantage(self.policy, scores, values)
        gradients *= region.spread(self.visits)
        return gradients


@dataclass
class _Linearised:
    """The policy with the most entropy + (pull + multipliers · gradients) · policy: a Response for a single step."""

    region: Process
    point: _Point
    gradients: Floats
    pull: Floats
    multipliers: Floats
    settled: bool = True

    def __post_init__(self) -> None:
        self.logits = self.pull + np.einsum("k,kn", self.multipliers, self.gradients)
        sums, self.policy = self.region.softmax(self.logits)
        change = np.einsum("kn,n", self.gradients, self.policy)
        self.totals, self.sizes = self.point.totals + change, self.point.sizes
        self.entropy = float(sums.sum()) - dot(self.multipliers, change)

    def curvature(self, rows: Ints) -> Floats:
        centred = self.gradients[rows]
        for row in centred:
            row -= self.region.spread(self.region.total(self.policy * row))
        centred *= np.sqrt(self.policy)
        return centred @ centred.T

    def moved(self, multipliers: Floats, gain: float, ceiling: float) -> "_Linearised":
        return replace(self, multipliers=multipliers)


def _climb(target: Target, settings: Settings, start: Floats, found: list[Answer]) -> None:
    """Mirror ascent with momentum, in which each step meets the linearised limits. `found` gets its best point."""
    region, rows = target.region, target.rows
    point = _Point(target, settings, np.log(np.maximum(start, 1e-9)), None)
    multipliers, rate, streak, velocity = np.zeros(len(rows)), 0.5, 0, np.zeros(len(start))
    gradients, slot, record = point.gradients(), len(found), -np.inf
    for _ in range(ROUNDS):
        settings.tick(f"additive entropy {point.entropy:.7g}")
        pull = (1 - rate) * point.logits + streak / (streak + 3) * velocity
        *_, step = descend(_Linearised(region, point, gradients, pull, rate * multipliers), rows, rounds=30)
        tried = step.multipliers / rate
        ideal = float(region.softmax(np.einsum("k,kn", tried, gradients))[0].sum())
        gap = ideal - point.entropy + dot(tried, point.totals) - rows.owed(tried)
        if point.feasible and (done := gap <= STATIONARY * max(1, point.entropy)) | (point.entropy > record):
            record, found[slot:] = point.entropy, [Answer(region, point.policy, point.visits, {"multipliers": tried})]
            if done:
                return
        trial = None
        if (np.abs(rows.excess(step.totals)) <= 1e-7 * step.sizes).all() or not point.feasible:
            with suppress(IllConditioned):
                trial = _Point(target, settings, step.logits, point)
        if trial is not None and _worthwhile(point, trial, step, tried):
            velocity, point, gradients = trial.logits - point.logits, trial, trial.gradients()
            multipliers, rate, streak = tried, min(1.0, rate * 1.1), streak + 1
        elif streak > 1:
            streak = 0
        elif (rate := rate / 2) < 1e-12:
            return
        else:
            streak = 0


def _worthwhile(point: _Point, trial: _Point, step: _Linearised, multipliers: Floats) -> bool:
    """Whether the linearisation held: its error, at the multipliers' prices, must not undo the step's gain."""
    gain = trial.entropy - point.entropy + dot(multipliers, step.totals - point.totals)
    repair = dot(np.abs(multipliers), np.abs(point.target.rows.excess(point.totals)))
    error = dot(multipliers, step.totals - trial.totals)
    return error <= 0.7 * gain + 0.5 * repair + 1e-13 * (point.entropy + dot(np.abs(multipliers), point.sizes))


def starts(target: Target, settings: Settings) -> list[Answer]:
    """The weighted and BRLP answers, where those methods have one, on the region and with the better first."""
    found = []
    for method in (exact, brlp):
        try:
            found.append(replace(method(target, settings), proof={}))
        except (InputError, NoAnswer) as refusal:
            if getattr(refusal, "status", None) == "failed":
                raise
    return sorted(found or [fallback(target, [])], key=lambda answer: -answer.entropy(additive=True))


def on_region(target: Target, answer: Answer) -> Floats:
    region = target.region
    return region.normalise(answer.process.full_policy(answer.policy)[region.choices], region.uniform)


def local(target: Target, settings: Settings) -> Answer:
    size = len(target.rows) * len(target.region.choices)
    limits.require_within(size, limits.TRANSITIONS, "gradient entries", "Use fewer constraints, or name an NLP solver.")
    beginnings, found, message = starts(target, settings), list[Answer](), None
    try:
        for start in beginnings:
            _climb(target, settings, on_region(target, start), found)
    except OutOfTime:
        message = OUT_OF_TIME
    return replace(_most_random(found, beginnings), message=message)


def local_by_solver(target: Target, settings: Settings, solver: Solver) -> Answer:
    region, beginnings = target.region, starts(target, settings)
    built = starting_program(target, settings, beginnings[0])
    try:
        solution = solver.solve(built.program, settings)
        policy = solved_values(solution, solver.name)[built.program.variable_blocks["policy"].span]
    except OutOfTime as stop:
        return replace(beginnings[0], message=f"{stop} This answer is its starting point.")
    proof = {}
    if solution.duals is not None:
        floor, limit = (built.program.row_blocks.get(name) for name in ("reward_floor", "limit"))
        duals = np.append(solution.duals[floor.span] if floor else 0, solution.duals[limit.span] if limit else [])
        proof = {"multipliers": target.rows.admissible(-duals)}
    answer = Answer(region, region.normalise(policy, region.uniform), None, proof)
    if (chosen := _most_random([answer], beginnings)) is answer:
        return answer
    return replace(chosen, message=f"{solver.name} ended below its starting point, which is returned instead.")


def starting_program(target: Target, settings: Settings, start: Answer) -> FlowProgram:
    policy = 0.999 * on_region(target, start) + 0.001 * target.region.uniform
    return additive_program(target, policy, target.visits(target.region, policy, settings))


def _most_random(found: list[Answer], beginnings: list[Answer]) -> Answer:
    """A start has no proof of stationarity, so it wins only by more than rounding."""
    return max(found + beginnings, key=lambda answer: answer.entropy(additive=True) * (1 + 1e-8 * (answer in found)))
