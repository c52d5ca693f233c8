"""`stealth`, `robust` and `evaluate` beside their peers, and the estimators beside true returns."""

import math
import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, stats
from threadpoolctl import threadpool_limits
from timing import median, report, solve_in_process, timed

import optdeceive as od

sys.path.append(str(Path(__file__).parents[1]))
from tests.logged import as_table, gymnasium_task, random_task, sepsis
from tests.plants import random_plant, steady_filter


def dense_stealth(plant, forged, horizon):
    """The plant does not change, so one impulse response fills the matrices."""
    (moves, outputs, gain, spread), shifts, errors = steady_filter(plant), [], []
    error, white = np.zeros((len(moves), forged)), np.linalg.inv(np.linalg.cholesky(spread))
    for t in range(horizon):
        shift = outputs @ moves @ error + np.eye(len(outputs), forged) * (t == 0)
        errors.append(error := moves @ error - gain @ shift)
        shifts.append(white @ shift)
    seen, harm, column = (
        np.zeros((horizon * len(outputs), horizon * forged)),
        np.hstack(errors[::-1]),
        np.vstack(shifts),
    )
    for t in range(horizon):
        seen[t * len(outputs) :, t * forged : (t + 1) * forged] = column[: len(column) - t * len(outputs)]
    most = linalg.eigh(harm.T @ harm, seen.T @ seen, subset_by_index=[horizon * forged - 1] * 2)[0]
    return math.sqrt(-2 * math.log(1 - 0.01) * most[0])


def stealth(seed):
    plant = random_plant(seed, 10, 10, 0.99)

    def ours(forged, horizon):
        keys = {"compromised": list(range(forged)), "epsilon": 0.1, "horizon": horizon}
        samples = [timed(lambda: od.solve(od.Stealth(**plant, **keys))) for _ in range(12 if horizon < 9_999 else 4)]
        return median(samples[1:]), samples[0][1]

    for forged in (10, 5, 2, 1):
        with threadpool_limits(1 if forged == 1 else None):  # so small a problem is faster on one thread
            theirs = [timed(partial(dense_stealth, plant, forged, 500)) for _ in range(1 if forged > 2 else 5)]
        seconds, result = ours(forged, 500)
        assert result.status == "optimal" and abs(result.objective / theirs[0][1] - 1) < 1e-8
        report(f"stealth, {forged} of 10 sensors, horizon 500; SciPy's eigh", seconds, median(theirs))
    print("  horizon 500, 5,000 and 50,000:", *(f"{ours(5, horizon)[0]:.2g} s" for horizon in (500, 5_000, 50_000)))


def scenarios(seed):
    from families import FAMILIES

    for size, (name, family) in product((400, 2_500), FAMILIES.items()):
        moves, rewards = family(size, seed)
        columns = {f"s{at}": np.random.default_rng([seed, at]).random(rewards.shape) for at in range(10)}

        def solved(solver=None, moves=moves, rewards=rewards, columns=columns):
            mdp = od.MDP.from_arrays(moves, rewards, columns=columns, discount=0.95)
            return od.solve(od.Robust(mdp=mdp, scenarios=list(columns), worst=3), solver=solver)

        own, theirs = ([timed(partial(solved, solver)) for _ in range(4)] for solver in (None, "clarabel"))
        assert own[0][1].status == "optimal" and abs(own[0][1].objective / theirs[0][1].objective - 1) < 1e-6
        report(
            f"robust, 10 scenarios, {name}, {size:,} states; its LP in Clarabel", median(own[1:]), median(theirs[1:])
        )


def scope_rl(logs, policies, task):
    """Its arrays need episodes of one length. It is given the Q of doubly robust, which it would fit by a network."""
    from scope_rl.ope import discrete

    given = {"step_per_trajectory": task.horizon, "gamma": task.discount, "pscore": logs.probability.to_numpy()}
    given |= {"action": logs.action.to_numpy(), "reward": logs.reward.to_numpy()}
    kinds = {"ordinary": "TrajectoryWiseImportanceSampling", "weighted": "SelfNormalizedTIS"}
    kinds |= {"per_decision": "PerDecisionImportanceSampling", "doubly_robust": "DoublyRobust"}
    found, worths, states = {}, task.worths(np.zeros(len(task.start))), logs.state.to_numpy()
    for name, policy in policies.items():
        own = given | {"evaluation_policy_action_dist": policy[states], "state_action_value_prediction": worths[states]}
        for estimator, kind in kinds.items():
            found[name, estimator] = getattr(discrete, kind)().estimate_interval(**own, ci="ttest")["mean"]
    return found


