"""Logs whose states are features, and whose actions are labels."""
