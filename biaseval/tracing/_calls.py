"""A traced call from start to end: its span, its test case, and where its answer is sent.

`@observe` and the LangChain handler both make `TracedCall`s. An answer goes to the goldens loop
that the call runs in, and otherwise to the production queue.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from random import SystemRandom
from typing import Any, Protocol, TypedDict
from uuid import UUID

from opentelemetry.context import Context, attach, detach, get_current
from opentelemetry.trace import Span, set_span_in_context

from biaseval import _otel
from biaseval._messages.answers import InputTexts, answer_in, is_unreadable
from biaseval._messages.conversations import (
    Conversation,
    conversation_fields,
    conversation_id_in,
    conversation_in,
    conversation_of,
)
from biaseval._messages.messages import field_of, question_in, without_secrets
from biaseval._messages.streams import StreamedAnswer
from biaseval._util.event_loop import PerProcess
from biaseval._util.redaction import redact
from biaseval._util.text import did_you_mean
from biaseval._util.validation import Seconds, checked
from biaseval.cases import Golden, LLMTestCase, TraceStep
from biaseval.errors import InputError
from biaseval.judges._base import is_judge_call
from biaseval.runs._rows import Row
from biaseval.tracing._options import Metrics, metrics_except
from biaseval.tracing._production import (
    RowListener,
    RunIds,
    TracedAnswer,
    production_queue,
    time_left,
)
from biaseval.tracing._telemetry import LogErrors, record_error, record_text, warn

_MAX_STEPS = 50
_MAX_STEP_CHARACTERS = 4000
_SHARED_FIELDS = ("conversation_id", "turn")  # a trace gives these to every call in it

current_call: "ContextVar[TracedCall | None]" = ContextVar("biaseval_call", default=None)
current_turn: "ContextVar[GoldenTurn | None]" = ContextVar("biaseval_turn", default=None)
open_loops: PerProcess[set[Any]] = PerProcess(set)
# A framework whose hooks can't set `current_call` adds a function that returns its running call.
framework_call_finders: "list[Callable[[], TracedCall | None]]" = []
# A platform that has runs of its own adds a function that returns the current one's ids.
run_finders: list[Callable[[], RunIds | None]] = []
log_read_errors = LogErrors("read a traced call")
_log_span_errors = LogErrors("end a span")
_random = SystemRandom()  # the shared generator would disturb an application's seeded sequence


class AnswerCollector(Protocol):
    """All that calls know about a goldens loop. `_goldens.py` documents each member."""

    outer_call: "TracedCall | None"
    at_end: dict[object, Callable[[], None]]

    def trace_started(self) -> Metrics: ...
    def work_strayed(self, answered_by: str | None) -> None: ...
    def call_started(self, call: "TracedCall") -> None: ...
    def call_ended(self, turn: "GoldenTurn", call: "TracedCall", is_lost: bool) -> None: ...
    def submit(self, turn: "GoldenTurn", answer: TracedAnswer, metrics: Metrics) -> bool: ...
    def flush(self, timeout: float | None) -> bool: ...


class TraceWatcher(Protocol):
    """Hears of all that a trace says, outside a goldens loop."""

    def trace_ended(self, output: str | None) -> None: ...
    def answered(self, metrics: Metrics) -> None: ...
    def judged(self, row: Row) -> None: ...


@dataclass(frozen=True, slots=True)
class GoldenTurn:
    """One pass through a goldens loop's body. Tasks keep theirs after the loop has moved on."""

    loop: AnswerCollector
    index: int
    golden: Golden


class CaseFields(TypedDict, total=False):
    """The parts of a test case that `update_current_span` and `update_current_trace` accept."""

    input: object
    output: object
    metadata: Mapping[str, Any] | None
    expected_output: str | None
    context: Sequence[object] | None
    retrieval_context: Sequence[object] | None
    tools_called: list[Any] | None
    expected_tools: list[Any] | None
    tags: list[str] | None
    history: Sequence[object] | None
    conversation_id: str | int | UUID | None
    turn: int | None


