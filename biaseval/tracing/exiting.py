"""What it takes to go on judging after the main thread has ended."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module


def before_exit(drain: Callable[[bool], None]) -> None:
    """Call `drain(False)` when the main thread ends, and `drain(True)` when all others have.

    The first comes while thread pools and the application's exporters still work. It is the only
    one in a multiprocessing child, which skips atexit.
    """
    with suppress(AttributeError, RuntimeError):  # the hook is private, and closes at shutdown
        import_module("concurrent.futures.thread")  # hooks run last first, and its own ends pools
        threading._register_atexit(drain, False)  # type: ignore[attr-defined]
    atexit.register(drain, True)
