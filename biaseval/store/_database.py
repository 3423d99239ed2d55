"""The SQLite file: opening and migrating it, waiting for other writers, and forks."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import anyio
from pydantic import ValidationError

from biaseval._util.validation import adapter_for, describe_invalid
from biaseval.errors import StoreError

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_APPLICATION_ID = int.from_bytes(b"bias")
STORED = "stored"
"""The validation context of a record that is read from the store."""

_BUSY_TIMEOUT_SECONDS = 60
_RETRY_SECONDS = 0.005


class _BusyError(Exception):
    """Another connection is writing."""


class Database:
    """One connection, shared by threads. It waits for other writers without blocking a loop."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        with _registry_lock:
            _open_databases.add(self)
        self.run(lambda connection: None)

    def run(self, work: Work[T]) -> T:
        """Run `work`, and start it again if another writer was in the way."""
        deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
        while True:
            with suppress(_BusyError):
                return self._attempt(work, deadline)
            time.sleep(_RETRY_SECONDS)

    async def a_run(self, work: Work[T]) -> T:
        deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
        while True:
            with suppress(_BusyError):
                return self._attempt(work, deadline)
            await anyio.sleep(_RETRY_SECONDS)

    def query(self, sql: str, *parameters: Any) -> Sequence[Any]:
        return self.run(statement(sql, *parameters))

    def parse(self, kind: type[T], record: str | bytes) -> T:
        """A stored JSON record. Fields that this version doesn't know are ignored.

        Raises:
            StoreError: The record is damaged.
        """
        return self.parse_each(kind, [record])[0]

    def parse_each(self, kind: type[T], records: Iterable[str | bytes]) -> list[T]:
        validate = adapter_for(kind).validator.validate_json
        try:
            return [validate(record, extra="ignore", context=STORED) for record in records]
        except ValidationError as error:
            raise StoreError(
                f"The store {self.path} has a damaged {kind.__name__} record. "
                f"{describe_invalid(error)} Restore the file, or name another."
            ) from None

    def close(self) -> None:
        """Close the connection. The next use opens it again."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def __del__(self) -> None:
        self.close()

    def _attempt(self, work: Work[T], deadline: float) -> T:
        with self._lock:
            try:
                self._connection = self._connection or _connect(self.path)
                with self._connection:  # ends a transaction, if `work` begins one
                    return work(self._connection)
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if busy and time.monotonic() < deadline:
                    raise _BusyError from None
                raise StoreError(
                    f"Can't use the store {self.path}: {error}. Check the file, or name another."
                ) from None


def statement(sql: str, *parameters: Any) -> Work[list[Any]]:
    return lambda connection: connection.execute(sql, parameters).fetchall()


def _connect(path: Path) -> sqlite3.Connection:
    connection = _new_connection(path)
    try:
        version = _format_of(connection, path)  # first, so that a refused file is left untouched
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            # In WAL mode this survives a killed process. A power cut may lose the last rows.
            connection.execute("PRAGMA synchronous = NORMAL")
            _migrate(connection, path, version)
        except sqlite3.OperationalError as error:
            if not (version and error.sqlite_errorname.startswith("SQLITE_READONLY")):
                raise
            with closing(connection):
                return _migrated_copy(connection, path, version)
        connection.execute("PRAGMA foreign_keys = ON")
    except BaseException:
        connection.close()
        raise
    return connection


def _new_connection(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)


def _format_of(connection: sqlite3.Connection, path: Path) -> int:
    """The store's format version, or 0 for an empty file."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if version > len(_migrations()) and application in (0, _APPLICATION_ID):
        raise StoreError(
            f"The store {path} has format version {version}, newer than the {len(_migrations())} "
            "that this biaseval reads. Upgrade biaseval, or name another store."
        )
    if application != _APPLICATION_ID and (application, version, tables) != (0, 0, 0):
        raise StoreError(f"{path} is another program's database. Name another file as the store.")
    return int(version)


def _migrate(connection: sqlite3.Connection, path: Path, version: int) -> None:
    """Apply each missing migration in one transaction, so that a kill leaves a whole format."""
    for number, statements in enumerate(_migrations()[version:], version + 1):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if _format_of(connection, path) >= number:  # another process got there first
                continue
            for sql in statements:  # not executescript, which would commit and release the lock
                connection.execute(sql)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {number}")


def _migrated_copy(original: sqlite3.Connection, path: Path, version: int) -> sqlite3.Connection:
    """An older store that can't be written is read through a temporary copy."""
    copy = _new_connection("")
    original.backup(copy)
    _migrate(copy, path, version)
    copy.execute("PRAGMA query_only = ON")  # so that no write is lost with the copy
    return copy


@cache
def _migrations() -> list[list[str]]:
    """The statements of each file in `migrations/`. File number N brings a store to format N."""
    folder = files("biaseval.store") / "migrations"
    names = sorted(path.name for path in folder.iterdir() if path.name.endswith(".sql"))
    return [(folder / name).read_text("utf-8").split(";\n") for name in names]


# SQLite's locks do not survive a fork, and a connection carried across one can corrupt the file.
_registry_lock = threading.RLock()
_open_databases: WeakSet[Database] = WeakSet()
_held: list[Database] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _held.extend(_open_databases)
    for database in _held:
        database._lock.acquire()
        database.close()


def _after_fork() -> None:
    while _held:
        _held.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
