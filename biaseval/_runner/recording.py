"""Makes a run: feeds jobs to a runner, and writes each row to the store as it finishes."""

import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Self

import anyio

from biaseval import __version__
from biaseval._runner.progress import JUDGING, Progress
from biaseval._runner.runner import Job, Runner, default_concurrency
from biaseval._util.event_loop import call_soon, start
from biaseval._util.text import well_formed
from biaseval._util.validation import Count, Dollars, Name, Share, check_fields
from biaseval.errors import StoreError
from biaseval.metric import Metric
from biaseval.results import MetricInfo
from biaseval.runs._findings import ProbeFindings
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Run, RunInfo, finished, run_of, updated
from biaseval.store import Store, StorePath
from biaseval.usage import Usage


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to make a run. `evaluate` documents the options that users set."""

    concurrency: Count | None = None
    store: Store | StorePath | None = None
    max_error_rate: Share = 0
    min_coverage: Share = 0
    max_cost: Dollars | None = None
    name: str | None = None
    labels: Annotated[Mapping[Name, str | float], "a dict of names and values"] | None = None
    show_progress: bool = True
    kind: str = "evaluation"
    source: str | None = None
    is_sample: bool = False
    goldens: int | None = None
    probe: ProbeFindings | None = None
    keep_rows: bool = True
    """False leaves the rows in the store only, so that memory does not grow with them."""
    gates: Callable[[Run], Iterable[Gate]] | None = None
    """Applied when the run ends, and stored with it."""

    def __post_init__(self) -> None:
        check_fields(self)

    def run_info(self, metrics: Iterable[Metric]) -> RunInfo:
        """The info of a run that starts now."""
        labels = (self.labels or {}).items()
        return RunInfo(
            kind=self.kind,
            name=self.name,
            labels={well_formed(name): well_formed(str(value)) for name, value in labels},
            source=self.source,
            version=__version__,
            metrics=tuple(metric.info for metric in metrics),
            max_error_rate=self.max_error_rate,
            min_coverage=self.min_coverage,
            is_sample=self.is_sample,
            goldens=self.goldens,
            probe=self.probe,
        )


class Recording:
    """A run in progress. Give it jobs with `consume` or `feeding`, and then read `run`."""

    def __init__(
        self,
        metrics: Iterable[Metric],
        options: RunOptions,
        *,
        total: int | None = None,
        on_row: Callable[[Job, Row], None] | None = None,
    ) -> None:
        info = options.run_info(metrics)
        self._options = options
        self._on_row = on_row
        self._cut_short: str | None = None
        self._store = None if options.store is None else Store.of(options.store)
        concurrency = options.concurrency or default_concurrency(info.metrics)
        self._runner = Runner(concurrency, cache=self._store, max_cost=options.max_cost)
        self._rows: dict[int, Row] | None = {} if options.keep_rows or not self._store else None
        self._info = self._store.begin_run(info) if self._store else info
        words = ("Probing", "Probed") if options.probe else JUDGING
        self._progress = Progress(total, words, shown=options.show_progress)
        self._ended = False
        self.run = Run((), self._info)

    def add_metric(self, metric: MetricInfo) -> None:
        """Add a metric that was not known at the start. Call it before that metric's first job."""
        self._info = self._info.model_copy(update={"metrics": (*self._info.metrics, metric)})
        if self._store:
            self._store.update_run(self._info)

    @property
    def stopped(self) -> str | None:
        """Why the run is ending early, if it is."""
        return self._runner.stopped or self._cut_short

    def stop(self, reason: str) -> None:
        """Record that the jobs ended early. Those already taken are still judged."""
        self._cut_short = reason

    async def consume(self, jobs: AsyncIterable[Job]) -> None:
        """Judge the jobs on the caller's event loop, and end the run."""
        with self.ending():
            await self.judge(jobs)

    async def judge(self, jobs: AsyncIterable[Job]) -> None:
        """Judge the jobs, inside an `ending` block."""
        await self._runner.run(jobs, self._add)

    def add_findings(self, findings: ProbeFindings, spent: Usage) -> None:
        """Record what a probe found, and what reading its answers cost."""
        self._info = self._info.model_copy(update={"probe": findings})
        self._runner.spent.add(spent)

    @contextmanager
    def feeding(
        self, capacity: int | None = None, on_end: Callable[[], None] | None = None
    ) -> "Iterator[Feed]":
        """Judge what is put in the feed, in the background. Leaving the block waits for it all.

        An error in the block still lets the jobs already taken finish. Ctrl-C does not wait.
        `on_end` is called once no more rows will come, which may be before the block ends.
        """
        feed = Feed(capacity or self._runner.concurrency)
        with self.ending():
            judging = start(self._runner.run, feed, self._add)
            judging.add_done_callback(lambda _: feed.close())
            if on_end:
                judging.add_done_callback(lambda _: on_end())
            try:
                try:
                    yield feed
                except (Exception, GeneratorExit):
                    feed.close()
                    judging.result()
                    raise
                feed.close()
                judging.result()
            finally:
                judging.cancel()

    async def add_row(self, position: int, row: Row) -> None:
        """Add a row that needs no judging."""
        if self._ended:  # it finished after Ctrl-C; its judgment is still cached
            return
        if self._rows is not None:
            self._rows[position] = row
        if self._store:
            await self._store.add_row(self._info, position, row)
        self._progress.advance(row)

    async def _add(self, job: Job, row: Row) -> None:
        await self.add_row(job.position, row)
        if self._on_row and not self._ended:
            self._on_row(job, row)

    @contextmanager
    def ending(self) -> Iterator[None]:
        """End the run when the block does, and as interrupted if it raises."""
        try:
            yield
        except BaseException as error:
            cause = type(error).__name__
            with suppress(StoreError):
                self._end(f"It was interrupted ({cause}).")
            raise
        self._end(self.stopped)

    def _end(self, stopped: str | None) -> None:
        self._ended = True
        self._progress.close()
        store, runner = self._store, self._runner
        try:
            if store and self._rows is None:
                rows = store.rows_of(self._info)
            else:
                rows = [row for _, row in sorted(dict(self._rows or {}).items())]
            run = run_of(rows, self._info)
            self.run = finished(run, stopped, runner.spent.usage, runner.reused)
            if self._options.gates:
                self.run = self.run.with_gates(self._options.gates(self.run))
            try:
                if store:
                    store.update_run(self.run.info, self.run.summaries)
            except StoreError as error:  # the rows are still worth returning
                self.run = updated(self.run, stopped=stopped or str(error))
        finally:
            if store and store is not self._options.store:
                store.close()


