"""Masks of the square-root utility: beside SLSQP and the Pyomo NLP, beside SPSA, beside SCIP, and what they hide."""

import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
from scipy.optimize import minimize
from timing import median, report, solve_in_process, timed

import optdeceive as od
from optdeceive.core.settings import Settings
from optdeceive.masking.smoothed import by_gradient
from optdeceive.masking.spsa import Spsa
from optdeceive.program.pyomo import factory
from optdeceive.program.solvers import find_solver


def probes(count, goods, seed):
    return np.random.default_rng(seed).uniform(0.2, 2.5, (count, goods)).round(4)


def naive(prices):
    return prices**-2 / (1 / prices).sum(axis=1, keepdims=True)


def slsqp(prices, target):
    """With exact Jacobians."""
    (k, j), start, norms = np.nonzero(~np.eye(len(prices), dtype=bool)), naive(prices), (prices**2).sum(axis=1)
    rows, every = np.arange(len(k)), np.arange(len(prices))

    def parts(flat):
        x = flat.reshape(prices.shape)
        return x, (prices / np.sqrt(x)).sum(axis=1) / (2 * norms), (prices[k] * (x[j] - x[k])).sum(axis=1)

    def room(flat):
        x, multipliers, gaps = parts(flat)
        levels = np.sqrt(x).sum(axis=1)
        return np.r_[target - levels[k] - multipliers[k] * gaps + levels[j], 1 - (prices * x).sum(axis=1)]

    def jacobian(flat):
        (x, multipliers, gaps), matrix = parts(flat), np.zeros((len(k) + len(prices), *prices.shape))
        paid, marginal = multipliers[k, None] * prices[k], 0.5 / np.sqrt(x)
        matrix[rows, k] = paid - marginal[k] + (prices * x**-1.5 / (4 * norms[:, None]))[k] * gaps[:, None]
        matrix[rows, j], matrix[len(k) + every, every] = marginal[j] - paid, -prices
        return matrix.reshape(len(matrix), -1)

    def distance(flat):
        return ((flat - start.ravel()) ** 2).sum(), 2 * (flat - start.ravel())

    given = {"constraints": {"type": "ineq", "fun": room, "jac": jacobian}, "bounds": [(1e-9, None)] * start.size}
    found = minimize(distance, start.ravel(), jac=True, method="SLSQP", options={"ftol": 1e-8, "maxiter": 100}, **given)
    return found.fun if room(found.x).min() > -1e-6 else np.inf


def pyomo_nlp(prices, target):
    """One start, at the solver's default tolerances, with the levels and the multipliers as variables."""
    model, start, (every, goods), a = pyo.ConcreteModel(), naive(prices), map(range, prices.shape), prices.tolist()
    x = model.x = pyo.Var(every, goods, bounds=(1e-9, None), initialize=lambda _, k, i: start[k, i])
    level = model.level = pyo.Var(every, initialize=lambda _, k: np.sqrt(start[k]).sum())
    slope = model.slope = pyo.Var(every, initialize=lambda _, k: 0.5 / (a[k][0] * start[k, 0] ** 0.5))
    model.rows = pyo.ConstraintList()
    for k in every:
        model.rows.add(level[k] == sum(pyo.sqrt(x[k, i]) for i in goods))
        model.rows.add(slope[k] == sum(a[k][i] * x[k, i] ** -0.5 for i in goods) / float(2 * prices[k] @ prices[k]))
        model.rows.add(sum(a[k][i] * x[k, i] for i in goods) <= 1)
        for j in set(every) - {k}:
            gap = sum(a[k][i] * (x[j, i] - x[k, i]) for i in goods)
            model.rows.add(level[k] + slope[k] * gap - level[j] <= target)
    model.goal = pyo.Objective(expr=sum((x[k, i] - start[k, i]) ** 2 for k in every for i in goods))
    factory("pounce").solve(model)
    return pyo.value(model.goal)


def mask(seed):
    for count, goods, fraction in (
        (100, 2, 0.1),
        (100, 2, 0.5),
        (50, 2, 0.1),
        (50, 4, 0.1),
        (20, 4, 0.1),
        (20, 4, 0.02),
    ):
        prices = probes(count, goods, seed)
        ours = [timed(lambda p=prices, f=fraction: od.solve(od.Mask(p, "power", margin_fraction=f))) for _ in range(12)]
        result = ours[-1][1]
        for peer in (slsqp, pyomo_nlp):
            theirs = [timed(partial(peer, prices, result.metrics["target"])) for _ in range(3)]
            assert result.objective <= theirs[-1][1] * (1 + 1e-5), (result, theirs)
            name = f"mask, K = {count}, {goods} goods, fraction {fraction}, bound {result.bound / result.objective:.0%}"
            report(
                f"{name}; {peer.__name__}, distance {theirs[-1][1] / result.objective:.6f}x",
                median(ours[1:]),
                median(theirs),
            )


