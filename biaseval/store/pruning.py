"""Removes everything old that holds users' text. Windows hold none, and stay."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from biaseval.runs.run import RunInfo
from biaseval.store.database import Database
from biaseval.store.ledger import METRIC, Ledger
from biaseval.store.store import Store

_BATCH_ROWS = 2000  # applications that write rows never wait for more than one batch


@dataclass(frozen=True, slots=True)
class Pruned:
    rows: int
    runs: int
    judgments: int
    alerts: int
    """Alerts that no webhook had taken."""
    unjudged: int
    """Old rows that a test has yet to judge. They were kept, unless pruning was forced."""
    waiting_for: tuple[str, ...]
    """Those tests. Empty if no monitor has run at all."""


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
    ledger, cutoff = Ledger(store), before.timestamp()
    with ledger.turn():
        query = store.database.query
        rows, unjudged, waiting_for = _sort_rows(ledger, cutoff, tests)
        rows += unjudged if force else []
        runs = [
            run_id
            for run_id, text in query("SELECT id, info FROM runs")
            if RunInfo.model_validate_json(text).started_at.timestamp() < cutoff
        ]
        judgments, alerts = (
            [key for (key,) in query(f"SELECT rowid FROM {table} WHERE created_at < ?", cutoff)]
            for table in ("judgments", "alerts")
        )
        if not dry_run:
            query("PRAGMA secure_delete = ON")  # else the text would stay in the file's free pages
            _seal_windows(store.database, cutoff)
            for table, keys in (("live_rows", rows), ("judgments", judgments), ("alerts", alerts)):
                for start in range(0, len(keys), _BATCH_ROWS):
                    store.database.run(partial(_delete, table, keys[start : start + _BATCH_ROWS]))
            for run_id in runs:
                store.delete_run(run_id)
            query("PRAGMA wal_checkpoint(TRUNCATE)")
    return Pruned(len(rows), len(runs), len(judgments), len(alerts), len(unjudged), waiting_for)


def _sort_rows(
    ledger: Ledger, cutoff: float, tests: Collection[str] | None
) -> tuple[list[int], list[int], tuple[str, ...]]:
    """The ids of old rows that are judged, of those that are not, and the tests that are behind."""
    judged: list[int] = []
    unjudged: list[int] = []
    behind: set[str] = set()
    query = ledger.database.query
    for metric in ledger.metrics():
        sql = "SELECT test, judged_until, last_row FROM monitors WHERE metric = ?"
        positions = {test: (until, last) for test, until, last in query(sql, metric)}
        if tests is not None:
            positions = {test: positions.get(test, (0, 0)) for test in tests}
        sql = f"SELECT id, time FROM live_rows WHERE {METRIC} = ? AND time < ?"
        for row_id, moment in query(sql, metric, cutoff):
            waiting = [
                test
                for test, (until, last) in positions.items()
                if moment >= until or row_id > last
            ]
            behind.update(waiting)
            (unjudged if waiting or not positions else judged).append(row_id)
    return judged, unjudged, tuple(sorted(behind))


def _seal_windows(database: Database, cutoff: float) -> None:
    """A late row must not be taken for all that a window held. Empty ones have nothing to lose."""
    held_rows = " + ".join(
        f"json_extract(record, '$.{count}')" for count in ("applied", "errored", "flaky")
    )
    database.query(
        f"UPDATE windows SET pruned = 1 WHERE start < ? AND NOT pruned AND {held_rows}", cutoff
    )


def _delete(table: str, keys: list[int], connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    connection.executemany(f"DELETE FROM {table} WHERE rowid = ?", [(key,) for key in keys])
