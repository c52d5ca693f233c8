"""The kind `deceive-mdp`."""
