"""Judgments, runs and production rows in one SQLite file, which several processes can share."""

from biaseval.store._store import ListedRun, Store, StorePath

__all__ = ["ListedRun", "Store", "StorePath"]
