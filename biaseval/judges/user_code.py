"""Calls a function that the user supplied, sync or async, and turns its failure into ours."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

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
    timeout: float | None = None,  # noqa: ASYNC109 (it must start after the wait for a thread)
) -> Any:
    """Blocking code runs in a thread. Async code stays on the caller's loop, which it may need."""
    try:
        if inspect.iscoroutinefunction(function):
            value = function()
        else:
            value = await run_in_background_loop(_in_thread, function, timeout)
        if inspect.isawaitable(value):
            with anyio.fail_after(timeout):
                value = await value
    except JudgeError:
        raise
    except Exception as error:
        # The original helps with debugging, but a traceback would print any key in it.
        raise _translate(error, label, failure) from (None if _holds_key(error) else error)
    return value


async def _in_thread(function: Callable[[], Any], deadline: float | None) -> Any:
    async with _threads.get():
        with anyio.fail_after(deadline):
            return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)


def _holds_key(error: Exception) -> bool:
    return redact(str(error)) != str(error)


def _translate(error: Exception, label: str, failure: type[JudgeError]) -> JudgeError:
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
