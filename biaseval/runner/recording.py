"""Collects a runner's rows into a `Run`, writing each to the store as it finishes."""

from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from biaseval import portal
from biaseval.errors import ConfigurationError, StoreError
from biaseval.methods.scoring import is_number
from biaseval.results import MetricInfo
from biaseval.runner.feed import Feed
from biaseval.runner.jobs import Job
from biaseval.runner.progress import Progress, progress_bar
from biaseval.runner.runner import DEFAULT_CONCURRENCY, Runner
from biaseval.runs.rows import Row
from biaseval.runs.run import Run, RunInfo
from biaseval.store import Store, StorePath


class Recording:
    """One run in the making. Feed it with `consume` or `feeding`, and then read `run`.

    With `keep_rows=False` the rows stay in the store only, so memory does not grow with them.
    """

    def __init__(
        self,
        info: RunInfo,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        store: Store | StorePath | None = None,
        max_cost: float | None = None,
        keep_rows: bool = True,
        show_progress: bool = True,
        total: int | None = None,
        on_row: Callable[[Job, Row], None] | None = None,
    ) -> None:
        self._on_row = on_row
        self._cut_short: str | None = None
        self._owns_store = not isinstance(store, Store)
        self._store = None if store is None else Store.of(store)
        self._runner = Runner(concurrency, cache=self._store, max_cost=max_cost)
        self._rows: dict[int, Row] | None = {} if keep_rows or not self._store else None
        self._info = self._store.begin_run(info) if self._store else info
        self._flagged = self._errored = 0
        self._progress: Progress | None = progress_bar(total) if show_progress else None
        self._ended = False
        self.run = Run((), self._info)

    def add_metric(self, metric: MetricInfo) -> None:
        """For runs that learn their metrics as they go. Call it before the metric's first job."""
        self._info = self._info.model_copy(update={"metrics": (*self._info.metrics, metric)})
        if self._store:
            self._store.update_run(self._info)

    @property
    def stopped(self) -> str | None:
        """Why the run is ending early, if it is."""
        return self._runner.stopped or self._cut_short

    def stop(self, reason: str) -> None:
        """Note that the jobs ran out early. Those already taken are still judged."""
        self._cut_short = reason

    async def consume(self, jobs: AsyncIterable[Job]) -> None:
        """Judge the jobs on the caller's event loop."""
        with self._ending():
            await self._runner.run(jobs, self._add)

    @contextmanager
    def feeding(
        self, capacity: int | None = None, on_end: Callable[[], None] | None = None
    ) -> Iterator[Feed]:
        """Judge what is put in the feed, in the background. Leaving the block waits for it all.

        An error in the block still lets the jobs already taken finish. Ctrl-C does not wait.
        `on_end` is called once no more rows will come, which may be before the block ends.
        """
        feed = Feed(capacity or self._runner.concurrency)
        with self._ending():
            judging = portal.start(self._runner.run, feed, self._add)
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

    async def _add(self, job: Job, row: Row) -> None:
        if self._ended:  # a straggler after Ctrl-C; its judgment is cached all the same
            return
        if self._rows is not None:
            self._rows[job.position] = row
        if self._store:
            await self._store.add_row(self._info, job.position, row)
        if self._on_row:
            self._on_row(job, row)
        self._flagged += bool(row.result and row.result.biased)
        self._errored += row.status == "errored"
        if self._progress:
            self._progress.advance(self._flagged, self._errored)

    @contextmanager
    def _ending(self) -> Iterator[None]:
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
        if self._progress:
            self._progress.close()
        info = self._info.model_copy(
            update={
                "finished_at": datetime.now(UTC),
                "stopped": stopped,
                "spent": self._runner.spent.usage,
                "reused": self._runner.reused,
            }
        )
        if self._store and self._rows is None:
            self.run = Run(self._store.rows_of(info), info)
        else:
            self.run = Run([row for _, row in sorted(dict(self._rows or {}).items())], info)
        if not self._store:
            return
        try:
            self._store.update_run(info, self.run.summaries)
        except StoreError as error:  # the rows are still worth returning
            self.run = Run(
                self.run.rows, info.model_copy(update={"stopped": stopped or str(error)})
            )
        finally:
            if self._owns_store:
                self._store.close()


def checked_error_rate(rate: float) -> float:
    if not is_number(rate) or not 0 <= rate <= 1:
        raise ConfigurationError(f"max_error_rate must be a share from 0 to 1, not {rate!r}.")
    return rate
