"""The learned evaluators and the radar tools, beside their baselines."""

import time
from functools import partial

import numpy as np
import pandas as pd
from assurance import as_table, gymnasium_task, random_task
from scipy import stats
from timing import median, report, timed

import optdeceive as od

STEPS, EPISODES = 50, 400
VARIANTS = {
    "vlbm, no alignment": ("vlbm", {"alignment": 0}),
    "vlbm, no branching": ("vlbm", {"branches": 1}),
} | {name: (name, {}) for name in ("vlbm", "dynamics", "fitted_q", "per_decision", "weighted")}


def played(task, options, std, episodes, seed):
    """Logs of linear Gaussian policies, which take turns. The environment clips the actions."""
    import gymnasium

    made, rng, rows = gymnasium.make(task), np.random.default_rng(seed), []
    for episode in range(episodes):
        x, gains = made.reset(seed=int(rng.integers(2**31)))[0], options[episode % len(options)]
        for step in range(STEPS):
            action = gains @ np.append(x, 1) + std * (noise := rng.standard_normal(len(gains)))
            following, reward, ended = made.step(action.clip(-1, 1))[:3]
            rows.append(
                [
                    episode,
                    step,
                    reward,
                    np.exp(-noise @ noise / 2) / (std * (2 * np.pi) ** 0.5) ** len(gains),
                    *x,
                    *action,
                ]
            )
            x = following
            if ended:
                break
    columns = {"states": [f"x{at}" for at in range(len(x))], "actions": [f"u{at}" for at in range(len(gains))]}
    return pd.DataFrame(
        rows, columns=["episode", "step", "reward", "probability", *columns["states"], *columns["actions"]]
    ), columns


def control_task(task):
    """Eight candidates from 0 to 1 times a trained policy's gains, their true returns, and the loggers."""
    training = {"rounds": 60, "fresh_rounds": 0, "directions": 8}
    trained = od.solve(od.Robust(gymnasium=task, steps=STEPS, training=training), "nominal").solution["strategy"]
    best = np.reshape(trained, (len(trained.keys()), -1))
    gains = {f"{share:.2f}": share * best for share in np.arange(8) / 7}
    truths = pd.Series({name: played(task, [own], 0.2, 400, 0)[0].reward.sum() / 400 for name, own in gains.items()})
    return (
        {name: {"gains": own, "std": 0.2} for name, own in gains.items()},
        truths,
        ([0.2 * best, 0.5 * best, 0.8 * best], 0.4),
    )


def scores(result, truths):
    """Errors and regret are over the range of the true returns."""
    own = result.table("policies").set_index("policy").dropna(subset="value")
    true, span = truths[own.index], np.ptp(truths)
    if len(own) < 3:
        return {"answered": len(own) / len(truths)}
    found = {"error": (own.value - true).abs().mean() / span, "rank": stats.spearmanr(own.value, true)[0]}
    found["regret"] = (truths.max() - true[own.value.idxmax()]) / span
    return found | {"answered": len(own) / len(truths), "seconds": result.seconds}


def summarise(title, truths, rows):
    print(f"{title}: true returns {truths.round(2).tolist()}")
    print(pd.DataFrame(rows).groupby("name", sort=False).mean().round(3).to_string(), flush=True)


def vlbm(seed, tasks=("Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Swings-v0"), runs=3, variants=VARIANTS):
    import swings  # noqa: F401 - it registers its task

    for task in tasks:
        (policies, truths, behaviour), rows = control_task(task), []
        for run in range(runs):
            logs, keys = played(task, *behaviour, EPISODES, [seed, run])
            for name, (estimator, training) in variants.items():
                keys |= {"estimators": estimator, "training": training, "max_uncovered": 1, "min_effective": 1}
                rows.append({"name": name} | scores(od.solve(od.Evaluate(logs, policies, **keys), seed=run), truths))
        summarise(task, truths, rows)


