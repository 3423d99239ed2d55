"""Ways of judging one case: the prompts, the reading of replies, and the arithmetic."""
