"""The tables that monitors use: production rows, windows, and alerts waiting to be sent."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import TypeVar

from filelock import FileLock

from biaseval._util.text import did_you_mean
from biaseval.errors import ConfigurationError, StoreError
from biaseval.runs._gates import GateStatus
from biaseval.runs._rows import Row, stored_record
from biaseval.store._store import Store

T = TypeVar("T")
METRIC = "json_extract(record, '$.metric')"
"""Spelled exactly as in the index, or SQLite would not use the index."""
_ERRORED = "json_extract(record, '$.status') = 'errored'"
_THIS_SERIES = "test = ? AND metric = ?"
_PAGE_ROWS = 200


@dataclass(frozen=True, slots=True)
class SeriesPosition:
    """How far one test has got with one metric. The `monitors` table describes the fields."""

    judged_until: int
    last_row: int
    state: GateStatus | None = None
    state_from: int | None = None


class MonitorTables:
    def __init__(self, store: Store) -> None:
        self.database = store._database

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let one monitor or pruning job work at a time. The system frees a killed one's lock.

        This is not the database's own lock, so applications can keep writing rows meanwhile.
        """
        lock = FileLock(f"{self.database.path.resolve()}-lock")
        try:
            lock.acquire()
        except OSError as error:
            raise StoreError(f"Can't lock {lock.lock_file}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def metrics(self) -> list[str]:
        """The metrics that have production rows, or had some before pruning."""
        names = {name for (name,) in self.database.query("SELECT metric FROM monitors")}
        sql = f"SELECT min({METRIC}) FROM live_rows WHERE {METRIC} > ?"  # DISTINCT would scan
        name = ""
        while name := self.database.query(sql, name)[0][0]:
            names.add(name)
        return sorted(names)

    def check_metric(self, metric: str | None) -> None:
        """Raises `ConfigurationError` if there are rows, and none has this metric."""
        if metric is not None and (stored := self.metrics()) and metric not in stored:
            raise ConfigurationError(
                f"No stored row has the metric {metric!r}."
                f"{did_you_mean(metric, stored)} There are: {', '.join(stored)}."
            )

    def last_row(self) -> int:
        return self.database.query("SELECT max(id) FROM live_rows")[0][0] or 0

    def newest_rows(self, limit: int, metric: str | None = None) -> list[Row]:
        """The newest `limit` rows, oldest first."""
        where, values = ("", ()) if metric is None else (f"WHERE {METRIC} = ?", (metric,))
        sql = f"SELECT record FROM live_rows {where} ORDER BY time DESC, id DESC LIMIT ?"
        found = self.database.query(sql, *values, limit)
        return [self.database.parse(Row, text) for (text,) in reversed(found)]

    def was_imported(self, import_key: str) -> bool:
        """False for a row that errored too, so that it is tried again."""
        sql = (
            f"SELECT 1 FROM live_rows WHERE import_key = ? AND NOT {_ERRORED} "
            "UNION ALL SELECT 1 FROM pruned_imports WHERE import_key = ?"
        )
        return bool(self.database.query(sql, import_key, import_key))

    async def add_imported(self, import_key: str, row: Row) -> None:
        """Add a log's row. It replaces an errored try, under a new id so that monitors see it."""

        def add(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            sql = f"DELETE FROM live_rows WHERE import_key = ? AND {_ERRORED}"
            connection.execute(sql, (import_key,))
            sql = "INSERT OR IGNORE INTO live_rows (time, import_key, record) VALUES (?, ?, ?)"
            connection.execute(sql, (row.time, import_key, stored_record(row)))

        await self.database.a_run(add)

    def windows(self, kind: type[T]) -> list[T]:
        sql = "SELECT record FROM windows ORDER BY test, metric, start"
        return [self.database.parse(kind, record) for (record,) in self.database.query(sql)]

    def alerts(self, test: str, metric: str) -> Sequence[tuple[int, str]]:
        sql = f"SELECT id, record FROM alerts WHERE {_THIS_SERIES} ORDER BY id"
        return self.database.query(sql, test, metric)

    def remove_alerts(self, test: str, metric: str, up_to: int) -> None:
        self.database.query(
            f"DELETE FROM alerts WHERE {_THIS_SERIES} AND id <= ?", test, metric, up_to
        )


class MonitoredSeries:
    """One metric's rows and windows under one test. It ignores rows stored after it was made."""

    def __init__(self, tables: MonitorTables, test: str, metric: str) -> None:
        self._database = tables.database
        self._key = (test, metric)
        self.metric = metric
        self.last_row = tables.last_row()

    def position(self) -> SeriesPosition | None:
        sql = f"SELECT judged_until, last_row, state, state_from FROM monitors WHERE {_THIS_SERIES}"
        found = self._database.query(sql, *self._key)
        return SeriesPosition(*found[0]) if found else None

    def first_time(self, start: float = float("-inf")) -> float | None:
        """The time of the first row from `start` on."""
        sql = f"SELECT time FROM live_rows WHERE {METRIC} = ? AND time >= ? AND +id <= ?"
        found = self._database.query(
            f"{sql} ORDER BY time LIMIT 1", self.metric, start, self.last_row
        )
        return found[0][0] if found else None

    def rows(self, start: float, end: float) -> Iterator[Row]:
        sql = (
            f"SELECT time, id, record FROM live_rows WHERE {METRIC} = ? AND time >= ? "
            "AND time < ? AND (time > ? OR +id > ?) AND +id <= ? ORDER BY time, id LIMIT ?"
        )
        row_id = -1
        while page := self._database.query(
            sql, self.metric, start, end, start, row_id, self.last_row, _PAGE_ROWS
        ):
            yield from (self._database.parse(Row, record) for _, _, record in page)
            start, row_id, _ = page[-1]

    def late_times(self, position: SeriesPosition) -> list[float]:
        """The times of the rows that were stored after their window was judged, in order."""
        sql = (
            "SELECT time FROM live_rows NOT INDEXED "
            f"WHERE id > ? AND id <= ? AND time < ? AND {METRIC} = ? ORDER BY time"
        )
        values = (position.last_row, self.last_row, position.judged_until, self.metric)
        return [moment for (moment,) in self._database.query(sql, *values)]

    def first_start(self) -> int | None:
        sql = f"SELECT min(start) FROM windows WHERE {_THIS_SERIES}"
        start: int | None = self._database.query(sql, *self._key)[0][0]
        return start

    def window_at(self, kind: type[T], moment: float) -> tuple[T, bool]:
        """The stored window that holds `moment`, and whether it was pruned."""
        sql = f"SELECT record, pruned FROM windows WHERE {_THIS_SERIES} AND start <= ?"
        [(record, pruned)] = self._database.query(
            f"{sql} ORDER BY start DESC LIMIT 1", *self._key, moment
        )
        return self._database.parse(kind, record), bool(pruned)

    def save(
        self, position: SeriesPosition, windows: Iterable[tuple[int, str]], alerts: Iterable[str]
    ) -> None:
        """Save in one transaction, so that a crash can't separate a window from its alert."""
        window_values = [(*self._key, *window) for window in windows]
        alert_values = [(*self._key, time.time(), alert) for alert in alerts]

        def write(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            sql = "INSERT OR REPLACE INTO monitors VALUES (?, ?, ?, ?, ?, ?)"
            connection.execute(sql, (*self._key, *astuple(position)))
            sql = "INSERT OR REPLACE INTO windows (test, metric, start, record) VALUES (?, ?, ?, ?)"
            connection.executemany(sql, window_values)
            sql = "INSERT INTO alerts (test, metric, created_at, record) VALUES (?, ?, ?, ?)"
            connection.executemany(sql, alert_values)

        self._database.run(write)
