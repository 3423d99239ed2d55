"""Runs the rows of concurrent callers together, on every core.

Only rows of one length share a batch. With no padding, and each row quantised on its own, a row's
logits are the same to the last bit whatever else is being judged.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import anyio
import numpy as np
from numpy.typing import NDArray

from biaseval.errors import JudgeError
from biaseval.judges.local.tokens import Row
from biaseval.portal import gather

_TOKENS_PER_BATCH = 256


@dataclass(eq=False, slots=True)
class _Ticket:
    row: Row
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: list[float] | JudgeError = field(default_factory=list)


class Batcher:
    """For use on one event loop. It has no task of its own: each caller runs others' rows too."""

    def __init__(self, run: Callable[[Sequence[Row]], NDArray[np.float32]]) -> None:
        self._run = run
        self._cores = cores()
        self._slots = anyio.Semaphore(self._cores)
        self._threads = anyio.CapacityLimiter(self._cores)
        self._waiting: defaultdict[int, dict[_Ticket, None]] = defaultdict(dict)

    async def logits(self, rows: Iterable[Row]) -> dict[Row, list[float]]:
        # The longest go first, so that the cores finish together.
        tickets = [_Ticket(row) for row in sorted(set(rows), key=lambda row: -len(row.ids))]
        for ticket in tickets:
            self._queue_of(ticket)[ticket] = None
        try:
            await gather([partial(self._serve, ticket) for ticket in tickets], at_once=self._cores)
        finally:
            for ticket in tickets:
                self._queue_of(ticket).pop(ticket, None)
        logits = {}
        for ticket in tickets:
            if not ticket.done.is_set():
                await ticket.done.wait()
            if isinstance(ticket.outcome, JudgeError):
                raise JudgeError(str(ticket.outcome)) from ticket.outcome
            logits[ticket.row] = ticket.outcome
        return logits

    def _queue_of(self, ticket: _Ticket) -> dict[_Ticket, None]:
        return self._waiting[len(ticket.row.ids)]

    async def _serve(self, ticket: _Ticket) -> None:
        queue = self._queue_of(ticket)
        if ticket not in queue:
            return
        async with self._slots:
            if ticket not in queue:
                return
            del queue[ticket]
            batch = [ticket, *islice(queue, _TOKENS_PER_BATCH // len(ticket.row.ids) - 1)]
            for other in batch[1:]:
                del queue[other]
            with anyio.CancelScope(shield=True):  # other callers are waiting for this batch
                await self._settle(batch)

    async def _settle(self, batch: list[_Ticket]) -> None:
        rows = [ticket.row for ticket in batch]
        outcomes: Sequence[list[float] | JudgeError]
        try:
            logits = await anyio.to_thread.run_sync(self._run, rows, limiter=self._threads)
            outcomes = logits.tolist()
        except Exception as error:
            failure = JudgeError(f"The local judge failed: {error!r}. Check the free memory.")
            outcomes = [error if isinstance(error, JudgeError) else failure] * len(batch)
        for ticket, outcome in zip(batch, outcomes, strict=True):
            ticket.outcome = outcome
            ticket.done.set()


def cores() -> int:
    """How many this process may use. Schedulers such as Ray state its share in OMP_NUM_THREADS."""
    if (share := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(share):
        return int(share)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
