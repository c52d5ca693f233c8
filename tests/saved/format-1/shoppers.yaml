# Four simulated shoppers buy tea and coffee for twelve weeks, at changing prices.
# Did each maximise a utility? If not, how nearly?
kind: preference

data: shoppers.csv                   # a row for each observation
prices: [price_tea, price_coffee]
quantities: [tea, coffee]            # in the same order as the prices
subject: shopper                     # leave this out if all rows are one person's

# The others are warp, sarp, harp, power and min_slack.
measures: [garp, ccei, houtman_maks, varian, money_pump, utility]

# To look at one subject, with the cycles behind each verdict:
# only: erratic
