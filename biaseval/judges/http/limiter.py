"""How many requests one judge has in flight. Lives on the background loop."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

# One 429 may be bad luck. This many in a row mean that nobody will get through.
_REFUSALS_BEFORE_PAUSE = 3
_CALM_SECONDS = 20


class Limiter:
    """A queue whose width falls to what a rate-limiting server accepts, then creeps back up."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._width = float(ceiling)
        self._slots = anyio.CapacityLimiter(ceiling)
        self._refusals = 0
        self._refused_at = 0.0
        self._paused_until = 0.0
        self.successes = 0

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        while True:
            async with self._slots:
                pause = self._paused_until - time.monotonic()
                if pause <= 0:
                    yield
                    return
                await anyio.sleep(pause)

    def succeeded(self) -> None:
        self.successes += 1
        self._refusals = 0
        if self._width < self._ceiling:
            calm = time.monotonic() - self._refused_at > _CALM_SECONDS
            self._resize(self._width + (1 if calm else 1 / self._width))

    def refused(self, wait: float) -> None:
        """Call with the refused request's slot still held."""
        self._refused_at = time.monotonic()
        self._refusals += 1
        self._resize(min(self._width, self._slots.borrowed_tokens - 1))
        if self._refusals >= _REFUSALS_BEFORE_PAUSE:
            self._paused_until = max(self._paused_until, self._refused_at + wait)

    def _resize(self, width: float) -> None:
        self._width = min(max(width, 1), self._ceiling)
        self._slots.total_tokens = int(self._width)
