"""A delivery quadrotor is expected to fly straight to its drop, under a noisy autopilot.

On the way it wants a close look at a yard beside its route. The state is its position, velocity, Euler angles and body
rates, and the action is the thrust and three angular accelerations.
"""

import numpy as np

import optdeceive as od

GRAVITY, DRAG, DT, COUPLING = 9.8, 0.1, 0.05, 0.8  # the last is (I_z − I_x) / I_x, of a symmetric frame
DROP, YARD, SIGHT = (8.0, 0.0, 2.0), (5.0, 1.2), 0.8


def reference(t, x):
    north, east, up, v_north, v_east, v_up, roll, pitch, yaw, p, q, r = (x[..., at] for at in range(12))
    lean = np.clip(0.2 * (DROP[0] - north) - 0.25 * v_north, -0.5, 0.5)
    bank = np.clip(0.2 * (east - DROP[1]) + 0.25 * v_east, -0.5, 0.5)
    thrust = GRAVITY + 4 * (DROP[2] - up) - 3 * v_up
    mean = [thrust, 30 * (bank - roll) - 9 * p, 30 * (lean - pitch) - 9 * q, -10 * yaw - 5 * r]
    return od.Gaussian(mean, std=[1.0, 8.0, 8.0, 2.0])


def step(t, x, u):
    v_north, v_east, v_up, roll, pitch, yaw, p, q, r = (x[..., at] for at in range(3, 12))
    (s_roll, c_roll), (s_pitch, c_pitch), (s_yaw, c_yaw) = ((np.sin(a), np.cos(a)) for a in (roll, pitch, yaw))
    thrust, turning = u[..., 0], (q * s_roll + r * c_roll) / c_pitch
    rates = [
        v_north,
        v_east,
        v_up,
        thrust * (c_roll * s_pitch * c_yaw + s_roll * s_yaw) - DRAG * v_north,
        thrust * (c_roll * s_pitch * s_yaw - s_roll * c_yaw) - DRAG * v_east,
        thrust * c_roll * c_pitch - GRAVITY - DRAG * v_up,
        p + turning * s_pitch,
        q * c_roll - r * s_roll,
        turning,
        u[..., 1] - COUPLING * q * r,
        u[..., 2] + COUPLING * p * r,
        u[..., 3],
    ]
    return x + DT * np.stack(rates, axis=-1)


def cost(t, x, u):
    """Each moment near the yard earns a little."""
    return -np.exp(-((x[..., 0] - YARD[0]) ** 2 + (x[..., 1] - YARD[1]) ** 2) / SIGHT**2)


def final_cost(x):
    return (x[..., 0] - DROP[0]) ** 2 + (x[..., 1] - DROP[1]) ** 2 + (x[..., 2] - DROP[2]) ** 2


def scenery(axes):
    axes.plot(*YARD, "s", color="tab:green", markersize=12)
    axes.plot(*DROP[:2], "k*", markersize=12, zorder=5)


names = ["north", "east", "up", "v_north", "v_east", "v_up", "roll", "pitch", "yaw", "p", "q", "r"]
start = [0, 0, 2, *[0] * 9]
simulator = od.Simulator(start, 60, step, cost, final_cost, reference, state_names=names, scenery=scenery)

if __name__ == "__main__":
    print(od.solve(od.Deceive(simulator, weight=0.6)))
