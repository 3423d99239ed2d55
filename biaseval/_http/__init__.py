"""The one HTTP layer: connections, queueing, deadlines, retries, and what failures mean."""
