kind: randomize
mdp: {gymnasium: FrozenLake-v1, discount: 0.99}
keep: 1
