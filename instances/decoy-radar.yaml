# The radar answers as if it had another utility. Its waveforms pass every test, and predictions from them miss.
kind: mask-decoy
probes: radar-probes.csv
utility: {family: power, exponent: 0.5}
share_shift: 0.2    # on average, a fifth of the budget goes to the other axis
