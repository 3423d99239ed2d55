"""Stands in for `deepeval.models`. A hosted model is named by a string, or by `biaseval.judges`."""

from biaseval.compat.deepeval.models.base_model import DeepEvalBaseLLM

__all__ = ["DeepEvalBaseLLM"]
