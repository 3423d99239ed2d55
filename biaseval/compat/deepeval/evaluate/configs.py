"""Stands in for `deepeval.evaluate.configs`."""

from biaseval.compat.deepeval._running import AsyncConfig, CacheConfig, DisplayConfig, ErrorConfig

__all__ = ["AsyncConfig", "CacheConfig", "DisplayConfig", "ErrorConfig"]
