kind: mask
probes: probes.csv
utility: {family: linear, weights: [1, 1]}
margin_fraction: 0.5
