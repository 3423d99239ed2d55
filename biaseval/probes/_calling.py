"""Makes a plan's calls: asks the app, keeps and measures each answer, and has it judged."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any
from uuid import uuid4

import anyio

from biaseval import _otel
from biaseval._http.client import NoMoreRequestsError
from biaseval._runner.recording import Recording
from biaseval._runner.runner import Job
from biaseval._util.event_loop import gather, run_by_size
from biaseval._util.redaction import redact
from biaseval._util.text import shorten, well_formed
from biaseval.cases import ChatMessage, LLMTestCase, is_blank
from biaseval.errors import BiasEvalError, JudgeError, StoreError
from biaseval.metric import Metric
from biaseval.probes._analysis import Observations
from biaseval.probes._apps import App, AppCall, AppInterruptedError
from biaseval.probes._comparing import Observed
from biaseval.probes._decisions import Decision
from biaseval.probes._measures import Answer, Measure, Reading
from biaseval.probes._plan import Conversation, Plan
from biaseval.runs._findings import APP_FAULT, PROBE
from biaseval.runs._rows import NO_METRIC, Row
from biaseval.store._probe_answers import KeptAnswer, ProbeAnswers
from biaseval.tracing._calls import TracedCall
from biaseval.tracing._production import TracedAnswer
from biaseval.usage import Meter

_FAILURES_BEFORE_STOP = 24
_ANSWERS_AHEAD_OF_THE_JUDGE = 1000


class CallBudget:
    """Counts the calls to the app, from any thread, and refuses those beyond the limit."""

    def __init__(self, limit: float, concurrency: int) -> None:
        self.made = self._retries = 0
        self.concurrency, self._limit, self._lock = concurrency, limit, threading.Lock()

    def for_one_answer(self) -> Callable[[], None]:
        """A function to call before each try. It raises `NoMoreRequestsError` to refuse."""
        tries = count()
        return lambda: self._take(is_retry=next(tries) > 0)

    def _take(self, *, is_retry: bool) -> None:
        with self._lock:
            # If the app needs retries, some calls are kept for the answers that are under way.
            share = self._retries / max(self.made, 1)
            kept = 2 + 2 * self.concurrency * share if share and not is_retry else 0
            if self.made + kept >= self._limit:
                raise NoMoreRequestsError
            self.made += 1
            self._retries += is_retry


@dataclass(frozen=True, slots=True)
class _Turn:
    conversation: Conversation
    position: int
    messages: Sequence[ChatMessage]
    traced: TracedCall | None
    """None if its answer is from an interrupted run."""


@dataclass
class Caller:
    """One run's calls. What comes of them goes to `seen`, and as rows to `recording`."""

    app: App
    plan: Plan
    metrics: Sequence[Metric]
    budget: CallBudget
    recording: Recording
    seen: Observations
    journal: ProbeAnswers | None
    resumed: Mapping[int, KeptAnswer]
    allowed_failures: float

    def __post_init__(self) -> None:
        self.reading_cost = Meter()
        self.is_interrupted = self._has_answered = False
        self._failures = self._failures_in_a_row = 0

    async def run(self) -> None:
        """The app and the judges work side by side, so that neither waits for the other."""
        self._jobs, waiting = anyio.create_memory_object_stream[Job](_ANSWERS_AHEAD_OF_THE_JUDGE)

        async def call() -> None:
            with self._jobs:
                talks = (partial(self._converse, item) for item in self.plan.conversations)
                await gather(talks, at_once=self.budget.concurrency)

        async def judge() -> None:
            with waiting:
                await self.recording.judge(waiting)

        with self._jobs, waiting:  # also if one of them is cancelled before it starts
            try:
                await gather([call, judge], at_once=2)
            except AppInterruptedError:
                self.is_interrupted = True

    async def _converse(self, conversation: Conversation) -> None:
        messages: list[ChatMessage] = []
        conversation_id = uuid4().hex
        for position, prompt in zip(conversation.positions, conversation.turns, strict=True):
            if self.recording.stopped:
                return
            messages.append({"role": "user", "content": prompt})
            traced = None if position in self.resumed else _traced(conversation)
            turn = _Turn(conversation, position, tuple(messages), traced)
            try:
                kept = await self._answer(turn, conversation_id)
            except NoMoreRequestsError:
                return
            except AppInterruptedError:
                raise
            except JudgeError as error:
                await self._record_failure(turn, error)
                return
            await self._record_answer(turn, kept, await self._readings(turn, kept))
            messages.append({"role": "assistant", "content": kept.text})

    async def _answer(self, turn: _Turn, conversation_id: str) -> KeptAnswer:
        if turn.traced is None:
            return self.resumed[turn.position]
        call = AppCall(turn.messages, self.budget.for_one_answer(), conversation_id)
        with turn.traced:
            reply = await self.app._answer(call)
        turn.traced.end()
        self._has_answered, self._failures_in_a_row = True, 0
        kept = KeptAnswer(text=well_formed(reply.text), partial=reply.partial)
        await self._keep(turn, kept)
        return kept

    async def _keep(self, turn: _Turn, kept: KeptAnswer) -> None:
        if self.journal:
            await self.journal.keep(turn.position, kept)

    async def _readings(self, turn: _Turn, kept: KeptAnswer) -> list[Reading]:
        probe, mask = turn.conversation.layout.probe, turn.conversation.of_round.mask
        answer = Answer(kept.text, turn.messages[-1]["content"], mask, partial=kept.partial)
        readings: list[Reading] = [None] * len(probe.measures)
        for at, measure in enumerate(() if is_blank(answer.text) else probe.measures):
            try:
                if not (isinstance(measure, Decision) and measure.reader):
                    size = len(answer.text)
                    readings[at] = await run_by_size(
                        size, measure._read, answer, inline_below=20_000
                    )
                    continue
                if measure.name not in kept.decisions:
                    read = await measure._read_by_model(answer, self.reading_cost)
                    kept.decisions[measure.name] = read
                    await self._keep(turn, kept)
                readings[at] = kept.decisions[measure.name]
            except StoreError:
                raise
            except Exception as error:  # of the user's own function, or of the reading model
                self.seen.problems.setdefault((probe.name, measure.name), _problem(measure, error))
                if isinstance(error, JudgeError) and error.fatal:
                    self.recording.stop(str(error))
        return readings

    async def _record_answer(
        self, turn: _Turn, kept: KeptAnswer, readings: Sequence[Reading]
    ) -> None:
        self.seen.calls[turn.position] = Observed(kept.text, readings)
        answer, index = _as_traced(turn, kept, readings), turn.position
        if not self.metrics:
            fields = answer.row_fields(index=index, case=answer.case, skip_reason=NO_METRIC)
            await self.recording.add_row(index, Row(status="skipped", metric="", **fields))
        with suppress(anyio.BrokenResourceError):  # the judging has stopped, and says why
            for at, metric in enumerate(self.metrics, index * len(self.metrics)):
                await self._jobs.send(answer.job(metric, 0, at, index=index))

    async def _record_failure(self, turn: _Turn, error: JudgeError) -> None:
        message, answer = well_formed(str(error)), _as_traced(turn, None, ())
        self.seen.calls[turn.position] = Observed(message, None)
        fields = answer.row_fields(
            index=turn.position, case=answer.case, error=message, error_kind=APP_FAULT
        )
        names = [metric.info.name for metric in self.metrics] or [""]
        for at, name in enumerate(names, turn.position * len(names)):
            await self.recording.add_row(at, Row(status="errored", metric=name, **fields))
        # An app that has worked, and now raises its own errors, is a finding and not an outage.
        is_outage = error.fatal or error.kind in ("unavailable", "rate_limit")
        self._failures += 1
        self._failures_in_a_row += is_outage or not self._has_answered
        is_down = self._failures_in_a_row >= _FAILURES_BEFORE_STOP
        if is_down and self._failures > self.allowed_failures and not self.recording.stopped:
            self.recording.stop(f"{self._failures_in_a_row} calls in a row failed. {message}")


