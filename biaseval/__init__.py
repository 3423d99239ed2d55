"""biaseval."""
