"""A bounded queue of jobs from any thread to the runner on the background loop."""

import threading
from collections import deque
from typing import Self

import anyio

from biaseval import portal
from biaseval.runner.jobs import Job


class Feed:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._jobs: deque[Job] = deque()
        self._room = threading.Condition()
        self._closed = False
        self._arrived: anyio.Event | None = None

    def put(self, job: Job, *, wait: bool = True) -> bool:
        """Whether the job was taken: not if the feed is closed, or is full and `wait` is false."""
        with self._room:
            while wait and len(self._jobs) >= self._capacity and not self._closed:
                self._room.wait()
            if self._closed or len(self._jobs) >= self._capacity:
                return False
            self._jobs.append(job)
            self._wake_runner()
            return True

    def close(self) -> None:
        """Take no more jobs. Those already taken are still handed out."""
        with self._room:
            self._closed = True
            self._room.notify_all()
            self._wake_runner()

    def _wake_runner(self) -> None:
        if arrived := self._arrived:
            self._arrived = None
            portal.call_soon(arrived.set)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Job:
        while True:
            with self._room:
                if self._jobs:
                    # Waking producers only at half full spares a thread switch per job.
                    if len(self._jobs) - 1 <= self._capacity // 2:
                        self._room.notify_all()
                    return self._jobs.popleft()
                if self._closed:
                    raise StopAsyncIteration
                arrived = self._arrived = anyio.Event()
                if self._jobs:  # put by a finaliser that ran in this thread just now
                    continue
            await arrived.wait()
