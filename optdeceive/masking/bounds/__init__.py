"""Proved lower bounds on the cost of a mask."""
