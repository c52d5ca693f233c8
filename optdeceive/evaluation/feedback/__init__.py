"""Rewards for each step, from logs that hold one return for each episode."""
