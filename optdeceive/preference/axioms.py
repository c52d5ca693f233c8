"""GARP, WARP, SARP and HARP. A failure is proved by a cycle, and a pass by ranks or potentials."""

import numpy as np

from optdeceive.core.arrays import Mask
from optdeceive.preference.evidence import Cycles, Evidence, Finding
from optdeceive.preference.kernels.checking import least_adjusted, reversed_pairs
from optdeceive.preference.kernels.mean_cycles import least_mean
from optdeceive.preference.kernels.ratios import TIE
from optdeceive.preference.search import Certificate, Search, cycle_list


def _finding(axiom: str, cycles: Cycles) -> Finding:
    return Finding({axiom: ~cycles.present, f"{axiom}_cycle": cycles.listed})


def find_garp(search: Search) -> Certificate:
    return {"ranks": search.ranks, "garp_cycles": search.garp_cycles}


def check_garp(evidence: Evidence) -> Finding:
    return _finding("garp", evidence.violations)


def find_warp(search: Search) -> Certificate:
    return {"warp_cycles": cycle_list(search.levels.shared, search.places_of_violations(True, True))}


def find_sarp(search: Search) -> Certificate:
    return {"sarp_cycles": cycle_list(search.levels.shared, search.places_of_violations(True, False))}


def _changes_bundle(cycles: Cycles) -> Mask:
    changes = (cycles.ratios < 1) | cycles.choices.differ(cycles.nodes, cycles.successors)
    return cycles.weak & cycles.reduce(np.logical_or, changes, False)


def check_warp(evidence: Evidence) -> Finding:
    cycles, shared = evidence.cycles("warp_cycles"), evidence.components.levels.shared
    evidence.require(
        (_changes_bundle(cycles) & (cycles.lengths == 2)) == cycles.present, "the cycle does not break WARP"
    )
    found = np.zeros(len(evidence.choices), dtype=bool)
    shared[~cycles.present[shared.owners]].run(reversed_pairs, found)
    evidence.require(~evidence.choices.reduce(np.logical_or, found), "a pair of observations breaks WARP")
    return _finding("warp", cycles)


def check_sarp(evidence: Evidence) -> Finding:
    choices, cycles, shared = evidence.choices, evidence.cycles("sarp_cycles"), evidence.components.levels.shared
    evidence.require(_changes_bundle(cycles) == cycles.present, "the cycle does not break SARP")
    # Bundles that are equal but for rounding can drift along a chain of ties.
    quantities = choices.budgets.quantities[shared.members]
    least, most = shared.reduce(np.minimum, quantities), shared.reduce(np.maximum, quantities)
    mixed = np.zeros(len(choices.subjects), dtype=bool)
    mixed[shared.owners[(most - least > TIE * shared.sizes[:, None] * most).any(axis=1)]] = True
    evidence.require(cycles.present | ~mixed, "different bundles share a rank, so SARP is not proved")
    return _finding("sarp", cycles)


def find_harp(search: Search) -> Certificate:
    """A cycle that breaks GARP breaks HARP too."""
    choices, places = search.choices, search.per_observation(-1)
    places[search.garp_cycles] = search.places[search.garp_cycles]
    logarithms, unused = search.per_observation(0.0), search.per_observation(0.0)
    choices.by_subject[~search.fails].run(
        least_mean, True, logarithms, unused, places, passes=5, report=search.stage("HARP")
    )
    return {"harp_cycles": cycle_list(choices.by_subject, places), "harp_potentials": np.exp(logarithms)}


def check_harp(evidence: Evidence) -> Finding:
    choices, cycles = evidence.choices, evidence.cycles("harp_cycles")
    with np.errstate(divide="ignore"):
        evidence.require(
            (cycles.reduce(np.add, np.log(cycles.ratios), 0.0) < 0) == cycles.present, "the cycle does not break HARP"
        )
    potentials, least = evidence.floats("harp_potentials", len(choices)), np.ones(len(choices))
    evidence.require(choices.reduce(np.maximum, potentials) <= 1, "a potential for HARP is above 1")
    evidence.require(choices.reduce(np.minimum, potentials) > 1e-200, "a potential for HARP is not positive")
    choices.by_subject[~cycles.present].run(least_adjusted, True, potentials, potentials, least)
    evidence.require(choices.reduce(np.minimum, least) >= 1 - 2 * TIE, "the potentials do not prove HARP")
    return _finding("harp", cycles)
