kind: randomize
mdp: {gymnasium: FrozenLake-v1, discount: 0.9}
keep: 1
