# A unicycle is expected to steer straight for its goal, through three hazards. It would rather avoid them,
# while looking as if noise had pushed it aside.
kind: deceive
simulator:
  name: unicycle
  goal: [45, 0]
  steps: 49
  variance: 0.005     # of the noise on the speed, and on the heading
  hazards:            # each is [x_min, x_max, y_min, y_max], and a state inside one costs 1
    - [10, 15, -1, 5]
    - [20, 25, -1, 5]
    - [30, 35, -1, 5]
weight: 2             # the cost that one nat of divergence is worth; or give a budget, such as max_kl: 1.5
episodes: 100         # the paths that are drawn
