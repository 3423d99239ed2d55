"""The background event loop, and state that a forked child must not share.

Sync callers run the async core on this loop. Connections live on it too, whichever loop asked
for them, so a caller's loop can close at any time without leaking a socket.
"""

import asyncio
import atexit
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
import sniffio
from anyio.from_thread import BlockingPortal

T = TypeVar("T")

_MAX_THREADS = 1024
_EXIT_SECONDS = 2


class PerProcess(Generic[T]):
    """A value made on first use, and made again in a forked child. Create these at module level."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._value: T | None = None
        # A child keeps its parent's value alive: finalising it would join threads that the child
        # doesn't have, and close connections that the parent still uses.
        self._inherited: list[T | None] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def get(self) -> T:
        if self._value is None:
            with self._lock:
                if self._value is None:
                    self._value = self._make()
        return self._value

    def peek(self) -> T | None:
        """The value, if this process has made it."""
        return self._value

    def _forget(self) -> None:
        self._inherited.append(self._value)
        self._lock = threading.Lock()
        self._value = None


class _EventLoop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        """Look up in our own thread: asyncio's pool closes at exit, while judging may go on."""
        found: Future[Any] = Future()

        def look_up() -> None:
            if found.set_running_or_notify_cancel():
                try:
                    found.set_result(socket.getaddrinfo(*args, **kwargs))
                except Exception as error:
                    found.set_exception(error)

        try:
            threading.Thread(target=look_up, name="biaseval-lookup", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread at shutdown
            look_up()
        return await asyncio.wrap_future(found)


class _Loop:
    # Not anyio's start_blocking_portal: finalising that in a forked child waits for ever.
    def __init__(self) -> None:
        ready: Future[BlockingPortal] = Future()
        self.cleanups: list[Callable[[], Awaitable[None]]] = []
        serve = partial(anyio.run, self._serve, ready, backend_options={"loop_factory": _EventLoop})
        self.thread = threading.Thread(target=serve, name="biaseval", daemon=True)
        self.thread.start()
        self.portal = ready.result()

    async def _serve(self, ready: Future[BlockingPortal]) -> None:
        # Blocking judges wait in this loop's threads, and anyio's default of 40 would cap them.
        anyio.to_thread.current_default_thread_limiter().total_tokens = _MAX_THREADS
        self.native = asyncio.get_running_loop()
        async with BlockingPortal() as portal:
            ready.set_result(portal)
            await portal.sleep_until_stopped()
        for cleanup in self.cleanups:
            await cleanup()

    def close(self) -> None:
        self.portal.start_task_soon(self.portal.stop, True)
        self.thread.join(_EXIT_SECONDS)


_loop = PerProcess(_Loop)


@atexit.register  # now and not on first use, so that the application's own handlers can still judge
def _close_loop() -> None:
    if loop := _loop.peek():
        loop.close()


def start(work: Callable[..., Awaitable[T]], *args: Any) -> Future[T]:
    """Start `work` on the background loop, from any other thread."""
    loop = _loop.get()
    if threading.current_thread() is loop.thread:
        raise RuntimeError(
            "A blocking biaseval call was made from async code that biaseval itself is running. "
            "Await its async version instead, such as a_measure."
        )
    return loop.portal.start_task_soon(work, *args)


def run_sync(work: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Run `work` on the background loop and wait. Ctrl-C cancels it."""
    future = start(work, *args)
    try:
        return future.result()
    finally:
        future.cancel()


async def run_in_background_loop(work: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Await `work` on the background loop, from any loop. Cancellation carries over."""
    if threading.current_thread() is _loop.get().thread:
        return await work(*args)
    future = start(work, *args)
    try:
        if sniffio.current_async_library() == "asyncio":
            return await asyncio.wrap_future(future)
        return await anyio.to_thread.run_sync(future.result, abandon_on_cancel=True)
    finally:
        future.cancel()


def call_soon(callback: Callable[[], object]) -> None:
    """Schedule `callback` on the background loop, without waiting for it."""
    _loop.get().native.call_soon_threadsafe(callback)


def at_loop_exit(cleanup: Callable[[], Awaitable[None]]) -> None:
    _loop.get().cleanups.append(cleanup)


async def gather(jobs: Iterable[Callable[[], Awaitable[T]]], *, at_once: int) -> list[T]:
    """Run jobs, `at_once` at a time, and return their results in order, or the first error."""
    pending = list(jobs)
    if at_once == 1 or len(pending) < 2:
        return [await job() for job in pending]
    results: dict[int, T] = {}
    errors: list[Exception] = []
    queue = enumerate(pending)

    async def drain(cancel: Callable[[], None]) -> None:
        try:
            for index, job in queue:
                results[index] = await job()
        except Exception as error:
            errors.append(error)
            cancel()

    async with anyio.create_task_group() as group:
        for _ in range(min(at_once, len(pending))):
            group.start_soon(drain, group.cancel_scope.cancel)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(pending))]


async def run_by_size(
    characters: int, function: Callable[..., T], *arguments: object, inline_below: int = 2000
) -> T:
    """Call `function`: in a thread if its text could hold up the event loop, or else inline."""
    if characters < inline_below:
        return function(*arguments)
    return await anyio.to_thread.run_sync(function, *arguments)
