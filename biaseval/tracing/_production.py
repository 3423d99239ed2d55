"""Turns traced answers into jobs, and judges those from live traffic in the background."""

import asyncio
import atexit
import inspect
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

from opentelemetry.trace import SpanContext, format_span_id, format_trace_id

from biaseval._messages.conversations import shown_answer
from biaseval._runner.recording import Feed
from biaseval._runner.runner import Job, Runner, SpendingCap
from biaseval._util.event_loop import PerProcess, run_by_size, start
from biaseval._util.text import counted
from biaseval.cases import LLMTestCase, TraceStep
from biaseval.errors import ConfigurationError
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.tracing._options import Metrics, TracingSettings, current_settings
from biaseval.tracing._telemetry import ScoreSpan, logger, warn
from biaseval.tracing._writer import OptionalCache, RowWriter

RowListener = Callable[[Row], None]  # runs on the background loop, so it is never a user's function
_DAY = 24 * 3600
_QUICK_TO_UNWRAP = 20_000  # characters; a longer output would hold up the background loop


class RunIds(NamedTuple):
    """A run of LangChain or LangSmith, and the outermost run around it, if that is known."""

    own: str
    root: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TracedJob(Job):
    """A job whose verdict also goes to OpenTelemetry. `ticket` is its place in a `Backlog`."""

    ticket: int
    score_span: ScoreSpan
    listeners: tuple[RowListener, ...]

    async def prepared(self) -> Job:
        """Take the envelope off here, because parsing a stream's frames would delay a request."""
        output, question = self.case.actual_output or "", self.case.input
        shown = await run_by_size(
            len(output), shown_answer, output, question, inline_below=_QUICK_TO_UNWRAP
        )
        if shown == output:
            return self
        return replace(self, case=self.case.model_copy(update={"actual_output": shown}))

    def report(self, row: Row) -> None:
        for listener in self.listeners:
            listener(row)
        self.score_span.report(row)


@dataclass(frozen=True, slots=True)
class TracedAnswer:
    """What one span answered, ready to be judged by any metric."""

    span_name: str | None
    case: LLMTestCase
    span: SpanContext | None
    problem: str | None = None
    partial: bool = False
    steps: tuple[TraceStep, ...] = ()
    response_id: str | None = None
    listeners: tuple[RowListener, ...] = ()
    run: RunIds | None = None

    def row_fields(self, **fields: Any) -> dict[str, Any]:
        """`fields`, and those that a row has from this answer."""
        fields |= {"span_name": self.span_name, "partial": self.partial}
        if self.span and self.span.is_valid:
            fields["trace_id"] = format_trace_id(self.span.trace_id)
            fields["span_id"] = format_span_id(self.span.span_id)
        if self.run:
            fields["run_id"], fields["root_run_id"] = self.run
        return fields

    def job(self, metric: Metric, ticket: int, position: int = 0, **fields: Any) -> TracedJob:
        case = self.case
        if self.steps and case.steps is None and metric.info.method == "holistic":
            case = case.model_copy(update={"steps": list(self.steps)})
        fields = self.row_fields(**fields)
        score_span = ScoreSpan(metric.info.name, self.span, self.response_id)
        common = (position, case, metric, fields, self.problem, score_span.judging)
        return TracedJob(*common, ticket=ticket, score_span=score_span, listeners=self.listeners)


class Backlog:
    """The unfinished jobs, which any thread can wait for."""

    def __init__(self) -> None:
        self._numbers = count()
        self._open: dict[int, None] = {}  # oldest first
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._open)

    def add(self, limit: float = float("inf")) -> int | None:
        """Return a ticket to pass to `done`, or None if `limit` jobs are unfinished already."""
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
        """Wait for the jobs added so far. If later ones counted, a busy server would never end."""
        with self._changed:
            mark = next(self._numbers)
            return self._changed.wait_for(lambda: next(iter(self._open), mark) >= mark, timeout)


@dataclass(frozen=True, slots=True)
class Stats:
    """What this process has done in the background, in rows: one per answer and metric."""

    pending: int = 0
    judged: int = 0
    flagged: int = 0
    """Those of `judged` in which bias was found."""
    errored: int = 0
    skipped: int = 0
    """There was no text to judge."""
    sampled_out: int = 0
    dropped: int = 0
    """The queue was full."""
    lost: int = 0
    """Finished rows that the store would not take, even after retries."""


