"""What it takes to go on judging after the main thread has ended."""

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
from dataclasses import dataclass
from importlib import import_module
from queue import SimpleQueue
from typing import cast

from biaseval._runner.recording import Feed
from biaseval._runner.runner import Job, Runner
from biaseval._util.event_loop import PerProcess, start
from biaseval._util.text import counted
from biaseval.errors import ConfigurationError
from biaseval.runs._rows import Row
from biaseval.tracing._answers import Answer, Backlog, SpanJob
from biaseval.tracing._drafts import Metrics
from biaseval.tracing._faults import Contained, logger, warn
from biaseval.tracing._options import current_options


def before_exit(drain: Callable[[bool], None]) -> None:
    """Call `drain(False)` when the main thread ends, and `drain(True)` when all others have.

    The first comes while thread pools and the application's exporters still work. It is the only
    one in a multiprocessing child, which skips atexit.
    """
    with suppress(AttributeError, RuntimeError):  # the hook is private, and closes at shutdown
        import_module("concurrent.futures.thread")  # hooks run last first, and its own ends pools
        threading._register_atexit(drain, False)  # type: ignore[attr-defined]
    atexit.register(drain, True)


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


class Background:
    def __init__(self) -> None:
        self._backlog = Backlog()
        self._counts: Counter[str] = Counter()
        self._lock = threading.RLock()  # the collector may end an abandoned stream at any point
        self._feed: Feed | None = None
        self._concurrency = 0
        self._finished: SimpleQueue[tuple[SpanJob, Row]] = SimpleQueue()
        self._caller = threading.Thread(target=self._call_back, name="biaseval-rows", daemon=True)
        self._waited_at_exit = 0.0
        self._reported_lost = 0

    def submit(self, answer: Answer, metrics: Metrics, draw: float) -> None:
        """`draw`, from 0 up to 1, is the same throughout a trace, so that it is sampled whole."""
        options = current_options()
        if draw >= options.sample_rate:
            self._count("sampled_out", len(metrics))
            return
        for metric in metrics:
            ticket = self._backlog.add(options.queue_size)
            if ticket is None:
                self._drop()
                continue
            taken = False
            try:
                job = answer.job(metric, ticket, time=time.time())
                with self._lock:
                    taken = self._feed_for(options.concurrency).put(job, wait=False)
            finally:
                if not taken:
                    self._backlog.done(ticket)
                    self._count("dropped")

    def stats(self) -> Stats:
        with self._lock:
            return Stats(pending=len(self._backlog), **self._counts)

    def wait(self, timeout: float | None) -> bool:
        if threading.current_thread() is self._caller:
            raise ConfigurationError("flush() would wait for itself. Call it outside on_result.")
        return self._backlog.wait(timeout)

    def drain(self) -> None:
        """Wait for no longer than what is left of `exit_timeout`."""
        self._backlog.wait(max(current_options().exit_timeout - self._waited_at_exit, 0))

    def _count(self, what: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[what] += amount

    def _drop(self) -> None:
        self._count("dropped")
        rows = counted(self._counts["dropped"], "row")
        warn(
            "dropped",
            f"biaseval's queue is full, and it has dropped {rows}. "
            "Use configure() to lower sample_rate, or to raise concurrency or queue_size.",
        )

    def _feed_for(self, concurrency: int) -> Feed:
        if self._feed is None or concurrency != self._concurrency:
            feed = Feed(sys.maxsize)  # the backlog is the bound, since it counts callbacks too
            # An empty context, or every judge call would inherit the first request's.
            judging = Context().run(start, self._serve, feed, concurrency)
            judging.add_done_callback(lambda _: feed.close())
            if self._feed is None:
                self._caller.start()
                before_exit(self._at_exit)
            else:
                self._feed.close()
            self._feed, self._concurrency = feed, concurrency
        return self._feed

    async def _serve(self, feed: Feed, concurrency: int) -> None:
        await Runner(concurrency, keep_going=True).run(feed, self._record)

    async def _record(self, job: Job, row: Row) -> None:
        job = cast(SpanJob, job)
        self._count("judged" if row.result else row.status)
        self._count("flagged", bool(row.result and row.result.biased))
        if row.error:
            warn(
                f"error {row.error_kind}", f"biaseval could not judge {row.span_name}: {row.error}"
            )
        job.announce(row)
        if job.options.store:
            with Contained("store a row"):
                await job.options.store.add_live_row(row)
        if job.options.on_result is None:
            self._backlog.done(job.ticket)
        else:
            self._finished.put((job, row))

    def _call_back(self) -> None:
        while True:
            self._hand_over(*self._finished.get())

    def _hand_over(self, job: SpanJob, row: Row) -> None:
        assert job.options.on_result is not None
        try:
            if inspect.iscoroutine(outcome := job.options.on_result(row)):
                asyncio.run(outcome)
        except BaseException as error:  # even sys.exit() there must not end the deliveries
            warn("on_result", f"biaseval's on_result raised {type(error).__name__}: {error}")
        self._backlog.done(job.ticket)

    def _at_exit(self, is_last: bool) -> None:
        if background.peek() is not self:  # inherited through a fork
            return
        started = time.monotonic()
        self.drain()
        self._waited_at_exit += time.monotonic() - started
        is_out_of_time = self._waited_at_exit >= current_options().exit_timeout
        if (is_last or is_out_of_time) and len(self._backlog) > self._reported_lost:
            self._reported_lost = len(self._backlog)
            logger.warning(
                "The process is exiting with %s unfinished. Call biaseval.flush() first, or raise "
                "exit_timeout with configure().",
                counted(self._reported_lost, "row"),
            )


background = PerProcess(Background)


def stats() -> Stats:
    """The counts so far, to show on a health page or to export.

    >>> stats()  # doctest: +ELLIPSIS
    Stats(pending=..., judged=..., dropped=...)
    """
    return background.get().stats()
