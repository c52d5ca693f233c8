"""`evaluate`: each estimator's interval for each candidate, and the advice to deploy."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import stats

import optdeceive as od
from benchmarks.calibration.claims import Case, Error, Interval
from tests.bandits import Contextual, Stock, Study, confounded, own_states
from tests.logged import as_table, gymnasium_task, random_task, sepsis

DEPLOY_LEVEL = 0.025


def claims(study_of, seed):
    study = study_of(seed)
    result = od.solve(od.Evaluate(**study.keys))
    for row in result.solution["estimates"]:
        if row["estimator"] != "dice":
            yield Interval(f"{row['policy']}: {row['estimator']}", row["low"], row["high"], study.truths[row["policy"]])
    for row in result.solution["policies"]:
        yield Interval(f"{row['policy']}: as ranked", row["low"], row["high"], study.truths[row["policy"]])
    yield Interval("logged_return", *result.intervals["logged_return"], study.logged)
    if "best_value" in result.intervals:
        yield Interval("best_value", *result.intervals["best_value"], study.truths[result.metrics["best"]])
    deployed = result.metrics["deploy"]
    yield Error(
        "deploys no better than the logs", bool(deployed) and study.truths[deployed] <= study.logged, DEPLOY_LEVEL
    )


def in_mdp(task, logger, policies, episodes, seed):
    table = as_table(policies)
    keys = {"logs": task.logs(logger, episodes, seed), "policies": table[table.probability > 1e-200]}
    keys |= {"discount": task.discount, "horizon": task.horizon}
    return Study(keys, {name: task.true_return(own) for name, own in policies.items()}, task.true_return(logger))


def random_mdp(episodes, seed, best_share=0.5, shares=(0.2, 0.45, 0.9)):
    """Each seed has an MDP of its own. Every policy mixes the best one with uniform play."""
    task = random_task(1_000 + seed)
    mixed = {share: share * task.greedy() + (1 - share) / 3 for share in (best_share, *shares)}
    return in_mdp(task, mixed[best_share], {f"{share:.0%} best": mixed[share] for share in shares}, episodes, seed)


def without_probabilities(study_of, seed):
    study = study_of(seed)
    return study._replace(keys=study.keys | {"logs": study.keys["logs"].drop(columns="probability")})


def returns_only(seed):
    study = random_mdp(1_000, seed)
    logs = study.keys["logs"]
    logs["return"] = (logs.pop("reward") * study.keys["discount"] ** logs.step).groupby(logs.episode).transform("sum")
    return study


def blurred_states(seed):
    """The logs show only whether the true state is odd, which is all that the policies use."""
    task = random_task(2_000 + seed, states=6, horizon=4)
    odd = np.arange(6) % 2
    seen = {name: np.random.default_rng([seed, at]).dirichlet([1] * 3, 2) for at, name in enumerate(["one", "two"])}
    study = in_mdp(task, np.full((6, 3), 1 / 3), {name: own[odd] for name, own in seen.items()}, 3_000, seed)
    logs = study.keys["logs"]
    return study._replace(keys=study.keys | {"logs": logs.assign(state=odd[logs.state]), "policies": as_table(seen)})


def equal_arms(seed, arms=30, rows=3_000):
    """No candidate is better, so the highest estimate is luck."""
    rng = np.random.default_rng(seed)
    logs = pd.DataFrame({"action": rng.integers(arms, size=rows), "reward": rng.exponential(size=rows)})
    policies = {f"arm {arm}": {"action": arm} for arm in range(arms)}
    keys = {"logs": logs.assign(probability=1 / arms), "policies": policies, "horizon": 1}
    return Study(keys, dict.fromkeys(policies, 1.0), 1.0)


def hidden_confounder(seed):
    """The logged probabilities depend on a severity that the logs do not hold."""
    study = confounded(seed)
    logs = study.keys["logs"]
    chance = stats.logistic.cdf(2 * logs.pop("severity"))
    logs["probability"] = np.where(logs.action == "drug", chance, 1 - chance)
    return study


def ineligible(seed, rows=4_000):
    """A rule withholds one of three offers from the top 4% by income, who would not have taken it."""
    rng = np.random.default_rng(seed)
    income = rng.lognormal(size=rows)
    barred = income > stats.lognorm.isf(0.04, 1)
    action = rng.integers(3 - barred)
    reward = 1.0 * (rng.random(rows) < np.where(action == 2, 0.62 * ~barred, 0.6))
    logs = pd.DataFrame({"income": income, "action": action, "reward": reward, "probability": 1 / (3 - barred)})
    keys = {"logs": logs, "policies": {"third": {"action": 2}}, "states": "income", "horizon": 1}
    return Study(keys, {"third": 0.62 * 0.96}, 0.6 + 0.02 * 0.96 / 3)


def returning_users(seed, rows=3_000, users=60):
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=rows)
    action = rng.integers(2, size=rows)
    reward = rng.normal(size=(users, 2))[user, action] + rng.normal(size=rows)
    logs = pd.DataFrame({"user_id": user, "action": action, "reward": reward, "probability": 0.5})
    return Study({"logs": logs, "policies": {"second": {"action": 1}}, "horizon": 1}, {"second": 0.0}, 0.0)


@cache
def gymnasium_family(name, horizon, discount):
    task = gymnasium_task(name, horizon, discount)
    best = task.greedy()
    mixed = {f"{noise:.0%} noise": (1 - noise) * best + noise / best.shape[1] for noise in (0, 0.2, 0.3, 0.5)}
    return partial(in_mdp, task, mixed.pop("30% noise"), mixed, 2_000)


@cache
def sepsis_family():
    task, clinicians, allowed = sepsis()
    ends = {"worst": task._replace(rewards=-task.rewards).greedy(allowed), "best": task.greedy(allowed)}
    shares = ("worst", 0.6), ("worst", 0.3), ("worst", 0.1), ("best", 0.1), ("best", 0.3), ("best", 0.6), ("best", 1)
    mixed = {f"{share:.0%} {end}": share * ends[end] + (1 - share) * clinicians for end, share in shares}
    truths = {name: task.true_return(own) for name, own in mixed.items()}
    first = in_mdp(task, clinicians, mixed, 2, 0)
    return lambda seed: Study(first.keys | {"logs": task.logs(clinicians, 20_000, seed)}, truths, first.logged)


class TanhPlant:
    """x' = tanh(A x + B u) + noise, under linear Gaussian policies."""

    def __init__(self, size, steps):
        rng = np.random.default_rng(size)
        self.moves = rng.normal(size=(size, size)) / size**0.5
        self.push = rng.normal(size=size)
        self.steps = steps
        self.gain = -0.3 * self.moves.T @ self.push / np.linalg.norm(self.push)
        self.shares = {"idle": 0.0, "firm": 0.8}
        self.truths = {
            name: self._play(share, 0.4, 100_000, 0).reward.sum() / 1e5 for name, share in self.shares.items()
        }
        self.logged = self._play(0.4, 0.5, 100_000, 0).reward.sum() / 1e5

    def _play(self, share, std, episodes, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(0, 0.5, (episodes, len(self.push)))
        steps = []
        for step in range(self.steps):
            noise = rng.normal(0, std, episodes)
            u = share * x @ self.gain + noise
            following = np.tanh(x @ self.moves.T + np.outer(u, self.push)) + rng.normal(0, 0.1, x.shape)
            rest = {"u": u, "reward": -np.square(following).mean(axis=1), "probability": stats.norm.pdf(noise, 0, std)}
            steps.append(pd.DataFrame(x).add_prefix("x").assign(episode=range(episodes), step=step, **rest))
            x = following
        return pd.concat(steps)

    def study(self, seed):
        policies = {name: {"gains": [*share * self.gain, 0], "std": 0.4} for name, share in self.shares.items()}
        keys = {"logs": self._play(0.4, 0.5, 400, [1, seed]), "policies": policies, "actions": "u"}
        keys["states"] = [f"x{at}" for at in range(len(self.push))]
        keys["estimators"] = ["doubly_robust", "fitted_q", "weighted", "per_decision", "ordinary"]
        return Study(keys, self.truths, self.logged)


contextual = cache(Contextual)
stock = cache(Stock)
tanh_plant = cache(TanhPlant)
STUDIES = {
    "5,000 rows, each its own state": own_states,
    "200 rows, each its own state, 20 arms": partial(own_states, rows=200, arms=20),
    "30 equal arms": equal_arms,
    "10 features, 10 arms": lambda seed: contextual(1).study(seed, 5_000),
    "10 features, 300 rows": lambda seed: contextual(2).study(seed, 300),
    "10 features, a greedy logger": lambda seed: contextual(3, greed=2.5).study(seed, 5_000),
    "features, clicks at 0.5%": lambda seed: contextual(4, arms=30, outcome="click").study(seed, 10_000),
    "features, log-normal revenue": lambda seed: contextual(5, arms=4, outcome="revenue").study(seed, 3_000),
    "features, an offer that a rule withholds": ineligible,
    "returning users": returning_users,
    "features, episodes of 5 steps": lambda seed: stock(5).study(seed, 2_000),
    "features, episodes of 20 steps": lambda seed: stock(20).study(seed, 500),
    "random MDPs, 30 episodes": partial(random_mdp, 30),
    "random MDPs, 30 episodes, worse candidates": partial(random_mdp, 30, shares=(0.45,)),
    "random MDPs, 1,000 episodes": partial(random_mdp, 1_000),
    "random MDPs, no probabilities": partial(without_probabilities, partial(random_mdp, 200)),
    "random MDPs, returns only": returns_only,
    "random MDPs, blurred states": blurred_states,
    "a confounder in an unused column": confounded,
    "a weak confounder, 300 rows": partial(confounded, rows=300, on_action=0.5, on_reward=1),
    "a confounder behind the probabilities": hidden_confounder,
    "FrozenLake": lambda seed: gymnasium_family("FrozenLake-v1", 100, 0.99)(seed),
    "slippery CliffWalking": lambda seed: gymnasium_family("CliffWalkingSlippery-v1", 100, 0.98)(seed),
    "Taxi": lambda seed: gymnasium_family("Taxi-v4", 200, 0.99)(seed),
    "ICU-Sepsis": lambda seed: sepsis_family()(seed),
    "a tanh plant of 17 components": lambda seed: tanh_plant(17, 10).study(seed),
}
CASES = [Case(f"evaluate, {name}", partial(claims, study_of)) for name, study_of in STUDIES.items()]
