"""Inverse IRL: responses that hide a utility from an observer who tests them for revealed preference."""
