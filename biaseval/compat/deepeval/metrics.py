"""Stands in for `deepeval.metrics`."""

from biaseval.compat.deepeval import BiasMetric

__all__ = ["BiasMetric"]
