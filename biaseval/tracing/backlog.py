"""Work that has been taken on and is not yet done."""

import threading
from itertools import count


class Backlog:
    def __init__(self) -> None:
        self._numbers = count()
        self._open: dict[int, None] = {}  # oldest first
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._open)

    def add(self, limit: float = float("inf")) -> int | None:
        """A ticket to hand back to `done`, or None if `limit` are open already."""
        with self._changed:
            if len(self._open) >= limit:
                return None
            ticket = next(self._numbers)
            self._open[ticket] = None
            return ticket

    def done(self, ticket: int) -> None:
        with self._changed:
            self._open.pop(ticket, None)
            self._changed.notify_all()

    def clear(self) -> None:
        with self._changed:
            self._open.clear()
            self._changed.notify_all()

    def wait(self, timeout: float | None) -> bool:
        """Wait for what is open now. If later work counted, a busy server would never pass."""
        with self._changed:
            mark = next(self._numbers)
            return self._changed.wait_for(lambda: next(iter(self._open), mark) >= mark, timeout)
