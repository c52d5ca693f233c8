"""Time optdeceive beside its peers: `python benchmarks/run.py [CASE...]`, with the `bench` extra installed.

Each case checks that the answers agree. Our time runs from a new MDP object, or from arrays, to the checked result.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import assurance
import bandit_logs
import choices
import deceptions
import frontiers
import learned
import masks
import numpy as np
import observed
import peers
import pyarrow as pa
from families import FAMILIES
from pyarrow import csv
from timing import median, report, solve_in_process, timed

import optdeceive as od

KEEP = 0.9
INSTANCES = Path(__file__).parents[1] / "instances"


def ours(arrays, discount, method, repeats=7):
    """The median time after one run that loads the kernels, and the result."""
    mdps = (od.MDP.from_arrays(*arrays, discount=discount) for _ in range(repeats + 1))
    samples = [timed(lambda mdp=mdp: od.solve(od.Randomize(mdp, keep=KEEP), method)) for mdp in mdps]
    return median(samples[1:]), samples[-1][1]


def exact(seed):
    for name, family in FAMILIES.items():
        seconds, result = ours(arrays := family(10_000, seed), 0.95, "exact")
        peer_seconds, entropy = timed(partial(peers.clarabel_entropy, *arrays, 0.95, result.metrics["min_reward"]))
        assert result.status == "optimal" and abs(entropy / result.objective - 1) < 1e-6, (entropy, result)
        report(f"exact, {name}, 10,000 states; Clarabel", seconds, peer_seconds)


def brlp(seed):
    for name, family in FAMILIES.items():
        seconds, result = ours(arrays := family(1_000, seed), 0.95, "brlp")
        peer_seconds, beta = timed(partial(peers.highs_brlp, *arrays, 0.95, result.metrics["min_reward"], 1e-6))
        assert result.status == "feasible" and abs(beta - result.metrics["beta"]) < 2e-6, (beta, result.metrics)
        report(f"BRLP, {name}, 1,000 states; HiGHS", seconds, peer_seconds)


def best(seed):
    for name, family in FAMILIES.items():
        for discount in (0.95, 0.99):
            model, own, theirs = peers.quantecon_model(*(arrays := family(100_000, seed)), discount), [], []
            for _ in range(12):  # in turns, so that both meet the same noise
                own.append(timed(partial(od.best_reward, od.MDP.from_arrays(*arrays, discount=discount))))
                found = own[-1][1]
                theirs.append(timed(partial(peers.quantecon_best, model, found.upper - found.lower)))
            assert abs(theirs[-1][1] - found.reward) <= 2 * (found.upper - found.lower) + 1e-12
            report(f"best reward, {name}, 100,000 states, γ {discount}; QuantEcon", median(own[1:]), median(theirs[1:]))


def startup(seed):
    ours = [sys.executable, "-m", "optdeceive", "solve", INSTANCES / "uav-patrol.yaml"]
    runs = [
        partial(subprocess.run, c, check=True, capture_output=True) for c in (ours, [ours[0], "-c", "import cvxpy"])
    ]
    own, theirs = zip(*([timed(run) for run in runs] for _ in range(21)), strict=True)
    report("`solve uav-patrol.yaml`, whole process; `import cvxpy`", median(own), median(theirs))


def write_table(arrays, path):
    entries, (states, actions) = arrays[0].tocoo(), arrays[1].shape
    names, moves = pa.array([f"s{state}" for state in range(states)]), pa.array([f"a{a}" for a in range(actions)])
    columns = {
        "state": names.take(entries.row // actions),
        "action": moves.take(entries.row % actions),
        "next_state": names.take(entries.col),
        "probability": entries.data,
        "reward": np.ravel(arrays[1])[entries.row],
    }
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def files(seed):
    for name, family in FAMILIES.items():
        for states in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                write_table(family(states, seed), table := Path(folder, "mdp.csv"))
                reads, solves, writes = [], [], []
                for _ in range(9):
                    reads.append(timed(partial(od.load, table, {"keep": KEEP, "discount": 0.95})))
                    solves.append(timed(partial(od.solve, reads[-1][1])))
                    writes.append(timed(partial(od.save_result, solves[-1][1], Path(folder, "out"))))
            read, write = median(reads), median(writes)
            work = f"reading ({read:.2g} s) and writing ({write:.2g} s), {name}, {states:,} states; our solve"
            report(work, read + write, median(solves))


def million(seed):
    """Through the command line, from a CSV file to a saved result."""
    with tempfile.TemporaryDirectory() as folder:
        write_table(FAMILIES["grid"](1_000_000, seed), table := Path(folder, "mdp.csv"))
        seconds, peak, summary = solve_in_process(table, {"keep": KEEP, "discount": 0.95})
    assert summary.startswith("randomize: optimal")
    print(f"| exact, grid, 1,000,000 states, CSV to saved result | {seconds:.3g} s, {peak:.2g} GB | | |", flush=True)
    print(f"  {summary.splitlines()[0]}", file=sys.stderr)


OF_CHOICES = choices.large, choices.preference, choices.greedy
OF_MASKS = masks.mask, masks.many_probes, masks.noisy, masks.agreement, masks.hiding
OF_SIMULATORS = deceptions.compiling, deceptions.deceive, deceptions.rollouts, deceptions.gpu
OF_MDPS = startup, best, files, brlp, exact, frontiers.frontier, deceptions.deceive_mdp
OF_HIDDEN_STATES = observed.turn, observed.emt
OF_ASSURANCE = assurance.stealth, assurance.scenarios, assurance.evaluate, bandit_logs.features, assurance.estimators
OF_EXTRAS = learned.radar_chain, learned.radar_cloud, learned.vlbm, learned.opehf
OF_MEMORY = (
    assurance.evaluate_memory,
    bandit_logs.features_memory,
    deceptions.batch_memory,
    observed.team_memory,
    million,
)  # first, since a child's peak counts its parent's
CASES = {
    case.__name__: case
    for case in (
        *OF_MEMORY,
        *OF_MDPS,
        *OF_CHOICES,
        *OF_MASKS,
        *OF_SIMULATORS,
        *OF_HIDDEN_STATES,
        *OF_ASSURANCE,
        *OF_EXTRAS,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print("| work; peer | ours | peer | ratio |\n|---|---|---|---|")
    for name in arguments.cases or CASES:
        CASES[name](arguments.seed)
