"""The kind `deceive`."""
