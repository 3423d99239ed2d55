"""What it takes to go on judging after the main thread has ended."""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def before_exit(drain: Callable[[bool], None]) -> None:
    """Call `drain(False)` when the main thread ends, and `drain(True)` when all others have.

    The first comes while threads can still start and the application's exporters still work. It
    is the only one in a multiprocessing child, which skips atexit.
    """
    with suppress(AttributeError, RuntimeError):  # the hook is private, and closes at shutdown
        threading._register_atexit(drain, False)  # type: ignore[attr-defined]
    atexit.register(drain, True)


class LateExecutor(ThreadPoolExecutor):
    """For the loop's DNS look-ups, which asyncio's own executor refuses once shutdown has begun."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=work, name="biaseval-lookup", daemon=True).start()
        return future
