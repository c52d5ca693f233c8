"""Inverse reinforcement learning on an MDP: the kind `irl`."""
