# A leaking tank, whose level should be 1. Each candidate sets the pump to gains · (level, 1), plus noise.
kind: evaluate
logs: tank-logs.csv
states: level
actions: pump
policies:
  slack: {gains: [-0.1, 0.3], std: 0.1}
  firm: {gains: [-0.8, 1.2], std: 0.1}
  flooding: {gains: [0, 3], std: 0.1}
estimators: [dynamics]   # quick; the default, vlbm, trains for a minute
training: {steps: 600}
