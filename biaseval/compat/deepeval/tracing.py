"""Stands in for `deepeval.tracing`."""

from biaseval.compat.deepeval import observe, update_current_span, update_current_trace

__all__ = ["observe", "update_current_span", "update_current_trace"]