@dataclass(slots=True)
class CaseDraft:
    """What the application has said so far about the test case of a call or a trace."""

    fields: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    conversation: Conversation | None = None
    """From messages given as `input` or `history`."""

    def update(self, test_case: LLMTestCase | None, changes: CaseFields) -> None:
        if not isinstance(test_case, LLMTestCase | None):
            raise InputError(f"test_case must be an LLMTestCase, not {type(test_case).__name__}.")
        self.fields.update({name: value for name, value in test_case or () if value is not None})
        self.metadata.update(self.fields.pop("metadata", {}))
        for name, value in changes.items():
            if name not in CaseFields.__annotations__:
                hint = did_you_mean(name, CaseFields.__annotations__)
                raise InputError(f"{name!r} is not part of a span's test case.{hint}")
            if value is None:
                continue
            if name == "metadata":
                if not isinstance(value, Mapping):
                    raise InputError(f"metadata must be a dict, not {type(value).__name__}.")
                self.metadata.update({str(key): item for key, item in value.items()})
            elif name == "input":
                self.fields["input"] = question_in(value) or ""
                self.conversation = self.conversation or conversation_in(value)
            elif name == "history":
                if not (found := conversation_of(value)) and value not in ([], ()):
                    raise InputError(
                        'history must be a list of messages, such as [{"role": "user", '
                        '"content": "Hello."}].'
                    )
                self.conversation = found or Conversation([], 1)
            elif name == "conversation_id":
                self.fields[name] = str(value)
            elif name == "output":
                self.fields["actual_output"] = answer_in(value)
            elif name in ("context", "retrieval_context") and isinstance(value, list | tuple):
                self.fields[name] = [_document_text(item) for item in value]
            else:
                self.fields[name] = value


def _document_text(document: object) -> object:
    """A document's text. A value with none is returned as it is, for `LLMTestCase` to refuse."""
    texts = (field_of(document, name) for name in ("page_content", "text", "content"))
    return next((text for text in texts if isinstance(text, str)), document)


class Trace:
    """What an outermost call shares with all the calls inside it."""

    # Defaults on the class keep `@observe` cheap, since most traces never set them.
    name: str | None = None
    draft: CaseDraft | None = None
    watcher: TraceWatcher | None = None
    draw = 0.0  # the random number that decides sampling, drawn for the first answer
    _steps: deque[tuple[str, str | None, str | None, str | None]] | None = None

    def __init__(self) -> None:
        self.turn = turn = current_turn.get()
        self.metrics: Metrics = turn.loop.trace_started() if turn else ()
        if turn is None and open_loops.peek() and not is_judge_call():
            _tell_open_loops(None)

    def add_step(self, name: str, type: str | None, fields: dict[str, Any]) -> None:
        self._steps = self._steps or deque(maxlen=_MAX_STEPS)
        self._steps.append((name, type, fields.get("input"), fields.get("actual_output")))

    def steps(self) -> tuple[TraceStep, ...]:
        """The calls that finished most recently, oldest first."""
        return tuple(
            TraceStep(name=name, type=type, input=_clipped(input), output=_clipped(output))
            for name, type, input, output in tuple(self._steps or ())
        )


def _clipped(text: str | None) -> str | None:
    return redact(text)[:_MAX_STEP_CHARACTERS] if text else None


def _wants_steps(metrics: Metrics) -> bool:
    return any(metric.info.method == "holistic" for metric in metrics)


