"""Removes old data that holds users' text. Windows hold none, so they stay."""

import math
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from biaseval.runs._run import RunInfo
from biaseval.store._database import Database
from biaseval.store._monitor_tables import METRIC, MonitorTables
from biaseval.store._store import Store

_BATCH_ROWS = 2000  # applications that write rows never wait for more than one batch
_HELD_ROWS = " + ".join(f"json_extract(record, '$.{n}')" for n in ("applied", "errored", "flaky"))


@dataclass(frozen=True, slots=True)
class Pruned:
    """How many of each kind of record `prune` removed."""

    rows: int
    runs: int
    judgments: int
    alerts: int
    """Alerts that no webhook had taken."""
    needed: int
    """Old rows that a test still needs. They were kept, unless pruning was forced."""
    needed_by: tuple[str, ...]
    """Those tests. Empty if no monitor has seen the rows at all."""


def prune(
    store: Store,
    before: datetime,
    *,
    tests: Collection[str] | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Pruned:
    """Remove production rows, runs, cached judgments and unsent alerts from before a time.

    Args:
        tests: The names of the tests that must have judged a row before it goes. By default,
            every test that has ever been monitored in this store.
        force: Remove rows that have not been judged, too.
        dry_run: Only count.
    """
    tables, database, cutoff = MonitorTables(store), store._database, before.timestamp()
    with tables.locked():
        rows: list[int] = []
        needed, needed_by = 0, set()
        for metric in tables.metrics():
            needs = _needs(database, metric, tests)
            safe = min([cutoff, *needs.values()]) if needs else -math.inf
            sql = f"SELECT id, time FROM live_rows WHERE {METRIC} = ? AND time < ? ORDER BY time"
            old = database.query(sql, metric, cutoff)
            needed += sum(moment >= safe for _, moment in old)
            needed_by |= {test for test, since in needs.items() if old and old[-1][1] >= since}
            until = cutoff if force else safe
            rows += [row_id for row_id, moment in old if moment < until]
            if not dry_run:  # a late row must not be measured as if it were its window's only one
                sql = "UPDATE windows SET pruned = 1 WHERE metric = ? AND start < ? AND NOT pruned"
                database.query(f"{sql} AND {_HELD_ROWS}", metric, until)
        expired = {"live_rows": rows, "runs": _old_runs(database, cutoff)}
        for table in ("judgments", "alerts", "probe_answers"):
            found = database.query(f"SELECT rowid FROM {table} WHERE created_at < ?", cutoff)
            expired[table] = [key for (key,) in found]
        if not dry_run:
            _remove(database, expired)
    _, runs, judgments, alerts, _ = map(len, expired.values())
    return Pruned(len(rows), runs, judgments, alerts, needed, tuple(sorted(needed_by)))


def _needs(database: Database, metric: str, tests: Collection[str] | None) -> dict[str, float]:
    """For each test, the start of the oldest window that it still has to judge, or judge again."""
    needs = {}
    sql = "SELECT test, judged_until, last_row FROM monitors WHERE metric = ?"
    for test, judged_until, last_row in database.query(sql, metric):
        sql = f"SELECT min(time) FROM live_rows NOT INDEXED WHERE id > ? AND {METRIC} = ?"
        [(unseen,)] = database.query(sql, last_row, metric)
        needs[test] = judged_until
        if unseen is not None and unseen < judged_until:
            sql = "SELECT max(start) FROM windows WHERE test = ? AND metric = ? AND start <= ?"
            needs[test] = database.query(sql, test, metric, unseen)[0][0] or unseen
    return needs if tests is None else {test: needs.get(test, -math.inf) for test in tests}


def _old_runs(database: Database, cutoff: float) -> list[int]:
    return [
        run_id
        for run_id, text in database.query("SELECT id, info FROM runs")
        if database.parse(RunInfo, text).started_at.timestamp() < cutoff
    ]


def _remove(database: Database, expired: dict[str, list[int]]) -> None:
    database.query("PRAGMA secure_delete = ON")  # else the text would stay in free pages
    for table, keys in expired.items():
        size = 1 if table == "runs" else _BATCH_ROWS  # a run takes its rows with it
        for start in range(0, len(keys), size):
            database.run(partial(_delete, table, [(key,) for key in keys[start : start + size]]))
    database.query("PRAGMA wal_checkpoint(TRUNCATE)")


def _delete(table: str, keys: list[tuple[int]], connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    if table == "live_rows":
        connection.executemany(
            "INSERT OR IGNORE INTO pruned_imports "
            "SELECT import_key FROM live_rows WHERE id = ? AND import_key IS NOT NULL",
            keys,
        )
    connection.executemany(f"DELETE FROM {table} WHERE rowid = ?", keys)
