"""Whether the intervals cover, and the verdicts hold, as often as they say."""
