"""The indices that are the value of one worst cycle: CCEI and the money pump."""

import numpy as np

from optdeceive.core.arrays import Ints, largest
from optdeceive.preference.choices import Groups
from optdeceive.preference.evidence import Evidence, Finding
from optdeceive.preference.kernels.checking import least_adjusted
from optdeceive.preference.kernels.cycles import bottleneck
from optdeceive.preference.kernels.mean_cycles import least_mean
from optdeceive.preference.kernels.ratios import STRICT
from optdeceive.preference.search import Certificate, Search, cycle_list

PUMP_TOLERANCE = 1e-10


def find_bottlenecks(search: Search, subjects: Groups, limit: float, name: str) -> tuple[Ints, Ints]:
    """The ranks, and the cycles."""
    ranks, places = search.per_observation(0), search.per_observation(-1)
    subjects.run(bottleneck, limit, ranks, places, passes=2, report=search.stage(name))
    return ranks, cycle_list(subjects, places)


def find_ccei(search: Search) -> Certificate:
    ranks, cycles = find_bottlenecks(search, search.choices.by_subject[search.fails], STRICT, "CCEI")
    return {"ccei_ranks": ranks, "ccei_cycles": cycles}


def check_ccei(evidence: Evidence) -> Finding:
    """The cycle survives any efficiency above its largest ratio, and the ranks leave none below."""
    cycles = evidence.cycles("ccei_cycles")
    ccei = np.minimum(cycles.reduce(np.maximum, cycles.ratios, 1.0), 1)
    proved = evidence.least(evidence.ranking("ccei_ranks", evidence.fails).not_downwards)
    evidence.require(proved >= ccei, "the ranks allow a worse cycle than that of the CCEI")
    return Finding({"ccei": ccei, "ccei_cycle": cycles.listed})


def find_money_pump(search: Search) -> Certificate:
    choices, groups, places = search.choices, search.violating, search.places.copy()
    highs, lows = search.per_observation(0.0), search.per_observation(0.0)
    groups.run(least_mean, False, highs, lows, places, passes=10, report=search.stage("money pump"))
    group = np.repeat(np.arange(len(groups)), groups.sizes)[on_cycle := places[groups.members] >= 0]
    nodes = groups.members[on_cycle]
    nodes, lengths = nodes[np.lexsort((places[nodes], group))], np.bincount(group)
    following = np.where(
        places[nodes] + 1 < lengths[group], np.arange(len(nodes)) + 1, np.arange(len(nodes)) - places[nodes]
    )
    spend = choices.budgets.spend[nodes]
    means = np.bincount(group, spend * choices.ratios(nodes, nodes[following])) / np.bincount(group, spend)
    return {"pump_cycles": cycle_list(groups, places, means), "pump_potentials": highs, "pump_remainders": lows}


def check_money_pump(evidence: Evidence) -> Finding:
    choices, cycles, shared = evidence.choices, evidence.cycles("pump_cycles"), evidence.components.levels.shared
    evidence.require(cycles.weak == cycles.present, "the money pump's cycle is not one of revealed preferences")
    spend, least = choices.budgets.spend[cycles.nodes], np.ones(len(choices))
    pump = cycles.reduce(np.add, spend * (1 - cycles.ratios), 0.0) / cycles.reduce(np.add, spend, 1.0)
    highs, lows = (evidence.floats(name, len(choices)) for name in ("pump_potentials", "pump_remainders"))
    lows = np.clip(lows, -1e-9 * np.abs(highs), 1e-9 * np.abs(highs))  # larger ones could hide a cycle in rounding
    shared[evidence.fails[shared.owners]].run(least_adjusted, False, highs, lows, least)
    gaps = 1 - choices.reduce(np.minimum, least) - pump
    evidence.require(gaps <= PUMP_TOLERANCE, "the potentials allow a better money pump")
    return Finding({"money_pump": pump, "money_pump_cycle": cycles.listed}, checks={"money_pump_gap": largest(gaps)})
