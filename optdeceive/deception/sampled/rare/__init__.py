"""Cheap paths that the reference seldom takes: searching for them, and sampling along them."""