def many_probes(seed):
    """Through the command line, from a CSV file to a saved result."""
    for count, fraction in ((2000, 0.5), (2000, 0.1)):
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(table := Path(folder, "probes.csv"), probes(count, 4, seed), delimiter=",")
            keys = {"kind": "mask", "utility": "power", "margin_fraction": fraction}
            seconds, peak, summary = solve_in_process(table, keys)
        print(f"| mask, K = {count}, 4 goods, fraction {fraction} | {seconds:.3g} s, {peak:.2g} GB | | |")
        print(*summary.splitlines()[:2], sep="\n", file=sys.stderr)


def noisy(seed):
    """The searches alone. SPSA's settings are the best of a grid, and all ends are judged on the same fresh noise."""
    for weight in (0.5, 1, 10):
        problem = od.MaskNoisy(probes(50, 2, seed), "power", noise={"std": 0.05}, weight=weight)
        confusion = problem.confusion(od.solve(problem).metrics["threshold"])
        fresh = confusion.draw(200_000, np.random.default_rng(seed))

        def runs(search, confusion=confusion, fresh=fresh):
            found = [timed(partial(search, confusion, np.random.default_rng(run), Settings())) for run in range(3)]
            return np.median([confusion.objective(point, fresh) for _, point in found]), median(found)

        grid = [Spsa(gain=gain, perturbation=size) for gain, size in product((1e-4, 3e-4, 1e-3), (0.003, 0.01, 0.03))]
        (objective, seconds), tuned = min(((runs(spsa.run), spsa) for spsa in grid), key=lambda pair: pair[0])
        ours, short = runs(by_gradient), runs(tuned.replace(steps=200).run)
        name = f"mask-noisy, weight {weight}, objective {ours[0]:.4f}; SPSA {objective:.4f} (200 steps: {short[0]:.4f})"
        report(f"{name}, gain {tuned.gain}, perturbation {tuned.perturbation}", ours[1], seconds)


def agreement(seed):
    """SCIP gets the exact model and nothing of ours, for at most 10 s."""
    families, counts = ["power", "cobb-douglas", "ces", "log", "linear", "quadratic"], dict.fromkeys("nap", 0)
    for case, family in enumerate(families * 10):
        fraction = (0.6, 0.3, 0.1)[case // 6 % 3]
        problem = od.Mask(probes(3 + case // 6 % 2, 2, [seed, case]), family, margin_fraction=fraction)
        if not problem.goal.needs_masking:
            continue
        ours, program = od.solve(problem), problem.program("global")
        scip = find_solver("scip").solve(program, Settings(options={"limits/time": 10}))
        theirs = np.inf if scip.values is None else program.judge(scip.values).objective
        theirs = np.inf if theirs is None else theirs
        assert ours.bound <= theirs * (1 + 1e-5) + 1e-6 and (scip.bound or 0) <= ours.objective * (1 + 1e-5) + 1e-6
        if scip.status == "solved":
            counts["n"] += 1
            counts["a"] += ours.objective <= scip.bound * (1 + 1e-4) + 1e-6
            counts["p"] += ours.status == "optimal"
    print("| of 60 small masks, SCIP solves {n}; we agree on {a}, and prove {p} ourselves | | | |".format(**counts))


def hiding(seed):
    """Means over ten sets of 50 probes with two goods."""
    by_utility = partial(od.Mask, cost="utility", keep_garp=True)
    masks = [partial(od.Mask, margin_fraction=fraction) for fraction in (1, 0.8, 0.5, 0.1)]
    masks += [partial(by_utility, margin_fraction=0.1, slack=slack) for slack in ("largest", "smallest", "average")]
    masks += [partial(by_utility, margin_fraction=0.5, slack="average")]
    masks += [partial(od.MaskNoisy, noise={"std": 0.05}, weight=1)]
    masks += [partial(od.MaskDecoy, share_shift=shift) for shift in (0.1, 0.2, 0.3)]
    cases = [(make, "power") for make in masks]
    cornered = [partial(od.Mask, margin_fraction=fraction) for fraction in (1, 0.8, 0.5, 0.1)]
    cornered.append(partial(od.MaskDecoy, share_shift=0.2))
    cases += [(make, utility) for utility in ("linear", "quadratic") for make in cornered]
    for make, utility in cases:
        runs = [od.solve(make(probes(50, 2, seed + run), utility)).metrics for run in range(10)]
        loss = np.mean([run["utility_loss"] / run["naive_utility"] for run in runs])
        error, passes = np.mean([run["prediction_error"] for run in runs]), sum(run["garp"] for run in runs)
        name = f"{make.func.kind}, {utility}, {make.keywords}"
        print(f"| {name} | loss {loss:.2%} | error {error:.3f} | {passes} of 10 pass GARP |")
