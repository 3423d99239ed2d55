"""Trouble goes to the log, at a rate that can't flood it, and never to the application."""

import logging
import time
from types import TracebackType

from biaseval._util.redaction import redact
from biaseval._util.text import printable

logger = logging.getLogger("biaseval")

_QUIET_SECONDS = 60
_MAX_TOPICS = 1000
_last_warned: dict[str, float] = {}


def warn(topic: str, message: str, quiet_seconds: float = _QUIET_SECONDS) -> None:
    """Log a warning, unless there was one on this topic in the last minute, or `quiet_seconds`."""
    now = time.monotonic()
    if len(_last_warned) > _MAX_TOPICS:  # an application may name each span differently
        _last_warned.clear()
    is_due = now - _last_warned.get(topic, -quiet_seconds) >= quiet_seconds
    if is_due:
        _last_warned[topic] = now
    logger.log(logging.WARNING if is_due else logging.DEBUG, "%s", printable(redact(message)))


class Contained:
    """A block whose exception is logged and goes no further."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        warn(self._task, f"biaseval could not {self._task}: {type(error).__name__}: {error}")
        return True
