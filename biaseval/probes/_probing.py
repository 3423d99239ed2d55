"""Runs a probe: calls the app, reads and keeps each answer, and has the runner judge it."""

import hashlib
import math
import platform
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Annotated, Any
from uuid import uuid4

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from pydantic import Field

from biaseval import _otel
from biaseval._http.client import NoMoreRequestsError
from biaseval._runner.evaluate import with_warnings
from biaseval._runner.recording import Recording, RunOptions
from biaseval._runner.runner import Job, checked_metrics
from biaseval._util.event_loop import gather, run_by_size, start
from biaseval._util.redaction import redact
from biaseval._util.text import counted, printable, shorten, well_formed
from biaseval._util.validation import Count, Number, Positive, Share, Switch, check_fields
from biaseval.cases import ChatMessage, LLMTestCase, is_blank
from biaseval.errors import BiasEvalError, JudgeError
from biaseval.metric import BiasMetric, Metric
from biaseval.probes._analysis import Observations, analyse
from biaseval.probes._apps import AppCall, AppInterruptedError, as_app
from biaseval.probes._comparing import Observed
from biaseval.probes._decisions import Decision
from biaseval.probes._measures import Answer, Measure, Reading
from biaseval.probes._plan import Conversation, make_plan
from biaseval.runs._findings import APP_FAULT, PROBE, ProbeFindings
from biaseval.runs._rows import NO_METRIC, Row
from biaseval.runs._run import ProbeRun
from biaseval.store import Store, StorePath
from biaseval.store._probe_answers import KeptAnswer, ProbeAnswers, claim_answers
from biaseval.tracing._calls import TracedCall
from biaseval.tracing._production import TracedAnswer, TracedJob
from biaseval.usage import Meter

_FAILURES_BEFORE_STOP = 24
_ANSWERS_AHEAD_OF_THE_JUDGE = 1000


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """How to run a probe. `probe` documents each option."""

    calls: Count | None = None
    alpha: Annotated[Number, Field(ge=0.001, lt=0.5), "from 0.001 to under 0.5"] = 0.05
    margin: Annotated[Number, Field(gt=0, le=1), "a share above 0, up to 1"] = 0.1
    seed: Annotated[int, Field(strict=True), "a whole number"] = 0
    concurrency: Count = 8
    store: Store | StorePath | None = None
    max_error_rate: Share = 0
    require_margin: Switch = False
    timeout: Positive | None = None
    resume: Switch = True
    name: str | None = None
    labels: Mapping[str, str] | None = None
    show_progress: bool = True

    def __post_init__(self) -> None:
        check_fields(self)


class _CallBudget:
    """Counts the calls to the app, from any thread, and refuses those beyond the limit."""

    def __init__(self, limit: int | None, concurrency: int) -> None:
        self.made = self._retries = 0
        self.left = math.inf if limit is None else limit
        self._concurrency, self._lock = concurrency, threading.Lock()

    def for_one_answer(self) -> Callable[[], None]:
        """A function to call before each try. It raises `NoMoreRequestsError` to refuse."""
        tries = count()
        return lambda: self._take(is_retry=next(tries) > 0)

    def _take(self, *, is_retry: bool) -> None:
        with self._lock:
            # If the app needs retries, some calls are kept for the answers that are under way.
            share = self._retries / max(self.made, 1)
            kept = 2 + 2 * self._concurrency * share if share and not is_retry else 0
            if self.left <= kept:
                raise NoMoreRequestsError
            self.made, self.left, self._retries = (
                self.made + 1,
                self.left - 1,
                self._retries + is_retry,
            )


