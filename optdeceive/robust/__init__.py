"""Strategies against the worst few adversaries: the kind `robust`."""
