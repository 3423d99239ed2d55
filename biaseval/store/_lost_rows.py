"""Notes of the production rows that a store could not take, in a file beside it.

The store itself is full or locked at that moment, and the monitor is another process. A note has
only the row's time and metric. The monitor turns each into an errored row.
"""

import glob
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from biaseval.cases import LLMTestCase
from biaseval.errors import StoreError
from biaseval.runs._rows import Row, stored_record
from biaseval.store._store import Store

LOST = "lost"
"""The `error_kind` of a row that stands for one that was lost."""
_WHY = "The store was full, locked or damaged when the application had this row to write."
_LOCK_SECONDS = 1  # it is held only to append or rename

LostCounts = Mapping[tuple[str, int], int]
"""How many rows were lost, by metric and Unix second."""


def note_lost_rows(store: Store, counts: LostCounts) -> None:
    """Raises `OSError` if the notes can't be written either."""
    path = _notes_path(store)
    # Each line starts with a line break, so that one cut off by a full disk spoils no other.
    lines = "".join(f"\n{json.dumps([*key, count])}" for key, count in counts.items())
    with _lock_for(path), path.open("a", encoding="utf-8") as file:
        file.write(lines)


def collect_lost_rows(store: Store) -> None:
    """Move the notes into the store. A kill at any point neither drops nor doubles one."""
    path = _notes_path(store)
    try:
        if path.exists():
            with _lock_for(path):
                path.rename(f"{path}.{uuid4().hex}")
        for taken in path.parent.glob(f"{glob.escape(path.name)}.*"):
            store._database.run(partial(_insert, taken))
            taken.unlink()
    except OSError as error:
        raise StoreError(f"Can't read the notes of lost rows in {path}: {error}.") from None


def _insert(path: Path, connection: sqlite3.Connection) -> None:
    sql = "INSERT OR IGNORE INTO live_rows (time, import_key, record) VALUES (?, ?, ?)"
    rows = enumerate(_rows_in(path))
    connection.execute("BEGIN IMMEDIATE")
    connection.executemany(
        sql, ((row.time, f"{at}{path.suffix}", stored_record(row)) for at, row in rows)
    )


def _rows_in(path: Path) -> Iterator[Row]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):  # cut off, and then written again in full
            metric, second, count = json.loads(line)
            fields = {"metric": metric, "time": second, "error": _WHY, "error_kind": LOST}
            yield from [Row(status="errored", case=LLMTestCase(), **fields)] * count


def _notes_path(store: Store) -> Path:
    return Path(f"{store._database.path.resolve()}-lost")


def _lock_for(path: Path) -> FileLock:
    return FileLock(f"{path}-lock", timeout=_LOCK_SECONDS)