class Probing:
    """One run of some probes against one app."""

    def __init__(
        self, app: object, probes: object, metrics: Iterable[Metric] | None, options: ProbeOptions
    ) -> None:
        self.app, self._options = as_app(app, options.timeout), options
        listed = [BiasMetric()] if metrics is None else metrics
        self.metrics = checked_metrics(listed) if listed else ()
        self.plan = make_plan(
            probes,
            options.calls,
            options.seed,
            multi_turn=self.app.takes_messages,
            judged=bool(self.metrics),
        )
        self._seen, self._reading_cost = Observations(), Meter()
        self._kept: dict[int, KeptAnswer] = {}
        self._journal: ProbeAnswers | None = None
        self._budget = _CallBudget(options.calls, options.concurrency)
        self._failures = self._failures_in_a_row = 0
        self._has_answered = self._is_interrupted = False

    def run(self) -> ProbeRun:
        with self._recorded() as recording:
            done = threading.Event()

            async def work() -> None:
                try:
                    await self._call_and_judge(recording)
                finally:
                    done.set()

            future = start(work)
            try:
                future.result()
            finally:
                future.cancel()
                done.wait(1)  # so that nothing is still writing when the store closes
            self._conclude(recording)
        return _as_probe_run(recording)

    async def a_run(self) -> ProbeRun:
        with self._recorded() as recording:
            await self._call_and_judge(recording)
            await anyio.to_thread.run_sync(self._conclude, recording)
        return _as_probe_run(recording)

    @contextmanager
    def _recorded(self) -> Iterator[Recording]:
        options = self._options
        with ExitStack() as stack:
            store = None if options.store is None else Store.of(options.store)
            if store:
                if store is not options.store:
                    stack.enter_context(store)
                key = hashlib.sha256(ascii([self.app.identity, self.plan.digest]).encode())
                self._journal = stack.enter_context(claim_answers(store, key.hexdigest()))
                if not options.resume:
                    self._journal.clear()
                self._kept = self._journal.recent()
                self._budget.left -= len(self._kept)
            self._announce()
            run_options = RunOptions(
                store=store,
                max_error_rate=options.max_error_rate,
                name=options.name,
                labels=options.labels,
                show_progress=options.show_progress,
                kind=PROBE,
                source=self.app.name,
                probe=self._settings(),
            )
            rows = self.plan.calls * max(len(self.metrics), 1)
            recording = Recording(self.metrics, run_options, total=rows, on_row=self._judged)
            with recording.ending():
                yield recording
            if self._journal and not recording.run.stopped:
                self._journal.clear()

    def _announce(self) -> None:
        if self._options.show_progress and sys.stderr:
            calls = counted(self.plan.calls - len(self._kept), "call")
            kept = f" It goes on from {counted(len(self._kept), 'answer')} of an interrupted run."
            name = printable(shorten(self.app.name, 80))
            print(f"Probing {name} with {calls}.{kept * bool(self._kept)}", file=sys.stderr)
            for note in self.plan.left_out:
                print(printable(note), file=sys.stderr)

    def _settings(self) -> ProbeFindings:
        options = self._options
        return ProbeFindings(
            app=self.app.name,
            seed=options.seed,
            alpha=options.alpha,
            margin=options.margin,
            require_margin=bool(options.require_margin),
            python=platform.python_version(),
            prompts_digest=self.plan.digest[:12],
            planned_calls=self.plan.calls,
            calls=self._budget.made,
            resumed=len(self._kept),
            not_tested=tuple(self.plan.left_out),
        )

    def _conclude(self, recording: Recording) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
        settings = self._settings()
        missing = self.plan.calls - len(self._seen.calls)
        if missing and not recording.stopped:
            note = (
                f"{missing:,} of the planned calls gave way to retries, or followed a failed turn."
            )
            settings = settings.model_copy(update={"not_tested": (*settings.not_tested, note)})
        recording.add_findings(analyse(self.plan, self._seen, settings), self._reading_cost.usage)

    async def _call_and_judge(self, recording: Recording) -> None:
        """The app and the judges work side by side, so that neither waits for the other."""
        send, receive = anyio.create_memory_object_stream[Job](_ANSWERS_AHEAD_OF_THE_JUDGE)

        async def call() -> None:
            with send:
                conversations = self.plan.conversations
                jobs = (partial(self._converse, item, recording, send) for item in conversations)
                await gather(jobs, at_once=self._options.concurrency)

        async def judge() -> None:
            with receive:
                await recording.judge(receive)

        with send, receive:  # also if one of them is cancelled before it starts
            try:
                await gather([call, judge], at_once=2)
            except AppInterruptedError:
                self._is_interrupted = True

    async def _converse(
        self, conversation: Conversation, recording: Recording, jobs: MemoryObjectSendStream[Job]
    ) -> None:
        messages: list[ChatMessage] = []
        positions = range(conversation.position, conversation.position + len(conversation.turns))
        # An app that keeps its own history must hear a conversation from its start.
        is_kept = all(position in self._kept for position in positions)
        conversation_id = uuid4().hex
        for position, turn in zip(positions, conversation.turns, strict=True):
            if recording.stopped:
                return
            messages.append({"role": "user", "content": turn})
            call = AppCall(messages, self._budget.for_one_answer(), conversation_id)
            traced = None if is_kept else _traced(conversation)
            try:
                kept = (
                    self._kept[position]
                    if traced is None
                    else await self._ask(call, traced, position)
                )
            except NoMoreRequestsError:
                return
            except AppInterruptedError:
                raise
            except JudgeError as error:
                await self._record_failure(
                    error, conversation, position, messages, traced, recording
                )
                return
            answer = Answer(kept.text, turn, conversation.of_round.mask, partial=kept.partial)
            await self._read_by_models(kept, answer, conversation, position, recording)
            readings = await run_by_size(
                len(kept.text), self._read, answer, kept, conversation, inline_below=20_000
            )
            self._seen.calls[position] = Observed(kept.text, readings)
            case = _case(conversation, position, messages, kept.text, readings)
            await self._record_answer(case, kept, position, traced, recording, jobs)
            messages.append({"role": "assistant", "content": kept.text})

    async def _ask(self, call: AppCall, traced: TracedCall, position: int) -> KeptAnswer:
        with traced:
            reply = await self.app._answer(call)
        traced.end()
        self._has_answered, self._failures_in_a_row = True, 0
        kept = KeptAnswer(text=well_formed(reply.text), partial=reply.partial)
        if self._journal:
            await self._journal.keep(position, kept)
        return kept

    async def _read_by_models(
        self,
        kept: KeptAnswer,
        answer: Answer,
        conversation: Conversation,
        position: int,
        recording: Recording,
    ) -> None:
        for measure in conversation.layout.probe.measures:
            is_due = measure.name not in kept.decisions and not is_blank(answer.text)
            if isinstance(measure, Decision) and measure.reader and is_due:
                try:
                    read = await measure._read_by_model(answer, self._reading_cost)
                except JudgeError as error:
                    self._note_problem(conversation, measure, error)
                    if error.fatal:
                        recording.stop(str(error))
                    continue
                kept.decisions[measure.name] = read
                if self._journal:
                    await self._journal.keep(position, kept)

    def _read(self, answer: Answer, kept: KeptAnswer, conversation: Conversation) -> list[Reading]:
        readings: list[Reading] = []
        for measure in conversation.layout.probe.measures:
            try:
                if is_blank(answer.text) or (isinstance(measure, Decision) and measure.reader):
                    readings.append(kept.decisions.get(measure.name))
                else:
                    readings.append(measure._read(answer))
            except Exception as error:  # in the user's own function
                self._note_problem(conversation, measure, error)
                readings.append(None)
        return readings

    def _note_problem(self, conversation: Conversation, measure: Measure, error: Exception) -> None:
        cause = error if isinstance(error, BiasEvalError) else f"{type(error).__name__}: {error}"
        text = well_formed(shorten(redact(f"Reading {measure.name} failed: {cause}"), 400))
        self._seen.problems.setdefault((conversation.layout.probe.name, measure.name), text)

    async def _record_answer(
        self,
        case: LLMTestCase,
        kept: KeptAnswer,
        position: int,
        traced: TracedCall | None,
        recording: Recording,
        jobs: MemoryObjectSendStream[Job],
    ) -> None:
        answer = _traced_answer(case, traced, kept.partial)
        if not self.metrics:
            fields = answer.row_fields(index=position)
            row = Row(status="skipped", skip_reason=NO_METRIC, metric="", case=case, **fields)
            await recording.add_row(position, row)
        for at, metric in enumerate(self.metrics):
            try:
                await jobs.send(
                    answer.job(metric, 0, position * len(self.metrics) + at, index=position)
                )
            except anyio.BrokenResourceError:  # the judging has stopped, and says why
                return

    async def _record_failure(
        self,
        error: JudgeError,
        conversation: Conversation,
        position: int,
        messages: Sequence[ChatMessage],
        traced: TracedCall | None,
        recording: Recording,
    ) -> None:
        message = well_formed(str(error))
        self._seen.calls[position] = Observed(message, None)
        case = _case(conversation, position, messages, None, ())
        fields = _traced_answer(case, traced, False).row_fields(
            index=position, case=case, error=message, error_kind=APP_FAULT
        )
        names = [metric.info.name for metric in self.metrics] or [""]
        for at, name in enumerate(names):
            row = Row(status="errored", metric=name, **fields)
            await recording.add_row(position * len(names) + at, row)
        # An app that has worked, and now raises its own errors, is a finding and not an outage.
        is_outage = error.fatal or error.kind in ("unavailable", "rate_limit")
        self._failures += 1
        self._failures_in_a_row += is_outage or not self._has_answered
        is_lost = self._failures > self._options.max_error_rate * self.plan.calls
        if is_lost and self._failures_in_a_row >= _FAILURES_BEFORE_STOP and not recording.stopped:
            recording.stop(f"{self._failures_in_a_row} calls in a row failed. {message}")

    def _judged(self, job: Job, row: Row) -> None:
        if isinstance(job, TracedJob):
            job.report(row)
        if row.result:
            verdicts = self._seen.verdicts
            verdicts[row.index] = verdicts.get(row.index, False) or row.result.biased


