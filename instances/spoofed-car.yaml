# A car on a straight road, at 10 steps a second. Its state is (position, speed, the accelerometer's bias).
kind: stealth
A: [[1, 0.1, 0], [0, 1, 0.1], [0, 0, 0.95]]   # one step; for a matrix in continuous time, add `dt`
C:
  - [1, 0, 0]   # 0: satellite position
  - [0, 1, 0]   # 1: wheel speed
  - [1, 0, 0]   # 2: position from lane markers
  - [0, 1, 0]   # 3: speed from a radar
process_noise: [0.001, 0.01, 0.01]
sensor_noise: [1, 0.04, 4, 0.25]
compromised: [0, 1, 2]
epsilon: 0.5
horizon: 100
protect: {costs: [5, 1, 3, 2]}
authenticate: {max_error: 0.35}
simulate: {trials: 2000}
