"""Revealed preference beside prefgraph. Both run at their defaults, from a list of arrays to each subject's record."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from families import CHOOSERS, random_choices
from timing import median, report, solve_in_process, timed

import optdeceive as od

PANEL = 2000, 25
# Our measure: its field; the peer's metric and field; the sizes for consistent and for random data.
MEASURES = {
    "garp": ("garp", "garp", "is_garp", (1000, 2000, 5000), (1000, 2000, 5000)),
    "harp": ("harp", "harp", "is_harp", (250, 1000), (250, 1000)),
    "ccei": ("ccei", "ccei", "ccei", (1000, 2000, 5000), (250, 500, 2000)),
    "money_pump": ("money_pump", "mpi", "mpi", (1000, 2000), (125, 500)),
    "utility": ("utility", "utility", "utility_success", (100, 500), (100, 500)),
    "houtman_maks": ("houtman_maks_kept", "hm", "hm_consistent", (1000, 2000), (15, 25, 50)),
    "varian": ("varian", "vei_exact", "vei_exact_mean", (1000, 2000), (25, 50, 75, 100)),
}
SAMPLED = {"houtman_maks": 40}  # the peer would need 25 minutes for the whole random panel


def ours(measure, data, **settings):
    prices, quantities = zip(*data, strict=True)
    result = od.solve(od.Preference(prices=prices, quantities=quantities, measures=measure), **settings)
    assert result.status == "computed" or settings, result
    values = [record[MEASURES[measure][0]] for record in result.solution["subjects"]]
    return [value is not None for value in values] if measure == "utility" else values


def theirs(measure, data):
    from prefgraph.engine import Engine

    _, metric, field, *_ = MEASURES[measure]
    records = Engine(metrics=[metric]).analyze_arrays(data)
    if measure == "utility":  # now and then it reports a utility for data that it finds to fail GARP
        return [record.utility_success and record.is_garp for record in records]
    return [getattr(record, field) for record in records]


def compare(work, measure, data, sample=None):
    """In turns, so that both meet the same noise."""
    ours(measure, data)
    own, peer = [], []
    while len(own) < 21:
        own += [timed(partial(ours, measure, data))]
        if sum(seconds for seconds, _ in peer) < 3:
            peer += [timed(partial(theirs, measure, data[:sample]))]
        elif len(own) >= 3:
            break
    differences = np.abs(np.array(own[0][1][:sample], float) - peer[0][1])
    assert not (differences >= 1e-6).any(), (work, np.flatnonzero(differences >= 1e-6))
    note = f"; the peer on the first {sample}" if sample else ""
    note += f"; the peer gives NaN for {np.isnan(differences).sum()}" * bool(np.isnan(differences).any())
    report(work + note, median(own), median(peer) * len(data) / len(data[:sample]))


def preference(seed):
    for measure, (*_, consistent, random) in MEASURES.items():
        for (name, chooser), sizes in zip(CHOOSERS.items(), (consistent, random), strict=True):
            for size in sizes:
                compare(f"{measure}, {size:,} {name} observations", measure, [chooser(size, seed)])
            panel = [chooser(PANEL[1], [seed, subject]) for subject in range(PANEL[0])]
            sample = SAMPLED.get(measure) if name == "random" else None
            compare(f"{measure}, {PANEL[0]:,} {name} subjects x {PANEL[1]}", measure, panel, sample)


def greedy(seed):
    """Above 100 observations the peer's Houtman-Maks is a heuristic, so ours gets a third of its time as a limit."""
    ours("houtman_maks", [random_choices(150, seed)], time_limit=1)
    for size in (250, 500, 1000):
        data = [random_choices(size, seed)]
        peer, (their_count,) = timed(partial(theirs, "houtman_maks", data))
        own, (count,) = timed(partial(ours, "houtman_maks", data, time_limit=peer / 3))
        report(f"houtman_maks, {size:,} random observations: we keep {count}, and the peer {their_count}", own, peer)


def large(seed):
    """Through the command line, from a CSV file to a saved result."""
    columns = {key: [f"{key[0]}{good}" for good in range(5)] for key in ("prices", "quantities")}
    for name, chooser in CHOOSERS.items():
        with tempfile.TemporaryDirectory() as folder:
            header = ",".join(columns["prices"] + columns["quantities"])
            np.savetxt(
                table := Path(folder, "choices.csv"),
                np.hstack(chooser(50_000, seed)),
                "%.17g",
                ",",
                header=header,
                comments="",
            )
            seconds, peak, _ = solve_in_process(table, {"kind": "preference", **columns})
        print(f"| GARP and CCEI, 50,000 {name} observations | {seconds:.3g} s, {peak:.2g} GB | | |", flush=True)
