"""Logs whose states and actions are labels."""
