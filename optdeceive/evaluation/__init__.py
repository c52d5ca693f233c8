"""Off-policy evaluation from logged episodes: the kind `evaluate`."""
