"""What tracing reports: cases, errors and scores to OpenTelemetry, and warnings to the log."""

import logging
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanContext, StatusCode

from biaseval import _otel
from biaseval._util.redaction import redact
from biaseval._util.text import printable, well_formed
from biaseval.runs._rows import Row
from biaseval.tracing._options import current_settings, logs

logger = logging.getLogger("biaseval")

_MAX_TOPICS = 1000
_last_warned: dict[str, float] = {}


def warn(topic: str, message: str, quiet_seconds: float = 60) -> None:
    """Log a warning. Repeats on one topic within `quiet_seconds` are logged at debug level."""
    now = time.monotonic()
    if len(_last_warned) > _MAX_TOPICS:  # an application may name each span differently
        _last_warned.clear()
    is_due = now - _last_warned.get(topic, -quiet_seconds) >= quiet_seconds
    if is_due:
        _last_warned[topic] = now
    logger.log(logging.WARNING if is_due else logging.DEBUG, "%s", printable(redact(message)))


class LogErrors:
    """A `with` block that logs its exception, because tracing must never break the application."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        warn(self._task, f"biaseval could not {self._task}: {type(error).__name__}: {error}")
        return True


def record_text(span: Span, names: tuple[str, str], fields: Mapping[str, Any]) -> None:
    if current_settings().capture_content:
        for name, key in zip(names, ("input", "actual_output"), strict=True):
            if (text := fields.get(key)) is not None:
                span.set_attribute(name, well_formed(text))


def record_error(span: Span, error: BaseException) -> None:
    kind = type(error).__qualname__
    span.set_attribute(_otel.ERROR_TYPE, kind)
    span.set_status(StatusCode.ERROR, kind)
    event = {_otel.EXCEPTION_TYPE: kind}
    if current_settings().capture_content:  # a message can quote the user or the answer
        stack = "".join(traceback.format_exception(error))
        event[_otel.EXCEPTION_MESSAGE] = well_formed(redact(str(error)))
        event[_otel.EXCEPTION_STACKTRACE] = well_formed(redact(stack))
    span.add_event(_otel.EXCEPTION_EVENT, event)


class ScoreSpan:
    """The span and the event for one metric's verdict. Their parent is the judged span."""

    def __init__(
        self, metric: str, judged: SpanContext | None, response_id: str | None = None
    ) -> None:
        self.settings = current_settings()  # as they were when the application answered
        self._tracer = _otel.application_tracer()
        self._metric, self._response_id = metric, response_id
        parent = trace.NonRecordingSpan(judged) if judged else trace.INVALID_SPAN
        self._parent = trace.set_span_in_context(parent, context.Context())
        self._span: Span | None = None

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Make this span the parent of the judge's calls."""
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
        """End the span with the row's verdict, and emit the event."""
        if row.status == "skipped":
            return
        with LogErrors("export a score"):
            has_content = self.settings.capture_content and current_settings().capture_content
            attributes, span = self._attributes(row, has_content), self._started()
            span.set_attributes(attributes | {_otel.OPENINFERENCE_KIND: "EVALUATOR"})
            verdict = attributes.get(_otel.EXPLANATION, row.status)
            span.set_attribute(_otel.OPENINFERENCE_VALUES[1], verdict)
            if row.error:
                span.set_status(StatusCode.ERROR, row.error if has_content else None)
            span.end()
            provider = self.settings.logger_provider or logs.get_logger_provider()
            provider.get_logger(_otel.SCOPE).emit(
                event_name=_otel.EVALUATION_EVENT,
                context=self._parent,
                severity_number=logs.SeverityNumber.WARN if row.error else logs.SeverityNumber.INFO,
                attributes=attributes,
            )

    def _started(self) -> Span:
        if self._span is None:
            name, tracer = f"evaluate {self._metric}", self._tracer
            self._span = tracer.start_span(name, self._parent) if tracer else trace.INVALID_SPAN
        return self._span

    def _attributes(self, row: Row, has_content: bool) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            _otel.EVALUATION_NAME: self._metric,
            _otel.RESPONSE_ID: self._response_id or None,
            _otel.ERROR_TYPE: row.error_kind,
        }
        if result := row.result:
            attributes |= {
                _otel.SCORE_VALUE: float(result.score),
                _otel.SCORE_LABEL: row.status,
                _otel.SCALE: float(result.scale),
                _otel.DIRECTION: result.direction,
                _otel.BIASED: result.biased,
                _otel.CATEGORIES: result.categories,
                _otel.PARTIAL: row.partial or None,
                _otel.EXPLANATION: result.reason if result.reason and has_content else None,
            }
        return {name: value for name, value in attributes.items() if value is not None}