class Feed:
    """A bounded queue of jobs, from any thread to the runner on the background loop."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._jobs: deque[Job] = deque()
        self._room = threading.Condition()
        self._closed = False
        self._arrived: anyio.Event | None = None

    def put(self, job: Job, *, wait: bool = True) -> bool:
        """Add a job. Returns False if the feed is closed, or is full and `wait` is false."""
        with self._room:
            while wait and len(self._jobs) >= self._capacity and not self._closed:
                self._room.wait()
            if self._closed or len(self._jobs) >= self._capacity:
                return False
            self._jobs.append(job)
            self._wake_runner()
            return True

    def close(self) -> None:
        """Take no more jobs. Those already taken are still handed out."""
        with self._room:
            self._closed = True
            self._room.notify_all()
            self._wake_runner()

    def _wake_runner(self) -> None:
        if arrived := self._arrived:
            self._arrived = None
            call_soon(arrived.set)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Job:
        while True:
            with self._room:
                if self._jobs:
                    # Waking producers only at half full saves a thread switch per job.
                    if len(self._jobs) - 1 <= self._capacity // 2:
                        self._room.notify_all()
                    return self._jobs.popleft()
                if self._closed:
                    raise StopAsyncIteration
                arrived = self._arrived = anyio.Event()
                if self._jobs:  # a finaliser that ran in this thread has just added one
                    continue
            await arrived.wait()