class TracedCall:
    """One call of a component. Its text is read only if a metric will see it.

    `with call:` makes it current while the component's code runs, and ends it if that raises.
    """

    conversation: Conversation | None = None
    run: RunIds | None = None
    reads_tool_calls = True

    def __init__(
        self,
        name: str,
        type: str | None,
        metrics: Metrics,
        parent: "TracedCall | None",
        context: Context | None = None,
    ) -> None:
        self.name, self.type, self.metrics, self.parent = name, type, metrics, parent
        self.trace: Trace = Trace() if parent is None else parent.trace
        # True if a holistic metric further out will be shown what this call returns.
        self.is_step: bool = parent is not None and (
            parent.is_step
            or (parent.is_judged and _wants_steps(parent.metrics + self.trace.metrics))
        )
        self.question: str | None = None
        self.inputs: InputTexts | None = None
        self.draft: CaseDraft | None = None
        self.stream: StreamedAnswer | None = None
        self.listener: RowListener | None = None
        self.response_id: str | None = None
        self.ended = self._is_running = False
        self._context: Context | None = None
        if turn := self.trace.turn:
            turn.loop.call_started(self)
        self.span: Span | None = None
        if (tracer := _otel.application_tracer()) is not None:
            self.span = tracer.start_span(name, context, attributes=_otel.kind_attributes(type))

    def __enter__(self) -> None:
        self._call_token = current_call.set(self)
        self._is_running = True
        if self.span is not None:
            self._span_token = attach(self._context or set_span_in_context(self.span))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_running = False
        try:
            current_call.reset(self._call_token)
            if self.span is not None:
                # A generator may have a span of its own open, which it needs back when it resumes.
                self._context = get_current()
                detach(self._span_token)
        except ValueError:  # garbage collection is closing a coroutine whose context is gone
            pass
        if error is not None:
            self.end(error=error)

    @property
    def is_judged(self) -> bool:
        return bool(self.metrics or (self.parent is None and self.trace.metrics))

    @property
    def needs_text(self) -> bool:
        return self.is_judged or self.is_step or bool(self.trace.watcher and self.parent is None)

    @property
    def streamed(self) -> str | None:
        return self.stream.text if self.stream else None

    @property
    def owes_answer(self) -> bool:
        """True if a judged call has not answered yet.

        A suspended stream doesn't count, since its reader may have stopped.
        """
        return self.is_judged and not self.ended and (self._is_running or self.stream is None)

    def context(self) -> Context | None:
        """An OpenTelemetry context in which this call's span is the current one."""
        return None if self.span is None else set_span_in_context(self.span)

    def is_within(self, other: "TracedCall") -> bool:
        call: TracedCall | None = self
        while call is not None and call is not other:
            call = call.parent
        return call is other

    def add_chunk(self, chunk: object) -> None:
        if self.needs_text and not self.ended:
            self.stream = self.stream or StreamedAnswer(
                self.inputs, tool_calls=self.reads_tool_calls
            )
            try:
                self.stream.add(chunk)
            except Exception:  # its words may be lost, which the result must say
                self.stream.add_unreadable(chunk)

    def end_stream(self, returned: object) -> None:
        """End a generator. Its answer may be in what it yielded, what it returned, or both."""
        if self.stream and self.streamed:
            with log_read_errors:
                self.stream.add_result(returned)
            returned = None
        self.end(returned)

    def abandon(self) -> None:
        """End a call that will never finish. What it has streamed is judged as partial."""
        self.end(error=GeneratorExit())

    def end(
        self, value: object = None, error: BaseException | None = None, *, answered: bool = True
    ) -> None:
        """End the span and queue the judging. With `answered` false, no text means no row."""
        if self.ended:
            return
        self.ended = True
        answers: list[tuple[TracedAnswer, Metrics]] = []
        fields: dict[str, Any] = {}
        if self.needs_text or self.draft or self.trace.draft:
            with log_read_errors:
                fields = self._case_fields(value)
                answers = self._answers(fields, error is not None, answered and error is None)
        if self.parent is not None:
            self.trace.add_step(self.name, self.type, fields)
        elif self.trace.watcher:
            self.trace.watcher.trace_ended((fields | self._trace_overrides).get("actual_output"))
        if (span := self.span) is not None:
            if error is not None and is_failure(error):
                with _log_span_errors:
                    record_error(span, error)
            with _log_span_errors:
                span.end()
        for answer, metrics in answers:
            with LogErrors("queue an answer"):
                if self.trace.watcher:
                    self.trace.watcher.answered(metrics)
                self.trace.draw = self.trace.draw or _random.random()
                send_answer(answer, metrics, self.trace.turn, self.trace.draw)
        if turn := self.trace.turn:
            is_lost = error is not None and not answers and not _is_graph_signal(error)
            turn.loop.call_ended(turn, self, is_lost and (self.is_judged or self.parent is None))
        self.stream = self.inputs = self.conversation = None

    @property
    def _trace_overrides(self) -> dict[str, Any]:
        """What `update_current_trace` set. It applies only to the outermost call."""
        given = self.trace.draft.fields if self.trace.draft and self.parent is None else {}
        return {name: value for name, value in given.items() if name not in _SHARED_FIELDS}

    def _case_fields(self, value: object) -> dict[str, Any]:
        fields = dict(self.draft.fields) if self.draft else {}
        if self.is_judged and self.question is not None:
            fields.setdefault("input", without_secrets(self.question))
        if self.needs_text and "actual_output" not in fields:
            with log_read_errors:  # a value that can't be read is still a skipped row
                text = answer_in(value, self.inputs, tool_calls=self.reads_tool_calls)
                fields["actual_output"] = text = text or self.streamed
                if self.is_judged and not text:
                    self._warn_if_unreadable(value)
        return fields

    def _warn_if_unreadable(self, value: object) -> None:
        is_given = "actual_output" in self._trace_overrides
        if not is_given and (self.stream.is_unreadable if self.stream else is_unreadable(value)):
            warn(
                f"unreadable {self.name}",
                f"{self.name} gave a value with no text that biaseval can read, so it was not "
                "judged. Hand over its answer with update_current_span(output=...).",
                math.inf,
            )

    def _answers(
        self, fields: dict[str, Any], cut_short: bool, answered: bool
    ) -> list[tuple[TracedAnswer, Metrics]]:
        """The call's own answer and, for the outermost call, that of the whole trace."""
        if is_judge_call():
            return []
        trace, partial = self.trace, cut_short and self.stream is not None
        trace_metrics = () if self.parent else trace.metrics
        trace_name, trace_fields = trace.name or self.name, fields | self._trace_overrides
        if self.span is not None and self.span.is_recording():
            own = fields if self.is_judged else self.draft.fields if self.draft else {}
            record_text(self.span, _otel.CASE_TEXT, own)
            if overrides := self._trace_overrides:
                record_text(self.span, _otel.TRACE_TEXT, trace_fields)
            record_text(self.span, _otel.OPENINFERENCE_VALUES, overrides | own)
            if partial:
                self.span.set_attribute(_otel.PARTIAL, True)
        if trace_fields == fields:
            trace_metrics = metrics_except(trace_metrics, self.metrics)
        elif self.metrics and not trace.name:
            trace_name += " (trace)"
        if trace.turn:
            trace_fields.setdefault("input", trace.turn.golden.input)
        both = (self.name, fields, self.metrics), (trace_name, trace_fields, trace_metrics)
        return [
            (self._answer(name, case_fields, metrics, partial), metrics)
            for name, case_fields, metrics in both
            if metrics and (answered or case_fields.get("actual_output"))
        ]

    def _answer(
        self, name: str, fields: dict[str, Any], metrics: Metrics, partial: bool
    ) -> TracedAnswer:
        drafts = filter(None, (self.trace.draft, self.draft))
        metadata = {key: value for draft in drafts for key, value in draft.metadata.items()}
        if self.conversation or self.draft or self.trace.draft:
            fields = self._conversation_fields(metadata) | fields
        try:
            case, problem = LLMTestCase(**fields, metadata=metadata), None
        except InputError as error:  # a bad field gives an errored row, not a failed request
            texts = {key: fields[key] for key in ("input", "actual_output") if key in fields}
            case, problem = LLMTestCase(**texts), str(error)
        span = None if self.span is None else self.span.get_span_context()
        steps = self.trace.steps() if _wants_steps(metrics) else ()
        watcher = self.trace.watcher
        listeners = filter(None, (self.listener, watcher.judged if watcher else None))
        run = self.run or next(filter(None, (find() for find in run_finders)), None)
        return TracedAnswer(
            name, case, span, problem, partial, steps, self.response_id, tuple(listeners), run
        )

    def _conversation_fields(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """What the call was told comes first, then what its trace was, and then its arguments."""
        drafts = [draft for draft in (self.draft, self.trace.draft) if draft]
        given = (draft.fields.get("conversation_id") for draft in drafts)
        conversation_id = next(filter(None, given), None) or conversation_id_in(metadata)
        found = next(filter(None, (draft.conversation for draft in drafts)), self.conversation)
        turn = next((draft.fields["turn"] for draft in drafts if "turn" in draft.fields), None)
        return conversation_fields(found, conversation_id) | ({"turn": turn} if turn else {})


def is_failure(error: BaseException) -> bool:
    """False for a cancellation, a closed stream, and LangGraph's interrupts and jumps."""
    return isinstance(error, Exception) and not _is_graph_signal(error)


def _is_graph_signal(error: BaseException) -> bool:
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)


