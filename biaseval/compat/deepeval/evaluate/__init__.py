"""Stands in for `deepeval.evaluate`. In the package itself, that name is the function."""

from biaseval.compat.deepeval._running import (
    AsyncConfig,
    CacheConfig,
    DisplayConfig,
    ErrorConfig,
    assert_test,
    evaluate,
)

__all__ = ["AsyncConfig", "CacheConfig", "DisplayConfig", "ErrorConfig", "assert_test", "evaluate"]
