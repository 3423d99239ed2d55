"""Judgments, runs and production rows in one SQLite file, which several processes can share."""

from biaseval.store.store import Store, StorePath

__all__ = ["Store", "StorePath"]
