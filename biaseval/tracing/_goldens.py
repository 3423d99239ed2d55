"""The application's async work, which the goldens loop must see to its end."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar

import anyio

from biaseval._runner.evaluate import with_warnings
from biaseval._runner.recording import RunOptions
from biaseval._runner.runner import DEFAULT_CONCURRENCY
from biaseval._util.text import counted
from biaseval.cases import Golden
from biaseval.errors import ConfigurationError, DatasetError, InputError
from biaseval.metric import Metric
from biaseval.reports._loop_summary import print_loop_summary
from biaseval.runs._run import Run
from biaseval.tracing._calls import current_call
from biaseval.tracing._drafts import optional_metrics
from biaseval.tracing._session import Session, Turn, current_turn

T = TypeVar("T")


class Tasks:
    def __init__(self, at_once: int) -> None:
        self.pending: set[asyncio.Future[Any]] = set()
        self.error: BaseException | None = None
        """The first that a task raised."""
        self.cancelled = 0
        self.when_done: Callable[[], None] | None = None
        self._slots = asyncio.Semaphore(at_once)
        self._own_loop: asyncio.Runner | None = None

    def add(self, work: Awaitable[T]) -> asyncio.Future[T]:
        if asyncio.isfuture(work):
            task = work
        elif inspect.iscoroutine(work):
            task = self._loop().create_task(self._in_turn(work))
            task.add_done_callback(lambda _: work.close())  # in case it never got its turn
        else:
            raise InputError(
                f"dataset.evaluate takes a task or a coroutine, not a {type(work).__name__}. "
                "A blocking application only needs calling."
            )
        self.pending.add(task)
        task.add_done_callback(self._done)
        return task

    async def wait(self) -> None:
        while self.pending:
            await asyncio.wait(self.pending)

    def run(self) -> None:
        """Finish the tasks whose event loop is waiting to be run."""
        while idle := [task for task in self.pending if not task.get_loop().is_running()]:
            if idle[0].get_loop().is_closed():
                self._done(idle[0])
            else:
                idle[0].get_loop().run_until_complete(asyncio.wait(idle[:1]))

    def close(self) -> None:
        if self._own_loop:
            self._own_loop.close()

    async def _in_turn(self, work: Awaitable[T]) -> T:
        async with self._slots:
            return await work

    def _loop(self) -> asyncio.AbstractEventLoop:
        with suppress(RuntimeError):
            return asyncio.get_running_loop()
        self._own_loop = self._own_loop or asyncio.Runner(loop_factory=asyncio.new_event_loop)
        return self._own_loop.get_loop()

    def _done(self, task: asyncio.Future[Any]) -> None:
        self.pending.discard(task)
        if not task.done() or task.cancelled():
            self.cancelled += 1
        elif (error := task.exception()) and self.error is None:
            self.error = error
        if self.when_done and not self.pending:
            self.when_done()


class Pass:
    def __init__(
        self,
        goldens: Sequence[Golden],
        session: Session,
        tasks: Tasks,
        keep: Callable[[Run, int, bool], None],
    ) -> None:
        self.tasks = tasks
        self._goldens = goldens
        self._session = session
        self._keep = keep
        self._given = 0
        self._left = False
        self._waiter: threading.Thread | None = None
        self._outer_turn = current_turn.get()

    def advance(self) -> Golden | None:
        if self._left or self._given == len(self._goldens) or self._session.is_stopped:
            return None
        golden = self._goldens[self._given]
        current_turn.set(Turn(self._session, self._given, golden))
        self._given += 1
        return golden

    def finish(self, *, left_early: bool = False) -> None:
        if not self._leave():
            return
        try:
            if not left_early:
                self.tasks.run()
        except BaseException:
            left_early = True
            raise
        finally:
            self.tasks.close()
            if self.tasks.pending and not left_early:
                # They are on a running event loop, which a plain `for` can't wait for.
                self.tasks.when_done = partial(self._close, left_early=False)
            else:
                self._close(left_early)
        if not (left_early or self.tasks.when_done):
            self._raise_any_error()

    def leave_async(self) -> None:
        """After a `break` in an `async for`, a thread waits for the judges, not the event loop."""
        if self._leave():
            self.tasks.close()
            self._session.close(self._why_stopped(left_early=True))
            self._waiter = threading.Thread(target=copy_context().run, args=(self._collect, False))
            self._waiter.start()

    def wait(self) -> None:
        if self._waiter and self._waiter is not threading.current_thread():
            self._waiter.join()

    async def a_finish(self) -> None:
        if not self._leave():
            return
        try:
            await self.tasks.wait()
        except BaseException:
            self._close(left_early=True)
            raise
        self._session.close(self._why_stopped(left_early=False))
        will_raise = self._session.error is not None
        await anyio.to_thread.run_sync(self._collect, will_raise, abandon_on_cancel=True)
        self._raise_any_error()

    def _leave(self) -> bool:
        """Whether the run is this caller's to end: not twice, and not in a forked child."""
        if self._left or not self._session.is_open:
            return False
        self._left = True
        if (turn := current_turn.get()) and turn.session is self._session:
            current_turn.set(self._outer_turn)
        return True

    def _close(self, left_early: bool) -> None:
        has_caller = not (left_early or self.tasks.when_done)
        self.tasks.when_done = None
        self._session.close(self._why_stopped(left_early))
        self._collect(has_caller and self._session.error is not None)

    def _collect(self, will_raise: bool) -> None:
        self._keep(self._session.wait(), self._given, will_raise)

    def _why_stopped(self, left_early: bool) -> str | None:
        if left_early:
            return f"The loop was left at golden {self._given:,} of {len(self._goldens):,}."
        if self.tasks.error:
            return f"The application raised {type(self.tasks.error).__name__}."
        if self.tasks.cancelled:
            return f"The application had {counted(self.tasks.cancelled, 'task')} cancelled."
        return None

    def _raise_any_error(self) -> None:
        if error := self.tasks.error or self._session.error:
            raise error


class GoldenLoop:
    """Goes once through a `for` or an `async for`."""

    def __init__(
        self,
        goldens: Iterable[Golden],
        metrics: Iterable[Metric] | None,
        options: RunOptions,
        show_summary: bool,
    ) -> None:
        self._goldens = tuple(goldens)
        if not self._goldens:
            raise DatasetError("The dataset has no goldens to loop over. Add some with add_golden.")
        self._metrics = optional_metrics(metrics)
        self._options = options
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
        session = Session(self._goldens, self._metrics, self._options, current_call.get())
        tasks = Tasks(self._options.concurrency or DEFAULT_CONCURRENCY)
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
                    print_loop_summary(run, goldens)
                with_warnings(run)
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
