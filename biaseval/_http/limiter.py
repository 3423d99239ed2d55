"""Limits the requests in flight to what a server takes, whether it refuses or queues the rest."""

import copy
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import anyio

from biaseval.errors import JudgeError

# After this many 429s in a row, every request waits, not only the refused ones.
_REFUSALS_BEFORE_PAUSE = 3
_CALM_SECONDS = 20


@dataclass(slots=True, eq=False)
class Flight:
    """One request, from sending to its reply."""

    scope: anyio.CancelScope
    sent: float
    replies_before: int
    crowd: int
    """The most requests that were seen in flight together with it, itself included."""
    extensions: int = 0


class Limiter:
    """Starts at the ceiling, so that a healthy server pays for no ramp-up.

    A 429 lowers the limit to what was accepted. A timeout, or a reply later than one, lowers it to
    what the server answers in half a timeout. Prompt replies raise it again.
    """

    def __init__(self, ceiling: int, timeout: float) -> None:
        self._ceiling = ceiling
        self._timeout = timeout
        self._width = float(ceiling)
        self._slots = anyio.CapacityLimiter(ceiling)
        self._flights: set[Flight] = set()
        self._fastest = math.inf
        self._refusals = 0
        self._narrowed_at = self._paused_until = -math.inf
        self._stalled_since = self._stalled_until = -math.inf
        self._given_up: tuple[float, JudgeError] | None = None
        self.replies = 0

    @asynccontextmanager
    async def slot(self, waiting_since: float) -> AsyncIterator[None]:
        """Wait for a turn. Raises the error of any `give_up` that came during the wait."""
        while True:
            try:
                self._slots.acquire_nowait()  # saves a pass through the event loop
            except anyio.WouldBlock:
                await self._slots.acquire()
            try:
                if self._given_up and waiting_since < self._given_up[0]:
                    raise copy.copy(self._given_up[1])
                pause = self._paused_until - anyio.current_time()
                if pause <= 0:
                    yield
                    return
                await anyio.sleep(pause)
            finally:
                self._slots.release()

    @contextmanager
    def flight(self) -> Iterator[Flight]:
        """Run one request under the timeout, which a moving queue at the server extends."""
        with anyio.CancelScope(deadline=anyio.current_time() + self._timeout) as scope:
            flight = Flight(scope, anyio.current_time(), self.replies, len(self._flights) + 1)
            self._flights.add(flight)
            try:
                yield flight
            finally:
                self._flights.remove(flight)

    def answered(self, flight: Flight) -> None:
        now = anyio.current_time()
        latency = now - flight.sent
        self.replies += 1
        self._refusals = 0
        self._stalled_until = -math.inf
        self._fastest = min(self._fastest, latency)
        is_slow = latency > self._timeout / 2
        if is_slow:
            self._extend_deadlines()
        if is_slow and latency > 2 * self._fastest:  # not just a slow model: it had to wait
            if latency > self._timeout:
                self._narrow(self._sustainable_width(flight))
        elif self._width < self._ceiling:
            # Near the timeout, growing quickly would soon overshoot it again.
            calm = now - self._narrowed_at > (5 * self._timeout if is_slow else _CALM_SECONDS)
            self._resize(self._width + (1 if calm else 1 / self._width))

    def refused(self, flight: Flight, wait: float) -> float:
        """Note a 429, with its slot still held. Returns the seconds since the stall began."""
        self._refusals += 1
        self._narrow(self._slots.borrowed_tokens - 1)
        if self._refusals >= _REFUSALS_BEFORE_PAUSE:
            self._paused_until = max(self._paused_until, anyio.current_time() + wait)
        return self._stalled(flight, wait)

    def timed_out(self, flight: Flight, wait: float) -> float:
        """Note a timeout. Returns the seconds since the stall began."""
        self._note_crowd()
        width = max(self._sustainable_width(flight), flight.crowd / 4, 1)
        if width < flight.crowd:  # a request that hangs alone says nothing about the load
            self._narrow(width)
        return self._stalled(flight, wait)

    def is_too_many(self, requests: int) -> bool:
        """True if the server has been found to take fewer than this at once."""
        return requests > self._width

    def give_up(self, error: JudgeError) -> None:
        """Fail every request that is waiting now. Later ones try the server afresh."""
        self._given_up = (anyio.current_time(), copy.copy(error))
        self._paused_until = self._stalled_until = -math.inf
        self._refusals = 0

    def _stalled(self, flight: Flight, wait: float) -> float:
        """A stall is a series of failures, with no reply and no idle time between them."""
        now = anyio.current_time()
        if flight.sent > self._stalled_until + _CALM_SECONDS:
            self._stalled_since = max(flight.sent, now - self._timeout)
        self._stalled_until = max(self._stalled_until, now + wait)
        return now - self._stalled_since

    def _extend_deadlines(self) -> None:
        """After a slow reply, the others may be next in the server's queue.

        Cancelling them would lose their place, and some servers would still do the work. Each gets
        one extension for every request that can be ahead of it, so a hung one still times out.
        """
        self._note_crowd()
        deadline = anyio.current_time() + self._timeout
        for flight in self._flights:
            if flight.extensions < flight.crowd - 1:
                flight.extensions += 1
                flight.scope.deadline = deadline

    def _note_crowd(self) -> None:
        """Call when a request has just left."""
        for flight in self._flights:
            flight.crowd = max(flight.crowd, len(self._flights) + 1)

    def _sustainable_width(self, flight: Flight) -> float:
        """How many requests the server answers in half a timeout, at its pace during `flight`."""
        pace = (self.replies - flight.replies_before) / (anyio.current_time() - flight.sent)
        return pace * self._timeout / 2

    def _narrow(self, width: float) -> None:
        self._narrowed_at = anyio.current_time()
        self._resize(min(self._width, width))

    def _resize(self, width: float) -> None:
        self._width = min(max(width, 1), self._ceiling)
        self._slots.total_tokens = int(self._width)
