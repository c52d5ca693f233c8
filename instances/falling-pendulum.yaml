# The sensors report a pendulum that stays upright, while the true one falls. With `upright: false` it cannot.
kind: stealth
simulator: {name: pendulum, upright: true}
sensor_noise: [0.0001, 0.001]
epsilon: 0.1
