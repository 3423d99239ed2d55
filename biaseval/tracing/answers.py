"""What a traced component said, and the jobs that judge it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import SpanContext, format_span_id, format_trace_id

from biaseval.cases import LLMTestCase, TraceStep
from biaseval.runner.jobs import Job, Metric
from biaseval.runs.rows import Row
from biaseval.tracing.faults import Contained
from biaseval.tracing.options import Options, current_options
from biaseval.tracing.telemetry import ScoreSpan

Listener = Callable[[Row], None]
"""Runs on the background loop, so it is never a user's function."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SpanJob(Job):
    ticket: int
    score_span: ScoreSpan
    listener: Listener | None
    options: Options
    """As they were when the application answered."""

    def announce(self, row: Row) -> None:
        if self.listener:
            self.listener(row)
        with Contained("export a score"):
            self.score_span.report(row)


@dataclass(frozen=True, slots=True)
class Answer:
    span_name: str
    case: LLMTestCase
    span: SpanContext | None
    problem: str | None = None
    partial: bool = False
    steps: tuple[TraceStep, ...] = ()
    response_id: str | None = None
    listener: Listener | None = None

    def job(self, metric: Metric, ticket: int, position: int = 0, **fields: Any) -> SpanJob:
        case = self.case
        if self.steps and case.steps is None and metric.info.method == "holistic":
            case = case.model_copy(update={"steps": list(self.steps)})
        fields |= {"span_name": self.span_name, "partial": self.partial}
        if self.span and self.span.is_valid:
            fields["trace_id"] = format_trace_id(self.span.trace_id)
            fields["span_id"] = format_span_id(self.span.span_id)
        score_span = ScoreSpan(metric.info.name, self.span, self.response_id)
        return SpanJob(
            position,
            case,
            metric,
            fields,
            self.problem,
            score_span.judging,
            ticket=ticket,
            score_span=score_span,
            listener=self.listener,
            options=current_options(),
        )