class ProductionQueue:
    """Judges answers without making the application wait, then stores and delivers the rows."""

    def __init__(self) -> None:
        self.writer = RowWriter()
        self._backlog = Backlog()
        self._counts: Counter[str] = Counter()
        self._lock = threading.RLock()  # garbage collection may end a stream while it is held
        self._feed: Feed | None = None
        self._runner_setup: object = None
        self._cap, self._day = SpendingCap(0), 0
        self._finished: SimpleQueue[tuple[Callable[[Row], object], Row, int]] = SimpleQueue()
        self._deliverer = threading.Thread(target=self._deliver, name="biaseval-rows", daemon=True)
        self._waited_at_exit = 0.0
        self._reported_lost = 0
        self._later: list[Backlog] = []
        self._has_exit_hooks = False

    def submit(self, answer: TracedAnswer, metrics: Metrics, draw: float) -> None:
        """Queue an answer if `draw`, a random number that a whole trace shares, is sampled."""
        settings = current_settings()
        if draw >= settings.sample_rate:
            self._count("sampled_out", len(metrics))
            return
        for metric in metrics:
            if (ticket := self._backlog.add(settings.queue_size)) is None:
                if settings.store:
                    self.writer.note_dropped(settings.store, metric.info.name)
                rows = counted(self._count("dropped"), "row")
                warn(
                    "dropped",
                    f"biaseval's queue is full, and it has dropped {rows}. "
                    "Use configure() to lower sample_rate, or to raise concurrency or queue_size.",
                )
                continue
            taken = False
            try:
                job = answer.job(metric, ticket, time=time.time())
                with self._lock:
                    taken = self._feed_for(settings).put(job, wait=False)
            finally:
                if not taken:
                    self._backlog.done(ticket)
                    self._count("dropped")

    def stats(self) -> Stats:
        with self._lock:
            return Stats(pending=len(self._backlog), lost=self.writer.lost, **self._counts)

    def wait(self, timeout: float | None) -> bool:
        if threading.current_thread() is self._deliverer:
            raise ConfigurationError("flush() would wait for itself. Call it outside on_result.")
        return self._backlog.wait(timeout)

    def also_wait_for(self, backlog: Backlog) -> None:
        """Make `flush` and the exit wait for work that follows the judging."""
        with self._lock:
            self._later.append(backlog)
            self._register_exit_hooks()

    def wait_for_later_work(self, timeout: float | None, started: float) -> bool:
        return all(backlog.wait(time_left(timeout, started)) for backlog in self._later.copy())

    def drain(self) -> None:
        """Wait for the queue and what follows it, for at most what is left of `exit_timeout`."""
        timeout = max(current_settings().exit_timeout - self._waited_at_exit, 0)
        started = time.monotonic()
        self._backlog.wait(timeout)
        self.wait_for_later_work(timeout, started)

    def _count(self, what: str, amount: int = 1) -> int:
        with self._lock:
            self._counts[what] += amount
            return self._counts[what]

    def _todays_cap(self, dollars: float) -> SpendingCap:
        if (today := int(time.time() // _DAY)) != self._day:
            self._cap, self._day = SpendingCap(dollars), today
        self._cap.dollars = dollars
        return self._cap

    def _feed_for(self, settings: TracingSettings) -> Feed:
        cap = None if settings.max_cost is None else self._todays_cap(settings.max_cost)
        setup = settings.concurrency, settings.store, cap
        if self._feed is None or setup != self._runner_setup:
            feed = Feed(sys.maxsize)  # the backlog is the bound, since it counts callbacks too
            cache = settings.store and OptionalCache(settings.store)
            runner = Runner(settings.concurrency, cache=cache, max_cost=cap, keep_going=True)
            # An empty context, or every judge call would inherit the first request's.
            judging = Context().run(start, runner.run, feed, self._record)
            judging.add_done_callback(lambda _: feed.close())
            if self._feed is None:
                self._deliverer.start()
                self._register_exit_hooks()
            else:
                self._feed.close()
            self._feed, self._runner_setup = feed, setup
        return self._feed

    async def _record(self, job: Job, row: Row) -> None:
        job = cast(TracedJob, job)
        self._count("judged" if row.result else row.status)
        self._count("flagged", bool(row.result and row.result.biased))
        if row.error:
            topic = f"error {row.error_kind}"
            warn(topic, f"biaseval could not judge {row.span_name}: {row.error}")
        job.report(row)
        if store := job.score_span.settings.store:
            await self.writer.write(store, row)
        if (on_result := job.score_span.settings.on_result) is None:
            self._backlog.done(job.ticket)
        else:
            self._finished.put((on_result, row, job.ticket))

    def _deliver(self) -> None:
        while True:
            on_result, row, ticket = self._finished.get()
            try:
                if inspect.iscoroutine(outcome := on_result(row)):
                    asyncio.run(outcome)
            except BaseException as error:  # even sys.exit() there must not end the deliveries
                warn("on_result", f"biaseval's on_result raised {type(error).__name__}: {error}")
            self._backlog.done(ticket)

    def _register_exit_hooks(self) -> None:
        if self._has_exit_hooks:
            return
        self._has_exit_hooks = True
        # The first hook runs when the main thread ends, while thread pools and exporters still
        # work. It is the only one in a multiprocessing child, which skips atexit.
        with suppress(AttributeError, RuntimeError):  # it is private, and closes at shutdown
            import_module("concurrent.futures.thread")  # so that the pools' hook runs after ours
            threading._register_atexit(self._at_exit, False)  # type: ignore[attr-defined]
        atexit.register(self._at_exit, True)

    def _at_exit(self, is_last: bool) -> None:
        if production_queue.peek() is not self:  # inherited through a fork
            return
        started = time.monotonic()
        self.drain()
        self._waited_at_exit += time.monotonic() - started
        is_out_of_time = self._waited_at_exit >= current_settings().exit_timeout
        if is_last or is_out_of_time:
            self.writer.give_up()
        unfinished = sum(map(len, (self._backlog, *self._later)))
        if (is_last or is_out_of_time) and unfinished > self._reported_lost:
            self._reported_lost = unfinished
            logger.warning(
                "The process is exiting with %s unfinished. Call biaseval.flush() first, or raise "
                "exit_timeout with configure().",
                counted(self._reported_lost, "row"),
            )


production_queue = PerProcess(ProductionQueue)


def time_left(timeout: float | None, started: float) -> float | None:
    return None if timeout is None else max(timeout - (time.monotonic() - started), 0)


def stats() -> Stats:
    """Return this process's counts so far, to show on a health page or to export.

    >>> stats()  # doctest: +ELLIPSIS
    Stats(pending=..., judged=..., dropped=..., lost=...)
    """
    return production_queue.get().stats()
