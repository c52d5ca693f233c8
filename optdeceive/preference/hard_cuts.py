"""Components too hard for the branch and bound: a local search, then a MILP in HiGHS with lazy cycle rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from optdeceive.core.arrays import Floats, Ints, offsets
from optdeceive.core.errors import quoted
from optdeceive.core.settings import Settings
from optdeceive.core.threads import in_threads, thread_count
from optdeceive.preference.choices import Groups
from optdeceive.preference.kernels import cuts
from optdeceive.preference.kernels.ordering import reorder
from optdeceive.preference.kernels.ratios import Budgets
from optdeceive.preference.search import Search

PAIRS = 100_000  # the most two-node cycles to start from
SETUP = 2e-5  # seconds for each cycle, during which HiGHS does not look at the clock
SWEEPS = 300
GAP = 1e-10  # for each observation
SCALE = 1024.0  # lifts Varian's costs well above HiGHS's absolute tolerances
OPTIONS = {
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 1e-8,
    "mip_improving_solution_save": True,
    "mip_pool_soft_limit": 1,  # on these covers, keeping cuts and strong branching cost more than they save
    "mip_pscost_minreliable": 0,
    "mip_heuristic_effort": 0.0,  # the local search has usually found the optimum, and only its proof is left
    **{f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost", "feasibility_jump")},
}


@dataclass
class Component:
    """The best cuts so far, and a lower bound on their total."""

    budgets: Budgets
    members: Ints
    whole: bool
    paid: Floats
    bound: float = 0.0
    fault: str | None = None

    def graph(self) -> cuts.Graph:
        """Built anew for each stage, so that a panel's are not all held at once."""
        return cuts.graph_of.compiled(self.budgets, self.members, self.whole)

    def offer(self, paid: Floats) -> None:
        self.paid = min(self.paid, paid, key=np.sum).copy()

    def prove(self, bound: float) -> None:
        self.bound = max(self.bound, np.ceil(bound - 1e-6) if self.whole else bound)

    @property
    def solved(self) -> bool:
        return bool(self.paid.sum() <= self.bound + GAP * len(self.members))


def solve_hard(search: Search, groups: Groups, whole: bool, kept: Floats, report: Callable[[str], None]) -> Floats:
    """Write each node's largest kept ratio, and return the bounds. All get a good answer before any gets a proof."""
    settings, spans = search.settings, zip(groups.begins, groups.ends, strict=True)
    parts = [Component(groups.choices.budgets, groups.order[a:b], whole, np.full(b - a, np.inf)) for a, b in spans]
    seconds = settings.seconds_left / 3 * min(thread_count() / len(parts), 1)
    in_threads(lambda part: _anneal(part, seconds), parts, lambda done: report(f"first answers, {done}"))
    in_threads(lambda part: _prove(part, settings, report), sorted(parts, key=_gap))
    search.notes += sorted({part.fault for part in parts if part.fault})
    for part in parts:
        cuts.write_limits.compiled(part.budgets, part.members, part.graph(), part.paid, kept)
    return np.array([min(part.bound, part.paid.sum()) for part in parts])


def _gap(part: Component) -> float:
    return part.paid.sum() - part.bound


