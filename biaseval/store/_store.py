"""`Store`: cached judgments, runs and production rows."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar, overload

from pydantic_core import to_json

from biaseval.errors import MissingStoreError, StoreError
from biaseval.results import Judgment
from biaseval.runs._findings import PROBE
from biaseval.runs._rows import Row, stored_record
from biaseval.runs._run import CALIBRATION, Outcome, Run, RunInfo, outcome_of, restored
from biaseval.runs._tally import Summary
from biaseval.store._database import Database, statement

T = TypeVar("T")
StorePath = str | os.PathLike[str]

DEFAULT_FOLDER = ".biaseval"
_FILE_NAME = "store.db"
_PAGE_ROWS = 64
_UNFINISHED = "It was killed, or is still running."
_SELECT_RUNS = "SELECT id, info, summaries, outcome FROM runs"


@dataclass(frozen=True, slots=True)
class ListedRun:
    """A stored run without its rows."""

    info: RunInfo
    summaries: dict[str, Summary]
    outcome: Outcome


class Store:
    """A SQLite file, or a folder to keep one in. Given to a run, it is also the cache.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
    ...     store.runs()
    []

    Raises:
        StoreError: The file can't be opened, or is not a store that this version can read.
        MissingStoreError: `create` is false, and there is no store at `path`.
    """

    def __init__(self, path: StorePath, *, create: bool = True) -> None:
        self.path = _file_for(path)
        if not self.path.exists():
            if not create:
                raise MissingStoreError(f"There is no store at {self.path}. Name one with --store.")
            _make_folder(self.path.parent)
        self._database = Database(self.path.absolute())

    @classmethod
    def of(cls, store: "Store | StorePath") -> "Store":
        """`store` itself, or the store at that path."""
        return store if isinstance(store, Store) else cls(store)

    async def get(self, key: str) -> Judgment | None:
        """A cached judgment. A damaged one counts as missing, so that it is judged again."""
        sql = "SELECT CAST(judgment AS BLOB) FROM judgments WHERE key = ?"
        for (record,) in await self._database.a_run(statement(sql, key)):
            with suppress(StoreError):
                return self._database.parse(Judgment, record)
        return None

    async def put(self, key: str, judgment: Judgment) -> None:
        """Cache a judgment."""
        sql = "INSERT OR REPLACE INTO judgments VALUES (?, ?, ?)"
        await self._database.a_run(statement(sql, key, time.time(), judgment.model_dump_json()))

    def begin_run(self, info: RunInfo) -> RunInfo:
        """Record a run that is starting. Returns its info with the id filled in."""
        values = (info.name, info.kind, info.model_dump_json())
        sql = "INSERT INTO runs (name, kind, info) VALUES (?, ?, ?)"
        run_id = self._database.run(lambda connection: connection.execute(sql, values).lastrowid)
        return info.model_copy(update={"id": run_id})

    def update_run(self, info: RunInfo, summaries: dict[str, Summary] | None = None) -> None:
        """Save a run's `info`. With `summaries` the run has ended, and its outcome is saved too."""
        totals = outcome = None
        if summaries is not None:
            totals = to_json(summaries).decode()
            outcome = outcome_of(info, summaries).model_dump_json()
        sql = "UPDATE runs SET info = ?, summaries = ?, outcome = ? WHERE id = ?"
        self._database.query(sql, info.model_dump_json(), totals, outcome, info.id)

    async def add_row(self, info: RunInfo, position: int, row: Row) -> None:
        """Add a row to a run. Rows are read back in the order of `position`."""
        sql = "INSERT INTO run_rows VALUES (?, ?, ?)"
        await self._database.a_run(statement(sql, info.id, position, stored_record(row)))

    def rows_of(self, info: RunInfo) -> Sequence[Row]:
        """A run's rows, read from the file as they are needed."""
        return _StoredRows(self._database, info.id)

    def runs(self, limit: int | None = None) -> list[ListedRun]:
        """The stored runs, newest first."""
        sql = f"{_SELECT_RUNS} ORDER BY id DESC LIMIT ?"
        listed = []
        for run_id, info, totals, outcome in self._database.query(
            sql, -1 if limit is None else limit
        ):
            run = self._run(run_id, info, totals, outcome)
            summaries = (
                self._database.parse(dict[str, Summary], totals) if totals else run.summaries
            )
            # A run from format 1 has no stored outcome, and run.outcome would read all its rows.
            decided = outcome_of(run.info, summaries) if totals and not outcome else run.outcome
            listed.append(ListedRun(run.info, summaries, decided))
        return listed

    def run(self, reference: int | str = "latest", *, is_probe: bool | None = None) -> Run:
        """One run. Its rows are read from the file as they are needed.

        Args:
            reference: An id, a name (the newest run with it), `"latest"` or `"previous"`. The last
                two skip calibration runs, and unfinished probes except the newest.
            is_probe: Limits `"latest"` and `"previous"` to probes, or to the other runs.

        Raises:
            StoreError: There is no such run.
        """
        wanted = str(reference).strip()
        if wanted in ("latest", "previous"):
            # An interrupted probe that has been continued is no run to compare with.
            where = (
                "kind != ?1 AND coalesce((kind = ?2) = ?3, 1) AND (kind != ?2 OR (summaries IS NOT "
                "NULL AND json_extract(info, '$.stopped') IS NULL) "
                "OR id = (SELECT max(id) FROM runs WHERE kind = ?2))"
            )
            sql = f"{_SELECT_RUNS} WHERE {where} ORDER BY id DESC LIMIT 1 OFFSET ?4"
            found = self._database.query(sql, CALIBRATION, PROBE, is_probe, wanted == "previous")
        else:
            sql = f"{_SELECT_RUNS} WHERE id = ? OR name = ? ORDER BY id = ? DESC, id DESC LIMIT 1"
            found = self._database.query(sql, wanted, wanted, wanted)
        if not found:
            raise StoreError(f"{self.path} has no run {wanted!r}. `biaseval runs` lists them.")
        return self._run(*found[0])

    def _run(self, run_id: int, record: str, summaries: str | None, outcome: str | None) -> Run:
        info = self._database.parse(RunInfo, record).model_copy(update={"id": run_id})
        decided = self._database.parse(Outcome, outcome) if outcome else None
        if summaries is None:  # its gates were never applied, so it has neither passed nor failed
            info = info.model_copy(update={"stopped": _UNFINISHED})
            decided = outcome_of(info, {})
        return restored(self.rows_of(info), info, decided)

    async def add_live_row(self, row: Row) -> None:
        """Add a row from production."""
        moment = time.time() if row.time is None else row.time
        sql = "INSERT INTO live_rows (time, record) VALUES (?, ?)"
        await self._database.a_run(statement(sql, moment, stored_record(row)))

    def live_rows(self, start: float = 0, end: float = float("inf")) -> Iterator[Row]:
        """Production rows from `start` up to but not including `end`, oldest first."""
        sql = (
            "SELECT time, id, record FROM live_rows WHERE (time, id) > (?, ?) AND time < ? "
            "ORDER BY time, id LIMIT ?"
        )
        after = (start, -1)
        while page := self._database.query(sql, *after, end, _PAGE_ROWS):
            yield from (self._database.parse(Row, record) for _, _, record in page)
            after = page[-1][:2]

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _StoredRows(Sequence[Row]):
    """One run's rows, read a page at a time."""

    def __init__(self, database: Database, run_id: int | None) -> None:
        self._database = database
        self._run_id = run_id

    def __iter__(self) -> Iterator[Row]:
        return self.parsed_as(Row)

    def parsed_as(self, kind: type[T]) -> Iterator[T]:
        """`kind` may have only the fields that its reader needs."""
        sql = (
            "SELECT position, CAST(record AS BLOB) FROM run_rows "
            "WHERE run_id = ? AND position > ? ORDER BY position LIMIT ?"
        )
        after = -1
        while page := self._database.query(sql, self._run_id, after, _PAGE_ROWS):
            yield from self._database.parse_each(kind, [record for _, record in page])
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
        return self._database.parse(Row, record)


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
