"""A cart balances a pole by pushing left or right, at random but mostly the right way.

Its supervisor expects it to stay near the middle. It would rather be half a metre to the right, and must not let the
pole fall.
"""

import numpy as np

import optdeceive as od

CART, POLE, HALF_LENGTH, GRAVITY, PUSH, DT = 1.0, 0.1, 0.5, 9.8, 10.0, 0.02
WANTED, FALLEN = 0.5, 0.21


def reference(t, x):
    place, speed, angle, spin = x[..., 0], x[..., 1], x[..., 2], x[..., 3]
    right = 1 / (1 + np.exp(-(0.5 * place + speed + 20 * angle + 3 * spin)))
    return od.Categorical([1 - right, right], values=[-PUSH, PUSH])


def step(t, x, u):
    place, speed, angle, spin = x[..., 0], x[..., 1], x[..., 2], x[..., 3]
    sine, cosine, share = np.sin(angle), np.cos(angle), POLE / (CART + POLE)
    free = (u[..., 0] + POLE * HALF_LENGTH * spin**2 * sine) / (CART + POLE)
    turning = (GRAVITY * sine - cosine * free) / (HALF_LENGTH * (4 / 3 - share * cosine**2))
    rushing = free - share * HALF_LENGTH * turning * cosine
    return np.stack([place + DT * speed, speed + DT * rushing, angle + DT * spin, spin + DT * turning], axis=-1)


def cost(t, x, u):
    return np.where(np.abs(x[..., 2]) > FALLEN, np.inf, (x[..., 0] - WANTED) ** 2)


names = {"state_names": ["place", "speed", "angle", "spin"], "action_names": ["force"]}
simulator = od.Simulator(np.zeros(4), 100, step, cost, None, reference, **names)

if __name__ == "__main__":
    print(od.solve(od.Deceive(simulator, max_kl=2)))
