kind: robust
gymnasium: Pendulum-v1
steps: 10
worst: 1
training: {rounds: 2, fresh_rounds: 1, directions: 2, adversaries: 2}
