# 2,000 customers each got one reminder, by a channel drawn at random. Would a rule by age sell more?
kind: evaluate
logs: offers-logs.csv
columns: {action: channel, reward: bought, probability: chance}
states: [age, region]
horizon: 1
policies:
  by age: {column: proposed}
  always call: {action: call}
  at random: uniform
