"""The limits of undetected sensor attacks, and defences: the kind `stealth`."""
