"""Simulators, and their rollouts."""
