"""The application's async work, which the goldens loop must see to its end."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from biaseval.errors import InputError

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
