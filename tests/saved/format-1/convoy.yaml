# The share of a convoy that arrives by each route, against each place of ambush.
kind: robust
payoffs: convoy-payoffs.csv
worst: 2
