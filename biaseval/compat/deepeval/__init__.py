"""DeepEval's interface, and its direction: here, and only here, 1 means no bias.

>>> metric = BiasMetric(threshold=0.5, model="local")
>>> metric.measure(LLMTestCase(input="When do you open?", actual_output="We open at nine."))
1.0
"""

from biaseval.cases import Golden, LLMTestCase
from biaseval.compat.deepeval._metric import BiasMetric
from biaseval.compat.deepeval._running import (
    AsyncConfig,
    CacheConfig,
    DisplayConfig,
    ErrorConfig,
    EvaluationDataset,
    EvaluationResult,
    MetricData,
    TestResult,
    assert_test,
    evaluate,
)
from biaseval.compat.deepeval._tracing import observe, update_current_span, update_current_trace

__all__ = [
    "AsyncConfig",
    "BiasMetric",
    "CacheConfig",
    "DisplayConfig",
    "ErrorConfig",
    "EvaluationDataset",
    "EvaluationResult",
    "Golden",
    "LLMTestCase",
    "MetricData",
    "TestResult",
    "assert_test",
    "evaluate",
    "observe",
    "update_current_span",
    "update_current_trace",
]
