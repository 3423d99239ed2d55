"""Calls a function that the user supplied, sync or async, and turns its failure into ours."""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import anyio
import sniffio

from biaseval.errors import JudgeError, JudgeUnavailableError
from biaseval.judges.http.faults import error_for, read_fault
from biaseval.judges.redaction import redact
from biaseval.portal import PerProcess, run_in_background_loop
from biaseval.text import shorten

_BLOCKING_CALLS_AT_ONCE = 256
_threads = PerProcess(partial(anyio.Semaphore, _BLOCKING_CALLS_AT_ONCE))


async def call_user_code(
    function: Callable[[], Any],
    label: str,
    failure: type[JudgeError] = JudgeError,
    deadline: float | None = None,
) -> Any:
    """Blocking code runs in a thread. Async code stays on the caller's loop, which it may need."""

    def blocking() -> Any:
        with _translating(label, failure, passes=lambda error: False):
            return function()

    with _translating(label, failure, passes=_is_interruption):
        if inspect.iscoroutinefunction(function):
            value = function()
        else:
            value = await run_in_background_loop(_in_thread, blocking, deadline)
        if inspect.isawaitable(value):
            with anyio.fail_after(deadline):
                value = await value
    return value


async def _in_thread(function: Callable[[], Any], deadline: float | None) -> Any:
    async with _threads.get():  # first, so that the wait for a thread is not charged
        with anyio.fail_after(deadline):
            return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)


@contextmanager
def _translating(
    label: str, failure: type[JudgeError], passes: Callable[[BaseException], bool]
) -> Iterator[None]:
    """Even sys.exit() in a judge is only its failure: it must not end the shared event loop."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, JudgeError) or passes(error):
            raise
        # The original helps with debugging, but a traceback would print any key in it.
        shown = "".join(traceback.format_exception(error))
        raise _translate(error, label, failure) from (error if redact(shown) == shown else None)


def _is_interruption(error: BaseException) -> bool:
    """Whether this was aimed at our task. A judge may also leak another task's cancellation."""
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()
    if isinstance(error, Exception | GeneratorExit):
        return isinstance(error, GeneratorExit)
    if sniffio.current_async_library() != "asyncio":
        return isinstance(error, anyio.get_cancelled_exc_class())
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


def _translate(error: BaseException, label: str, failure: type[JudgeError]) -> JudgeError:
    if isinstance(error, TimeoutError):
        return JudgeUnavailableError(
            f"{label} timed out. If it is only slow, raise timeout (BIASEVAL_TIMEOUT)."
        )
    # The vendors' SDKs, and so LangChain's models, put the HTTP reply on their exceptions.
    status = getattr(error, "status_code", None)
    if isinstance(status, int):
        body = getattr(error, "body", None) or str(error)
        if fault := read_fault(status, body):
            return error_for(fault, label, "its key")
    if failure is JudgeError and "connection" in type(error).__name__.lower():
        failure = JudgeUnavailableError
    return failure(f"{label} raised {type(error).__name__}: {shorten(redact(str(error)), 300)}")
