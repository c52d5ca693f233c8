"""Deceptive control: rollouts beside NumPy, JAX and PyTorch, whole solves, and the exact solution beside Clarabel."""

import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rollout_peers as peers
from families import FAMILIES
from timing import median, report, solve_in_process, timed

import optdeceive as od

ROOT = Path(__file__).parents[1]
SIZES, PRECISIONS = (10**4, 10**5, 10**6, 10**7), ("float64", "float32")
WEIGHTS = {"unicycle": 2, "cart_pole": 2, "quadrotor": 1}


def simulator(name):
    own = name != "unicycle"
    return runpy.run_path(str(ROOT / "models" / f"{name}.py"))["simulator"] if own else od.Unicycle().simulator()


def _agree(ours, theirs):
    ours, theirs = ours[np.isfinite(ours)].astype(float), theirs[np.isfinite(theirs)].astype(float)
    assert abs(ours.mean() - theirs.mean()) < 6 * ours.std() * (2 / len(ours)) ** 0.5, (ours.mean(), theirs.mean())


def _race(contenders, device, seed):
    """Each peer runs in the faster of its two layouts, in turns with us, after a run that compiles."""
    for name in WEIGHTS:
        model = simulator(name)
        for precision in PRECISIONS:
            compiled = model.compile(precision, device)
            for count in SIZES:
                cells, own = [], []
                for label, peer in contenders.items():
                    trials = [peer(model, min(count, 10**5), precision, apart, device) for apart in (False, True)]
                    speeds = [min(timed(trial)[0] for _ in range(3)) for trial in trials]
                    run, ours, theirs = peer(model, count, precision, speeds[1] < speeds[0], device), [], []
                    if device == "gpu" or count <= 10**5 or label == "JAX":
                        run()
                    for _ in range({10**4: 15, 10**5: 7, 10**6: 3}.get(count, 1)):
                        ours += [timed(partial(compiled.costs, count, seed)) for _ in range(3)]
                        theirs.append(timed(run))
                    _agree(ours[-1][1], theirs[-1][1])
                    own.append(median(ours))
                    cells.append(f"{label} {median(theirs) / median(ours):.3g}x")
                print(
                    f"| {name}, {precision}, {count:,} | {statistics.median(own):.3g} s | {' | '.join(cells)} |",
                    flush=True,
                )


def rollouts(seed):
    _race({"NumPy": peers.with_numpy, "JAX": peers.with_jax, "pytorch-mppi": peers.with_mppi}, "cpu", seed)


def gpu(seed):
    try:
        simulator("unicycle").compile(device="gpu")
    except od.InputError as missing:
        print(f"| GPU rollouts | not measured: {missing.cause} | | |")
    else:
        _race({"JAX": peers.with_jax, "PyTorch": peers.with_torch}, "gpu", seed)


def compiling(seed):
    """In a new process: with an empty cache, from the cache on disk, and again in the same process."""
    script = "import sys, deceptions as d; s = d.simulator(sys.argv[1]); print(*(d.timed(s.compile)[0] for _ in 'ab'))"
    for name in WEIGHTS:
        with tempfile.TemporaryDirectory() as cache:
            place = {"cwd": Path(__file__).parent, "env": os.environ | {"OPTDECEIVE_CACHE": cache}}
            runs = [subprocess.check_output([sys.executable, "-c", script, name], **place).split() for _ in range(2)]
        (cold, _), (warm, again) = (map(float, run) for run in runs)
        print(f"| compiling {name}: cold, cached, again | {cold:.2g} s, {warm:.2g} s, {again:.2g} s | | |", flush=True)


def deceive(seed):
    """Whole solves with their checks, and one step of the controller from the start."""
    for name, weight in WEIGHTS.items():
        model = simulator(name)
        for method in ("batch", "smc"):
            problems = [od.Deceive(model, weight=weight, samples=count) for count in SIZES]
            runs = [[timed(partial(od.solve, problem, method, seed=seed)) for _ in range(3)] for problem in problems]
            assert all(run[0][1].metrics["samples"] == count for run, count in zip(runs, SIZES, strict=True))
            print(
                f"| {method}, {name}, 1e4 to 1e7 | {', '.join(f'{median(run):.2g} s' for run in runs)} | | |",
                flush=True,
            )
        for count in (1_000, 10_000, 100_000):
            act = partial(od.Controller(model, weight, samples=count).act, 0, model.start)
            planner = peers.with_mppi(model, count, "float64", True)
            ours, theirs = ([timed(run) for _ in range(21)] for run in (act, planner))
            report(f"one online step, {name}, {count:,} rollouts; pytorch-mppi", median(ours), median(theirs))


def batch_memory(seed):
    for method in ("batch", "smc"):
        with tempfile.TemporaryDirectory() as folder:
            (instance := Path(folder, "unicycle.yaml")).write_text((ROOT / "instances" / "unicycle.yaml").read_text())
            seconds, peak, _ = solve_in_process(instance, {"samples": 10**7}, f"--method={method}")
        print(f"| {method}, 1e7 rollouts, whole process | {seconds:.3g} s, {peak:.2g} GB | | |", flush=True)


def deceive_mdp(seed):
    """The peer is our own Program in Clarabel."""
    import cvxpy as cp

    def by_clarabel(problem):
        model = problem.program().to_cvxpy()
        return cp.Problem(cp.Minimize(model.objective), model.constraints).solve("CLARABEL", max_step_fraction=0.8)

    for name, family in FAMILIES.items():
        arrays = family(2_500, seed)
        for supervisor in ("actions", "states"):
            mdps = [od.MDP.from_arrays(*arrays, discount=0.95) for _ in range(6)]
            make = partial(od.DeceiveMdp, weight=0.2, supervisor=supervisor)
            ours = [timed(lambda mdp=mdp, make=make: od.solve(make(mdp))) for mdp in mdps][1:]
            seconds, value = timed(partial(by_clarabel, make(mdps[0])))
            assert ours[0][1].status == "optimal" and abs(value / ours[0][1].objective - 1) < 1e-4, (value, ours[0][1])
            report(f"deceive-mdp, {supervisor}, {name}, 2,500 states; Clarabel", median(ours), seconds)