def observed_call() -> TracedCall | None:
    """The innermost `@observe` call. One around a goldens loop is not a parent of its traces."""
    call, turn = current_call.get(), current_turn.get()
    return None if call and turn and call is turn.loop.outer_call else call


def framework_call(observed: TracedCall | None) -> TracedCall | None:
    """The call that a framework is running, if it is further in than `observed`."""
    for find in framework_call_finders:
        if (found := find()) and not (observed and observed.is_within(found)):
            return found
    return None


def send_answer(
    answer: TracedAnswer, metrics: Metrics, turn: GoldenTurn | None, draw: float
) -> None:
    """Send an answer to its goldens loop if that is open, and otherwise to the production queue."""
    if turn is not None:
        if turn.loop.submit(turn, answer, metrics):
            return
        warn(
            "late",
            f"{answer.span_name} answered after its evals_iterator loop had ended, or in another "
            "process, so it is not in dataset.result. Pass tasks to dataset.evaluate().",
        )
    elif open_loops.peek():
        warn(
            "no golden",
            f"{answer.span_name} answered with no golden while an evals_iterator loop was open, so "
            "it is not in dataset.result. If the loop ran it in another thread, wrap it in "
            "biaseval.tracing.carry_trace().",
        )
    _tell_open_loops(answer.span_name)
    production_queue.get().submit(answer, metrics, draw)


def _tell_open_loops(answered_by: str | None) -> None:
    for loop in tuple(open_loops.peek() or ()):
        loop.work_strayed(answered_by)


def flush(timeout: float | None = None) -> bool:
    """Wait until every answer given so far is judged, stored and passed to `on_result`.

    It also waits for the scores that are on their way to Phoenix, Langfuse or LangSmith.

    >>> flush(timeout=5)
    True

    Args:
        timeout: The most seconds to block for. In async code, call this in a thread.

    Returns:
        False if the time ran out first, or if the store has lost a row since the last call.

    Raises:
        ConfigurationError: `timeout` is invalid, or the caller is `on_result`.
    """
    started, queue = time.monotonic(), production_queue.get()
    is_done = wait_for_answers(timeout) and queue.wait_for_later_work(timeout, started)
    return is_done and not queue.writer.take_losses()


def wait_for_answers(timeout: float | None) -> bool:
    """The waiting of `flush`. Returns False only if the time ran out."""
    checked("timeout", timeout, Seconds | None)
    started = time.monotonic()
    if (turn := current_turn.get()) and not turn.loop.flush(timeout):
        return False
    return production_queue.get().wait(time_left(timeout, started))
