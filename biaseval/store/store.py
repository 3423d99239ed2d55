"""What the rest of the package reads and writes."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, overload

from pydantic import TypeAdapter

from biaseval.errors import MissingStoreError, StoreError
from biaseval.results import Judgment
from biaseval.runs.rows import Row
from biaseval.runs.run import Run, RunInfo
from biaseval.runs.summary import Summary
from biaseval.store.database import Database, statement

StorePath = str | os.PathLike[str]

DEFAULT_FOLDER = ".biaseval"
_FILE_NAME = "store.db"
_PAGE_ROWS = 200
_UNFINISHED = "It was killed, or is still running."
_SUMMARIES = TypeAdapter(dict[str, Summary])


@dataclass(frozen=True, slots=True)
class ListedRun:
    info: RunInfo
    summaries: dict[str, Summary]


class Store:
    """A SQLite file, or a folder to keep one in. Given to a run, it is also the cache.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
    ...     store.runs()
    []
    """

    def __init__(self, path: StorePath, *, create: bool = True) -> None:
        self.path = _file_for(path)
        if not self.path.exists():
            if not create:
                raise MissingStoreError(f"There is no store at {self.path}. Name one with --store.")
            _make_folder(self.path.parent)
        self.database = Database(self.path.absolute())

    @classmethod
    def of(cls, store: "Store | StorePath") -> "Store":
        return store if isinstance(store, Store) else cls(store)

    async def get(self, key: str) -> Judgment | None:
        sql = "SELECT judgment FROM judgments WHERE key = ?"
        found = await self.database.a_run(statement(sql, key))
        return Judgment.model_validate_json(found[0][0]) if found else None

    async def put(self, key: str, judgment: Judgment) -> None:
        sql = "INSERT OR REPLACE INTO judgments VALUES (?, ?, ?)"
        await self.database.a_run(statement(sql, key, time.time(), judgment.model_dump_json()))

    def begin_run(self, info: RunInfo) -> RunInfo:
        """Record a run that is starting, and give it its id."""
        values = (info.name, info.model_dump_json())
        sql = "INSERT INTO runs (name, info) VALUES (?, ?)"
        run_id = self.database.run(lambda connection: connection.execute(sql, values).lastrowid)
        return info.model_copy(update={"id": run_id})

    def update_run(self, info: RunInfo, summaries: dict[str, Summary] | None = None) -> None:
        """With `summaries`, the run has ended."""
        ended = None if summaries is None else _SUMMARIES.dump_json(summaries).decode()
        sql = "UPDATE runs SET info = ?, summaries = ? WHERE id = ?"
        self.database.query(sql, info.model_dump_json(), ended, info.id)

    async def add_row(self, info: RunInfo, position: int, row: Row) -> None:
        sql = "INSERT INTO run_rows VALUES (?, ?, ?)"
        await self.database.a_run(statement(sql, info.id, position, row.to_json()))

    def rows_of(self, info: RunInfo) -> Sequence[Row]:
        return _StoredRows(self.database, info.id)

    def runs(self, limit: int | None = None) -> list[ListedRun]:
        """The newest first."""
        sql = "SELECT id, info, summaries FROM runs ORDER BY id DESC LIMIT ?"
        listed = []
        for run_id, text, ended in self.database.query(sql, -1 if limit is None else limit):
            info = _info(run_id, text, ended)
            summaries = _SUMMARIES.validate_json(ended) if ended else self.run(run_id).summaries
            listed.append(ListedRun(info, summaries))
        return listed

    def run(self, reference: int | str = "latest") -> Run:
        """A run by its id, by its name (the newest of that name), `"latest"` or `"previous"`.

        Its rows are read from the file as they are needed.
        """
        wanted = str(reference).strip()
        select = "SELECT id, info, summaries FROM runs"
        if wanted in ("latest", "previous"):
            skipped = int(wanted == "previous")
            found = self.database.query(f"{select} ORDER BY id DESC LIMIT 1 OFFSET ?", skipped)
        else:
            sql = f"{select} WHERE id = ? OR name = ? ORDER BY id = ? DESC, id DESC LIMIT 1"
            found = self.database.query(sql, wanted, wanted, wanted)
        if not found:
            raise StoreError(f"{self.path} has no run {wanted!r}. `biaseval runs` lists them.")
        info = _info(*found[0])
        return Run(self.rows_of(info), info)

    async def add_live_row(self, row: Row) -> None:
        """Keep a row from production."""
        moment = time.time() if row.time is None else row.time
        sql = "INSERT INTO live_rows (time, record) VALUES (?, ?)"
        await self.database.a_run(statement(sql, moment, row.to_json()))

    def live_rows(self, start: float = 0, end: float = float("inf")) -> Iterator[Row]:
        """Production rows from `start` up to but not including `end`, oldest first."""
        sql = (
            "SELECT time, id, record FROM live_rows WHERE (time, id) > (?, ?) AND time < ? "
            "ORDER BY time, id LIMIT ?"
        )
        after = (start, -1)
        while page := self.database.query(sql, *after, end, _PAGE_ROWS):
            yield from (Row.model_validate_json(record) for _, _, record in page)
            after = page[-1][:2]

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _StoredRows(Sequence[Row]):
    def __init__(self, database: Database, run_id: int | None) -> None:
        self._database = database
        self._run_id = run_id

    def __iter__(self) -> Iterator[Row]:
        sql = (
            "SELECT position, record FROM run_rows WHERE run_id = ? AND position > ? "
            "ORDER BY position LIMIT ?"
        )
        after = -1
        while page := self._database.query(sql, self._run_id, after, _PAGE_ROWS):
            yield from (Row.model_validate_json(record) for _, record in page)
            after = page[-1][0]

    @cached_property
    def _positions(self) -> Sequence[int]:
        where = "FROM run_rows WHERE run_id = ?"
        [(count, last)] = self._database.query(
            f"SELECT count(*), max(position) {where}", self._run_id
        )
        if not count or last == count - 1:
            return range(count)
        found = self._database.query(f"SELECT position {where} ORDER BY position", self._run_id)
        return [position for (position,) in found]

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        sql = "SELECT record FROM run_rows WHERE run_id = ? AND position = ?"
        [(record,)] = self._database.query(sql, self._run_id, self._positions[index])
        return Row.model_validate_json(record)


def _info(run_id: int, text: str, ended: str | None) -> RunInfo:
    unfinished = {} if ended else {"stopped": _UNFINISHED}
    return RunInfo.model_validate_json(text).model_copy(update={"id": run_id, **unfinished})


def _file_for(path: StorePath) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise StoreError(f"store must be the path of a file or folder, not {path!r}.")
    given = Path(path).expanduser()
    is_folder = given.is_dir() or given.name == DEFAULT_FOLDER or str(path).endswith(("/", os.sep))
    return given / _FILE_NAME if is_folder else given


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if folder.name == DEFAULT_FOLDER:
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise StoreError(f"Can't make the store's folder {folder}: {error.strerror}.") from None