def evaluate(seed):
    for states, horizon in ((20, 10), (300, 50)):
        task, uniform = random_task(seed, states, horizon, 0.95), np.full((states, 3), 1 / 3)
        task = task._replace(moves=task.moves[..., 1:6] / task.moves[..., 1:6].sum(axis=2, keepdims=True))
        targets = np.random.default_rng(seed).integers(states, size=task.moves.shape)
        task = task._replace(targets=targets, rewards=task.rewards[..., :5])
        logs = task.logs(uniform, 10**6 // horizon, seed)
        policies = {f"p{at}": np.random.default_rng(at).dirichlet([30] * 3, states) for at in range(4)}
        own, theirs, table = [], [], as_table(policies)
        for _ in range(6):
            own.append(timed(lambda logs=logs, table=table: od.solve(od.Evaluate(logs, table, discount=0.95))))
            theirs.append(timed(partial(scope_rl, logs, policies, task)))
        values = own[0][1].table("estimates").set_index(["policy", "estimator"]).value
        assert all(abs(values[key] / at - 1) < 1e-6 for key, at in theirs[0][1].items() if key[1] != "doubly_robust")
        report(
            f"evaluate, 1e6 steps, {states} states, horizon {horizon}; SCOPE-RL", median(own[1:]), median(theirs[1:])
        )


def evaluate_memory(seed):
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak, _ = solve_in_process(od.generate("evaluate", folder, 10**6, seed), {})
    print(f"| evaluate, 1e6 steps, CSV to saved result | {seconds:.3g} s, {peak:.2g} GB | | |", flush=True)


def cases():
    task, clinicians, allowed = sepsis()
    best, worst = task.greedy(allowed), task._replace(rewards=-task.rewards).greedy(allowed)
    mixed = {
        f"{share:+}": abs(share) * (best if share > 0 else worst) + (1 - abs(share)) * clinicians
        for share in (-0.6, -0.3, -0.1, 0.1, 0.3, 0.6, 1)
    }
    yield "ICU-Sepsis", task, clinicians, mixed, 20_000
    for name, horizon, discount in (
        ("FrozenLake-v1", 100, 0.99),
        ("CliffWalkingSlippery-v1", 100, 0.98),
        ("Taxi-v4", 200, 0.99),
    ):
        best = (task := gymnasium_task(name, horizon, discount)).greedy()
        mixed = {str(noise): (1 - noise) * best + noise / best.shape[1] for noise in (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)}
        yield name, task, mixed["0.3"], mixed, 2_000


def estimators(seed, runs=30):
    """The error is over the range of the true returns. Refused estimates count in `answered` alone."""
    for name, task, behaviour, policies, episodes in cases():
        truths = pd.Series({key: task.true_return(own) for key, own in policies.items()})
        table = as_table(policies)
        keys = {"policies": table[table.probability > 1e-200], "discount": task.discount, "horizon": task.horizon}
        rows = []
        deployed = Counter()
        for run in range(runs):
            result = od.solve(od.Evaluate(task.logs(behaviour, episodes, [seed, run]), **keys))
            deployed[result.metrics["deploy"]] += 1
            estimates = pd.concat([result.table("estimates"), result.table("policies").assign(estimator="default")])
            for estimator, own in estimates.dropna(subset="value").groupby("estimator"):
                true = truths[own.policy].to_numpy()
                row = {"estimator": estimator, "answered": len(own) / len(truths) / runs}
                row["error"] = np.abs(own.value - true).mean() / np.ptp(truths)
                row["rank"] = stats.spearmanr(own.value, true)[0] if len(own) > 2 else np.nan
                row["regret"] = (truths.max() - true[own.value.argmax()]) / np.ptp(truths)
                rows.append(row)
        groups = pd.DataFrame(rows).groupby("estimator")
        summary = groups[["error", "rank", "regret"]].mean().assign(answered=groups.answered.sum())
        print(f"{name}: true returns {truths.round(3).tolist()}; deployed {deployed}")
        print(summary.round(3).to_string(), flush=True)
