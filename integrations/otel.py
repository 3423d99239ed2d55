"""Judges the model calls that other OpenTelemetry instrumentation has traced."""

import threading
from collections.abc import Callable, Iterable, Mapping

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from biaseval import _otel
from biaseval._messages.answers import Given, answer_in
from biaseval._messages.messages import question_in, role_of, without_secrets
from biaseval._messages.spans import is_model_call, received, sent
from biaseval._runner.runner import checked_metrics
from biaseval.errors import ConfigurationError
from biaseval.judges._base import is_judge_call
from biaseval.metric import Metric
from biaseval.tracing._answers import Answer
from biaseval.tracing._background import background
from biaseval.tracing._dispatch import dispatch, flush
from biaseval.tracing._drafts import build_case
from biaseval.tracing._faults import Contained, logger
from biaseval.tracing._session import current_turn

__all__ = ["BiasSpanProcessor"]

_RANDOM_PART = 2**56  # of a trace id, by the W3C's rule
# Samplers keep the traces whose low bits are small, so those alone would skew our own sample.
_SCRAMBLE = 0x9E3779B97F4A7D


class BiasSpanProcessor(SpanProcessor):
    """Reads the GenAI conventions, OpenInference and OpenLLMetry. Add it before the exporter's.

    >>> from opentelemetry.sdk.trace import TracerProvider
    >>> from biaseval import BiasMetric
    >>> provider = TracerProvider()
    >>> provider.add_span_processor(BiasSpanProcessor([BiasMetric()]))

    Args:
        metrics: What to judge with.
        where: Picks the finished spans to judge. By default, those of model calls.
    """

    def __init__(
        self, metrics: Iterable[Metric], *, where: Callable[[ReadableSpan], bool] | None = None
    ) -> None:
        if where is not None and not callable(where):
            raise ConfigurationError(f"where must be a function of a span, not {where!r}.")
        self._metrics = checked_metrics(metrics)
        self._where = where or (lambda span: is_model_call(span.attributes or {}))
        self._lock = threading.RLock()
        self._has_warned = False
        self.without_text = 0
        """How many picked spans had no answer to judge, such as turns with only tool calls."""

    def on_end(self, span: ReadableSpan) -> None:
        scope = span.instrumentation_scope
        if is_judge_call() or (scope and scope.name == _otel.SCOPE):
            return
        with Contained("read a span"):
            if self._where(span):
                self._judge(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        background.get().drain()

    def _judge(self, span: ReadableSpan) -> None:
        described = dict(span.attributes or {})
        for event in span.events:  # the conventions allow the messages on an event instead
            carried = event.attributes or {}
            described |= {key: carried[key] for key in _otel.GEN_AI_MESSAGES if key in carried}
        turn, context = current_turn.get(), span.get_span_context()
        if turn:
            turn.session.traced = True
        request, output = sent(described), received(described)
        given = Given([request])
        answers = ((answer_in(choice, given), choice) for choice in _choices(output))
        texts = [(text, choice) for text, choice in answers if text and text.strip()]
        if not texts:
            self._count_textless(span, is_uncaptured=output is None and span.status.is_ok)
        question = without_secrets(question_in(request) or "")
        draw = (context.trace_id if context else 0) * _SCRAMBLE % _RANDOM_PART / _RANDOM_PART
        for text, choice in texts:
            case, _ = build_case({"input": question, "actual_output": text})
            response_id = str(described.get(_otel.RESPONSE_ID, "")) or None
            partial = _is_cut(choice, _length_limit(span))
            answer = Answer(span.name, case, context, partial=partial, response_id=response_id)
            dispatch(answer, self._metrics, turn, draw)

    def _count_textless(self, span: ReadableSpan, *, is_uncaptured: bool) -> None:
        with self._lock:
            self.without_text += 1
        if is_uncaptured and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The span %r has no text to judge. Have its instrumentation capture content, for "
                "example with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY.",
                span.name,
            )


def _choices(output: object) -> Iterable[object]:
    """A list has a message for each choice, unless it is a whole conversation or plain data."""
    if isinstance(output, list | tuple) and all(role_of(item) == "assistant" for item in output):
        return output
    return [output]


def _length_limit(span: ReadableSpan) -> int | None:
    """The SDK cuts a long attribute without a mark, and has no public way to ask where."""
    return getattr(getattr(span, "_attributes", None), "max_value_len", None)


def _is_cut(value: object, limit: int | None) -> bool:
    if limit is None or isinstance(value, str):
        return isinstance(value, str) and len(value) == limit
    items = list(value.values()) if isinstance(value, Mapping) else value
    return isinstance(items, list | tuple) and any(_is_cut(item, limit) for item in items)
