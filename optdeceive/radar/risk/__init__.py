"""How often an interferer misleads an FMCW radar."""
