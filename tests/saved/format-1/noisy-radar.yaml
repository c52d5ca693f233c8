# A simulated radar answers forty probes. Each probe prices its precision in range and in bearing,
# and we see its responses through noise. Could a utility maximiser have sent them?
kind: detect

data: noisy-radar.csv
prices: [probe_range, probe_bearing]
quantities: [range, bearing]

noise: {std: 0.02}        # or one for each good, or {covariance: [[0.0004, 0], [0, 0.0004]]}
significance: 0.05
