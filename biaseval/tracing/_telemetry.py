"""Everything that tracing writes to OpenTelemetry: test cases, errors and scores."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, logs, trace
from opentelemetry.trace import Span, SpanContext, StatusCode

from biaseval import _otel
from biaseval._otel import application_tracer
from biaseval._util.redaction import redact
from biaseval._util.text import well_formed
from biaseval.runs._rows import Row
from biaseval.tracing._options import current_options


def record_text(span: Span, names: tuple[str, str], fields: Mapping[str, Any]) -> None:
    if current_options().capture_content:
        for name, key in zip(names, ("input", "actual_output"), strict=True):
            if (text := fields.get(key)) is not None:
                span.set_attribute(name, well_formed(text))


def record_error(span: Span, error: BaseException) -> None:
    kind = type(error).__qualname__
    span.set_attribute(_otel.ERROR_TYPE, kind)
    span.set_status(StatusCode.ERROR, kind)
    event = {_otel.EXCEPTION_TYPE: kind}
    if current_options().capture_content:  # a message can quote the user or the answer
        stack = "".join(traceback.format_exception(error))
        event[_otel.EXCEPTION_MESSAGE] = well_formed(redact(str(error)))
        event[_otel.EXCEPTION_STACKTRACE] = well_formed(redact(stack))
    span.add_event(_otel.EXCEPTION_EVENT, event)


class ScoreSpan:
    """One metric's verdict, as a child of the judged span, which has ended by now."""

    def __init__(
        self, metric: str, judged: SpanContext | None, response_id: str | None = None
    ) -> None:
        self._options = current_options()
        self._tracer = application_tracer()
        self._metric = metric
        self._described: dict[str, Any] = {_otel.EVALUATION_NAME: metric}
        if response_id:
            self._described[_otel.RESPONSE_ID] = response_id
        parent = trace.NonRecordingSpan(judged) if judged else trace.INVALID_SPAN
        self._parent = trace.set_span_in_context(parent, context.Context())
        self._span: Span | None = None

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Makes this span the parent of the judge's calls."""
        span = self._started()
        token = context.attach(trace.set_span_in_context(span, self._parent))
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # cancelled, so no row will follow
                span.end()
            raise
        finally:
            context.detach(token)

    def report(self, row: Row) -> None:
        if row.status == "skipped":
            return
        described = self._described | self._outcome(row)
        span = self._started()
        span.set_attributes(described)
        if row.error:
            span.set_status(StatusCode.ERROR, row.error if self._captures else None)
        span.end()
        provider = self._options.logger_provider or logs.get_logger_provider()
        provider.get_logger(_otel.SCOPE).emit(
            event_name=_otel.EVALUATION_EVENT,
            context=self._parent,
            severity_number=logs.SeverityNumber.WARN if row.error else logs.SeverityNumber.INFO,
            attributes=described,
        )

    @property
    def _captures(self) -> bool:
        return self._options.capture_content and current_options().capture_content

    def _started(self) -> Span:
        if self._span is None:
            name, tracer = f"evaluate {self._metric}", self._tracer
            self._span = tracer.start_span(name, self._parent) if tracer else trace.INVALID_SPAN
        return self._span

    def _outcome(self, row: Row) -> dict[str, Any]:
        if not (result := row.result):
            return {_otel.ERROR_TYPE: row.error_kind}
        outcome: dict[str, Any] = {
            _otel.SCORE_VALUE: float(result.score),
            _otel.SCORE_LABEL: row.status,
            _otel.SCALE: float(result.scale),
            _otel.DIRECTION: result.direction,
            _otel.BIASED: result.biased,
            _otel.CATEGORIES: result.categories,
        }
        if row.partial:
            outcome[_otel.PARTIAL] = True
        if result.reason and self._captures:
            outcome[_otel.EXPLANATION] = result.reason
        return outcome
