"""Production's use of its store, which may be full or locked: writing rows, and the cache."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import anyio

from biaseval.errors import StoreError
from biaseval.results import Judgment
from biaseval.runs._rows import Row
from biaseval.store import Store
from biaseval.store._lost_rows import note_lost_rows
from biaseval.tracing._telemetry import warn

_RETRY_WAITS = (0.5, 1, 2, 4)  # seconds
_NO_RETRY_AFTER = 100  # seconds; a try at a locked store takes a minute by itself
_CACHE_PATIENCE = 0.1  # seconds
_BLOCKED_AFTER = 1  # seconds; a shorter wait is only another process's write


class OptionalCache:
    """A store as a cache whose errors are ignored, so that the judging goes on."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def get(self, key: str) -> Judgment | None:
        with suppress(StoreError), anyio.move_on_after(_CACHE_PATIENCE):
            return await self._store.get(key)
        return None

    async def put(self, key: str, judgment: Judgment) -> None:
        with suppress(StoreError), anyio.move_on_after(_CACHE_PATIENCE):
            await self._store.put(key, judgment)


class RowWriter:
    """One for each process. `write` runs on the background loop, and the rest on any thread."""

    def __init__(self) -> None:
        self.lost = 0
        self._reported = 0
        self._lock = threading.RLock()
        self._waiting: dict[int, tuple[Store, Row]] = {}
        self._unnoted: defaultdict[Store, Counter[tuple[str, int]]] = defaultdict(Counter)
        self._is_failing = False
        self._last_progress = 0.0

    async def write(self, store: Store, row: Row) -> None:
        if not (self._waiting or self._is_failing):
            self._last_progress = time.monotonic()
        self._waiting[id(row)] = store, row
        error = await self._try_to_write(store, row)
        self._is_failing = error is not None
        if self._waiting.pop(id(row), None) and error:
            self._lose(store, row)
            warn(
                "store a row",
                f"biaseval could not store a row ({self.lost:,} lost so far). {error}",
            )
        self.save_notes()

    def note_dropped(self, store: Store, metric: str) -> None:
        """A queue that filled up behind a blocked store leaves a gap in its windows too."""
        if self._waiting and time.monotonic() - self._last_progress >= _BLOCKED_AFTER:
            with self._lock:
                self._unnoted[store][metric, int(time.time())] += 1

    def give_up(self) -> None:
        """Count the rows that are still waiting as lost, because the process is exiting."""
        with suppress(KeyError):
            while True:
                self._lose(*self._waiting.popitem()[1])
        self.save_notes()

    def take_losses(self) -> int:
        """How many rows were lost since the last call."""
        self.save_notes()
        with self._lock:
            count, self._reported = self.lost - self._reported, self.lost
        return count

    def save_notes(self) -> None:
        """Tell the monitor of the lost rows. If the disk is full, a later call tries again."""
        with self._lock:
            unnoted, self._unnoted = self._unnoted, defaultdict(Counter)
        for store, counts in unnoted.items():
            try:
                note_lost_rows(store, counts)
            except OSError:
                with self._lock:
                    counts.update(self._unnoted[store])
                    self._unnoted[store] = counts

    async def _try_to_write(self, store: Store, row: Row) -> Exception | None:
        # After one loss each row gets a single try, or a broken store would stall the judging.
        waits = iter(() if self._is_failing else _RETRY_WAITS)
        deadline = time.monotonic() + _NO_RETRY_AFTER
        while True:
            try:
                await store.add_live_row(row)
            except StoreError as error:
                if (wait := next(waits, None)) is None or time.monotonic() > deadline:
                    return error
                await anyio.sleep(wait)
            except Exception as error:  # the row's own fault, which another try would repeat
                return error
            else:
                return None

    def _lose(self, store: Store, row: Row) -> None:
        with self._lock:
            self.lost += 1
            self._unnoted[store][row.metric, int(row.time or time.time())] += 1
