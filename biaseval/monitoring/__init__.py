"""Openlayer's test files, applied to a run or to time windows of production rows."""

from biaseval.monitoring.suite import Suite

__all__ = ["Suite"]
