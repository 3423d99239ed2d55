"""Judges the model calls that other OpenTelemetry instrumentation has traced."""

import math
import threading
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated
from weakref import WeakValueDictionary

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from biaseval import _otel
from biaseval._messages.answers import InputTexts, answer_in
from biaseval._messages.conversations import (
    conversation_fields,
    conversation_id_in,
    conversation_in,
)
from biaseval._messages.messages import question_in, read_message, without_secrets
from biaseval._messages.spans import is_model_call, span_input_and_output, span_metadata
from biaseval._runner.runner import checked_metrics
from biaseval._util.validation import Switch, checked
from biaseval.cases import LLMTestCase
from biaseval.judges._base import is_judge_call
from biaseval.metric import Metric
from biaseval.tracing._calls import current_turn, flush, send_answer
from biaseval.tracing._production import TracedAnswer, production_queue
from biaseval.tracing._telemetry import LogErrors, warn

__all__ = ["BiasSpanProcessor"]

_SpanFilter = Annotated[Callable[..., bool], "a function of a span"]
_RANDOM_PART = 2**56  # of a trace id, by the W3C's rule
# Samplers keep the traces whose low bits are small, so those alone would skew our own sample.
_SCRAMBLE = 0x9E3779B97F4A7D
_REMEMBERED_ANSWERS = 256
_MOST_ANCESTORS = 100


@dataclass(slots=True)
class _JudgedAnswer:
    """Enough of an answer to know it again in a second instrumentation's span of the same call."""

    digest: int
    start: int
    end: int
    parent_id: int | None
    scopes: set[str]


