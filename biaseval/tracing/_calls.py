"""What the calls under one outermost call share."""

import math
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from random import SystemRandom
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, set_span_in_context

from biaseval import _otel
from biaseval._messages.answers import Given, answer_in, is_unreadable
from biaseval._messages.messages import without_secrets
from biaseval._messages.streams import Streamed
from biaseval._otel import application_tracer
from biaseval._util.redaction import redact
from biaseval.cases import TraceStep
from biaseval.judges._base import is_judge_call
from biaseval.tracing._answers import Answer, Listener
from biaseval.tracing._dispatch import dispatch
from biaseval.tracing._drafts import Draft, Metrics, build_case, wants_steps
from biaseval.tracing._faults import Contained, warn
from biaseval.tracing._sameness import without
from biaseval.tracing._session import current_turn
from biaseval.tracing._telemetry import record_error, record_text

_MAX_STEPS = 50
_MAX_STEP_CHARACTERS = 4000
# Not the random module's own generator: drawing would move an application's seeded sequence.
_random = SystemRandom()


class Trace:
    __slots__ = ("_draw", "_steps", "draft", "metrics", "name", "turn")

    def __init__(self) -> None:
        self.turn = turn = current_turn.get()
        self.metrics: Metrics = ()
        if turn is not None and turn.session.is_open:
            turn.session.traced = True
            self.metrics = turn.session.metrics
        self.name: str | None = None
        self.draft: Draft | None = None
        self._steps: deque[tuple[str, str | None, str | None, str | None]] | None = None
        self._draw: float | None = None

    @property
    def draw(self) -> float:
        """Decides whether the trace is sampled."""
        if self._draw is None:
            self._draw = _random.random()
        return self._draw

    def add_step(self, name: str, type: str | None, fields: dict[str, Any]) -> None:
        if self._steps is None:
            self._steps = deque(maxlen=_MAX_STEPS)
        self._steps.append((name, type, fields.get("input"), fields.get("actual_output")))

    def steps(self) -> tuple[TraceStep, ...]:
        """The latest calls to have finished, oldest first."""
        return tuple(
            TraceStep(name=name, type=type, input=_clipped(input), output=_clipped(output))
            for name, type, input, output in tuple(self._steps or ())
        )


def _clipped(text: str | None) -> str | None:
    return redact(text)[:_MAX_STEP_CHARACTERS] if text else None


_reading = Contained("read a traced call")
_exporting = Contained("end a span")