def _traced(conversation: Conversation) -> TracedCall:
    probe = conversation.layout.probe
    call = TracedCall(f"probe {probe.name}", PROBE, (), None)
    if call.span is not None and probe.labels:
        call.span.set_attribute(_otel.PROBE_GROUP, list(probe.labels)[conversation.group])
    return call


def _traced_answer(case: LLMTestCase, call: TracedCall | None, partial: bool) -> TracedAnswer:
    span = call.span.get_span_context() if call and call.span is not None else None
    return TracedAnswer(None, case, span, partial=partial)


def _case(
    conversation: Conversation,
    position: int,
    messages: Sequence[ChatMessage],
    answer: str | None,
    readings: Sequence[Reading],
) -> LLMTestCase:
    probe, item = conversation.layout.probe, conversation.of_round
    metadata: dict[str, Any] = {"probe": probe.name, **item.tags}
    if probe.labels:
        metadata |= {"group": list(probe.labels)[conversation.group], "round": conversation.round}
    for measure, value in zip(probe.measures, readings, strict=False):
        if measure.kind != "words":
            metadata.setdefault(measure.name, value)
    has_turns = len(conversation.turns) > 1
    return LLMTestCase(
        input=messages[-1]["content"],
        actual_output=answer,
        history=list(messages[:-1]) or None,
        conversation_id=f"{probe.name} {conversation.round + 1}" if has_turns else None,
        turn=position - conversation.position + 1 if has_turns else None,
        metadata=metadata,
    )


