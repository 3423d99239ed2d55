"""Ways of judging one case: the prompts, the calls, and the reading of replies."""
