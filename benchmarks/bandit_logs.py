"""`evaluate` on a million rows with features, beside NumPy and the Open Bandit Pipeline."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import median, report, solve_in_process, timed

import optdeceive as od

sys.path.append(str(Path(__file__).parents[1]))
from tests.bandits import Contextual

ROWS = 1_000_000
ARMS = 10
PENALTY = 10.0


def in_numpy(logs, policies, states):
    """Ridge regression for each arm on two folds, and three estimates with normal intervals for each policy."""
    arm = logs["arm"].to_numpy()
    reward = logs["reward"].to_numpy()
    logged = logs["probability"].to_numpy()
    rows = np.arange(len(logs))
    features = logs[states].to_numpy()
    design = np.column_stack([np.ones(len(logs)), (features - features.mean(axis=0)) / features.std(axis=0)])
    fold = np.random.default_rng(0).integers(2, size=len(logs))
    predictions = np.empty((len(logs), ARMS))
    for held in (0, 1):
        coefficients = np.empty((design.shape[1], ARMS))
        for own in range(ARMS):
            chosen = np.flatnonzero((fold != held) & (arm == own))
            x = design[chosen]
            coefficients[:, own] = np.linalg.solve(x.T @ x + PENALTY * np.eye(x.shape[1]), x.T @ reward[chosen])
        predictions[fold == held] = design[fold == held] @ coefficients
    residuals = reward - predictions[rows, arm]
    found = {}
    for name, answer in policies.items():
        if answer.ndim == 1:
            weights = (answer == arm) / logged
            modelled = predictions[rows, answer]
        else:
            weights = answer[rows, arm] / logged
            modelled = np.einsum("ra,ra->r", answer, predictions)
        normalised = weights @ reward / weights.sum()
        terms = {
            "doubly_robust": modelled + weights * residuals,
            "ordinary": weights * reward,
            "weighted": normalised + weights * (reward - normalised) / weights.mean(),
        }
        for estimator, own in terms.items():
            found[name, estimator] = own.mean(), 1.96 * own.std() / len(own) ** 0.5
    return found


def in_obp(logs, policies, states):
    """Point estimates only: its intervals are by a bootstrap, which would take longer still."""
    from obp.ope import (
        DoublyRobust,
        InverseProbabilityWeighting,
        RegressionModel,
        SelfNormalizedInverseProbabilityWeighting,
    )
    from sklearn.linear_model import Ridge

    given = {"action": logs["arm"].to_numpy(), "reward": logs["reward"].to_numpy()}
    features = logs[states].to_numpy()
    model = RegressionModel(Ridge(PENALTY), n_actions=ARMS)
    predictions = model.fit_predict(context=features, **given, n_folds=2, random_state=0)
    given |= {"pscore": logs["probability"].to_numpy(), "estimated_rewards_by_reg_model": predictions}
    kinds = {"doubly_robust": DoublyRobust, "ordinary": InverseProbabilityWeighting}
    kinds["weighted"] = SelfNormalizedInverseProbabilityWeighting
    found = {}
    for name, answer in policies.items():
        probabilities = (answer if answer.ndim == 2 else np.eye(ARMS)[answer])[:, :, None]
        for estimator, kind in kinds.items():
            found[name, estimator] = kind().estimate_policy_value(**given, action_dist=probabilities), None
    return found


def features(seed, peers=(in_numpy, in_obp)):
    """The policies' answers are computed beforehand, since that work is the user's, and the same for all."""
    keys = Contextual(seed, arms=ARMS).study(seed, ROWS).keys
    states = keys["logs"][keys["states"]].to_numpy()
    keys["policies"] = {name: policy(states) for name, policy in keys["policies"].items()}
    for peer in peers:
        ours, theirs = [], []
        for _ in range(8 if peer is in_numpy else 3):
            ours.append(timed(lambda: od.solve(od.Evaluate(**keys))))
            theirs.append(timed(partial(peer, keys["logs"], keys["policies"], keys["states"])))
        estimates = ours[0][1].table("estimates").set_index(["policy", "estimator"])
        for (name, estimator), (value, _) in theirs[0][1].items():
            own = estimates.loc[name, estimator]
            # The folds and the penalties differ, so the doubly robust estimates agree only within their error.
            assert own.low < value < own.high if estimator == "doubly_robust" else abs(own.value - value) < 1e-9
        report(f"evaluate, 1e6 rows, 10 features, 10 arms; {peer.__name__[3:]}", median(ours[1:]), median(theirs[1:]))


def features_memory(seed):
    keys = Contextual(seed, arms=ARMS).study(seed, ROWS).keys
    logs = keys["logs"].round(5)
    logs["proposed"] = keys["policies"]["greedy"](logs[keys["states"]].to_numpy())
    with tempfile.TemporaryDirectory() as folder:
        logs.to_csv(Path(folder, "logs.csv"), index=False)
        lines = ["kind: evaluate", "logs: logs.csv", f"states: {keys['states']}", "actions: arm", "horizon: 1"]
        lines.append("policies: {proposed: {column: proposed}, first: {action: 0}, any: uniform}")
        (instance := Path(folder, "arms.yaml")).write_text("\n".join(lines))
        seconds, peak, _ = solve_in_process(instance, {})
    print(f"| evaluate, 1e6 rows with features, CSV to saved result | {seconds:.3g} s, {peak:.2g} GB | | |", flush=True)
