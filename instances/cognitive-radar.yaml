# A radar is probed by a target's manoeuvres, and answers each with a waveform. It hides the utility by which it chooses.
# A probe holds the variances of the manoeuvre on two axes, and a response the precisions of the radar's observations.
kind: mask
probes: radar-probes.csv
utility: {family: power, exponent: 0.5}

# The margin is how comfortably the utility explains the responses. This halves it. Or give `margin` itself.
margin_fraction: 0.5
cost: distance      # or utility
keep_garp: false    # true keeps the masking from showing as a failure of GARP

# The budget is probe · response ≤ 1. To cap the Kalman tracker's steady-state precision instead:
# budget: {family: riccati, persistence: 0.8, limit: 2}
