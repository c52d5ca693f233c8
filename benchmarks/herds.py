"""The herd beside three baselines on MuJoCo: `python benchmarks/herds.py FOLDER [JOBS]`, with `gymnasium[mujoco]`.

Each finished run is a file in the folder, so the command resumes. It takes about an hour of one core.
"""

import json
import sys
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import optdeceive as od

TASKS = {"Hopper-v5": (60, 0.8), "Walker2d-v5": (60, 0.8), "HalfCheetah-v5": (30, 0.0)}  # rounds, survival bonus
METHODS, SEEDS = ("nominal", "single", "population", "herd"), range(5)
CHANGES = list(product((0.75, 1.25), repeat=2))


def under_changes(task, gains, episodes=5):
    """The mean return over the four corners of mass and friction, without an adversary."""
    total = 0.0
    for mass, friction in CHANGES:
        made = gymnasium.make(task)
        model = made.unwrapped.model
        model.body_mass[:] *= mass
        model.body_inertia[:] *= mass
        model.geom_friction[:, 0] *= friction
        for episode in range(episodes):
            (x, _), over = made.reset(seed=episode), False
            while not over:
                x, reward, ended, cut, _ = made.step((gains @ np.append(x, 1)).clip(-1, 1))
                total, over = total + reward, ended or cut
    return total / len(CHANGES) / episodes


def run(path, task, method, seed):
    rounds, bonus = TASKS[task]
    training = {"rounds": rounds, "fresh_rounds": rounds // 4, "directions": 8, "survival_bonus": bonus}
    result = od.solve(
        od.Robust(gymnasium=task, training=training, episodes=20), method, seed=seed, threads=1
    ).require_answer()
    gains = np.reshape(result.solution["strategy"], (len(result.solution["strategy"].keys()), -1))
    row = {"task": task, "method": method, **result.metrics, "changed": under_changes(task, gains)}
    path.write_text(json.dumps(row))


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    runs = {
        folder / f"{task}-{method}-{seed}.json": (task, method, seed)
        for seed, task, method in product(SEEDS, TASKS, METHODS)
    }
    Parallel(int(sys.argv[-1]) if sys.argv[2:] else 1)(
        delayed(run)(path, *own) for path, own in runs.items() if not path.exists()
    )
    table = pd.DataFrame(json.loads(path.read_text()) for path in runs).groupby(["task", "method"], sort=False)
    print(table[["nominal_value", "fresh_value", "changed", "training_steps"]].agg(["mean", "sem"]).round().to_string())
