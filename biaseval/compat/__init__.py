"""Other tools' interfaces over biaseval, for moving code across."""
