"""A gymnasium environment's transition table, as its wrappers show it, and the trial of that table."""