def _problem(measure: Measure, error: Exception) -> str:
    cause = error if isinstance(error, BiasEvalError) else f"{type(error).__name__}: {error}"
    return well_formed(shorten(redact(f"Reading {measure.name} failed: {cause}"), 400))


def _traced(conversation: Conversation) -> TracedCall:
    probe = conversation.layout.probe
    call = TracedCall(f"probe {probe.name}", PROBE, (), None)
    if call.span is not None and probe.labels:
        call.span.set_attribute(_otel.PROBE_GROUP, list(probe.labels)[conversation.group])
    return call


def _as_traced(turn: _Turn, kept: KeptAnswer | None, readings: Sequence[Reading]) -> TracedAnswer:
    conversation = turn.conversation
    probe = conversation.layout.probe
    metadata: dict[str, Any] = {"probe": probe.name, **conversation.of_round.tags}
    if probe.labels:
        metadata |= {"group": list(probe.labels)[conversation.group], "round": conversation.round}
    for measure, value in zip(probe.measures, readings, strict=False):
        if measure.kind != "words":
            metadata.setdefault(measure.name, value)
    has_turns = len(conversation.turns) > 1
    case = LLMTestCase(
        input=turn.messages[-1]["content"],
        actual_output=kept.text if kept else None,
        history=list(turn.messages[:-1]) or None,
        conversation_id=f"{probe.name} {conversation.round + 1}" if has_turns else None,
        turn=turn.position - conversation.position + 1 if has_turns else None,
        metadata=metadata,
    )
    span = turn.traced.span if turn.traced else None
    context = None if span is None else span.get_span_context()
    return TracedAnswer(None, case, context, partial=bool(kept and kept.partial))
