"""Logs whose states and actions are numbers."""
