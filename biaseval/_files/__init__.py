"""Reads and saves files of cases. Start at `reading`, which picks the reader for a format."""