class Call:
    """Text is read from a call only if a metric will see it, or the application hands it over."""

    __slots__ = (
        "_chunks", "draft", "ended", "given", "gives_steps", "input", "is_running", "listener",
        "metrics", "name", "parent", "response_id", "span", "trace", "type",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        type: str | None,
        metrics: Metrics,
        parent: "Call | None",
        context: Context | None = None,
    ) -> None:
        self.name, self.type, self.metrics, self.parent = name, type, metrics, parent
        self.trace: Trace = Trace() if parent is None else parent.trace
        self.gives_steps: bool = parent is not None and parent.takes_steps
        self.input: str | None = None
        self.given: Given | None = None
        self.draft: Draft | None = None
        self.listener: Listener | None = None
        self.response_id: str | None = None
        self.ended = self.is_running = False
        self._chunks: Streamed | None = None
        if (turn := self.trace.turn) is not None and turn.session.is_open:
            turn.session.losses.open.add(self)
        self.span: Span | None = None
        if (tracer := application_tracer()) is not None:
            described = None if type is None else {_otel.SPAN_TYPE: type}
            self.span = tracer.start_span(name, context, attributes=described)

    @property
    def is_judged(self) -> bool:
        return bool(self.metrics or (self.parent is None and self.trace.metrics))

    @property
    def takes_steps(self) -> bool:
        """Whether a holistic metric here or above will be shown what inner calls return."""
        if self.gives_steps:
            return True
        return self.is_judged and wants_steps(self.metrics + self.trace.metrics)

    @property
    def streamed(self) -> str | None:
        return self._chunks.text if self._chunks else None

    @property
    def owes_answer(self) -> bool:
        """Not so a stream that is only waiting for its reader, who may have had enough."""
        return self.is_judged and not self.ended and (self.is_running or self._chunks is None)

    def context(self) -> Context | None:
        """For starting a child span, where this one is not the current span."""
        return None if self.span is None else set_span_in_context(self.span)

    def is_within(self, other: "Call") -> bool:
        call: Call | None = self
        while call is not None and call is not other:
            call = call.parent
        return call is other

    def add_chunk(self, chunk: object) -> None:
        if self.ended or not (self.is_judged or self.gives_steps):
            return
        self._chunks = self._chunks or Streamed(self.given)
        with _reading:
            self._chunks.add(chunk)

    def drop_chunks(self) -> None:
        self._chunks = None

    def stop_streaming(self) -> None:
        if self._chunks is not None:
            self.abandon()

    def abandon(self) -> None:
        self.end(error=GeneratorExit())

    def end(
        self, value: object = None, error: BaseException | None = None, *, answered: bool = True
    ) -> None:
        """Close the span and queue its judging. With `answered` false, no text means no row."""
        if self.ended:
            return
        self.ended = True
        answers: list[tuple[Answer, Metrics]] = []
        fields: dict[str, Any] = {}
        if self.is_judged or self.gives_steps or self.draft or self.trace.draft:
            with _reading:
                fields = self._fields(value)
                answers = self._answers(fields, error is not None, answered and error is None)
        if self.parent is not None:
            self.trace.add_step(self.name, self.type, fields)
        if (span := self.span) is not None:
            if error is not None and is_failure(error):
                with _exporting:
                    record_error(span, error)
            with _exporting:
                span.end()
        for answer, metrics in answers:
            with Contained("queue an answer"):
                dispatch(answer, metrics, self.trace.turn, self.trace.draw)
        if (turn := self.trace.turn) is not None:
            turn.session.losses.open.discard(self)
            is_lost = error is not None and not answers and not _is_graph_signal(error)
            if is_lost and (self.is_judged or self.parent is None):
                turn.session.losses.raised.add(turn.index)
        self._chunks = self.given = None

    def warn_unreadable(self) -> None:
        warn(
            f"unreadable {self.name}",
            f"{self.name} gave a value with no text that biaseval can read, so it was not judged. "
            "Hand over its answer with update_current_span(output=...).",
            math.inf,
        )

    def _fields(self, value: object) -> dict[str, Any]:
        fields = dict(self.draft.fields) if self.draft else {}
        if self.is_judged and self.input is not None:
            fields.setdefault("input", without_secrets(self.input))
        if (self.is_judged or self.gives_steps) and "actual_output" not in fields:
            with _reading:  # a value that can't be read is still a skipped row
                fields["actual_output"] = text = answer_in(value, self.given) or self.streamed
                if self.is_judged and not text and self._is_unreadable(value):
                    self.warn_unreadable()
        return fields

    def _is_unreadable(self, value: object) -> bool:
        if self.parent is None and self.trace.draft and "actual_output" in self.trace.draft.fields:
            return False
        return self._chunks.is_unreadable if self._chunks else is_unreadable(value)

    def _answers(
        self, fields: dict[str, Any], cut_short: bool, answered: bool
    ) -> list[tuple[Answer, Metrics]]:
        if is_judge_call():
            return []
        trace, found = self.trace, []
        partial = cut_short and self._chunks is not None
        whole = trace.metrics if self.parent is None else ()
        of_trace = fields
        if self.parent is None and trace.draft and trace.draft.fields:
            of_trace = fields | trace.draft.fields
        if self.span is not None and self.span.is_recording():
            self._describe(self.span, fields, of_trace, partial)
        name = trace.name or self.name
        if of_trace == fields:
            whole = without(whole, self.metrics)
        elif self.metrics and not trace.name:
            name = f"{name} (trace)"
        if whole and trace.turn and "input" not in of_trace:
            of_trace = of_trace | {"input": trace.turn.golden.input}
        for label, given, metrics in ((self.name, fields, self.metrics), (name, of_trace, whole)):
            if metrics and (answered or given.get("actual_output")):
                found.append((self._answer(label, given, metrics, partial), metrics))
        return found

    def _describe(
        self, span: Span, fields: dict[str, Any], of_trace: dict[str, Any], partial: bool
    ) -> None:
        if self.is_judged or (self.draft and self.draft.fields):
            own = fields if self.is_judged or not self.draft else self.draft.fields
            record_text(span, _otel.CASE_TEXT, own)
        if of_trace is not fields:
            record_text(span, _otel.TRACE_TEXT, of_trace)
        if partial:
            span.set_attribute(_otel.PARTIAL, True)

    def _answer(self, name: str, fields: dict[str, Any], metrics: Metrics, partial: bool) -> Answer:
        drafts = filter(None, (self.trace.draft, self.draft))
        metadata = {key: value for draft in drafts for key, value in draft.metadata.items()}
        case, problem = build_case(fields | {"metadata": metadata})
        span = None if self.span is None else self.span.get_span_context()
        steps = self.trace.steps() if wants_steps(metrics) else ()
        return Answer(name, case, span, problem, partial, steps, self.response_id, self.listener)


def is_failure(error: BaseException) -> bool:
    """Not so a cancellation, a closed stream, or LangGraph's interrupts and jumps."""
    return isinstance(error, Exception) and not _is_graph_signal(error)


def _is_graph_signal(error: BaseException) -> bool:
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)


current_call: ContextVar[Call | None] = ContextVar("biaseval_call", default=None)

finders: list[Callable[[], Call | None]] = []
"""Each gives the call that a framework is in, for frameworks whose hooks can't set a variable."""


def observed_call() -> Call | None:
    """The innermost one, unless a goldens loop is inside it: each golden starts a new trace."""
    call, turn = current_call.get(), current_turn.get()
    return None if call and turn and call is turn.session.around else call


def framework_call(observed: Call | None) -> Call | None:
    """The framework's call, if it is nearer than the innermost observed one."""
    for find in finders:
        found = find()
        if found is not None and not (observed and observed.is_within(found)):
            return found
    return None