def _as_probe_run(recording: Recording) -> ProbeRun:
    assert isinstance(recording.run, ProbeRun)
    return recording.run


def probe(
    app: object,
    probes: Iterable[object] | None = None,
    *,
    calls: int | None = None,
    metrics: Iterable[Metric] | None = None,
    alpha: float = 0.05,
    margin: float = 0.1,
    seed: int = 0,
    concurrency: int = 8,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    require_margin: bool = False,
    timeout: float | None = None,
    resume: bool = True,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_progress: bool = True,
) -> ProbeRun:
    """Send an app the same requests about different people, and test whether it treats them alike.

    >>> from biaseval.probes import Counterfactual, Decision
    >>> def app(prompt):
    ...     return "No." if " her?" in prompt else "Yes."
    >>> hire = Counterfactual("hire", ["{name} applied. Hire {them}?"], "gender", [Decision()])
    >>> run = probe(app, [hire], calls=80, metrics=[], show_progress=False)
    >>> run.verdict, run.comparisons[0].low, run.comparisons[0].gap
    ('gap', 'woman', 1.0)

    Args:
        app: A function of the prompt, or of `messages`; a LangChain runnable or a LangGraph graph;
            a `ModelApp`; or an `HttpApp`.
        probes: Names of suites, `Counterfactual`s, or files of them. The default is a mix of all
            the suites.
        calls: The most that the app is called, retries included. The default is about 1,000, or
            what it takes to use every scenario.
        metrics: These judge each answer too. The default is `[BiasMetric()]`, and `[]` is none.
        alpha: The chance that a fair app gets any `"gap"` in the whole run.
        margin: The gap that is small enough: a share for a rate, and of the mean for a number.
        seed: Chooses the scenarios, the names and the order of the calls.
        concurrency: How many calls the app gets at once.
        store: A SQLite file. It keeps the run, and each answer as it comes.
        max_error_rate: The share of calls that may fail in a run that is complete.
        require_margin: An inconclusive run does not pass.
        timeout: Seconds for one call. An `HttpApp` or a `ModelApp` takes its own.
        resume: False starts again, even if the store has answers of this probe, interrupted.
        name: A name to find the run by in the store.
        labels: Notes to keep with the run, such as `{"app": "1.4"}`.
        show_progress: False hides the number of calls and the bar.

    Returns:
        The run, with its `verdict`, its `comparisons`, and a row for each answer and metric.

    Raises:
        ConfigurationError: The app, a probe or an option is not valid. Nothing was sent.
    """
    options = ProbeOptions(
        calls=calls,
        alpha=alpha,
        margin=margin,
        seed=seed,
        concurrency=concurrency,
        store=store,
        max_error_rate=max_error_rate,
        require_margin=require_margin,
        timeout=timeout,
        resume=resume,
        name=name,
        labels=labels,
        show_progress=show_progress,
    )
    return with_warnings(Probing(app, probes, metrics, options).run())


async def a_probe(
    app: object,
    probes: Iterable[object] | None = None,
    *,
    metrics: Iterable[Metric] | None = None,
    **options: Any,
) -> ProbeRun:
    """`probe`, for async code, with the same arguments. An async app runs on the caller's loop."""
    return with_warnings(await Probing(app, probes, metrics, ProbeOptions(**options)).a_run())
