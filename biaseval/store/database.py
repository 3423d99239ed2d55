"""The SQLite file: opening it, its format version, waiting for other writers, and forks."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import anyio

from biaseval.errors import StoreError

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"bias")
_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.005


class _BusyError(Exception):
    """Another connection is writing."""


class Database:
    """SQLite's own busy wait would stall an event loop, so waiting is done here, in both styles."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        with _registry_lock:
            _open_databases.add(self)
        self.run(lambda connection: None)

    def run(self, work: Work[T]) -> T:
        """Do `work`, again from its start if another writer was in the way."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with suppress(_BusyError):
                return self._attempt(work, deadline)
            time.sleep(_RETRY_SECONDS)

    async def a_run(self, work: Work[T]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with suppress(_BusyError):
                return self._attempt(work, deadline)
            await anyio.sleep(_RETRY_SECONDS)

    def query(self, sql: str, *parameters: Any) -> Sequence[Any]:
        return self.run(statement(sql, *parameters))

    def close(self) -> None:
        """The next use opens it again."""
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
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        is_new = _needs_schema(connection, path)  # first, so that a refused file is left untouched
        connection.execute("PRAGMA journal_mode = WAL")
        # In WAL mode this survives a killed process. A power cut may lose the last rows.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA foreign_keys = ON")
        if is_new:
            _create_schema(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _needs_schema(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return True
    if version > FORMAT_VERSION and application in (0, _APPLICATION_ID):
        raise StoreError(
            f"The store {path} has format version {version}, newer than the {FORMAT_VERSION} that "
            "this biaseval reads. Upgrade biaseval, or name another store."
        )
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Name another file as the store.")
    return False


def _create_schema(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if not _needs_schema(connection, path):  # another process got there first
            return
        # Not executescript, which would commit and give up the lock.
        for sql in (files("biaseval.store") / "schema.sql").read_text("utf-8").split(";\n"):
            connection.execute(sql)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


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
