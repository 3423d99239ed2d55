"""DeepEval's ways of running metrics. Each takes the core's own options too."""

from collections.abc import Iterable
from typing import Any

from biaseval import assertions
from biaseval.cases import LLMTestCase
from biaseval.compat.deepeval.configs import (
    AsyncConfig,
    CacheConfig,
    DisplayConfig,
    ErrorConfig,
    core_options,
)
from biaseval.compat.deepeval.results import EvaluationResult
from biaseval.datasets import dataset
from biaseval.errors import ConfigurationError
from biaseval.reports.console import console
from biaseval.reports.terminal import print_summary
from biaseval.reports.terminal_rows import print_rows
from biaseval.runner import evaluation
from biaseval.runner.jobs import Metric
from biaseval.tracing.iterator import GoldenLoop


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
    wishes = core_options(identifier, async_config, cache_config, error_config)
    wishes["show_progress"] = display.show_indicator
    run = evaluation.evaluate(test_cases, metrics, **wishes | options)
    if display.print_results:
        print_rows(console(), run)
        print_summary(console(), run)
    return EvaluationResult(run.rows, run.info)


def assert_test(
    test_case: LLMTestCase | None = None,
    metrics: Iterable[Metric] = (),
    golden: object = None,
    run_async: bool = True,
) -> None:
    """The core's `assert_test`. `run_async` is accepted, and changes nothing."""
    __tracebackhide__ = True
    if golden is not None or test_case is None:
        raise ConfigurationError(
            "assert_test needs a test_case. For goldens, loop over dataset.evals_iterator() "
            "and assert dataset.result.passed."
        )
    assertions.assert_test(test_case, metrics)


class EvaluationDataset(dataset.EvaluationDataset):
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
        wishes = core_options(identifier, async_config, cache_config, error_config)
        wishes["show_summary"] = (display_config or DisplayConfig()).print_results
        return super().evals_iterator(metrics, **wishes | options)

    @property
    def result(self) -> EvaluationResult:
        run = super().result
        return EvaluationResult(run.rows, run.info)
