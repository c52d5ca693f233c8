"""Radar assurance, in simulation only: the kinds `radar-risk` and `radar-cloud`."""
