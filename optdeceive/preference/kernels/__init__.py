"""The loops over pairs of observations.

Each works on `members`, some observations of one subject, and writes into arrays that cover the whole panel. Ratios are
computed a row at a time and not kept, so memory grows with the observations and not with their pairs.
"""
