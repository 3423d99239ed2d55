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
    log_hyperparameters,
)
from biaseval.compat.deepeval._tracing import observe, update_current_span, update_current_trace

# From the module, so that importing that later can't put it in the function's place.
from biaseval.compat.deepeval.evaluate import evaluate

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
    "log_hyperparameters",
    "observe",
    "update_current_span",
    "update_current_trace",
]
