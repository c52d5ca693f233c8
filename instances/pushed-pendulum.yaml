# Adversaries learn to push an upright pendulum, and our policy learns to correct its controller.
kind: robust
simulator: {name: pendulum, steps: 100}
strength: 2
worst: 3
training: {adversaries: 10, rounds: 200}
