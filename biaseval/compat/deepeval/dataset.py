"""Stands in for `deepeval.dataset`."""

from biaseval.compat.deepeval import EvaluationDataset, Golden

__all__ = ["EvaluationDataset", "Golden"]
