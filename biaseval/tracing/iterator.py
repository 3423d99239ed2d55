"""`evals_iterator`: hands out goldens, and turns what the application says to them into a run."""

import asyncio
import sys
from collections.abc import Awaitable, Iterable
from typing import Any, Self, TypeVar

from biaseval.cases import Golden
from biaseval.errors import ConfigurationError, DatasetError
from biaseval.runner.evaluation import announced
from biaseval.runner.jobs import Metric
from biaseval.runner.recording import checked_error_rate
from biaseval.runner.runner import check_limits
from biaseval.runs.run import Run, RunInfo
from biaseval.tracing.calls import current_call
from biaseval.tracing.drafts import optional_metrics
from biaseval.tracing.passes import Pass
from biaseval.tracing.session import Session
from biaseval.tracing.summary import print_summary
from biaseval.tracing.tasks import Tasks

T = TypeVar("T")


class GoldenLoop:
    """Goes once through a `for` or an `async for`."""

    def __init__(
        self,
        goldens: Iterable[Golden],
        metrics: Iterable[Metric] | None,
        *,
        concurrency: int,
        max_error_rate: float,
        name: str | None,
        show_summary: bool,
        **options: Any,
    ) -> None:
        self._goldens = tuple(goldens)
        if not self._goldens:
            raise DatasetError("The dataset has no goldens to loop over. Add some with add_golden.")
        check_limits(concurrency, options["max_cost"])  # bad options fail here, not in the loop
        self._metrics = optional_metrics(metrics)
        self._info = RunInfo(
            name=name,
            metrics=tuple(metric.info for metric in self._metrics),
            max_error_rate=checked_error_rate(max_error_rate),
        )
        self._options = options | {"concurrency": concurrency}
        self._show_summary = show_summary
        self._pass: Pass | None = None
        self._run: Run | None = None
        self._by_hand: _Cursor | None = None

    def __len__(self) -> int:
        return len(self._goldens)

    def __iter__(self) -> "_Cursor":
        cursor, self._by_hand = self._by_hand, None
        if cursor is not None:
            return cursor
        if self._pass or self._run:
            raise ConfigurationError("This loop has been used. Call evals_iterator() again.")
        session = Session(
            self._goldens, self._metrics, self._info, current_call.get(), **self._options
        )
        tasks = Tasks(self._options["concurrency"])
        self._pass = Pass(self._goldens, session, tasks, self._keep)
        return _Cursor(self._pass)

    __aiter__ = __iter__

    def __next__(self) -> Golden:
        if self._run:
            raise StopIteration
        self._by_hand = iter(self)
        return next(self._by_hand)

    @property
    def result(self) -> Run:
        if ending := self._pass:
            ending.wait()
        if self._run is None:
            raise ConfigurationError(
                "The loop has not finished, so there is no result yet. If a plain `for` started "
                "tasks in a running event loop, await them first, or use `async for`."
            )
        return self._run

    def add_task(self, work: Awaitable[T]) -> asyncio.Future[T]:
        if self._pass is None:
            raise ConfigurationError("Call dataset.evaluate inside the evals_iterator loop.")
        return self._pass.tasks.add(work)

    def _keep(self, run: Run, goldens: int, will_raise: bool) -> None:
        self._run = run
        try:
            if not will_raise:
                if self._show_summary:
                    print_summary(run, goldens)
                announced(run)
        finally:  # last, so that whoever reads `result` waits for the summary too
            self._pass = self._by_hand = None


class _Cursor:
    """Only the `for` statement holds this, so a `break` or an exception finalises it at once.

    An async generator would not do: the event loop closes those later, after `result` is read.
    """

    def __init__(self, pass_: Pass) -> None:
        self._pass = pass_
        self._is_async = False

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Golden:
        if golden := self._pass.advance():
            return golden
        self._pass.finish()
        raise StopIteration

    async def __anext__(self) -> Golden:
        self._is_async = True
        if golden := self._pass.advance():
            return golden
        await self._pass.a_finish()
        raise StopAsyncIteration

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        if self._is_async:
            self._pass.leave_async()
        else:
            self._pass.finish(left_early=True)
