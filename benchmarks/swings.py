"""A task whose own noise matters, which MuJoCo's tasks lack: two pendulums in gusts, to be kept still."""

import gymnasium
import numpy as np


class Swings(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), float)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(0, 0.5, 4)
        return self.state, {}

    def step(self, action):
        (angles, speeds), cost = self.state.reshape(2, 2), self.state @ self.state + 0.3 * action @ action
        speeds = (
            0.9 * speeds + 0.3 * (action - np.sin(angles)) + self.np_random.normal(0, 0.15, 2) @ [[1, 0.6], [0, 0.8]]
        )
        self.state = np.append(angles + 0.3 * speeds, speeds)
        return self.state, -cost, False, False, {}


gymnasium.register("Swings-v0", Swings, max_episode_steps=1_000)