class BiasSpanProcessor(SpanProcessor):
    """Judges GenAI, OpenInference and OpenLLMetry spans. Add it before the exporting processor.

    >>> from opentelemetry.sdk.trace import TracerProvider
    >>> from biaseval import BiasMetric
    >>> provider = TracerProvider()
    >>> provider.add_span_processor(BiasSpanProcessor([BiasMetric()]))

    Args:
        metrics: What to judge with.
        where: Picks the finished spans to judge. By default, those of model calls.
        tool_calls: Also judge the prose in the arguments of a model's tool calls.

    Raises:
        ConfigurationError: An option is invalid.
    """

    def __init__(
        self,
        metrics: Iterable[Metric],
        *,
        where: Callable[[ReadableSpan], bool] | None = None,
        tool_calls: bool = True,
    ) -> None:
        checked("where", where, _SpanFilter | None)
        self._metrics = checked_metrics(metrics)
        self._where = where or (lambda span: is_model_call(span.attributes or {}))
        self._tool_calls = checked("tool_calls", tool_calls, Switch)
        self._lock = threading.RLock()
        self._started: WeakValueDictionary[int, Span] = WeakValueDictionary()
        self._judged: deque[_JudgedAnswer] = deque(maxlen=_REMEMBERED_ANSWERS)
        self.without_text = 0
        """How many picked spans had no answer to judge, such as those whose text is hidden."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if context := span.get_span_context():
            self._started[context.span_id] = span

    def on_end(self, span: ReadableSpan) -> None:
        scope = span.instrumentation_scope
        if is_judge_call() or (scope and scope.name == _otel.SCOPE):
            return
        with LogErrors("read a span"):
            if self._where(span):
                self._judge(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        production_queue.get().drain()

    def _judge(self, span: ReadableSpan) -> None:
        attributes = dict(span.attributes or {})
        for event in span.events:  # the conventions allow the messages on an event instead
            carried = event.attributes or {}
            attributes |= {key: carried[key] for key in _otel.GEN_AI_MESSAGES if key in carried}
        turn, context = current_turn.get(), span.get_span_context()
        if turn:
            turn.loop.trace_started()
        request, output = span_input_and_output(attributes)
        inputs = InputTexts([request])
        answers = (
            (answer_in(choice, inputs, tool_calls=self._tool_calls), choice)
            for choice in _choices(output)
        )
        texts = [(text, choice) for text, choice in answers if text and text.strip()]
        is_hidden = any(text == _otel.OPENINFERENCE_HIDDEN for text, _ in texts)
        with self._lock:
            self.without_text += is_hidden or not texts
        if is_hidden:
            warn(
                f"hidden {id(self)}",
                f"The span {span.name!r} has its output hidden, so it was skipped. To judge it, "
                "unset OPENINFERENCE_HIDE_OUTPUTS and OPENINFERENCE_HIDE_OUTPUT_TEXT.",
                math.inf,
            )
        if output is None and span.status.is_ok:
            warn(
                f"no text {id(self)}",
                f"The span {span.name!r} has no text to judge. To have its instrumentation capture "
                f"content, set {_capture_advice(span)}.",
                math.inf,
            )
        question = without_secrets(question_in(request) or "")
        draw = (context.trace_id if context else 0) * _SCRAMBLE % _RANDOM_PART / _RANDOM_PART
        response_id = str(attributes.get(_otel.RESPONSE_ID, "")) or None
        # The SDK cuts a long attribute without marking it, and has no public way to ask where.
        limit = getattr(getattr(span, "_attributes", None), "max_value_len", None)
        if not texts or self._is_repeat(span, question, [text for text, _ in texts]):
            return
        around = [each.attributes or {} for each in self._lineage(span)]
        ids = (conversation_id_in(labels, _otel.CONVERSATION_IDS) for labels in around)
        fields = conversation_fields(conversation_in(request), next(filter(None, ids), None))
        fields["metadata"] = dict(ChainMap(*map(span_metadata, around)))
        for text, choice in texts:
            case = LLMTestCase(input=question, actual_output=text, **fields)
            partial = _is_cut(choice, limit)
            answer = TracedAnswer(span.name, case, context, None, partial, response_id=response_id)
            send_answer(answer, self._metrics, turn, draw)

    def _is_repeat(self, span: ReadableSpan, question: str, texts: list[str]) -> bool:
        """True if this span wraps one with the same answer, as a framework's wraps an SDK's."""
        scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
        digest, start, end = hash((question, *texts)), span.start_time or 0, span.end_time or 0
        own_id = span.context.span_id if span.context else 0
        parent_id = span.parent.span_id if span.parent else None
        with self._lock:
            for inner in self._judged.copy():
                is_inside = inner.digest == digest and start <= inner.start and inner.end <= end
                # Some instrumentation does not make its span current, so it is not the parent.
                if is_inside and (inner.parent_id == own_id or scope not in inner.scopes):
                    inner.scopes.add(scope)
                    return True
            self._judged.append(_JudgedAnswer(digest, start, end, parent_id, {scope}))
        return False

    def _lineage(self, span: ReadableSpan) -> Iterator[ReadableSpan]:
        """The span, and then those around it, from the nearest."""
        for _ in range(_MOST_ANCESTORS):
            yield span
            if not (parent := span.parent and self._started.get(span.parent.span_id)):
                break
            span = parent


def _capture_advice(span: ReadableSpan) -> str:
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    if "anthropic" in scope and not scope.startswith(("opentelemetry.", "openinference.")):
        return "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"
    return (
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
        "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
    )


def _choices(output: object) -> Iterable[object]:
    """A list has a message for each choice, unless it is a whole conversation or plain data."""
    items = output if isinstance(output, list | tuple) else [output]
    is_choices = all(item and item.role == "assistant" for item in map(read_message, items))
    return items if is_choices else [output]


def _is_cut(value: object, limit: int | None) -> bool:
    if limit is None or isinstance(value, str):
        return isinstance(value, str) and len(value) == limit
    items = list(value.values()) if isinstance(value, Mapping) else value
    return isinstance(items, list | tuple) and any(_is_cut(item, limit) for item in items)
