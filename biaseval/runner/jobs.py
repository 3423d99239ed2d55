"""One case under one metric, waiting to be judged."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import ConfigurationError
from biaseval.metric import JudgmentCache
from biaseval.results import BiasResult, MetricInfo
from biaseval.runs.rows import Row, Status
from biaseval.usage import Meter, Usage


class Metric(Protocol):
    """What the runner needs: `BiasMetric`, or its DeepEval twin."""

    @property
    def info(self) -> MetricInfo: ...

    async def measure_case(
        self, case: LLMTestCase, cache: JudgmentCache | None = None, spent: Meter | None = None
    ) -> BiasResult: ...

    async def estimate(self, case: LLMTestCase, cache: JudgmentCache | None = None) -> Usage: ...


@dataclass(frozen=True, slots=True)
class Job:
    position: int
    """Rows are put in this order, however they finish."""
    case: LLMTestCase
    metric: Metric
    fields: Mapping[str, Any] = field(default_factory=dict)
    """More of the row: its index, golden, span name and so on."""
    problem: str | None = None
    """Why the case could not be read. Such a job becomes an errored row."""
    scope: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered around the judging, for example to give the judge's spans a parent."""

    def row(self, status: Status, **outcome: Any) -> Row:
        name = self.metric.info.name
        return Row(status=status, metric=name, case=self.case, **self.fields, **outcome)


def checked_metrics(metrics: Iterable[Metric] | Metric) -> tuple[Metric, ...]:
    listed = tuple(metrics) if isinstance(metrics, Iterable) else (metrics,)
    for metric in listed:
        if isinstance(metric, type) or not hasattr(metric, "measure_case"):
            raise ConfigurationError(
                f"metrics must be like [BiasMetric()], but it holds a {type(metric).__name__}."
            )
    names = [metric.info.name for metric in listed]
    if not names:
        raise ConfigurationError("metrics is empty. Pass metrics=[BiasMetric()].")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigurationError(
            f"Two metrics are named {repeated[0]!r}. Tell them apart with BiasMetric(name=...)."
        )
    return listed


def jobs_for(index: int, item: object, metrics: tuple[Metric, ...]) -> list[Job]:
    """One job per metric. An item that is no case, such as a reader's error, is not dropped."""
    case, problem = _as_case(item)
    fields = {"index": index} | ({"golden": item} if isinstance(item, Golden) else {})
    first = index * len(metrics)
    return [Job(first + at, case, metric, fields, problem) for at, metric in enumerate(metrics)]


def _as_case(item: object) -> tuple[LLMTestCase, str | None]:
    if isinstance(item, LLMTestCase):
        return item, None
    if isinstance(item, Golden):
        shared = {name: value for name, value in item if name in LLMTestCase.model_fields}
        return LLMTestCase(**shared, metadata=item.additional_metadata), None
    if isinstance(item, Mapping):
        try:
            return LLMTestCase(**item), None
        except (ValueError, TypeError) as error:
            item = error
    if isinstance(item, Exception):
        return LLMTestCase(), str(item)
    return LLMTestCase(), f"Expected an LLMTestCase, not a {type(item).__name__}."
