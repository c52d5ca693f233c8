"""What the learned models share. Only `keys` imports without the extra `learn`."""
