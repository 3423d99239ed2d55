"""Keeps a probe's answers as they come, until it ends, so that an interrupted one can go on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from biaseval.errors import StoreError
from biaseval.store._database import statement
from biaseval.store._store import Store

_RESUMABLE_SECONDS = 24 * 3600  # after that, the app behind a name or an address may have changed


class KeptAnswer(BaseModel):
    text: str
    partial: bool = False
    decisions: dict[str, bool | None] = Field(default_factory=dict)
    """What a language model read in it, by measure, so that it is not paid for twice."""


class ProbeAnswers:
    """The answers of one app to one plan."""

    def __init__(self, store: Store, key: str) -> None:
        self._database, self._key = store._database, key

    def recent(self) -> dict[int, KeptAnswer]:
        """The answers by position, or none if the last of them is more than a day old."""
        sql = "SELECT position, created_at, record FROM probe_answers WHERE probe = ?"
        found = self._database.query(sql, self._key)
        if all(moment < time.time() - _RESUMABLE_SECONDS for _, moment, _ in found):
            self.clear()
            return {}
        return {at: self._database.parse(KeptAnswer, record) for at, _, record in found}

    async def keep(self, position: int, answer: KeptAnswer) -> None:
        sql = "INSERT OR REPLACE INTO probe_answers VALUES (?, ?, ?, ?)"
        values = (self._key, position, time.time(), answer.model_dump_json())
        await self._database.a_run(statement(sql, *values))

    def clear(self) -> None:
        self._database.query("DELETE FROM probe_answers WHERE probe = ?", self._key)


@contextmanager
def claim_answers(store: Store, key: str) -> Iterator[ProbeAnswers]:
    """The answers under `key`. If a probe that is still running has them, a new, empty set."""
    path = Path(f"{store._database.path.resolve()}-probe-{key[:16]}")
    lock = FileLock(path, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        key = uuid4().hex
    except OSError as error:
        raise StoreError(f"Can't write beside the store {store.path}: {error}.") from None
    try:
        yield ProbeAnswers(store, key)
    finally:
        if lock.is_locked:
            with suppress(OSError):  # Windows removes it on release
                path.unlink()
            lock.release()
