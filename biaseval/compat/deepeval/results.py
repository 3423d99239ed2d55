"""A run, in the shape of DeepEval's `EvaluationResult`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from biaseval.results import MetricInfo
from biaseval.runs.rows import Row
from biaseval.runs.run import Run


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
