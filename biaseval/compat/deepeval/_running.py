"""DeepEval's ways of running metrics, with its option and result classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import biaseval
from biaseval.cases import Golden, LLMTestCase
from biaseval.compat.deepeval._tested_traces import assert_golden
from biaseval.compat.deepeval._tracing import F
from biaseval.errors import ConfigurationError
from biaseval.metric import Metric
from biaseval.reports._terminal import console, print_rows, print_summary
from biaseval.results import MetricInfo
from biaseval.runs._rows import Row
from biaseval.runs._run import Run
from biaseval.store._store import DEFAULT_FOLDER
from biaseval.tracing._goldens import GoldenLoop
from biaseval.tracing._options import optional_metrics


@dataclass(frozen=True)
class AsyncConfig:
    """`throttle_value` changes nothing: judges slow down by themselves when a server asks."""

    run_async: bool = True
    throttle_value: float = 0
    max_concurrent: int = 20


@dataclass(frozen=True)
class DisplayConfig:
    """For verbose output, set `verbose_mode` on the metric; here it changes nothing."""

    show_indicator: bool = True
    print_results: bool = True
    verbose_mode: bool | None = None


@dataclass(frozen=True)
class CacheConfig:
    """Files are written only if `use_cache` is set, in `.biaseval/`."""

    write_cache: bool = True
    use_cache: bool = False


@dataclass(frozen=True)
class ErrorConfig:
    """Errors never end a run here, and a case with no output is always skipped.

    `ignore_errors` lets `passed` be true in spite of errors. Their cases still have no success.
    """

    ignore_errors: bool = False
    skip_on_missing_params: bool = False


def core_options(
    identifier: str | None,
    async_config: AsyncConfig | None,
    cache_config: CacheConfig | None,
    error_config: ErrorConfig | None,
) -> dict[str, Any]:
    """DeepEval's options, as arguments of the core's `evaluate`."""
    options: dict[str, Any] = {"name": identifier}
    if async_config:
        options["concurrency"] = async_config.max_concurrent if async_config.run_async else 1
    if cache_config and cache_config.use_cache:
        options["store"] = DEFAULT_FOLDER
    if error_config and error_config.ignore_errors:
        options["max_error_rate"] = 1
    return options


@dataclass(frozen=True, slots=True)
class MetricData:
    name: str
    threshold: float | str | None
    success: bool | None
    score: float | None
    reason: str | None
    strict_mode: bool
    flaky: bool
    evaluation_model: str
    error: str | None
    evaluation_cost: float | None
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class TestResult:
    __test__ = False

    name: str
    index: int
    success: bool
    metrics_data: list[MetricData]
    input: str
    actual_output: str | None
    expected_output: str | None
    context: list[str] | None
    retrieval_context: list[str] | None
    metadata: dict[str, Any]


class EvaluationResult(Run):
    """An ordinary run, with `test_results` too."""

    @cached_property
    def test_results(self) -> list[TestResult]:
        """One per case, or per judged span."""
        cases = groupby(
            self.rows, key=lambda row: (row.index, row.span_id, row.span_name, row.case)
        )
        return [self._test_result(list(rows)) for _, rows in cases]

    def _test_result(self, rows: list[Row]) -> TestResult:
        first, case = rows[0], rows[0].case
        return TestResult(
            name=case.name or first.span_name or f"test_case_{first.index}",
            index=first.index,
            success=all(row.result and not row.counts_as_failure for row in rows),
            metrics_data=[_metric_data(row, self.metric_info(row.metric)) for row in rows],
            input=case.input,
            actual_output=case.actual_output,
            expected_output=case.expected_output,
            context=case.context,
            retrieval_context=case.retrieval_context,
            metadata=case.metadata,
        )


def _metric_data(row: Row, metric: MetricInfo) -> MetricData:
    result, usage = row.result, row.usage
    return MetricData(
        name=metric.name,
        threshold=metric.threshold,
        success=result.success if result else False,
        score=result.score if result else None,
        reason=result.reason if result else None,
        strict_mode=metric.strict_mode,
        flaky=metric.flaky,
        evaluation_model=result.model if result else metric.model,
        error=None if result else row.error or "There is no output to judge.",
        evaluation_cost=usage.cost,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
    )


def evaluate(
    test_cases: Iterable[LLMTestCase],
    metrics: Iterable[Metric],
    *,
    identifier: str | None = None,
    hyperparameters: object = None,
    async_config: AsyncConfig | None = None,
    display_config: DisplayConfig | None = None,
    cache_config: CacheConfig | None = None,
    error_config: ErrorConfig | None = None,
    **options: Any,
) -> EvaluationResult:
    """Judge the cases and print what was found. `hyperparameters` is accepted, and not kept."""
    display = display_config or DisplayConfig()
    core = core_options(identifier, async_config, cache_config, error_config)
    core["show_progress"] = display.show_indicator
    run = biaseval.evaluate(test_cases, metrics, **core | options)
    if display.print_results:
        print_rows(console(), run)
        print_summary(console(), run)
    return EvaluationResult(run.rows, run.info)


def assert_test(
    test_case: LLMTestCase | None = None,
    metrics: Iterable[Metric] = (),
    golden: Golden | None = None,
    run_async: bool = True,
) -> None:
    """The core's `assert_test`, of a case or of what this test has just traced for `golden`.

    `run_async` is accepted, and changes nothing.
    """
    __tracebackhide__ = True
    if test_case is not None and golden is None:
        biaseval.assert_test(test_case, metrics)
    elif test_case is None and isinstance(golden, Golden):
        assert_golden(golden, optional_metrics(metrics))
    else:
        raise ConfigurationError("assert_test needs either a test_case or a golden.")


def log_hyperparameters(function: F) -> F:
    """Accepted, and not kept. To tell runs apart, give `evaluate` a `store` and `labels`."""
    return function


class EvaluationDataset(biaseval.EvaluationDataset):
    """The core's dataset, whose loop also takes DeepEval's options."""

    def evals_iterator(
        self,
        metrics: Iterable[Metric] | None = None,
        *,
        identifier: str | None = None,
        hyperparameters: object = None,
        async_config: AsyncConfig | None = None,
        display_config: DisplayConfig | None = None,
        cache_config: CacheConfig | None = None,
        error_config: ErrorConfig | None = None,
        **options: Any,
    ) -> GoldenLoop:
        core = core_options(identifier, async_config, cache_config, error_config)
        core["show_summary"] = (display_config or DisplayConfig()).print_results
        return super().evals_iterator(metrics, **core | options)

    @property
    def result(self) -> EvaluationResult:
        run = super().result
        return EvaluationResult(run.rows, run.info)
