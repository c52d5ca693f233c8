"""Deceptive control: the least cost for a given divergence from the policy that a supervisor expects."""
