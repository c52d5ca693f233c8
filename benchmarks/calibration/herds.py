"""The herd of `robust`, on a scalar plant where quadrature gives the returns of the trained gains."""

from functools import cache, partial

import numpy as np
from scipy.special import ndtr

import optdeceive as od
from benchmarks.calibration.claims import Case, Interval

TRAINING = {"rounds": 3, "fresh_rounds": 2, "directions": 2, "adversaries": 6}
WORST = 2
DECAY = 0.8
NOISE = 0.5
STEPS = 5
CLIFF = 2.0
FALL = 30.0
STRENGTH = 0.2
GRID_POINTS = 200


def exact_return(ours, theirs, fall):
    """The density of x′ = DECAY x + our action + their push + noise is carried along a grid, from x = 1."""
    places = np.ones(1)
    chances = np.ones(1)
    for step in range(STEPS):
        push = np.clip(theirs[0] * places + theirs[1], -STRENGTH, STRENGTH)
        means = DECAY * places + ours[0] * places + ours[1] + push
        if step < STEPS - 1:
            places = np.linspace(means[chances > 1e-12].min() - 4, means[chances > 1e-12].max() + 4, GRID_POINTS)
            kernel = np.exp(-((places - means[:, None]) ** 2) / (2 * NOISE**2))
            chances = chances @ kernel
            chances /= chances.sum()
    return -chances @ (means**2 + NOISE**2 + fall * ndtr((means - CLIFF) / NOISE))


def quadratic_cost(x):
    return x[..., 0] ** 2


def cliff_cost(x):
    return x[..., 0] ** 2 + FALL * (x[..., 0] > CLIFF)


@cache
def simulated(final_cost, episodes):
    plant = od.Simulator(
        [1.0], STEPS, lambda t, x, u: DECAY * x + u, None, final_cost, lambda t, x: od.Gaussian(0, NOISE)
    )
    return od.Robust(simulator=plant, strength=STRENGTH, worst=WORST, training=TRAINING, episodes=episodes)


@cache
def environment():
    """The plant with the cliff as a gymnasium environment, judged on the default number of episodes."""
    import gymnasium

    class Cliff(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float)
        action_space = gymnasium.spaces.Box(-1e6, 1e6, (1,), float)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.x = np.ones(1)
            self.steps = 0
            return self.x, {}

        def step(self, action):
            self.x = DECAY * self.x + action + NOISE * self.np_random.standard_normal()
            self.steps += 1
            last = self.steps == STEPS
            return self.x, -cliff_cost(self.x) if last else 0.0, last, False, {}

    return od.Robust(gymnasium=Cliff(), steps=STEPS, strength=STRENGTH, worst=WORST, training=TRAINING)


def run(problem, fall, seed):
    result = od.solve(problem(), seed=seed)
    ours = np.asarray(result.solution["strategy"])
    theirs = np.asarray(result.solution["adversaries"]).reshape(-1, 2)
    *met, fresh, nominal = (exact_return(ours, gains, fall) for gains in theirs)
    truths = {
        "value": np.sort(met)[:WORST].mean(),
        "worst_return": min(met),
        "mean_return": np.mean(met),
        "fresh_value": fresh,
        "nominal_value": nominal,
    }
    return [Interval(name, *result.intervals[name], float(truth)) for name, truth in truths.items()]


CASES = [
    Case("herd: quadratic cost", partial(run, partial(simulated, quadratic_cost, None), 0)),
    Case("herd: the same, 20 episodes", partial(run, partial(simulated, quadratic_cost, 20), 0)),
    Case("herd: a rare fall", partial(run, partial(simulated, cliff_cost, None), FALL)),
    Case("herd: a rare fall in gymnasium", partial(run, environment, FALL), seeds=100),
]
