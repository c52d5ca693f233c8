kind: detect
data: ../../noisy-radar.csv
prices: [probe_range, probe_bearing]
quantities: [range, bearing]
noise: {std: 0.02}
