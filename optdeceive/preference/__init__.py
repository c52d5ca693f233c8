"""Revealed preference: the kinds `preference` and `detect`."""
