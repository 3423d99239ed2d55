"""A run as data, and the pure arithmetic on it: summaries, comparisons and gates."""
