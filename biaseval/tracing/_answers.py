"""Work that has been taken on and is not yet done."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from opentelemetry.trace import SpanContext, format_span_id, format_trace_id

from biaseval._runner.runner import Job
from biaseval.cases import LLMTestCase, TraceStep
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.tracing._faults import Contained
from biaseval.tracing._options import Options, current_options
from biaseval.tracing._telemetry import ScoreSpan


class Backlog:
    def __init__(self) -> None:
        self._numbers = count()
        self._open: dict[int, None] = {}  # oldest first
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._open)

    def add(self, limit: float = float("inf")) -> int | None:
        """A ticket to hand back to `done`, or None if `limit` are open already."""
        with self._changed:
            if len(self._open) >= limit:
                return None
            ticket = next(self._numbers)
            self._open[ticket] = None
            return ticket

    def done(self, ticket: int) -> None:
        with self._changed:
            self._open.pop(ticket, None)
            self._changed.notify_all()

    def clear(self) -> None:
        with self._changed:
            self._open.clear()
            self._changed.notify_all()

    def wait(self, timeout: float | None) -> bool:
        """Wait for what is open now. If later work counted, a busy server would never pass."""
        with self._changed:
            mark = next(self._numbers)
            return self._changed.wait_for(lambda: next(iter(self._open), mark) >= mark, timeout)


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
