"""Point clouds of rooms, from coarse radar frames."""