def _pairs(graph: cuts.Graph) -> cuts.Pool:
    most = min(len(graph.tolls), PAIRS // len(graph.tolls))
    pool = cuts.empty_pool(2 * most * len(graph.tolls))
    cuts.add_pairs.compiled(graph, most, pool)
    return pool


def _anneal(part: Component, seconds: float) -> None:
    graph, size, began = part.graph(), len(part.members), time.perf_counter()
    part.prove(cuts.survey.compiled(_pairs(graph), np.zeros(size), np.full(size, np.inf), np.empty((4, size)))[0])
    order, paid = np.argsort(graph.tolls.sum(axis=0) - graph.tolls.sum(axis=1)), np.empty(size)
    random, heat, sweep, used = np.random.default_rng(0), 1e-9, 0, 0.0
    while used < 1 and not part.solved:
        reorder.compiled(graph.tolls, order, paid, random.permutation(size), random.gumbel(size=8 * size), -heat)
        part.offer(paid)
        sweep += 1
        used = max(sweep / SWEEPS, (time.perf_counter() - began) / seconds if seconds > 0 else 1)
        heat = max(0.2 * (1 - used), 1e-9) * (1 if part.whole else part.paid.mean())


def _prove(part: Component, settings: Settings, report: Callable[[str], None]) -> None:
    if part.solved or settings.seconds_left <= 0:
        return
    graph, size = part.graph(), len(part.members)
    pools = [_pairs(graph)]
    while not part.solved and settings.seconds_left > SETUP * sum(pool.count[0] for pool in pools):
        report(f"a total loss of {part.bound:.6g} to {part.paid.sum():.6g} so far; a time limit would stop here")
        answers, bound = _relaxation(pools, part, settings)
        part.prove(bound)
        known = len(pools)
        for paid in answers:
            pool = cuts.empty_pool(50 * size)
            if _repair(graph, paid, pool, settings):
                part.offer(paid)
            pools += [pool] if pool.count[0] else []
        if len(pools) == known:
            return


def _repair(graph: cuts.Graph, paid: Floats, pool: cuts.Pool, settings: Settings) -> bool:
    """Pay for the cycles that are left, and pool them. False if time runs out first."""
    labels = connected_components(sparse.csr_array(graph.tolls > paid[:, None]), connection="strong")[1]
    for label in np.flatnonzero(np.bincount(labels) > 1):
        nodes = np.flatnonzero(labels == label)
        for starts in np.array_split(nodes, min(len(nodes), 1 + len(nodes) ** 3 // 10**8)):
            if settings.seconds_left < -0.2:
                return False
            cuts.repair.compiled(graph, paid, nodes, starts, pool)
    return True


def _relaxation(pools: list[cuts.Pool], part: Component, settings: Settings) -> tuple[list[Floats], float]:
    """The cheapest cuts of the known cycles, others met on the way, and a bound on their total.

    A binary says that a node pays at least some toll. It costs the step from the toll below, whose binary it implies.
    """
    import highspy

    from optdeceive.program.highs import quiet, require_ok, run_milp, set_options

    used = [(pool, pool.ends[: pool.count[0] + 1]) for pool in pools]
    entries = np.concatenate([pool.nodes[: ends[-1]] + 1j * pool.tolls[: ends[-1]] for pool, ends in used])
    if not len(entries):
        return [np.zeros(len(part.paid))], 0.0
    steps, columns = np.unique(entries, return_inverse=True)
    nodes, tolls, count = steps.real.astype(int), steps.imag, len(steps)
    upper = np.flatnonzero(nodes[1:] == nodes[:-1]) + 1
    costs = tolls.copy()
    costs[upper] -= tolls[upper - 1]
    lengths = np.concatenate([*(np.diff(ends) for _, ends in used), np.full(len(upper), 2)])
    indices = np.r_[columns, np.column_stack([upper - 1, upper]).ravel()]
    values = np.r_[np.ones(len(columns)), np.tile([1.0, -1.0], len(upper))]
    lower = np.r_[np.ones(len(lengths) - len(upper)), np.zeros(len(upper))]

    highs, every, answers = quiet(), np.arange(count), []
    set_options(highs, OPTIONS)
    require_ok(highs.addVars(count, np.zeros(count), np.ones(count)), "add the cuts")
    require_ok(highs.changeColsCost(count, every, costs * SCALE), "price the cuts")
    require_ok(
        highs.changeColsIntegrality(count, every, np.full(count, highspy.HighsVarType.kInteger)), "mark the cuts"
    )
    require_ok(
        highs.addRows(len(lower), lower, lower + np.inf, len(indices), offsets(lengths)[:-1], indices, values),
        "add the cycles",
    )
    require_ok(highs.setSolution(count, every, 1.0 * (tolls <= part.paid[nodes])), "start from the best cuts")
    if (status := run_milp(highs, settings)).name not in ("kOptimal", "kTimeLimit"):
        part.fault = f"HiGHS ended with {quoted(highs.modelStatusToString(status))} on a MILP of cycles."
        return [], 0.0
    for found in [*highs.getSavedMipSolutions(), highs.getSolution()]:
        answers.append(np.zeros(len(part.paid)))
        np.maximum.at(answers[-1], nodes, tolls * (np.array(found.col_value) > 0.5))
    bound = highs.getInfo().mip_dual_bound / SCALE
    return answers[::-1], bound if math.isfinite(bound) else 0.0