def feedback_tasks(seed):
    """For each: the true returns, a function from a run's number to its logs, and the other keys."""
    for name, task in (
        ("random MDP", random_task(seed, 20, 15, 0.95)),
        ("CliffWalking", gymnasium_task("CliffWalkingSlippery-v1", 30, 0.98)),
    ):
        best = task.greedy()
        policies = {str(noise): (1 - noise) * best + noise / best.shape[1] for noise in np.arange(1, 9) / 10}
        truths, keys = (
            pd.Series({key: task.true_return(own) for key, own in policies.items()}),
            {"policies": as_table(policies), "estimators": "fitted_q"},
        )
        yield (
            name,
            truths,
            partial(task.logs, policies["0.5"], 1_000),
            keys | {"discount": task.discount, "horizon": task.horizon},
        )
    policies, truths, behaviour = control_task("HalfCheetah-v5")
    keys = {"policies": policies, "discount": 1, "estimators": "dynamics"} | played("HalfCheetah-v5", *behaviour, 1, 0)[
        1
    ]
    yield "HalfCheetah-v5", truths, lambda run: played("HalfCheetah-v5", *behaviour, EPISODES, run)[0], keys


def opehf(seed, runs=3):
    """The feedback is simulated: the true return, plus noise of a tenth of the returns' spread."""
    for name, truths, logged, keys in feedback_tasks(seed):
        rows, keys = [], keys | {"max_uncovered": 1, "min_effective": 1}
        for run in range(runs):
            logs = logged([seed, run])
            returns = (logs.reward * keys["discount"] ** logs.step).groupby(logs.episode).sum()
            returns += np.random.default_rng(run).normal(0, 0.1 * returns.std(), len(returns))
            hidden = logs.drop(columns="reward").assign(**{"return": logs.episode.map(returns)})
            for method in ("opehf", "least_squares"):
                result = od.solve(od.Evaluate(hidden, feedback=method, **keys), seed=run)
                correlation = np.corrcoef(result.solution["rewards"], logs.reward)[0, 1]
                rows.append({"name": method, "rewards' correlation": correlation} | scores(result, truths))
            rows.append(
                {"name": "trajectory IS"}
                | scores(od.solve(od.Evaluate(hidden, **keys | {"estimators": "weighted"})), truths)
            )
            rows.append({"name": "true rewards"} | scores(od.solve(od.Evaluate(logs, **keys), seed=run), truths))
        summarise(name, truths, rows)


def openradar_chain(frame):
    """Its own range and Doppler steps, and its CA-CFAR along both axes, which is cheaper than a ring."""
    from mmwave import dsp

    cube = dsp.range_processing(frame[:, None], dsp.Window.HANNING)
    levels = dsp.doppler_processing(cube, num_tx_antennas=1, interleaved=False, window_type_2d=dsp.Window.HANNING)[0]
    along = partial(dsp.ca_, l_bound=3, guard_len=2, noise_len=4)
    return (levels > along(levels)[0]) & (levels > along(levels.T)[0].T)


def radar_chain(seed):
    for keys in ({"samples": 64, "chirps": 64}, {}, {"samples": 512, "chirps": 512, "rate_msps": 25}):
        radar, rng, own, theirs = od.Radar(**keys), np.random.default_rng(seed), [], []
        for _ in range(200):
            frame = radar.noise(rng) + radar.echo(20 * radar.range_bin, 9 * radar.speed_bin, 30)
            own.append(timed(lambda frame=frame, radar=radar: radar.detect(radar.power(frame))))
            theirs.append(timed(partial(openradar_chain, frame)))
            assert own[-1][1][radar.chirps // 2 + 9, 20] and theirs[-1][1][20, 9]
        report(f"range, Doppler and CFAR, {radar.chirps} x {radar.samples}; openradar", median(own), median(theirs))


def radar_cloud(seed, **keys):
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        problem = od.RadarCloud(rooms={"seed": seed}, training={"checkpoint": f"{folder}/unet.npz", **keys})
        print(od.solve(problem), flush=True)
        predict, frames = problem.predictor(), problem.part("testing").maps
        began = time.perf_counter()
        for frame in frames:
            predict(frame[None])
        print(f"  {len(frames) / (time.perf_counter() - began):.0f} frames a second, one at a time")
