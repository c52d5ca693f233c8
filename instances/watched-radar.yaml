# The radar's waveforms are seen through noise. It gives up some utility, so that a test of its true utility rejects it.
kind: mask-noisy
probes: radar-probes.csv
utility: {family: power, exponent: 0.5}
noise: {std: 0.05}
significance: 0.05
weight: 1           # the utility that certain confusion is worth
