"""What it takes to go on judging after the main thread has ended."""

import asyncio
import atexit
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from typing import Any


def before_exit(drain: Callable[[bool], None]) -> None:
    """Call `drain(False)` when the main thread ends, and `drain(True)` when all others have.

    The first comes while thread pools and the application's exporters still work. It is the only
    one in a multiprocessing child, which skips atexit.
    """
    with suppress(AttributeError, RuntimeError):  # the hook is private, and closes at shutdown
        import_module("concurrent.futures.thread")  # hooks run last first, and its own ends pools
        threading._register_atexit(drain, False)  # type: ignore[attr-defined]
    atexit.register(drain, True)


def keep_resolving_names() -> None:
    """Run on biaseval's own loop: asyncio looks names up in a pool that closes at shutdown."""
    asyncio.get_running_loop().getaddrinfo = _getaddrinfo  # type: ignore[method-assign]


async def _getaddrinfo(*args: Any, **kwargs: Any) -> Any:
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
