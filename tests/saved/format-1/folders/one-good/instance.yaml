kind: preference
data: choices.csv
prices: price
quantities: quantity
